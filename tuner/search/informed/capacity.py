"""How many requests a config runs at once, from its limits and from the server's own gauges."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np

from tuner.core.bottlenecks import has_full_cache, has_queue
from tuner.core.config import Config
from tuner.core.flags import count_in
from tuner.core.launch import Launch
from tuner.search.informed.encoding import Array
from tuner.spec.workload import bounds
from tuner.storage.definition import StudyDefinition

_FEWEST_RUNNING = 4  # for the cache's gauge to say what a request takes
_UNKNOWN_LENGTH = 500


@dataclass(frozen=True)
class Limits:
    """Per config. The first two are of one replica."""

    batch: Array
    cache: Array
    replicas: Array

    @property
    def requests(self) -> Array:
        return np.maximum(1, np.minimum(self.batch, self.cache)) * self.replicas


class CapacityModel:
    def __init__(self, study: StudyDefinition, usual_batch: float, launches: Sequence[Launch]) -> None:
        self._flag = study.engine.flags.named_for("batch")
        self._replicas = study.engine.flags.named_for("replicas")
        self._usual_batch = usual_batch
        held = []  # the tokens of cache that a running request took, at each level
        for launch in launches:
            cache_tokens = _cache_tokens(study, launch)
            replicas = count_in(launch.config.flags, self._replicas)
            for point in launch.curve:
                if not point.most_running:
                    continue
                running = point.most_running / replicas
                if cache_tokens and point.cache_usage and running >= _FEWEST_RUNNING:
                    held.append(point.cache_usage * cache_tokens / running)
                if self._flag not in launch.config.flags:
                    is_the_limit = has_queue(point) and not has_full_cache(point)
                    self._usual_batch = running if is_the_limit else max(self._usual_batch, running)
        self._request_tokens = median(held) if held else _expected_request_tokens(study)

    def limits(self, configs: Sequence[Config], cache_tokens: Array) -> Limits:
        batch = [count_in(config.flags, self._flag, 0) or self._usual_batch for config in configs]
        replicas = [count_in(config.flags, self._replicas) for config in configs]
        return Limits(np.array(batch), cache_tokens / self._request_tokens, np.array(replicas))


def _cache_tokens(study: StudyDefinition, launch: Launch) -> int | None:
    """As the engine logged them, in the arithmetic's own measure of a token."""
    tokens = launch.outcome.kv_cache_tokens if launch.outcome else None
    if not tokens:
        return None
    terms = study.engine.memory.terms(study, launch.config)
    return round(tokens * terms.logged_token / terms.token) if terms else tokens


def _expected_request_tokens(study: StudyDefinition) -> float:
    """Its own part of the prompt, and most of its answer."""
    workload, traffic = study.workload, study.traffic
    prompt = fmean(bounds(workload.input_tokens or _UNKNOWN_LENGTH))
    answer = fmean(bounds(workload.output_tokens or _UNKNOWN_LENGTH))
    if traffic and (workload.file or workload.turns or workload.is_pooling):
        prompt = traffic.input_tokens.mean
        if traffic.output_tokens:
            answer = traffic.output_tokens.mean
        elif workload.is_pooling:
            answer = 0
    return prompt - (workload.prefix_tokens or 0) + 0.75 * answer
