"""One whole study with default settings, through the tuner's own search, load levels and confirmation."""

import asyncio
import functools
import json
import random
import sys
import time
from typing import Any

from benchmarks.device_time import versions
from benchmarks.device_time.scenes import ALL_SCENES
from benchmarks.device_time.server import Clock, Server, Users
from benchmarks.search.landscapes import Simulated
from benchmarks.search.runs import NoStore
from tuner.workload.prompts import PromptPlan

STARTUP_S = 120.0  # of every launch, those that fail too
_CHECKED_TOKENS, _SCORED_TOKENS = 2 * 16, 256


class _Client:
    endpoint, heard_at = None, 0.0

    async def is_alive(self) -> bool:
        return True

    async def let_cut_requests_end(self) -> None: ...


class Night:
    def __init__(self, version: Any, clock: Clock, name: str, seed: int) -> None:
        self._version, self._clock, self._scene = version, clock, ALL_SCENES[name]
        self._land, self._rng, self._scored = Simulated(self._scene), random.Random(seed), set[str]()
        study = self._land.definition(seed=seed, confirm=True, **version.defaults)
        self._study = version.Study(study.model_copy(update={"budget": type(study.budget)()}), NoStore())

    def run(self) -> dict[str, Any]:
        version, study, launches = self._version, self._study, []
        while launch := version.ask(study):
            started = self._clock.now
            self._clock.now += STARTUP_S
            outcome = self._launch(launch)
            seconds = self._clock.now - started
            version.tell(
                study,
                launch,
                outcome.model_copy(update={"startup_s": STARTUP_S, "load_s": seconds - STARTUP_S}),
            )
            devices = study.definition.devices_for(launch.config)
            launches.append((launch.is_trial, seconds, devices, len(outcome.points) + len(outcome.probes)))
        result = version.result(study)
        return {
            "verdict": result.verdict,
            "answer": self._capacity(result.best.flags) if result.best else 0,
            "device_s": sum(seconds * devices for _, seconds, devices, _ in launches),
            "trials": sum(is_trial for is_trial, *_ in launches),
            "relaunches": sum(not is_trial for is_trial, *_ in launches),
            "levels": sum(levels for *_, levels in launches),
            "load_s": sum(seconds - STARTUP_S for is_trial, seconds, *_ in launches if is_trial),
            "confirmation_s": sum(seconds for is_trial, seconds, *_ in launches if not is_trial),
        }

    def _capacity(self, flags: dict[str, Any]) -> float:
        """Its highest throughput within the SLO, without noise."""
        scene, simulator = self._scene, self._scene.simulator
        start, loads = simulator.start(flags), {round(1.02**step) for step in range(420)}
        levels = (
            simulator.level(flags, start, n).metrics
            for n in (loads if scene.concurrency == "auto" else scene.concurrency)
        )
        within = (each for each in levels if all(each[name] <= limit for name, limit in scene.slo.items()))
        return max((each["throughput"] for each in within), default=0)

    def _launch(self, launch: Any) -> Any:
        version, simulator, flags = self._version, self._scene.simulator, launch.config.flags
        if (start := simulator.start(flags)).error:
            return self._land.launch(launch.config, self._rng)
        level, traffic = functools.cache(functools.partial(simulator.level, flags, start)), simulator.traffic
        slowness = self._rng.gauss(0, self._scene.noise)
        server = Server(
            self._clock,
            self._rng,
            lambda n: level(n).metrics,
            slowness,
            traffic.input_tokens,
            traffic.output_tokens,
        )
        setattr(version.tester, version.sender, lambda traffic: Users(traffic, server, version))
        study, assignment, on = (
            self._study.definition,
            self._study.assignment(launch),
            simulator.settings(flags),
        )
        prompts = PromptPlan((traffic.input_tokens,) * 2, (traffic.output_tokens,) * 2)
        options = {
            "duration_s": None,
            "seed": 0,
            "devices": simulator.devices(flags),
            **version.tester_options(study),
        }
        tester = version.tester.LoadTester(_Client(), prompts, **options)
        tester.warm_up = functools.partial(asyncio.sleep, 0)
        limits = on["max-num-seqs"] * ("max-num-seqs" in flags), on["max-model-len"]
        found = asyncio.run(version.measure(self._study, _Client(), tester, assignment, *limits))
        tokens = _CHECKED_TOKENS * assignment.asks_probes
        if version.numerics and (key := version.numerics(launch.config)) not in self._scored:
            self._scored.add(key)
            tokens += _SCORED_TOKENS
        server.pass_time(tokens * level(8).metrics["e2e_mean_ms"] / 1000 / traffic.output_tokens)

        def gauged(point: Any) -> Any:
            seen = level(point.concurrency)
            gauges = {
                "most_running": seen.running,
                "most_waiting": seen.waiting,
                "cache_usage": seen.cache_usage,
            }
            return point.model_copy(update=gauges | {"preemptions": seen.running * seen.is_preempting})

        return version.Outcome(
            **dict(found) | {"points": list(map(gauged, found.points))},
            kv_cache_tokens=start.kv_tokens,
            memory={"weights_gib": round(start.weights_gib, 2), "kv_gib": round(start.kv_gib, 2)},
        )


def main(version_name: str, seeds: str, *scenes: str) -> None:
    version, clock = getattr(versions, version_name)(), Clock()
    time.monotonic = time.time = clock
    version.tester._REPORT_S = 0
    for scene in scenes:
        for seed in range(int(seeds)):
            print(json.dumps({"scene": scene, **Night(version, clock, scene, seed).run()}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
