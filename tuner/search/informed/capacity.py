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


@dataclass(frozen=True)
class Limits:
    """Per config. The first two are of one replica."""

    batch: Array
    cache: Array
    replicas: Array

    @property
    def requests(self) -> Array:
        return np.maximum(1, np.minimum(self.batch, self.cache)) * self.replicas


class Capacity:
    def __init__(self, study: StudyDefinition, usual_batch: float, launches: Sequence[Launch]) -> None:
        self._flag = study.engine.flags.named_for("batch")
        self._replicas = study.engine.flags.named_for("replicas")
        self._usual_batch = usual_batch
        workload, held = study.workload, []
        for launch in launches:
            tokens = launch.outcome.kv_cache_tokens if launch.outcome else None
            if tokens and (terms := study.engine.memory.terms(study, launch.config)):
                tokens = round(tokens * terms.logged_token / terms.token)
            for point in (point for point in launch.curve if point.most_running):
                running = (point.most_running or 0) / count_in(launch.config.flags, self._replicas)
                if tokens and point.cache_usage and running >= 4:
                    held.append(point.cache_usage * tokens / running)
                if self._flag not in launch.config.flags:
                    is_the_limit = has_queue(point) and not has_full_cache(point)
                    self._usual_batch = running if is_the_limit else max(self._usual_batch, running)
        prompt, answer = (fmean(bounds(n or 500)) for n in (workload.input_tokens, workload.output_tokens))
        if (traffic := study.traffic) and (workload.file or workload.turns or workload.is_pooling):
            prompt = traffic.input_tokens.mean
            answer = (
                traffic.output_tokens.mean if traffic.output_tokens else answer * (not workload.is_pooling)
            )
        expected = prompt - (workload.prefix_tokens or 0) + 0.75 * answer
        self._request_tokens = median(held) if held else expected

    def limits(self, configs: Sequence[Config], cache_tokens: Array) -> Limits:
        batch = [count_in(config.flags, self._flag, 0) or self._usual_batch for config in configs]
        replicas = [count_in(config.flags, self._replicas) for config in configs]
        return Limits(np.array(batch), cache_tokens / self._request_tokens, np.array(replicas))
