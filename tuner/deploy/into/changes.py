"""What a study changed, as edits to a container. One that no longer runs the baseline is refused."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tuner.core.config import Config, differences
from tuner.core.errors import BadInput
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.harmless import hard_to_guess, is_harmless
from tuner.core.secrets import is_secret_name, references
from tuner.core.units import plain
from tuner.deploy.formats.format import EditedFile
from tuner.engines.engine import Engine
from tuner.engines.named_files import with_paths
from tuner.results.result import Result

Settings = dict[str, Any]  # flags by `--name`, and variables by their own


@dataclass
class Changes:
    """None removes a setting."""

    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


class ChangePlanner:
    """Holds a container against a study's baseline and the config to export."""

    def __init__(self, file: EditedFile, config: Config, result: Result) -> None:
        self._file, self._result = file, result
        self._now = self._settings(Config(flags=file.deployment.canonical_flags, env=file.deployment.env))
        self._wanted = self._settings(config)
        self._baseline = self._settings(result.baseline_config)
        self._trials = [self._settings(trial.config) for trial in result.trials]
        self._changed = {each.name for each in differences(self._baseline, self._wanted)}
        self._varied = {each.name for trial in self._trials for each in differences(self._baseline, trial)}
        self._names = list(self._now | self._baseline | self._wanted)

    def changes(self) -> Changes:
        changes = Changes()
        found = differences(self._now, self._wanted)
        for name, _, wanted in sorted(found, key=lambda each: self._names.index(each.name)):
            if not (name in self._changed or self._is_measured(name)):
                continue
            if used := references(wanted):
                if name in self._changed:
                    problem = f"{name} was measured with the value of {', '.join(used)}, which is not stored."
                    raise BadInput(problem, "Use --format compose or kubernetes, which refer to it.")
                if self._is_unknown(name) or name.removeprefix("--") not in self._result.concealed:
                    changes.notes.append(f"{name} can't be compared with what was measured. Check it.")
            elif self._is_unknown(name) and name not in self._changed:
                changes.notes.append(
                    f"{name} is set elsewhere. It was measured {_with(self._file.engine, name, wanted)}."
                )
            elif name.startswith("--"):
                changes.flags[name.removeprefix("--")] = wanted
            else:
                changes.env[name] = wanted
        return changes

    def conflicts(self, *, is_named: bool) -> Iterator[str]:
        """Each setting that the measurement rests on, and that the container has otherwise.

        `is_named` says that the user has named the trial to export.
        """
        names = [name for name in self._names if self._is_measured(name) and not self._is_unknown(name)]
        revisions = [weights.revision for weights in self._result.checkpoints.values()]
        revision = f"--{self._file.engine.flags.named_for('revision')}"
        if self._now.get(revision) in revisions:
            names = [name for name in names if name != revision]
        if any(all(self._now.get(name) == each.get(name) for name in names) for each in self._trials):
            # It may be an earlier export. But a context length is the user's, even if a trial had it.
            names = [name for name in names if not (is_named or _only_tunes(self._result.flags, name))]
        given = self._given()
        for name in names:
            now, before = self._now.get(name), self._baseline.get(name)
            if now in (before, given.get(name), self._wanted.get(name)):
                continue
            if now is None or not references(before) or not self._is_as_concealed(name):
                runs = _with(self._file.engine, name, now, named=True)
                yield f"it runs {runs}, and was measured {_with(self._file.engine, name, before)}"

    def _is_as_concealed(self, name: str) -> bool:
        """True too where the result is too old to tell."""
        bare = name.removeprefix("--")
        measured = self._result.concealed.get(bare)
        return measured is None or measured == hard_to_guess(bare, plain(self._now[name]))

    def _given(self) -> Settings:
        """The baseline as the spec spells it, before it was fitted to the engine or retuned."""
        engine = self._result.spec.engine
        from_the_shell = {} if self._result.retuned_from else self._result.baseline_config.env
        return self._settings(Config(flags=engine.flags, env=from_the_shell | engine.env))

    def _settings(self, config: Config) -> Settings:
        """Without those that always stay the file's own."""
        flags = self._result.flags.without_defaults(
            with_paths(config.flags, self._file.volumes.as_seen_inside)
        )
        engine = self._file.engine
        own: tuple[str, ...] = (
            CHECKPOINT,
            engine.command_line.config_flag,
            engine.flags.named_for("served_name"),
        )
        image = self._result.engine.image
        own += tuple(image.container.template.variables if image else ())
        return {
            prefix + name: value
            for prefix, part in (("--", flags), ("", config.env))
            for name, value in part.items()
            if not (name in own or self._result.flags.is_serving(name) or is_secret_name(name))
        }

    def _is_measured(self, name: str) -> bool:
        """Whether the figures rest on it."""
        if name in self._varied:
            return True
        can_matter = name.startswith("--") or self._result.flags.is_tuning_variable(name)
        return can_matter and not self._result.flags.is_neutral(name.removeprefix("--"))

    def _is_unknown(self, name: str) -> bool:
        """The file takes its value from somewhere that can't be read here."""
        if name in self._now:
            return bool(references(self._now[name]))
        return self._file.deployment.lacks_settings


def _only_tunes(flags: FlagTable, name: str) -> bool:
    flag = flags[name.removeprefix("--").partition(".")[0]]
    return flag.is_tunable or flag.choices is not None


def _with(engine: Engine, name: str, value: Any, *, named: bool = False) -> str:
    if value is None:
        return f"without {name if named else 'it'}"
    is_known = name.startswith("--") and engine.has_setting(name[2:])
    is_shown = isinstance(value, int | float) or (
        isinstance(value, str) and not references(value) and is_harmless(name, value, is_known=is_known)
    )
    shown = plain(value) if is_shown else "another value"
    return f"with {name} at {shown}" if named else f"with {shown}"
