"""Finds, as a job is submitted, what would otherwise fail it in the night: its files, and its flags' values.

Files are read and engines are asked in a process of low priority, since a trial may be measured meanwhile,
and the memory of a large log should not stay with the service.
"""

import json
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any

from tuner.api.plan.engine_here import build_here
from tuner.core.channel import Channel
from tuner.core.errors import BadInput, MachineFault, TunerError, suggestion
from tuner.core.secrets import references
from tuner.engines.registry import ENGINES
from tuner.engines.specs import checked_keys, load_spec
from tuner.jobs.attempt import environment_of_a_job
from tuner.jobs.policy import Problem
from tuner.jobs.sent_files import files_named_by
from tuner.jobs.settings import OfferedEngine
from tuner.spec.document import Document
from tuner.spec.domains import extremes
from tuner.spec.schema import Spec
from tuner.study.preparation.gate import questions_of
from tuner.study.preparation.requests import requests_by_model

_LONGEST_S = 900
_ONE_AT_A_TIME = threading.Lock()


def require_usable_files(spec: Spec) -> None:
    named = {role: path for role, path in files_named_by(spec).items() if os.path.isfile(path)}
    table, flags = ENGINES[spec.engine.kind].flags, spec.engine.flags.items()
    names = {
        name: value for name, value in flags if table[name].role == "served_name" or table[name].is_labelled
    }
    for role, path in named.items():
        section = "quality" if role == "questions" else "workload"
        keys = spec.model_dump(mode="json", include={"model", section}, exclude_defaults=True)
        keys["engine"] = {"kind": spec.engine.kind, "flags": names}
        status = os.stat(path)
        if problem := _ask_once(json.dumps({"spec": keys, "as of": [status.st_mtime_ns, status.st_size]})):
            raise BadInput(problem.replace(path, os.path.basename(path)))


def unknown_values(spec: Spec, engine: OfferedEngine, *, is_local: bool) -> Iterator[Problem]:
    """A value that no known release takes may be a vendor's own, so the engine has the last word."""
    known = ENGINES[engine.kind].command_line.known_flags
    given = [("engine", name, value) for name, value in spec.engine.flags.items()]
    for name, domain in (spec.search.flags if spec.search else {}).items():
        given += [("search", name, value) for value in extremes(domain)]
    engines_choices = cache(lambda: _ask(json.dumps({"engine": engine.model_dump(mode="json")})))
    for section, name, value in given if spec.engine.check_flags else ():
        choices = known[name].choices if name in known else []
        if not choices or not isinstance(value, str) or value in choices or references(value):
            continue
        own = engines_choices().get(name) if is_local else None
        if value not in (own or choices):
            escape = "" if own else " If your engine has that value, set engine.check_flags: false."
            yield (
                (section, "flags", name),
                f"is not a value of that flag. {suggestion(value, own or choices)}{escape}",
            )


def _ask(question: str) -> Any:
    with _ONE_AT_A_TIME, suppress(subprocess.SubprocessError):
        return json.loads(
            subprocess.run(
                [sys.executable, "-m", __name__],
                input=question.encode(),
                env=environment_of_a_job(),
                stdout=subprocess.PIPE,
                timeout=_LONGEST_S,
                check=True,
            ).stdout
        )
    raise MachineFault("the service could not check it, so nothing was queued. Its log may say why.")


_ask_once = lru_cache(maxsize=64)(_ask)  # the page checks as one types


def _problem_with_files(keys: dict[str, Any]) -> str | None:
    try:
        spec = load_spec(Document("the spec", keys))
        requests_by_model(spec, lambda text: None)
        questions_of(spec)
    except BadInput as error:
        return str(error)
    return None


def _choices_of(engine: OfferedEngine) -> dict[str, list[str]]:
    with suppress(TunerError):
        asked = checked_keys(engine.overrides).engine
        if build := build_here(Channel(dict(os.environ)), asked, {}, reads_help=True):
            return {name: option.choices for name, option in build.flags.items()}
    return {}


def main() -> None:
    os.nice(19)
    question = json.load(sys.stdin)
    if "spec" in question:
        json.dump(_problem_with_files(question["spec"]), sys.stdout)
    else:
        json.dump(_choices_of(OfferedEngine.model_validate(question["engine"])), sys.stdout)


if __name__ == "__main__":
    main()
