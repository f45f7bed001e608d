"""What holds a config back, where the engine's gauges prove it and no trial refutes it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from tuner.comparison.policies import is_worthwhile
from tuner.core.bottlenecks import bottlenecks, has_full_cache
from tuner.core.flags import Role, count_in
from tuner.core.front import Candidate
from tuner.core.goal import BALANCE
from tuner.core.launch import Launch
from tuner.core.point import Point
from tuner.results.notice import Notice, NoticeCode
from tuner.results.result import Bottleneck
from tuner.storage.definition import StudyDefinition

_AT_THE_LIMIT = 0.95
_STALL, _SHORTEST_STALL_MS = 5, 50  # the slowest gaps between tokens, against the usual one
_LARGER = 1.1


class _Claim(NamedTuple):
    """A larger `size` should improve `metric`."""

    bottleneck: Bottleneck
    size: Callable[[Launch], float | None]
    metric: str


def bottleneck_of(study: StudyDefinition, chosen: Candidate, launches: Sequence[Launch]) -> Bottleneck | None:
    """At its own load, or else at the heavier one that it could not take."""
    if chosen.point.most_running is None or chosen.point.most_waiting is None:
        return None
    heavier = sorted(
        (p for p in chosen.launch.curve if p.amount > chosen.point.amount), key=lambda p: p.amount
    )
    points = [chosen.point, *heavier[:1]] if study.goal.prefer == "throughput" else [chosen.point]
    claims = [(point, claim) for point in points for claim in _claims(study, chosen.launch, point)]
    for point, claim in claims:
        if not _is_refuted(study, claim, Candidate(chosen.launch, point), launches):
            return claim.bottleneck
    return None if claims else _step_time(chosen.point)


def _claims(study: StudyDefinition, launch: Launch, point: Point) -> Iterator[_Claim]:
    """The surest first."""
    metric, running, waiting = study.goal.gain_metric, point.most_running or 0, point.most_waiting or 0

    def setting(role: Role) -> Callable[[Launch], float | None]:
        name = study.flags.named_for(role)
        return lambda each: count_in({**each.config.flags, **_effective(each)}, name, 0) or None

    batch, tokens = setting("batch"), setting("batched_tokens")
    limit = (batch(launch) or math.inf) * (setting("replicas")(launch) or 1)
    # With no more users than the limit, those who wait do so for another reason.
    is_capped = _AT_THE_LIMIT * limit <= running <= limit < (point.concurrency or running + waiting)
    if point.preemptions or (has_full_cache(point) and waiting and not is_capped):
        seen = _seen("kv_cache_full", point, preempted=point.preemptions or 0)
        yield _Claim(Bottleneck(kind="kv_cache", notice=seen), _cache_tokens, metric)
    if waiting and is_capped:
        flag = study.flags.named_for("batch")
        seen = _seen(
            "batch_limit_reached", point, flag=flag, limit=batch(launch), is_full=has_full_cache(point)
        )
        yield _Claim(Bottleneck(kind="batch_limit", notice=seen), batch, metric)
    if not point.preemptions and "evictions" in bottlenecks(point, study.shared_prefix):
        seen = _seen("prefix_cache_evicts", point, hits=point.prefix_hit_rate, shared=study.shared_prefix)
        yield _Claim(Bottleneck(kind="prefix_cache", notice=seen), _cache_tokens, metric)
    usual, slowest = point.metrics.get("itl_p50_ms"), point.metrics.get("itl_p99_ms", 0)
    if running > 1 and usual and slowest > max(_STALL * usual, _SHORTEST_STALL_MS):
        seen = _seen("prefill_stalls_streams", point, usual_ms=usual, slowest_ms=slowest)
        yield _Claim(Bottleneck(kind="prefill", notice=seen), _inverse_of(tokens), "itl_p99_ms")
    has_room = running < _AT_THE_LIMIT * limit < math.inf and not has_full_cache(point)
    waits_longest = point.metrics.get("ttft_p50_ms", 0) > point.metrics.get("e2e_p50_ms", math.inf) / 2
    if has_room and waiting > running and waits_longest:
        yield _Claim(Bottleneck(kind="prefill", notice=_seen("prompts_queue", point)), tokens, metric)


def _step_time(point: Point) -> Bottleneck | None:
    """It is the limit only if every request was running."""
    has_all_running = (point.most_running or 0) >= _AT_THE_LIMIT * (point.concurrency or math.inf)
    if has_full_cache(point) or (point.most_waiting and not has_all_running):
        return None
    return Bottleneck(kind="compute", notice=_seen("nothing_queues", point))


def _seen(code: NoticeCode, point: Point, **more: Any) -> Notice:
    gauges = {
        "running": point.most_running or 0,
        "waiting": point.most_waiting or 0,
        "cache_usage": point.cache_usage,
    }
    return Notice(code=code, values={"load": str(point.load), **gauges, **more})


def _inverse_of(size: Callable[[Launch], float | None]) -> Callable[[Launch], float | None]:
    def inverse(launch: Launch) -> float | None:
        found = size(launch)
        return 1 / found if found else None

    return inverse


def _is_refuted(study: StudyDefinition, claim: _Claim, own: Candidate, launches: Sequence[Launch]) -> bool:
    """By the most similar trials that have more of what it lacks. A size that is not known may be larger."""
    size = claim.size(own.launch)
    compared = study.goal.objectives if claim.metric == BALANCE else [claim.metric]

    def has_more(other: Launch) -> bool:
        theirs = claim.size(other)
        return theirs > _LARGER * size if theirs and size else theirs != size

    def distance(other: Launch) -> int:
        return study.flags.count_changes(other.config, own.launch.config)

    def gains(other: Launch) -> bool:
        point = min(other.curve, key=lambda each: abs(each.amount - own.point.amount))
        if not set(compared) <= point.metrics.keys() & own.point.metrics.keys():
            return False
        lead = Candidate(other, point).merit(claim.metric, study.goal) - own.merit(claim.metric, study.goal)
        return is_worthwhile(lead)

    larger = [each for each in launches if each.is_trial and each.curve and has_more(each)]
    nearest = min(map(distance, larger), default=0)
    return not all(gains(each) for each in larger if distance(each) == nearest)


def _effective(launch: Launch) -> dict[str, object]:
    return launch.outcome.effective if launch.outcome else {}


def _cache_tokens(launch: Launch) -> int | None:
    return launch.outcome.kv_cache_tokens if launch.outcome else None
