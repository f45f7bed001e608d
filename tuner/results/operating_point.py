"""A measured point as a result shows it, with its intervals."""

from collections.abc import Sequence

from tuner.comparison.noise import interval
from tuner.core.front import Candidate
from tuner.core.goal import Goal, broken_limits
from tuner.core.metrics import latency_limits
from tuner.results.result import OperatingPoint


def operating_point(
    candidate: Candidate, goal: Goal, devices: int, others: Sequence[Candidate]
) -> OperatingPoint:
    """`others` help to gauge the noise."""
    config, point = candidate.launch.config, candidate.point.under(latency_limits(goal.slo))
    peers = [c for c in others if c.samples and c.launch is not candidate.launch]

    def interval_of(name: str) -> tuple[float, float]:
        measured = (each for each in (candidate, *peers) if name in each.point.metrics)
        own, *theirs = ([sample.metrics[name] for sample in each.samples] for each in measured)
        low, high = interval(own, theirs)
        return float(f"{low:.4g}"), float(f"{high:.4g}")

    return OperatingPoint(
        trial=candidate.launch.number,
        flags=config.flags,
        env=config.env,
        **point.load.model_dump(),
        devices=devices,
        metrics=point.metrics,
        requests=point.requests,
        confirmed=bool(candidate.samples),
        launches=len(candidate.samples) or 1,
        intervals={n: interval_of(n) for n in point.metrics if candidate.samples and n != "context"},
        broken_limits=list(broken_limits(point.as_offered, goal.slo)),
    )
