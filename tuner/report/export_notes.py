"""The few sentences at the top of every exported file. result.json and the report have the rest."""

from collections.abc import Iterator

from tuner.core.flags import CHECKPOINT
from tuner.core.metrics import figure
from tuner.core.traffic import POOLING_APIS
from tuner.deploy.exports.served import ranks_of_point
from tuner.report import phrases
from tuner.report.notices import sentence, warnings_among
from tuner.report.workload import throughput_unit
from tuner.results.result import OperatingPoint, Result
from tuner.sizing.replica_rates import rate_of_best


def export_notes(result: Result, best: OperatingPoint, replicas: int | None = None) -> list[str]:
    return [*_what_was_measured(result, best), *_scaling(result, replicas), *_cautions(result, best)]


def _what_was_measured(result: Result, best: OperatingPoint) -> Iterator[str]:
    model, engine = best.flags.get(CHECKPOINT, result.model), result.engine
    devices = f"{best.devices} x {result.device}"
    nodes = len(ranks_of_point(result, best))
    if nodes > 1:
        devices += f" over {nodes} nodes"
    image = f", in the image {engine.image.name} ({engine.image.digest})" if engine.image else ""
    yield f"{model} on {devices}, {engine.kind} {engine.version}{image}."
    gain = f", {result.gain}" if result.gain else ""
    yield f"Verdict: {phrases.verdict(result)}{gain}."
    yield f"Trial {best.trial} gave {phrases.figures(result, best)}, with {result.workload}."
    if best.devices > 1 or result.workload.api in POOLING_APIS:
        yield f"Throughput is {throughput_unit(result.workload.api)} and per device."
    if engine.is_in_a_pod:
        yield "It ran inside a Pod. To deploy it, use `tuner export` with --into or --format deployment."


def _scaling(result: Result, replicas: int | None) -> Iterator[str]:
    own = rate_of_best(result)
    if own:
        load = f"{figure(own.rate)} requests/s per replica, or {figure(own.in_flight)} running and waiting"
        basis = " (estimated)" if own.basis == "estimated" else ""
        yield f"Scale out at {load}{basis}."
    if replicas:
        together = f", for up to {figure(replicas * own.rate)} requests/s" if own else ""
        yield f"Run {phrases.counted(replicas, 'replica')} of it{together}."


def _cautions(result: Result, best: OperatingPoint) -> Iterator[str]:
    for trial in (each for each in result.trials if each.number == best.trial):
        if trial.lossy:
            yield "It is lossy: it quantizes what the baseline does not, or is another checkpoint."
        if trial.lossy and trial.quality is not None:
            yield f"Quality: {phrases.quality(trial)}."
        yield from trial.takes_away
    yield from (f"Warning: {sentence(each)}" for each in result.notices if each.bears_on_serving(best.trial))
    if others := warnings_among(each for each in result.notices if not each.bears_on_serving(best.trial)):
        yield f"Its report has {phrases.counted(len(others), 'warning')} about the study."
