"""One study's report.html."""

from collections import defaultdict
from typing import NamedTuple

from tuner.core.failure import Failure
from tuner.core.front import Candidate, pareto_front, preferred
from tuner.deploy.exports.served import ServedConfig
from tuner.report import explanation, phrases
from tuner.report.html.charts import chart_data, label
from tuner.report.html.rendering import HEADLINES, render
from tuner.report.notices import notes_among, warnings_among
from tuner.report.workload import throughput_unit, traffic_facts
from tuner.results.result import Result, TrialSummary
from tuner.results.servable import servable_points


class _Cause(NamedTuple):
    failure: Failure
    launches: list[TrialSummary]


def report_html(result: Result) -> str:
    from plotly.offline import get_plotlyjs

    goal, best = result.goal, result.best and result.best.config
    pool = servable_points(result, goal)
    bests = _bests(result, pool)
    return render(
        "report.html",
        result=result,
        headline=headline(result),
        warnings=warnings_among(result.notices),
        notes=notes_among(result.notices),
        label=label,
        metrics=list(dict.fromkeys([*result.objectives, *result.slo])),
        why=explanation,
        command=ServedConfig(result, best).command if best else None,
        workload=result.workload,
        traffic=traffic_facts(result.traffic) if result.traffic else [],
        throughput_unit=throughput_unit(result.workload.api),
        device=result.device.kind,
        bests=bests,
        endings={trial.number: _ending(result, trial, bests.get(trial.number)) for trial in result.trials},
        gated=phrases.gated(result),
        causes=_causes(result),
        data=chart_data(result, pool, bests) if pool else None,
        plotly=get_plotlyjs() if pool else "",
    )


def headline(result: Result) -> str:
    if result.awaits_acceptance and not result.running:
        return "The committed config did not pass, so this replaces nothing"
    if result.nearest_miss:
        return "No config meets the SLO yet" if result.running else "No config meets the SLO"
    if not result.best and (result.running or result.stop is None):
        return "No config has worked yet"
    if not result.best and not any(trial.state == "pruned" for trial in result.trials):
        return "Nothing was measured"
    if result.verdict == "unfinished" and result.running:
        return "No verdict yet"
    if result.verdict == "keep_baseline" and result.retuned_from:
        return "Keep the config that you have"
    return HEADLINES[result.verdict]


def _bests(result: Result, pool: list[Candidate]) -> dict[int, Candidate]:
    goal, by_trial = result.goal, defaultdict(list)
    for candidate in sorted(pool, key=lambda each: each.launch.number):
        by_trial[candidate.launch.number].append(candidate)
    front = pareto_front(pool, goal)
    if chosen := result.best:
        by_trial[chosen.trial] = [
            each for each in by_trial[chosen.trial] if each.point.amount == chosen.amount
        ]
    return {number: best for number, own in by_trial.items() if (best := preferred(own, goal, front))}


def _ending(result: Result, trial: TrialSummary, found: Candidate | None) -> str:
    if trial.failure and trial.failure.fault:
        return "cut short" if phrases.is_cut_short(trial.failure) else "not counted"
    if found is None:
        died = any(each.confirms == trial.number and each.state == "pruned" for each in result.confirmations)
        return "died when relaunched" if died else trial.state if trial.in_space else "outside the space"
    if found.violation(result.goal):
        return "misses the SLO"
    if result.best and result.best.trial == trial.number:
        return "best"
    if loads := [point.load for point in result.front if point.trial == trial.number]:
        return "on the front" if found.point.load in loads else f"on the front only at {loads[0]}"
    return "stopped early" if trial.stopped_early else "complete"


def _causes(result: Result) -> list[_Cause]:
    """The commonest first, and the machine's faults last."""
    causes: dict[object, _Cause] = {}
    for launch in (*result.trials, *result.confirmations):
        if failure := launch.failure:
            causes.setdefault((failure.signature, failure.fault), _Cause(failure, [])).launches.append(launch)
    return sorted(causes.values(), key=lambda cause: (cause.failure.fault, -len(cause.launches)))
