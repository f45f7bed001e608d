"""What earlier studies of a like model, device or version suggest. It only shifts the priors."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from tuner.core.failure import MEMORY_KINDS
from tuner.core.files import digest
from tuner.core.launch import Launch
from tuner.search.informed.failure_model import FailedConfig
from tuner.search.informed.forecast import Forecast, Problem, WarmStart
from tuner.search.informed.surrogate import WeightPrior
from tuner.storage.definition import StoredStudy, StudyDefinition

_MOST_STUDIES = 3
_LEAST_LIKENESS = 0.3


def _sizes(study: StudyDefinition) -> dict[str, object] | None:
    """Those that tell one model from another."""
    names = {"layers", "hidden", "heads", "kv_heads", "head_size", "ffn", "vocabulary", "quantization"}
    return shape.model_dump(include=names) if (shape := study.checkpoint.shape) else None


def likeness(study: StudyDefinition, other: StudyDefinition) -> float:
    """Below 1 even for the same conditions, since something differs or it would be the same study."""
    if other.build.kind != study.build.kind or other.device.is_cpu != study.device.is_cpu:
        return 0.0
    sizes = _sizes(study)
    same_model = other.model == study.model or (sizes is not None and sizes == _sizes(other))
    like_device = 0.7 if other.device.vendor == study.device.vendor else 0.4
    factors = (
        1 if same_model else 0.6,
        1 if other.device.identity == study.device.identity else like_device,
        1 if other.build.identity == study.build.identity else 0.9,
        1 if str(other.workload) == str(study.workload) else 0.8,
    )
    return 0.95 * float(np.prod(factors))


def learn_from(earlier: Sequence[StoredStudy], problem: Problem) -> WarmStart:
    failures: list[FailedConfig] = []
    priors, weights = [], []
    for weight, stored in _most_alike(problem.study, earlier):
        other, launches = stored.definition, _comparable(stored.launches, problem)
        # Where nothing started, the cause lay outside the search, and this study may be its cure.
        if any(launch.curve for launch in stored.launches):
            failures += _failures_that_carry_over(launches, other, problem.study, weight)
        if sum(bool(launch.curve) for launch in launches) > 1:
            rng = np.random.default_rng(0)
            priors.append(Forecast(problem.for_study(other), launches, rng, WarmStart()).surrogate.prior())
            weights.append(weight)
    return WarmStart(_pooled(priors, weights) if priors else None, failures, studies=len(priors))


def _most_alike(study: StudyDefinition, earlier: Sequence[StoredStudy]) -> list[tuple[float, StoredStudy]]:
    """Each with its likeness."""
    own = (study.name, study.fingerprint)
    others = (each for each in earlier if (each.definition.name, each.definition.fingerprint) != own)
    ranked = sorted(((likeness(study, each.definition), each) for each in others), key=lambda pair: -pair[0])
    return [(weight, each) for weight, each in ranked if weight >= _LEAST_LIKENESS][:_MOST_STUDIES]


def _failures_that_carry_over(
    launches: Sequence[Launch], other: StudyDefinition, study: StudyDefinition, weight: float
) -> Iterator[FailedConfig]:
    # An upgrade may have mended what failed.
    trust = weight * (1 if other.build.identity == study.build.identity else 0.7)
    same_weights = other.checkpoint.revision == study.checkpoint.revision
    has_same_memory = same_weights and other.device.identity == study.device.identity
    for launch in launches:
        failure = launch.failure
        if failure is None or launch.state != "pruned" or failure.kind == "low_quality":  # by its own gate
            continue
        if has_same_memory or failure.kind not in MEMORY_KINDS:
            yield FailedConfig(launch.config, failure, trust)


def _pooled(priors: Sequence[WeightPrior], weights: Sequence[float]) -> WeightPrior:
    means, knowns = (np.average(part, axis=0, weights=weights) for part in zip(*priors, strict=True))
    deviation = np.sqrt(np.clip(1 - max(weights) * (0.5 + knowns), 0.15, 1))
    return WeightPrior(max(weights) * means, deviation)


def _comparable(launches: Sequence[Launch], problem: Problem) -> list[Launch]:
    """The largest group that differs only in what this study searches."""
    searched = {axis.name for axis in problem.axes}

    def rest(launch: Launch) -> str:
        settings = launch.config.flags | launch.config.env
        return digest({name: value for name, value in settings.items() if name not in searched})

    commonest = Counter(map(rest, launches)).most_common(1)
    return [launch for launch in launches if rest(launch) == commonest[0][0]]
