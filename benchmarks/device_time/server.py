"""A simulated server's answers to a load level, request by request, on a clock that only it moves."""

import heapq
import math
import random
from array import array
from collections.abc import Callable
from dataclasses import dataclass

from tuner.load.sender import Report, Traffic, ramp_share
from tuner.load.stream import Reply

_P95 = 1.645
_SPREADS = {"ttft": 0.2, "tpot": 0.04}  # from request to request
# The server's pace also wanders within a launch, so a short window is a noisy one.
_WANDER, _WANDER_S = 0.03, 8.0


@dataclass
class Clock:
    now: float = 1000.0

    def __call__(self) -> float:
        return self.now


@dataclass
class Server:
    clock: Clock
    rng: random.Random
    metrics_at: Callable[[int], dict[str, float]]  # without noise, by users
    slowness: float  # of this launch, as a logarithm
    input_tokens: int
    output_tokens: int
    _wander: float = 0.0

    def pass_time(self, seconds: float) -> None:
        kept = math.exp(-seconds / _WANDER_S)
        self._wander = kept * self._wander + self.rng.gauss(0, _WANDER * math.sqrt(1 - kept**2))
        self.clock.now += seconds

    def request(self, metrics: dict[str, float]) -> dict[str, float]:
        """Its seconds: in all, to the first token, and per token."""
        pace = math.exp(self.slowness + self._wander) / 1000
        spread = math.log(metrics["e2e_p95_ms"] / metrics["e2e_mean_ms"]) / _P95
        drawn = {"e2e": metrics["e2e_mean_ms"] * math.exp(self.rng.gauss(-(spread**2) / 2, spread))}
        for name, spread in _SPREADS.items():
            drawn[name] = metrics[f"{name}_p95_ms"] * math.exp(self.rng.gauss(-_P95 * spread, spread))
        drawn["itl"] = metrics.get("itl_p99_ms", drawn["tpot"])
        return {name: value * pace for name, value in drawn.items()}


class Users:
    """Stands in for the tuner's sender. The tuner's own window decides what counts, and for how long."""

    def __init__(self, traffic: Traffic, server: Server) -> None:
        self._server, self._users = server, traffic.users
        self._due: list[tuple[float, float, bool, dict[str, float]]] = []
        now = server.clock.now
        if traffic.batch:  # the stress: its prompts are taken in one after another
            each_s = (
                server.metrics_at(1)["ttft_p95_ms"]
                / 1300
                * traffic.prompts.input_tokens[0]
                / server.input_tokens
            )
            times = {"ttft": 0.0, "tpot": 0.0, "itl": 0.0}
            self._due = [(now + each_s * (n + 1), now, False, times) for n in range(traffic.batch)]
            self._step_s, self._ramping = max(0.05, each_s), 0
            return
        self._metrics, self._ramping = server.metrics_at(traffic.users), traffic.users
        self._step_s = max(0.05, self._metrics["e2e_mean_ms"] / 50_000)
        for index in range(traffic.users):
            times = server.request(self._metrics)
            prefill_s = min(times["ttft"], times["e2e"] / 2)
            share = ramp_share(index, traffic.users)
            heapq.heappush(
                self._due, (now + prefill_s + share * (times["e2e"] - prefill_s), now, True, times)
            )

    async def start(self) -> None: ...

    async def stop(self) -> None: ...

    async def report(self) -> Report:
        server, replies, tokens = self._server, [], self._server.output_tokens
        server.pass_time(self._step_s)
        while self._due and self._due[0][0] <= server.clock.now:
            ended_at, sent_at, is_ramp, times = heapq.heappop(self._due)
            first_at, self._ramping = sent_at + times["ttft"], self._ramping - is_ramp
            last_at, gaps = first_at + times["tpot"] * (tokens - 1), array("f", [times["itl"]])
            replies.append(
                Reply(
                    sent_at,
                    ended_at,
                    first_at=first_at,
                    last_at=last_at,
                    gaps=gaps,
                    tokens=tokens,
                    from_usage=True,
                )
            )
            if self._users:
                times = server.request(self._metrics)
                heapq.heappush(self._due, (ended_at + times["e2e"], ended_at, False, times))
        in_flight = [sent_at for _, sent_at, *_ in self._due]
        return Report(replies=replies, in_flight=in_flight, ramping=self._ramping)
