"""Writes a deployment as a spec that loads. What can't go into one is left out, with a comment."""

import os
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import yaml

from tuner.core import secrets
from tuner.core.config import Config
from tuner.core.errors import BadDocument, BadInput, Mistake
from tuner.core.files import as_comments
from tuner.core.flag_table import FlagTable
from tuner.core.flags import is_negation
from tuner.core.redaction import Redactor
from tuner.deploy.deployment import Deployment, ImportedPod
from tuner.deploy.importing.in_pod import pod_notes
from tuner.engines.catalog import long_name, nearest
from tuner.engines.command import references_in_its_key
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES
from tuner.engines.specs import checked_keys, load_spec
from tuner.spec.concealer import Concealer
from tuner.spec.container import KUBERNETES
from tuner.spec.document import Bare, Document
from tuner.spec.pod import PodTemplate
from tuner.spec.settings import checked_flag_value, env_name, env_value, flag_name, read_flags
from tuner.study.preparation.capacity import rank_flags_note

_NO_MODEL = "[the model's id or folder]"
_PLACEHOLDER = re.compile(r"\[[^\]\"]* [^\]\"]*\]|<[\w ./-]+>|^\[[A-Za-z_-]+\]$|/path/to/")
_UNFILLED = re.compile(r"\$[({\w]|\{\{|^\{\w+\}$|%\(|^\.\.\.$|^[A-Z][A-Z_]*$")  # by a shell or a template
_NOT_KNOWN = "its value is only known when the command is run. Write it in."


class ImportedSpec(NamedTuple):
    keys: dict[str, Any]
    notes: list[str]

    @property
    def text(self) -> str:
        given = {key: value for key, value in self.keys.items() if value}
        body = yaml.dump(given, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
        return as_comments(self.notes) + body


def imported_spec(
    deployment: Deployment, origin: str = "the text", in_origin: Mapping[str, str] = {}
) -> ImportedSpec:
    """`in_origin` are the values that a run can read from the file `origin`, by their references' names."""
    pod = _pod_of(deployment)
    notes = [] if pod else list(dict.fromkeys(deployment.container_notes))
    notes += [*dict.fromkeys(deployment.notes), *_notes_on_its_shell(deployment)]
    _refuse_bad_values(deployment, origin)
    spec, literals = concealed_spec(deployment, notes)
    in_files = {name for variables in deployment.env_files.values() for name in variables}
    in_files -= spec["engine"].get("env", {}).keys()
    in_files |= set(filter(secrets.is_secret_name, _pod_variables(deployment)))
    if pod:
        engine = spec["engine"]
        in_files.update(
            references_in_its_key(deployment.kind, engine.get("flags", {}), engine.get("env", {}))
        )
    unset = [name for name in secrets.references(spec["engine"]) if name not in in_files]
    read = [name for name in unset if name in in_origin and literals.get(name) in (None, in_origin[name])]
    if read:
        spec["engine"]["imported_from"] = origin if os.path.dirname(origin) == "" else os.path.abspath(origin)
        notes.append(f"A run reads these from {origin}, since they may be secret: {', '.join(read)}.")
    notes += _what_to_fill_in(spec, deployment.kind, [name for name in unset if name not in read])
    load_spec(Document("the spec", spec))
    missing = [name for key, name in (("workload", "a workload"), ("slo", "an SLO")) if not spec[key]]
    next_step = f"Add {' and '.join(missing)}, then see" if missing else "See"
    heading = f"Imported from line {deployment.line}. {next_step} `tuner plan`."
    return ImportedSpec(spec, list(map(Redactor(literals, {}), [heading, *notes])))


def concealed_spec(deployment: Deployment, notes: list[str]) -> tuple[dict[str, Any], dict[str, str]]:
    """With the values behind the references that were put in. Adds to `notes`."""
    table, ranks = ENGINES[deployment.kind].flags, ENGINES[deployment.kind].ranks
    flags = _kept(deployment.flags, partial(_flag, table), notes, table)
    env = _kept(
        _own_variables(deployment), lambda name, value: (env_name(name), env_value(name, value)), notes
    )
    shared, of_one_rank = ranks.for_all_ranks(Config(flags=flags))
    if of_one_rank:
        notes.append(rank_flags_note(of_one_rank))
    engine = {
        "kind": None if deployment.kind == DEFAULT_ENGINE.name else deployment.kind,
        **_image(deployment, notes),
        "command": deployment.command,
        "flags": shared.flags,
        "env_file": list(deployment.env_files),
        "env": env,
    }
    concealer = _concealer(deployment, engine, env)
    engine |= concealer.engine(engine)
    nodes = max(ranks.nodes(shared), deployment.max_nodes or 1)
    devices = (deployment.max_devices or 0) * (deployment.max_nodes or 1)
    has_enough = devices >= table.device_count(Config(flags=shared.flags))
    # A container's users are not known, and whoever imports one goes on to add its workload.
    is_personal = shared.flags.get(table.named_for("batch")) == 1 and not deployment.image
    one_user = {"concurrency": 1} if is_personal else {}
    has_load = deployment.workload.keys() & {"concurrency", "request_rate", "batch"}
    spec: dict[str, Any] = {
        "model": concealer.urls(deployment.model or _NO_MODEL),
        "max_devices": devices if has_enough else None,
        "max_nodes": nodes if nodes > 1 else None,
        "engine": {key: value for key, value in engine.items() if value},
        "workload": deployment.workload | ({} if has_load else one_user),
        "slo": deployment.slo,
    }
    try:
        load_spec(Document("the spec", spec))
    except BadInput as error:
        notes.append(f"The benchmark's workload is left out: {error.cause}")
        spec |= {"workload": one_user, "slo": {}}
    return spec, concealer.literals


def _pod_of(deployment: Deployment) -> ImportedPod | None:
    return deployment.pod if deployment.image else None


def _pod_variables(deployment: Deployment) -> list[str]:
    pod = _pod_of(deployment)
    return PodTemplate(pod.template).variables if pod else []


def _from_files(deployment: Deployment) -> dict[str, str]:
    return {name: value for each in deployment.env_files.values() for name, value in each.items()}


def _own_variables(deployment: Deployment) -> dict[str, str]:
    """Without those of its Pod's template, and those that only pass on what its files of variables set."""
    from_files, of_the_pod = _from_files(deployment), _pod_variables(deployment)
    return {
        name: value
        for name, value in deployment.env.items()
        if name not in from_files or value not in (from_files[name], f"${{{name}}}")
        if name not in of_the_pod
    }


def _concealer(deployment: Deployment, engine: dict[str, Any], env: dict[str, str]) -> Concealer:
    """A variable of the files keeps its name. A flag that was given the same value refers to it."""
    from_files = _from_files(deployment)
    given_here = {name for name, value in env.items() if not secrets.references(value)}
    taken = set(secrets.references([deployment.model, engine])) - given_here
    own = ENGINES[deployment.kind]
    concealer = Concealer(own.has_setting, taken, key_variable=own.command_line.key_variable)
    concealer.literals |= {name: value for name, value in from_files.items() if name not in env}
    concealer.private = {*from_files.values(), *deployment.dotenv.values()}
    return concealer


def _notes_on_its_shell(deployment: Deployment) -> list[str]:
    notes = [
        f"{name} is not read. Source it before a run, or add its variables to engine.env."
        for name in deployment.sourced
    ]
    if deployment.folder != ".":
        notes.append(f"It is started in {deployment.folder}, so run the spec from there.")
    return notes


def _refuse_bad_values(deployment: Deployment, origin: str) -> None:
    """One that the engine would refuse too. One that is still to be filled in is only left out."""
    table = ENGINES[deployment.kind].flags
    mistakes = []
    for typed, value in deployment.flags.items():
        try:
            name = flag_name(table, typed)
        except ValueError:
            continue
        if not (
            _UNFILLED.search(str(value))
            or _PLACEHOLDER.search(str(value))
            or str(value) in table[name].refused_values
        ):
            try:
                _flag(table, typed, value)
            except ValueError as error:
                why = "is not usable." if secrets.is_secret_name(typed) else error
                mistakes.append(Mistake(origin, deployment.line, str(why), f"--{typed}"))
    if mistakes:
        raise BadDocument(*mistakes)


def _image(deployment: Deployment, notes: list[str]) -> dict[str, Any]:
    """`image` and `container`, with whatever of them a spec can hold."""
    if not deployment.image:
        return {}

    def is_usable(container: dict[str, Any], what: str) -> bool:
        try:
            if "$(" in what:
                raise BadInput(_NOT_KNOWN)
            checked_keys({"engine.image": deployment.image, "engine.container": container})
        except BadInput as error:
            notes.append(f"{Concealer().command(what)} is left out: {error.cause}")
            return False
        return True

    if not is_usable({}, f"The image {deployment.image}"):
        return {}
    if pod := deployment.pod:
        container = {"runtime": KUBERNETES} | ({"pod": pod.template} if pod.template else {})
        try:
            checked_keys({"engine.image": deployment.image, "engine.container": container})
        except BadInput as error:
            advice = "Change that in the file. To tune on this machine instead, add --runtime docker."
            raise BadInput(f"its Pod can't be a trial's: {error.cause}", advice) from None
        notes += pod_notes(deployment, pod)
        return {"image": deployment.image, "container": container}
    kept = {}
    for key, value in deployment.container.items():
        if isinstance(value, list):
            kept[key] = [item for item in value if is_usable({key: [item]}, item)]
        elif is_usable({key: value}, value):
            kept[key] = value
    return {"image": deployment.image, "container": kept}


def _kept(
    settings: dict[str, Any],
    read: Callable[[str, Any], tuple[str, Any]],
    notes: list[str],
    table: FlagTable | None = None,
) -> dict[str, Any]:
    """With a `table`, they are flags."""
    dashes = "--" if table else ""
    kept: dict[str, Any] = {}
    for typed, value in settings.items():
        try:
            if "$(" in str(value):
                raise ValueError(_NOT_KNOWN)
            name, meant = read(typed, value)
            if table:
                read_flags(table, kept | {name: meant})
            kept[name] = meant
        except ValueError as error:
            why = "its value is not usable." if secrets.is_secret_name(typed) else error
            notes.append(f"{dashes}{typed} is left out: {why}")
    return kept


def _flag(table: FlagTable, typed: str, value: Any) -> tuple[str, Any]:
    name = flag_name(table, typed)
    return name, checked_flag_value(table, name, Bare(value) if isinstance(value, str) else value)


def _what_to_fill_in(spec: dict[str, Any], kind: str, unset: list[str]) -> list[str]:
    flags, catalog = spec["engine"].get("flags", {}), ENGINES[kind].command_line.known_flags
    texts = {
        "model": spec["model"],
        "image": spec["engine"].get("image"),
        **flags,
        **spec["engine"].get("env", {}),
    }
    unfilled = [name for name, text in texts.items() if isinstance(text, str) and _PLACEHOLDER.search(text)]
    if re.search(r"[$*]", spec["model"]):
        unfilled.append("model")
    notes = [f"Replace the placeholder in: {', '.join(unfilled)}."] if unfilled else []
    if unset:
        notes.append(f"Export these before a run, since they are not written here: {', '.join(unset)}.")
    for name in flags:
        head = (name[3:] if is_negation(name) else name).partition(".")[0]
        if not long_name(head, catalog, abbreviates=False):
            hint = nearest(head, catalog, ENGINES[kind].flags)
            notes.append(f"--{head} is no flag known here. {hint}A run asks your engine.")
    return notes


class _Dumper(yaml.SafeDumper):
    def represent_list(self, data: Any) -> yaml.SequenceNode:
        """One of plain values stays on one line."""
        is_plain = not any(isinstance(item, dict) for item in data)
        return self.represent_sequence("tag:yaml.org,2002:seq", data, flow_style=is_plain)

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(list, _Dumper.represent_list)
_Dumper.add_multi_representer(str, lambda dumper, text: dumper.represent_str(str(text)))
