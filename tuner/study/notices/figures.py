"""Notices about what was measured, and what was not."""

import json
import random
from collections.abc import Iterator, Sequence

from tuner.comparison.comparison import as_ratio
from tuner.comparison.verdict import Conclusion, at_the_peak
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.goal import broken_limits
from tuner.core.launch import Launch
from tuner.core.metrics import PLAINLY, lacks_requests, latency_limits
from tuner.core.point import Point
from tuner.engines.monitor import rewritten
from tuner.results.notice import Notice, notice
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition

_DRAWS = 40
_SAME_CACHE = 0.98
_SAID_ELSEWHERE = ("few_requests", "stray_error")


def rewritten_flags(study: StudyDefinition, launches: Sequence[Launch]) -> Iterator[Notice]:
    trials: dict[str, list[int]] = {}
    for launch in launches:
        flags, effective = launch.config.flags, launch.outcome.effective if launch.outcome else {}
        for change in rewritten(flags, study.engine.space.context(flags), effective):
            numbers = trials.setdefault(json.dumps(change), [])
            if launch.is_trial:
                numbers.append(launch.number)
    for text, numbers in trials.items():
        flag, asked, used = json.loads(text)
        yield notice("flag_rewritten", flag=flag, asked=asked, used=used, trials=numbers)


def caveats(study: StudyDefinition, now: Conclusion) -> Iterator[Notice]:
    """Of the answer and the baseline."""
    goal = study.goal
    for candidate in filter(None, (now.best or preferred(now.pool, goal), now.baseline)):
        trial, point, load = candidate.launch.number, candidate.point, str(candidate.point.load)
        for kind, text in point.caveats.items():
            if kind not in _SAID_ELSEWHERE:
                yield notice("caveat", trial, load=load, kind=kind, text=text)
        if thin := [name for name in _deciding(study, point) if lacks_requests(name, point.requests)]:
            yield notice("too_few_requests", trial, load=load, requests=point.requests, metrics=thin)


def _deciding(study: StudyDefinition, point: Point) -> list[str]:
    """Where the tuner chose how long to measure, only what is preferred and each latency near its limit."""
    if study.workload.duration:
        return list(dict.fromkeys([*study.goal.objectives, *study.goal.slo]))
    limits = latency_limits(study.goal.slo)
    near = [name for name, limit in limits.items() if point.metrics.get(name, 0) >= limit / PLAINLY]
    ranking = study.goal.objectives if study.goal.prefer == "balanced" else [study.goal.leading_metric]
    return list(dict.fromkeys([*ranking, *near]))


def stretches(now: Conclusion) -> Iterator[Notice]:
    if now.best and now.best.point.stretch == "typical":
        yield notice("not_confirmed_at_peak")
    elif at_the_peak(now.pool):
        yield notice("figures_of_peak")


def failed_requests(study: StudyDefinition, allowed: Sequence[Launch], now: Conclusion) -> Iterator[Notice]:
    for launch in allowed:
        strays = [point.caveats["stray_error"] for point in launch.curve if "stray_error" in point.caveats]
        if strays:
            yield notice("stray_error", launch=launch.number, confirms=launch.confirms, text=strays[0])
    goal, metric = study.goal, study.goal.gain_metric
    failing = [
        each for each in now.pool if list(broken_limits(each.point.as_offered, goal.slo)) == ["error_rate"]
    ]
    if now.best is None or not failing:
        return
    fastest = max(failing, key=lambda each: each.merit(metric, goal))
    lead = fastest.merit(metric, goal) - now.best.merit(metric, goal)
    if lead > 0 and fastest.launch is not now.best.launch:
        errors = fastest.point.caveats.get("errors")
        yield notice("faster_with_errors", fastest.launch.number, ratio=as_ratio(lead), errors=errors)


def cache_size(launches: Sequence[Launch], now: Conclusion) -> Iterator[Notice]:
    """An engine may size its cache by the memory's peak, and compiling raises that peak."""
    own = (each.outcome for each in launches if now.best and each.config == now.best.launch.config)
    sizes = [outcome.kv_cache_tokens for outcome in own if outcome and outcome.kv_cache_tokens]
    if sizes and sizes[0] < _SAME_CACHE * sizes[-1]:
        yield notice("cache_grows_once_compiled", first=sizes[0], later=sizes[-1])


def space(study: StudyDefinition, launches: Sequence[Launch], allowed: Sequence[Launch]) -> Iterator[Notice]:
    goal, metric = study.goal, study.goal.leading_metric
    best = preferred(pareto_front(candidates([each for each in launches if each.is_trial], goal), goal), goal)
    if best and not any(launch is best.launch for launch in allowed):
        yield notice("outside_the_space", best.launch.number, metric=metric, value=best.point.metrics[metric])
    configs, rng = Space(study), random.Random(0)
    if configs.dimensions and any(
        configs.is_too_large(configs.config(configs.draw(rng))) for _ in range(_DRAWS)
    ):
        yield notice("configs_too_large")
