"""Which of a container's flags and variables differ from a measured config, and which stay the user's."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.analysis.result import Result
from tuner.commands.rewriting.deployed import Deployed
from tuner.core.flags import CHECKPOINT
from tuner.core.records import Config
from tuner.core.secrets import is_secret_name, references
from tuner.engines.named_files import files_named, with_paths
from tuner.engines.registry import FLAGS


@dataclass
class Changes:
    """None removes a setting."""

    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def is_same_model(model: str, result: Result) -> bool:
    """A folder may be mounted elsewhere, but keeps its name as a rule."""
    return Path(model).name in (Path(name).name for name in (result.model, *result.checkpoints))


def changes_to(deployed: Deployed, config: Config, result: Result) -> Changes:
    volumes, launch, changes = deployed.volumes, deployed.found.launch, Changes()
    flags = with_paths(config.flags, volumes.as_seen_inside)
    own = {CHECKPOINT, deployed.engine.flags.named_for("served_name"), "config"}
    if not is_same_model(launch.model or "", result):
        own |= {flag.name for flag in FLAGS if flag.of_checkpoint}
    given = result.spec.get("engine", {})
    studied = {name for each in result.trials for name in each.flags | each.env}
    studied |= {*given.get("flags", ()), *given.get("env", ())}
    for now, wanted, found in ((deployed.flags, flags, changes.flags), (launch.env, config.env, changes.env)):
        for name in now | wanted:
            is_equal = now.get(name, FLAGS[name].default) == wanted.get(name, FLAGS[name].default)
            if is_equal or name in own or FLAGS.is_serving(name) or is_secret_name(name):
                continue
            shown = name if found is changes.env else f"--{name}"
            if used := references(wanted.get(name)):
                changes.notes.append(f"{shown} was measured with the value of {', '.join(used)}. Set it so.")
            elif name in wanted or name in studied:
                found[name] = wanted.get(name)
            elif FLAGS[name].is_tunable:
                found[name] = None
                changes.notes.append(f"{shown} is removed, since the config was measured without it.")
            elif found is changes.flags or FLAGS.is_tuning_variable(name):  # the user may need it
                changes.notes.append(f"{shown} is kept, but the config was measured without it.")
    unmounted = (path for path in files_named(changes.flags) if not volumes.path_outside(path))
    changes.notes += [f"Mount {path} in the container." for path in unmounted]
    return changes
