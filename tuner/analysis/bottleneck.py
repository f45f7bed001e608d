"""What holds a config back, where the engine's gauges prove it and no trial refutes it."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from tuner.analysis.result import Bottleneck
from tuner.analysis.significance import WORTHWHILE_GAIN
from tuner.core.bottlenecks import bottlenecks, has_full_cache
from tuner.core.flags import Role, count_in
from tuner.core.front import Candidate
from tuner.core.goal import BALANCE
from tuner.core.metrics import figure
from tuner.core.records import Launch, Point
from tuner.engines.registry import ENGINES, FLAGS
from tuner.engines.situation import Situation

_AT_THE_LIMIT = 0.95
_STALL, _SHORTEST_STALL_MS = 5, 50  # the slowest gaps between tokens, against the usual one
_LARGER = 1.1


class _Claim(NamedTuple):
    """A larger `size` should improve `metric`."""

    bottleneck: Bottleneck
    size: Callable[[Launch], float | None]
    metric: str


def bottleneck_of(study: Situation, chosen: Candidate, launches: Sequence[Launch]) -> Bottleneck | None:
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


def _claims(study: Situation, launch: Launch, point: Point) -> Iterator[_Claim]:
    """The surest first."""
    flags, metric = ENGINES[study.build.kind].flags, study.goal.gain_metric
    running, waiting, at = point.most_running or 0, point.most_waiting or 0, f"At {point.load},"

    def setting(role: Role) -> Callable[[Launch], float | None]:
        name = flags.named_for(role)
        return lambda each: count_in({**each.config.flags, **_effective(each)}, name, 0) or None

    batch, tokens = setting("batch"), setting("batched_tokens")
    limit = (batch(launch) or math.inf) * (setting("replicas")(launch) or 1)
    # With no more users than the limit, those who wait do so for another reason.
    is_capped = _AT_THE_LIMIT * limit <= running <= limit < (point.concurrency or running + waiting)
    if point.preemptions or (has_full_cache(point) and waiting and not is_capped):
        usage = f"{point.cache_usage:.0%} full" if point.cache_usage else "full"
        counts = f"{running} ran, {waiting} waited and {point.preemptions or 0} were preempted"
        remedy = "A larger cache lifts this: more of the device's memory, an 8-bit cache, or more devices."
        evidence = f"{at} the KV cache was {usage}: {counts}."
        yield _Claim(Bottleneck(kind="kv_cache", evidence=evidence, remedy=remedy), _cache_tokens, metric)
    if waiting and is_capped:
        name = flags.named_for("batch")
        evidence = f"{at} {waiting} requests waited behind {name} {batch(launch)}, with {_running(point)}."
        remedy = f"A higher {name} lifts this{', with a larger cache' * has_full_cache(point)}."
        yield _Claim(Bottleneck(kind="batch_limit", evidence=evidence, remedy=remedy), batch, metric)
    if not point.preemptions and (evictions := bottlenecks(point, study.shared_prefix).get("evictions")):
        remedy = "Prefix caching with a larger cache lifts this, or offloading the cache to the host."
        found = Bottleneck(kind="prefix_cache", evidence=f"{at} {evictions}.", remedy=remedy)
        yield _Claim(found, _cache_tokens, metric)
    usual, slowest = point.metrics.get("itl_p50_ms"), point.metrics.get("itl_p99_ms", 0)
    if running > 1 and usual and slowest > max(_STALL * usual, _SHORTEST_STALL_MS):
        gaps = f"tokens came {figure(usual)} ms apart as a rule, and {figure(slowest)} ms at p99"
        evidence = f"{at} reading prompts stalls the streams: {gaps}."
        found = Bottleneck(
            kind="prefill", evidence=evidence, remedy="A smaller batch of tokens shortens the stalls."
        )
        yield _Claim(found, lambda each: (size := tokens(each)) and 1 / size, "itl_p99_ms")
    has_room = running < _AT_THE_LIMIT * limit < math.inf and not has_full_cache(point)
    waits_longest = point.metrics.get("ttft_p50_ms", 0) > point.metrics.get("e2e_p50_ms", math.inf) / 2
    if has_room and waiting > running and waits_longest:
        evidence = f"{at} {waiting} requests waited for their prompts to be read, with {_running(point)}."
        remedy = "Reading prompts faster lifts this, with a larger batch of tokens or more devices."
        yield _Claim(Bottleneck(kind="prefill", evidence=evidence, remedy=remedy), tokens, metric)


def _step_time(point: Point) -> Bottleneck | None:
    """It is the limit only if every request was running."""
    has_all_running = (point.most_running or 0) >= _AT_THE_LIMIT * (point.concurrency or math.inf)
    if has_full_cache(point) or (point.most_waiting and not has_all_running):
        return None
    evidence = f"At {point.load}, no request had to queue, with {_running(point)}."
    return Bottleneck(kind="compute", evidence=evidence, remedy="At this load, only faster steps lift this.")


def _is_refuted(study: Situation, claim: _Claim, own: Candidate, launches: Sequence[Launch]) -> bool:
    """By the most similar trials that have more of what it lacks. A size that is not known may be larger."""
    size = claim.size(own.launch)
    compared = study.goal.objectives if claim.metric == BALANCE else [claim.metric]

    def has_more(other: Launch) -> bool:
        theirs = claim.size(other)
        return theirs > _LARGER * size if theirs and size else theirs != size

    def distance(other: Launch) -> int:
        return FLAGS.count_changes(other.config, own.launch.config)

    def gains(other: Launch) -> bool:
        point = min(other.curve, key=lambda each: abs(each.amount - own.point.amount))
        if not set(compared) <= point.metrics.keys() & own.point.metrics.keys():
            return False
        lead = Candidate(other, point).merit(claim.metric, study.goal) - own.merit(claim.metric, study.goal)
        return lead > math.log1p(WORTHWHILE_GAIN)

    larger = [each for each in launches if each.is_trial and each.curve and has_more(each)]
    nearest = min(map(distance, larger), default=0)
    return not all(gains(each) for each in larger if distance(each) == nearest)


def _effective(launch: Launch) -> dict[str, object]:
    return launch.outcome.effective if launch.outcome else {}


def _cache_tokens(launch: Launch) -> int | None:
    return launch.outcome.kv_cache_tokens if launch.outcome else None


def _running(point: Point) -> str:
    cache = "" if point.cache_usage is None else f" and the KV cache {point.cache_usage:.0%} full"
    return f"{point.most_running} running{cache}"
