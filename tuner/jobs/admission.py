"""From what was submitted to what may be run. A job is checked as it comes in, and again as it starts."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from tuner.api.retune.guards import refuse_accept_with_check
from tuner.api.stored_spec import stored_spec, wanted_spec
from tuner.core.errors import BadDocument, BadInput, TunerError, suggestion
from tuner.core.secrets import references
from tuner.core.text import decoded
from tuner.devices.names import is_called
from tuner.devices.vendors import detect_all
from tuner.engines.registry import ENGINES
from tuner.engines.specs import load_spec
from tuner.jobs.policy import Policy, Problem
from tuner.jobs.preflight import require_usable_files, unknown_values
from tuner.jobs.records import FileRole, RetuneOptions, Submission
from tuner.jobs.sent_files import SPEC_KEYS, Waiting, files_named_by, place_in_a_spec, safe_path
from tuner.jobs.settings import OfferedEngine, Settings
from tuner.results.reading import result_in
from tuner.results.result import Result
from tuner.spec.document import Document, Location, parse_document
from tuner.spec.overrides import parse_assignments
from tuner.spec.schema import Spec

SUBMITTED = "the spec"  # the origin of mistakes in a request's body
_MOST_PROBLEMS = 20
_WITHOUT_ENGINE = {"engine.image": None, "engine.command": None}
_SHORT_WORD = re.compile(r"[\w.-]{1,12}")
Sent = Mapping[FileRole, Waiting]
Paths = Mapping[FileRole, Path]
_NONE: Mapping[FileRole, Any] = {}


def admit_spec(
    raw: bytes,
    overrides: Mapping[str, Any],
    engine: str | None,
    settings: Settings,
    sent: Sent = _NONE,
    *,
    is_local: bool = False,
) -> Submission:
    """Only what was understood is kept, since a comment may hold a secret."""
    document = parse_document(decoded(raw, SUBMITTED), SUBMITTED)
    if isinstance(document.data, dict) and {"format", "verdict"} <= document.data.keys():
        raise BadInput("this is a result.json. To retune it, use `tuner submit`, or post it to /api/retunes.")
    paths = _paths_of(sent)
    if paths:
        _require_the_files_it_names(document, overrides, paths)
    spec = _as_submitted(document, {**overrides, **_naming(paths)})
    _refuse(spec.origin.document, Policy(settings, paths.values()).against_spec(spec))
    name = _engine_for(spec, engine, settings)
    offered = settings.engines[name]
    if is_local:
        missing_devices = () if offered.container.is_pod else _missing_devices(spec, settings)
        _refuse(spec.origin.document, [*_missing_files(spec, offered, paths), *missing_devices])
    _refuse(spec.origin.document, unknown_values(spec, offered, is_local=is_local))
    require_usable_files(spec)
    kept = {"name": spec.name} | spec.model_dump(mode="json", exclude_defaults=True)
    kept = _with_files(kept, {role: each.file.name for role, each in sent.items()})
    files = {role: each.file for role, each in sent.items()}
    return Submission(kind="tune", name=spec.name, models=spec.model, engine=name, content=kept, files=files)


def _paths_of(sent: Sent) -> dict[FileRole, Path]:
    if {"prompts", "trace"} <= sent.keys():
        raise BadInput("a job takes a request log or a trace, and both were sent.")
    return {role: each.path for role, each in sent.items()}


def _require_the_files_it_names(document: Document, overrides: Mapping[str, Any], paths: Paths) -> None:
    """A file that is still attached from the last job must not take the place of another."""
    try:
        spec = load_spec(document, overrides)
    except BadInput:  # it may be whole only with its files
        return
    for role, named in files_named_by(spec).items():
        sent = paths.get(role) if role == "questions" else paths.get("prompts") or paths.get("trace")
        if sent and (role not in paths or sent.name != Path(safe_path(named)).name):
            problem = (
                f"is not what was sent with the job, which is {sent.name}. Send that one, or remove this."
            )
            raise spec.error(place_in_a_spec(role), problem)


def _naming(paths: Paths) -> dict[str, str]:
    return {SPEC_KEYS[role]: str(path) for role, path in paths.items()}


def _with_files(spec: dict[str, Any], paths: Mapping[FileRole, Path | str]) -> dict[str, Any]:
    """Of a spec as it is stored. Only the files that it names change."""
    for role, path in paths.items():
        section, key = place_in_a_spec(role)
        if isinstance(spec.get(section), dict) and spec[section].get(key):
            spec = spec | {section: spec[section] | {key: str(path)}}
    return spec


def _as_submitted(document: Document, overrides: Mapping[str, Any]) -> Spec:
    """A job sets only what the operator lists, so a short word in it is taken for a choice."""
    spec = load_spec(document, overrides)
    words = {name for name, value in spec.origin.literals.items() if _SHORT_WORD.fullmatch(value)}
    harmless = []
    for name, value in (spec.engine.flags | spec.engine.env).items():
        used = set(references(value))
        if used and used <= words:
            harmless.append(name)
    if not harmless:
        return spec
    return load_spec(document, {**overrides, "engine.harmless": [*spec.engine.harmless, *harmless]})


def runnable_spec(submission: Submission, settings: Settings, paths: Paths = _NONE) -> Spec:
    content = _with_files(submission.content, paths)
    spec = _as_submitted(Document(SUBMITTED, content), {})
    _refuse(spec.origin.document, Policy(settings, paths.values()).against_spec(spec))
    engine = settings.engines[_engine_for(spec, submission.engine, settings)]
    described = {device.name: device.model_dump() for device in settings.devices}
    devices = [described.get(d, d) if isinstance(d, str) else d.model_dump() for d in spec.device]
    if engine.container.is_pod and described and spec.device == ["auto"]:  # its nodes may be unreadable
        devices = list(described.values())
    return load_spec(content | {"device": devices}, _operators(engine, settings))


def _operators(engine: OfferedEngine, settings: Settings) -> dict[str, Any]:
    """A model that was found on the hub would pass by the list of those that are allowed."""
    return engine.overrides | ({} if "*" in settings.allow.models else {"allow_publishers": False})


def admit_result(
    raw: bytes, asked: dict[str, Any], engine: str | None, settings: Settings, sent: Sent = _NONE
) -> Submission:
    """`asked` holds the fields of `RetuneOptions`, with the budget as it was typed."""
    budget = load_spec({"model": "m", "budget": {"trials": asked["trials"], "time": asked["time"]}}).budget
    options = RetuneOptions(**asked | {"trials": budget.trials, "time": budget.time})
    result = _without_files(result_in(raw, "the result.json"))
    refuse_accept_with_check(accept=options.accept, check_only=options.check)
    paths = _paths_of(sent)
    name, _, wanted = vet_retune(with_sent_files(result, paths), options, engine, settings, paths)
    require_usable_files(wanted)
    names = {role: Path(each.file.name) for role, each in sent.items()}
    return Submission(
        kind="retune",
        name=result.name,
        models=[result.model],
        engine=name,
        content=with_sent_files(result, names).model_dump(mode="json"),
        retune=options,
        files={role: each.file for role, each in sent.items()},
    )


def with_sent_files(result: Result, paths: Paths) -> Result:
    """They stand for those that its spec names. Requests of another form stand for its own too."""
    requests = paths.get("prompts") or paths.get("trace")
    either: Paths = {"prompts": requests, "trace": requests} if requests else {}
    written = _with_files(result.spec.written, {**either, **paths})
    return result.model_copy(update={"spec": result.spec.with_keys(written)})


def _without_files(result: Result) -> Result:
    """They are its sender's, and its spec holds their variables."""
    engine = result.spec.written.get("engine")
    if not isinstance(engine, dict):
        return result
    kept = {key: value for key, value in engine.items() if key not in ("env_file", "imported_from")}
    return result.model_copy(update={"spec": result.spec.with_keys({"engine": kept})})


def vet_retune(
    result: Result, options: RetuneOptions, engine: str | None, settings: Settings, paths: Paths = _NONE
) -> tuple[str, OfferedEngine | None, Spec]:
    """The new engine's name, the old engine if it is to be run, and today's spec.

    The result's own engine is never run.
    """
    if result.best is None:
        raise BadInput("the result.json holds no working config. Submit its spec instead.")
    policy = Policy(settings, paths.values())
    own = stored_spec(result)
    overrides = _WITHOUT_ENGINE | parse_assignments(options.assignments) | _naming(paths)
    stored = stored_spec(result, _WITHOUT_ENGINE)
    wanted = wanted_spec(result, None, overrides)
    for spec in (stored, wanted):
        _refuse(spec.origin.document, policy.against_spec(spec))
    _refuse(Document("the result.json"), policy.against_result(result))
    if own.origin.literals:
        raise BadInput("the result.json holds a secret itself. Write a reference such as ${HF_TOKEN}.")
    old = next((name for name, offered in settings.engines.items() if _ran_on(result, own, offered)), None)
    if old is None and not options.stored:
        raise BadInput(
            "the result.json was measured on a command, an install or an image that is not one of this "
            "service's engines, so it can only be compared with its stored figures.",
            "Add --stored, or stored=true.",
        )
    name = _engine_for(wanted, engine, settings)
    return name, None if options.stored or old is None else settings.engines[old], wanted


def retune_overrides(
    options: RetuneOptions, engine: OfferedEngine, settings: Settings, paths: Paths = _NONE
) -> dict[str, Any]:
    """The operator's come last, so that no assignment undoes them."""
    own, operators = parse_assignments(options.assignments), _operators(engine, settings) | _naming(paths)
    return {key: value for key, value in own.items() if key not in operators} | operators


def problems_in(error: TunerError) -> list[dict[str, Any]]:
    """Each with its line of what was submitted, if it has one."""
    if not isinstance(error, BadDocument):
        return [{"line": None, "message": line} for line in error.without_options.splitlines()]
    parts = ((m.line, m.message) if m.origin == SUBMITTED else (None, str(m)) for m in error.mistakes)
    return [{"line": line, "message": message} for line, message in parts]


def _missing_files(spec: Spec, engine: OfferedEngine, sent: Paths) -> Iterator[Problem]:
    """Found only at the job's start, a slip would cost a night. An image may have its model inside."""
    models = [] if engine.image else spec.model
    paths: dict[Location, str | None] = {("model", index): model for index, model in enumerate(models)}
    paths |= {place_in_a_spec(role): path for role, path in files_named_by(spec).items()}
    for place, path in paths.items():
        if path and os.path.isabs(path) and not os.path.exists(path) and Path(path) not in sent.values():
            yield place, "is not there on the service's machine."


def _missing_devices(spec: Spec, settings: Settings) -> Iterator[Problem]:
    described = [device.name for device in settings.devices]
    known = {"auto", "cpu", *described}
    named = [name for name in spec.device if isinstance(name, str) and not known & {name, name.lower()}]
    if not named:
        return
    found = detect_all(os.environ)
    if found.problems:  # it may have devices that were not seen
        return
    kinds = [device.kind for device in found.devices]
    offered = dict.fromkeys(["cpu" if kind.is_cpu else str(kind) for kind in kinds] + described)
    for name in named:
        if not any(is_called(kind, name) for kind in kinds):
            yield ("device",), f"the service has no '{name}'. It has: {', '.join(offered)}."


def _engine_for(spec: Spec, asked: str | None, settings: Settings) -> str:
    takes_any_kind = asked and "kind" not in spec.engine.model_fields_set
    fitting = [
        name
        for name, engine in settings.engines.items()
        if (takes_any_kind or engine.kind == spec.engine.kind)
        and spec.engine.image in (None, engine.image)
        and spec.engine.command in (None, engine.command)
    ]
    if asked and asked not in settings.engines:
        raise BadInput(f"this service has no engine '{asked[:60]}'. {suggestion(asked, settings.engines)}")
    if asked and spec.engine.image not in (None, settings.engines[asked].image):
        raise spec.error(("engine", "image"), f"is not the image of the engine '{asked}'. Remove it.")
    if not fitting or (asked and asked not in fitting):
        offered = ", ".join(f"{name} ({engine.kind})" for name, engine in settings.engines.items())
        raise spec.error(("engine", "kind"), f"needs {spec.engine.kind}. This service has: {offered}.")
    return asked or min(
        fitting, key=lambda name: any(settings.engines[name].additions_in(spec.engine.container))
    )


def _ran_on(result: Result, spec: Spec, offered: OfferedEngine) -> bool:
    """Whether that engine is the one that the result names, in its spec and as it was found."""
    engine = offered.as_in_a_spec
    if engine.image or spec.engine.image:  # a retune goes on to compare their digests
        return engine.image == spec.engine.image and spec.engine.kind == engine.kind
    program, *arguments = engine.command or ENGINES[engine.kind].command_line.program
    ran, *ran_with = result.engine.command
    has_its_arguments = ran_with in (arguments, [*arguments, "serve"])
    is_as_found = os.path.basename(ran) == os.path.basename(program) and has_its_arguments
    is_as_asked = spec.engine.install == engine.install and spec.engine.command in (None, engine.command)
    return is_as_found and is_as_asked and spec.engine.kind == engine.kind


def _refuse(document: Document, problems: Iterable[Problem]) -> None:
    mistakes = dict.fromkeys(each for problem in problems for each in document.error(*problem).mistakes)
    if mistakes:
        raise BadDocument(*list(mistakes)[:_MOST_PROBLEMS])
