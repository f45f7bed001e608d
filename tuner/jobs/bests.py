"""The team's record: the best config for each model, device and needs, from the jobs that have ended."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tuner.core.errors import REGRESSION, BadInput, TunerError
from tuner.devices.device import DeviceKind
from tuner.devices.names import is_called
from tuner.jobs.needs import standing_of
from tuner.jobs.ranking import current_of, deciding
from tuner.jobs.records import Best, Entry, Job, Refused, RetuneVerdict, StudySummary
from tuner.results.result import Result

ResultOf = Callable[[Job, StudySummary], Result]


class Bests:
    def __init__(self, result_of: ResultOf) -> None:
        self._result_of = result_of
        self._read: dict[tuple[str, int], dict[str, Any]] = {}

    def among(self, jobs: Iterable[Job]) -> list[Best]:
        found = []
        for entries in _by_needs(self._entries(jobs)):
            current = current_of(entries)
            found.append(Best(current=current, history=[each for each in entries if each is not current]))
        return found

    def look_up(
        self, jobs: Iterable[Job], model: str, device: str | None, name: str | None, engine: str | None
    ) -> Entry | None:
        """A name's latest, else the best for the latest job's needs."""
        entries = [
            entry
            for entry in self._entries(jobs, engine)
            if entry.summary.model == model and name in (None, entry.name) and _is_on(entry.summary, device)
        ]
        kinds = {_device_of(entry.summary): _kind_of(entry.summary) for entry in entries}
        if len(kinds) > 1:  # no script must deploy the other's
            listed = ", ".join(sorted(map(str, kinds.values())))
            raise BadInput(f"it was tuned on several kinds of device. Give one as `device`: {listed}.")
        if not entries:
            return None
        return entries[0] if name else current_of(_by_needs(entries)[0])

    def jobs_to_keep(self, jobs: Iterable[Job]) -> set[str]:
        """All that /api/best can be asked for, and the retunes that are shown beside them."""
        ended, kept = list(jobs), list[Entry]()
        for engine in {None, *(job.engine for job in ended)}:
            for entries in _by_needs(self._entries(ended, engine)):
                latest_by_name = {entry.name: entry for entry in reversed(entries)}
                kept += [*deciding(entries), *latest_by_name.values()]
        return {entry.job for entry in kept} | {each.job for entry in kept for each in entry.retunes}

    def _entries(self, jobs: Iterable[Job], engine: str | None = None) -> Iterator[Entry]:
        """The latest first. A failed upgrade must not change what is deployed, unless its engine is named."""
        ended = sorted(jobs, key=lambda each: -(each.ended_at or 0))
        retunes = _latest_retunes(ended)
        for job in ended:
            is_failed_upgrade = job.kind == "retune" and job.state != "done"
            if engine not in (None, job.engine) or (is_failed_upgrade and not engine):
                continue
            for place, stored in enumerate(job.studies):
                if stored.best and not stored.exit_status and (study := self._ranked(job, place, stored)):
                    about = job.model_dump(include={"name", "engine", "ended_at"})
                    checked = list(retunes.get(study.best_digest, {}).values())
                    yield Entry(job=job.id, study=place, summary=study, retunes=checked, **about)

    def _ranked(self, job: Job, place: int, study: StudySummary) -> StudySummary | None:
        """In format 1, only the job's files have what it is ranked by. None if those have been deleted."""
        if study.workload_digest and study.merits:
            return study
        if (job.id, place) not in self._read:
            try:
                self._read[job.id, place] = standing_of(self._result_of(job, study))
            except TunerError as error:
                if isinstance(error, Refused) and error.kind == "removed":
                    return None
                return study.model_copy(update={"workload_digest": ""})
        return study.model_copy(update=self._read[job.id, place])


def _by_needs(entries: Iterable[Entry]) -> list[list[Entry]]:
    groups: dict[object, list[Entry]] = {}
    for entry in entries:
        study = entry.summary  # one whose result can't be read stands alone, and so is not removed
        groups.setdefault((study.model, _device_of(study), study.workload_digest or entry.job), []).append(
            entry
        )
    return list(groups.values())


def _latest_retunes(latest_first: Iterable[Job]) -> dict[str, dict[str, RetuneVerdict]]:
    """By the config that each checked, and then by engine."""
    found: dict[str, dict[str, RetuneVerdict]] = {}
    for job in latest_first:
        if job.retuned_digest and job.verdict:
            said = job.model_dump(include={"engine", "ended_at", "verdict", "message"})
            by_engine = found.setdefault(job.retuned_digest, {})
            later = by_engine.get(job.engine)
            # A check that could not tell does not clear a regression.
            if later is None or (later.verdict == "inconclusive" and job.exit_status == REGRESSION):
                by_engine[job.engine] = RetuneVerdict(job=job.id, **said)
    return found


def _kind_of(study: StudySummary) -> DeviceKind:
    return DeviceKind.model_validate(study.device)


def _device_of(study: StudySummary) -> tuple[str, int]:
    kind = _kind_of(study)
    return kind.name, round(kind.memory_gib)


def _is_on(study: StudySummary, device: str | None) -> bool:
    kind = _kind_of(study)
    return device is None or device == str(kind) or is_called(kind, device)
