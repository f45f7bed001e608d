"""The sentences at the top of every exported file: what was measured, and on what."""

from collections.abc import Iterator

from tuner.core.flags import CHECKPOINT
from tuner.core.metrics import figure
from tuner.deploy.exports.served import ranks_of_point
from tuner.report import phrases
from tuner.report.workload import throughput_unit
from tuner.results.result import OperatingPoint, Result, TrialSummary
from tuner.sizing.replica_rates import rate_of_best


def export_notes(result: Result, best: OperatingPoint, replicas: int | None = None) -> list[str]:
    notes = [*_what_ran(result, best), *_figures(result, best), *_scaling(result, replicas)]
    for trial in result.trials:
        if trial.number == best.trial:
            notes += _what_it_costs(trial)
    return notes + [f"Warning: {warning}" for warning in result.warnings]


def _what_ran(result: Result, best: OperatingPoint) -> Iterator[str]:
    model, engine = best.flags.get(CHECKPOINT, result.model), result.engine
    devices = f"{best.devices} x {result.device}"
    nodes = len(ranks_of_point(result, best))
    if nodes > 1:
        devices += f" over {nodes} nodes"
    yield f"{model} on {devices}, {engine.kind} {engine.version}."
    if engine.image:
        yield f"Image: {engine.image.name}, {engine.image.digest}."
    if engine.is_in_a_pod:
        yield "It ran inside a Pod. To deploy it, use `tuner export` with --into or --format deployment."
    yield f"Verdict: {result.verdict} (trial {best.trial} of study {result.fingerprint})."
    if result.gain:
        yield f"Gain over the baseline: {result.gain}."


def _figures(result: Result, best: OperatingPoint) -> Iterator[str]:
    yield f"Measured at {best.load}, with {result.workload}."
    basis = f"means of {best.launches} launches, with 95% intervals" if best.confirmed else "one launch"
    yield f"Over {best.requests} requests ({basis}):"
    for name in dict.fromkeys(["throughput", *result.objectives, "ttft_p95_ms", "tpot_p95_ms", *result.slo]):
        if name in best.metrics:
            yield f"  {name}: {best.with_interval(name)}"
    yield f"Throughput is {throughput_unit(result.workload.api)} and per device."


def _scaling(result: Result, replicas: int | None) -> Iterator[str]:
    own = rate_of_best(result)
    if own:
        load = f"{figure(own.rate)} requests/s per replica, or {figure(own.in_flight)} running and waiting"
        basis = " (estimated)" if own.basis == "estimated" else ""
        yield f"Scale out at {load}{basis}."
    if replicas:
        together = f", for up to {figure(replicas * own.rate)} requests/s" if own else ""
        yield f"Run {phrases.counted(replicas, 'replica')} of it{together}."


def _what_it_costs(trial: TrialSummary) -> Iterator[str]:
    if trial.lossy:
        yield "It is lossy: it quantizes what the baseline does not, or is another checkpoint."
    if trial.quality is not None:
        yield f"Quality: {phrases.quality(trial)}."
    yield from trial.takes_away
