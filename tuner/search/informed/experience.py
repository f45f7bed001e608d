"""What earlier studies of a like model, device or version suggest. It only shifts the priors."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from tuner.core.files import digest
from tuner.core.records import MEMORY_KINDS, Launch
from tuner.search.definition import Definition, StoredStudy
from tuner.search.informed.blame import FailedConfig
from tuner.search.informed.forecast import Forecast, Subject
from tuner.search.informed.surrogate import Lesson

_MOST_STUDIES = 3
_LEAST_LIKENESS = 0.3


@dataclass
class Experience:
    lesson: Lesson | None = None
    failures: list[FailedConfig] = field(default_factory=list)
    studies: int = 0


def likeness(study: Definition, other: Definition) -> float:
    """Below 1 even for the same conditions, since something differs or it would be the same study."""
    if other.build.kind != study.build.kind or other.device.is_cpu != study.device.is_cpu:
        return 0.0
    same_model = other.model == study.model or (study.checkpoint.shape or 0) == other.checkpoint.shape
    factors = (
        1 if same_model else 0.6,
        1
        if other.device.identity == study.device.identity
        else 0.7
        if other.device.vendor == study.device.vendor
        else 0.4,
        1 if other.build.identity == study.build.identity else 0.9,
        1 if str(other.workload) == str(study.workload) else 0.8,
    )
    return 0.95 * float(np.prod(factors))


def learn_from(earlier: Sequence[StoredStudy], subject: Subject) -> Experience:
    study, found = subject.study, Experience()
    others = (
        each
        for each in earlier
        if (each.definition.name, each.definition.fingerprint) != (study.name, study.fingerprint)
    )
    ranked = sorted(((likeness(study, each.definition), each) for each in others), key=lambda pair: -pair[0])
    lessons, weights = [], []
    for weight, stored in [pair for pair in ranked if pair[0] >= _LEAST_LIKENESS][:_MOST_STUDIES]:
        launches = _comparable(stored.launches, subject)
        # An upgrade may have mended what failed. Another model or device has its own memory.
        trust = weight * (1 if stored.definition.build.identity == study.build.identity else 0.7)
        other = stored.definition
        is_as_full = (other.checkpoint.revision, other.device.identity) == (
            study.checkpoint.revision,
            study.device.identity,
        )
        pruned = [(each.config, each.failure) for each in launches if each.state == "pruned" and each.failure]
        found.failures += [
            FailedConfig(config, failure, trust)
            for config, failure in pruned
            if is_as_full or failure.kind not in MEMORY_KINDS
        ]
        if sum(bool(launch.curve) for launch in launches) > 1:
            forecast = Forecast(subject.for_study(stored.definition), launches, np.random.default_rng(0))
            lessons.append(forecast.surrogate.lesson())
            weights.append(weight)
    if lessons:
        means, knowns = (np.average(part, axis=0, weights=weights) for part in zip(*lessons, strict=True))
        found.lesson = Lesson(
            max(weights) * means, np.sqrt(np.clip(1 - max(weights) * (0.5 + knowns), 0.15, 1))
        )
    found.studies = len(lessons)
    return found


def _comparable(launches: Sequence[Launch], subject: Subject) -> list[Launch]:
    """The largest group that differs only in what this study searches."""
    searched = {axis.name for axis in subject.axes}

    def rest(launch: Launch) -> str:
        return digest(
            {n: v for n, v in (launch.config.flags | launch.config.env).items() if n not in searched}
        )

    commonest = Counter(map(rest, launches)).most_common(1)
    return [launch for launch in launches if rest(launch) == commonest[0][0]]
