"""Retunes results in one run: all checks side by side, and then all searches. One's error stops no other."""

import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from tuner.api.exported_study import ExportedStudy
from tuner.api.opening import Context, Run, open_run, stopped_early
from tuner.api.results import load_result
from tuner.api.retune.one_result import Retune
from tuner.api.retune.request import Request
from tuner.core.errors import MachineFault, TunerError, disk_errors
from tuner.core.files import safe_name
from tuner.results.result import Result
from tuner.results.retuning import Retuning
from tuner.storage.database import database_errors
from tuner.storage.store import Store
from tuner.study.loop import run_experiments
from tuner.study.progress import Labelled, StoppedEarly
from tuner.study.scheduled import ScheduledExperiment

Ending = Retuning | TunerError


@dataclass(eq=False)
class _Member:
    retune: Retune
    store: Store
    error: TunerError | None = None


def retune_one(request: Request, context: Context) -> Retuning:
    [ending] = retune_together([(request, load_result(request.path))], context)
    if isinstance(ending, TunerError):
        raise ending
    return ending


def retune_together(asked: Sequence[tuple[Request, Result]], context: Context) -> list[Ending]:
    """How each ended, in their order."""
    opened: list[_Member | TunerError] = []
    with ExitStack() as locks:
        stores: dict[tuple[Path, str], Store] = {}
        for request, result in _with_own_folders(asked):
            label = os.fspath(result.folder or "")
            own = replace(context, progress=Labelled(context.progress, label)) if asked[1:] else context
            try:
                with disk_errors():
                    retune = Retune(request, result, own)
                    key = (retune.workspace.out.resolve(), result.name)
                    if key not in stores:
                        stores[key] = locks.enter_context(retune.workspace.writing())
                opened.append(_Member(retune, stores[key]))
            except TunerError as error:
                opened.append(error)
        if members := [each for each in opened if isinstance(each, _Member)]:
            with open_run([each.retune.inputs for each in members], [], context) as run:
                _search(_check(members, run), run)
    return [each if isinstance(each, TunerError) else each.error or each.retune.found for each in opened]


def _with_own_folders(asked: Sequence[tuple[Request, Result]]) -> Iterator[tuple[Request, Result]]:
    """Two results of one name, model and device would share a study and overwrite each other's files."""
    seen = set()
    for request, result in asked:
        out = request.out or Path(result.out)
        key = (out.resolve(), result.name, result.model, str(request.overrides.get("device", result.device)))
        apart = out / "retunes" / safe_name(os.path.relpath(result.folder or "."))
        if key not in seen:
            yield request, result
        elif request.out:
            yield replace(request, out=apart), result
        else:
            yield request, result.model_copy(update={"out": str(apart)})
        seen.add(key)


def _check(members: Sequence[_Member], run: Run) -> list[_Member]:
    """Returns those that go on to a search."""
    checks: dict[_Member, ScheduledExperiment] = {}
    for member in members:
        with _errors_kept_by(member):
            checks[member] = member.retune.open_check(run.preparation)
    errors = run_experiments(run.executor, list(checks.values()), keeps_going=True)
    searching = []
    for member, check in checks.items():
        with _errors_kept_by(member):
            if check in errors:
                raise errors[check]
            if member.retune.close_check():
                searching.append(member)
    return searching


def _search(members: Sequence[_Member], run: Run) -> None:
    studies: dict[_Member, ExportedStudy] = {}
    for member in members:
        with _search_errors_kept_by(member):
            studies[member] = member.retune.open_search(member.store)
    try:
        with disk_errors(), ExitStack() as stack:
            for member in studies:
                stack.enter_context(database_errors(member.store.url))
            errors = run_experiments(run.executor, list(studies.values()), keeps_going=True)
    except MachineFault as error:
        errors = dict.fromkeys(studies.values(), error)
    for member, study in studies.items():
        with _search_errors_kept_by(member):
            if study in errors:
                raise errors[study]
            member.retune.close_search(study)


@contextmanager
def _errors_kept_by(member: _Member) -> Iterator[None]:
    try:
        with disk_errors():
            yield
    except StoppedEarly as early:
        member.error = stopped_early(early.stop)
    except TunerError as error:
        member.error = error


@contextmanager
def _search_errors_kept_by(member: _Member) -> Iterator[None]:
    with _errors_kept_by(member):
        try:
            with disk_errors(), database_errors(member.store.url):
                yield
        except TunerError as error:
            member.retune.fail_search(error)
