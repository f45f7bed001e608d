"""From a study's result to the records that the API answers with, and that best configs are ranked by."""

import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tuner.core.front import Candidate
from tuner.core.launch import Launch
from tuner.core.point import Point
from tuner.core.units import plain
from tuner.deploy.exports.served import ServedConfig
from tuner.jobs.needs import best_digest, config_digest, needs_digest
from tuner.jobs.records import Answer, Dot, LaunchLine, Merit, StudyProgress
from tuner.report import explanation, phrases
from tuner.report.html.charts import USUAL_AXES, usual_axes
from tuner.report.html.page import headline
from tuner.report.notices import warnings_among
from tuner.results.result import OperatingPoint, Result

_ONE_LAUNCH_MARGIN = 0.1


def answer_of(result: Result) -> Answer:
    limit = result.bottlenecks.get("best")
    changes = explanation.changes_of(result)
    return Answer(
        headline=headline(result),
        meaning=" ".join(filter(None, (result.shortfall, explanation.lead(result), phrases.meaning(result)))),
        command=ServedConfig(result, result.best.config).command
        if result.best and not result.awaits_acceptance
        else None,
        why=[f"{each.name}={plain(each.new)}: {explanation.worth(each)}" for each in changes],
        limit=f"{limit.evidence} {limit.remedy}" if limit else None,
        warnings=warnings_among(result.notices),
    )


def progress_of(result: Result, job_folder: Path) -> StudyProgress:
    x, y = usual_axes([*result.objectives, *USUAL_AXES])
    return StudyProgress(
        **result.model_dump(include={"model", "device", "verdict", "slo"}),
        folder=os.path.relpath(result.folder, job_folder) if result.folder else None,
        running=result.running,
        exit_status=result.exit_status,
        trials=sum(trial.state in ("complete", "pruned") for trial in result.trials),
        trial_limit=result.trial_limit,
        standing=phrases.status_line(result, can_resume=False),
        best=phrases.figures(result, result.best) if result.best else None,
        gain=str(result.gain) if result.gain else None,
        **ranked_fields(result),
        axes=(x, y),
        points=list(_dots(result, x, y)),
        launches=list(_launch_lines(result)),
    )


def ranked_fields(result: Result) -> dict[str, Any]:
    """The fields of a `StudySummary` that say which needs it answers, and how well."""
    if not result.engine:
        return {"changes": None}
    loads = ", ".join(map(str, result.workload.levels)) or "the load is searched for"
    needs = {
        "workload": f"{result.workload}; {loads}",
        "goal": phrases.goal(result),
        "workload_digest": needs_digest(result),
        "engine_version": f"{result.engine.kind} {result.engine.version}",
    }
    best = result.best
    if best is None:
        return needs | {"changes": None}
    return needs | {
        "changes": phrases.changes(result, best.flags, best.env),
        "best_digest": best_digest(result),
        "baseline_digest": config_digest(result, result.baseline_config),
        "merits": list(_merits(result, best)),
    }


def _merits(result: Result, best: OperatingPoint) -> Iterator[Merit]:
    goal = result.goal
    if result.traffic and len(result.traffic.stretches) > 1:
        # Only a confirmation replays a trace's peak, and a trial's lighter stretch would seem to beat that.
        yield Merit(metric="confirmed", value=float(best.confirmed), margin=0)
    launch = Launch(number=best.trial, purpose="search", config=best.config, started_at=0)
    candidate = Candidate(launch, Point(**best.load.model_dump(), metrics=best.metrics, devices=best.devices))
    for metric in dict.fromkeys([goal.gain_metric, *goal.objectives]):
        low, high = best.intervals.get(metric, (0, 0))
        margin = min(math.log(high / low) / 2, _ONE_LAUNCH_MARGIN) if low > 0 else _ONE_LAUNCH_MARGIN
        yield Merit(metric=metric, value=candidate.merit(metric, goal), margin=margin)


def _dots(result: Result, x: str, y: str) -> Iterator[Dot]:
    """A point on the front has its confirmed figures."""
    front = {(point.trial, point.amount): point for point in result.front}
    for trial in result.trials:
        if trial.state != "complete":
            continue
        for point in trial.points:
            if chosen := front.get((trial.number, point.amount)):
                metrics = chosen.metrics
                role = "best" if chosen == result.best else "front"
            else:
                metrics = point.metrics
                role = "baseline" if trial.is_baseline else "other"
            if x in metrics and y in metrics:
                place = {"trial": trial.number, "load": str(point.load), "x": metrics[x], "y": metrics[y]}
                yield Dot.model_validate(place | {"role": role})


def _launch_lines(result: Result) -> Iterator[LaunchLine]:
    for each in (*result.trials, *result.confirmations):
        if each.state == "running":
            outcome = each.phase or "waiting for devices"
        else:
            outcome = phrases.ending(
                each.state, each.points, each.failure, result.slo, stopped_early=each.stopped_early
            )
        yield LaunchLine(
            **each.model_dump(include={"number", "state", "reason", "log"}),
            is_cut_short=bool(each.failure and phrases.is_cut_short(each.failure)),
            name=phrases.launch_name(each.number, each.confirms),
            changes=phrases.changes(result, each.flags, each.env),
            outcome=outcome,
        )
