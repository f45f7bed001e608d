"""The team's best config for each model, device and needs: the latest that no other clearly beats."""

from collections.abc import Iterable, Iterator, Sequence

from tuner.comparison.policies import is_worthwhile
from tuner.core.errors import REGRESSION, BadInput
from tuner.devices.device import DeviceKind
from tuner.devices.names import is_called
from tuner.jobs.records import Best, Entry, Job, RetuneVerdict, StudySummary


def all_bests(jobs: Iterable[Job]) -> list[Best]:
    found = []
    for entries in _by_needs(_entries(jobs)):
        current = _current(entries)
        found.append(Best(current=current, history=[each for each in entries if each is not current]))
    return found


def best_for(
    jobs: Iterable[Job], model: str, device: str | None, name: str | None, engine: str | None
) -> Entry | None:
    """A name's latest, else the best for the latest job's needs."""
    entries = [
        entry
        for entry in _entries(jobs, engine)
        if entry.summary.model == model and name in (None, entry.name) and _is_on(entry.summary, device)
    ]
    kinds = {_device_of(entry.summary): _kind_of(entry.summary) for entry in entries}
    if len(kinds) > 1:  # no script must deploy the other's
        listed = ", ".join(sorted(map(str, kinds.values())))
        raise BadInput(f"it was tuned on several kinds of device. Give one as `device`: {listed}.")
    if not entries:
        return None
    return entries[0] if name else _current(_by_needs(entries)[0])


def jobs_holding_a_best(jobs: Sequence[Job]) -> set[str]:
    return {best.current.job for best in all_bests(jobs)}


def jobs_to_keep(jobs: Sequence[Job], engines: Sequence[str] = ()) -> set[str]:
    """Those that the current bests rest on, over all engines and on each of these, with their retunes."""
    kept = [
        entry
        for engine in (None, *engines)
        for entries in _by_needs(_entries(jobs, engine))
        for entry in _deciding(entries)
    ]
    return {entry.job for entry in kept} | {each.job for entry in kept for each in entry.retunes}


def _entries(jobs: Iterable[Job], engine: str | None = None) -> Iterator[Entry]:
    """The latest first. A failed upgrade must not change what is deployed, unless its engine is named."""
    ended = sorted(jobs, key=lambda each: -(each.ended_at or 0))
    retunes = _latest_retunes(ended)
    for job in ended:
        is_failed_upgrade = job.kind == "retune" and job.state != "done"
        if engine not in (None, job.engine) or (is_failed_upgrade and not engine):
            continue
        about = job.model_dump(include={"name", "engine", "ended_at"})
        for place, study in enumerate(job.studies):
            if study.has_config:
                checked = list(retunes.get(study.best_digest, {}).values())
                yield Entry(job=job.id, study=place, summary=study, retunes=checked, **about)


def _by_needs(entries: Iterable[Entry]) -> list[list[Entry]]:
    groups: dict[object, list[Entry]] = {}
    for entry in entries:
        study = entry.summary
        needs = study.workload_digest or entry.job  # with unknown needs it stands alone, and so is kept
        groups.setdefault((study.model, _device_of(study), needs), []).append(entry)
    return list(groups.values())


def _current(entries: Sequence[Entry]) -> Entry:
    """`entries` are the latest first. Each is held against all, so small losses can't add up."""
    valid = _not_repeated(entries)
    return next(each for each in valid if not any(_beats(other, each) for other in valid))


def _deciding(entries: Sequence[Entry]) -> list[Entry]:
    """The current one, and those without which another would take its place."""
    current = _current(entries)
    valid = _not_repeated(entries)
    deciding = [current]
    for later in valid[: valid.index(current)]:
        deciding.append(next(other for other in valid if _beats(other, later)))
    for entry in entries:
        if _beats(entry, current) and (repeat := _repeat_of(entry, entries)):
            deciding.append(repeat)
    return deciding


def _not_repeated(entries: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in entries if not _repeat_of(entry, entries)]


def _repeat_of(entry: Entry, entries: Sequence[Entry]) -> Entry | None:
    """A later job that measured its config on its engine. That job's figures are the ones that hold."""
    for other in entries:
        is_later = other.ended_at > entry.ended_at and other.engine == entry.engine
        measured = (other.summary.best_digest, other.summary.baseline_digest)
        if is_later and entry.summary.best_digest in measured:
            return other
    return None


def _beats(entry: Entry, other: Entry) -> bool:
    """By the first metric in which they differ. At a fixed rate, all that keep up have one throughput."""
    for own, others in zip(entry.summary.merits, other.summary.merits, strict=False):
        if own.value != others.value:
            lead = own.value - others.value
            return lead > own.margin + others.margin and is_worthwhile(lead)
    return False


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
