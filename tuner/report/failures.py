"""Why a study has no answer, and where to look."""

from collections.abc import Iterator
from pathlib import Path

from tuner.results.result import Result, TrialSummary


def no_answer(result: Result) -> Iterator[str]:
    if miss := result.nearest_miss:
        if found := result.bottlenecks.get("nearest_miss"):
            yield f"Limit: {found.evidence} {found.remedy}"
        if "error_rate" in miss.broken_limits:
            log = next(trial.log for trial in result.trials if trial.number == miss.trial)
            yield f"The limit on errors is slo.error_rate. Log: {Path(result.out, log)}"
        yield "There is no best.yaml. With a looser SLO, the same command chooses from these trials."
    elif pruned := pruned_by_kind(result):
        yield "No config has worked."
        for kind, trials in pruned.items():
            first = next(iter(trials.values()))
            assert first.failure is not None
            if not (result.stop and result.stop.trial == first.number):
                yield f"  {len(trials)} x {kind}: {first.failure.cause}"
            if first.failure.place:
                yield f"  In {first.failure.place}"
            if first.failure.advice:
                yield f"  {first.failure.advice}"
            yield f"  Log: {Path(result.out, first.log)}"
    if result.reproduce:
        yield "\n  ".join(["To reproduce it:", *result.reproduce.split("\n")])


def pruned_by_kind(result: Result) -> dict[str, dict[int, TrialSummary]]:
    found: dict[str, dict[int, TrialSummary]] = {}
    for trial in result.trials:
        if trial.state == "pruned" and trial.failure:
            found.setdefault(trial.failure.kind, {})[trial.number] = trial
    return found
