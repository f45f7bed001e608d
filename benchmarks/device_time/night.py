"""One whole study with default settings, through the tuner's own search, load levels and confirmation."""

import asyncio
import functools
import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from benchmarks.device_time.server import Clock, Server, Users
from benchmarks.search.landscapes import Simulated
from benchmarks.search.scenes import Scene
from tests.support.studies import NoStore
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.launch import Launch, Outcome
from tuner.core.point import Point
from tuner.engines.monitor import Monitor
from tuner.execution.assignment import Assignment
from tuner.execution.measurement import Findings, Measuring
from tuner.load.tester import LoadTester
from tuner.spec.schema import Budget, Spec
from tuner.study.experiments.study import Study
from tuner.workload.prompts import PromptPlan

STARTUP_S = 120.0  # of every launch, those that fail too
_CHECKED_TOKENS, _SCORED_TOKENS = 2 * 16, 256


class _Client:
    endpoint, heard_at = None, 0.0

    async def is_alive(self) -> bool:
        return True

    async def let_cut_requests_end(self) -> None: ...


def simulate(scene: Scene, seed: int, **keys: Any) -> dict[str, Any]:
    """`keys` are those of its spec."""
    with _simulated_time() as clock:
        return _Night(clock, scene, seed, keys).run()


@contextmanager
def _simulated_time() -> Iterator[Clock]:
    clock = Clock()
    with patch("time.monotonic", clock), patch("time.time", clock), patch("tuner.load.tester._REPORT_S", 0):
        yield clock


class _Night:
    def __init__(self, clock: Clock, scene: Scene, seed: int, keys: dict[str, Any]) -> None:
        self._clock, self._scene = clock, scene
        self._land = Simulated(self._scene)
        self._rng = random.Random(seed)
        self._scored: set[str] = set()  # the numerics that the quality gate has seen
        study = self._land.definition(seed=seed, confirm=True, soak=Spec.model_fields["soak"].default, **keys)
        self._study = Study(study.model_copy(update={"budget": Budget()}), NoStore())

    def run(self) -> dict[str, Any]:
        study, device_s, levels = self._study, 0.0, 0
        leaders = []  # after each trial, the flags that have measured best, and the device time so far
        while launch := study.ask():
            self._clock.now += STARTUP_S
            ready_at = self._clock.now
            outcome = self._launch(launch)
            load_s = self._clock.now - ready_at
            study.tell(launch, outcome.model_copy(update={"startup_s": STARTUP_S, "load_s": load_s}))
            device_s += (STARTUP_S + load_s) * study.definition.devices_for(launch.config)
            levels += len(outcome.points) + len(outcome.probes)
            if launch.is_trial:
                leaders.append((self._leader(), device_s))
        result, trials = study.verdict(), len(study.journal.trials)
        return {
            "verdict": result.verdict,
            "flags": result.best.flags if result.best else None,
            "leaders": leaders,
            "answer": self._capacity(result.best.flags) if result.best else 0,
            "baseline": self._capacity(study.definition.baseline.flags),
            "device_s": device_s,
            "trials": trials,
            "relaunches": len(study.journal.launches) - trials,
            "levels": levels,
        }

    def _leader(self) -> dict[str, Any] | None:
        goal = self._study.definition.goal
        best = preferred(pareto_front(candidates(self._study.journal.trials, goal), goal), goal)
        return best.launch.config.flags if best else None

    def _capacity(self, flags: dict[str, Any]) -> float:
        """Its highest throughput within the SLO, without noise."""
        scene, simulator = self._scene, self._scene.simulator
        start, loads = simulator.start(flags), {round(1.02**step) for step in range(420)}
        if start.error:
            return 0
        levels = (
            simulator.level(flags, start, n).metrics
            for n in (loads if scene.concurrency == "auto" else scene.concurrency)
        )
        within = (each for each in levels if all(each[name] <= limit for name, limit in scene.slo.items()))
        return max((each["throughput"] for each in within), default=0)

    def _launch(self, launch: Launch) -> Outcome:
        simulator, flags = self._scene.simulator, launch.config.flags
        start, traffic = simulator.start(flags), simulator.traffic
        if start.error:
            return self._land.launch(launch.config, self._rng)
        level = functools.cache(functools.partial(simulator.level, flags, start))
        slowness = self._rng.gauss(0, self._scene.noise)
        server = Server(
            self._clock,
            self._rng,
            lambda users: level(users).metrics,
            slowness,
            traffic.input_tokens,
            traffic.output_tokens,
        )
        assignment = self._study.assignment(launch)
        with patch("tuner.load.tester.Sender", lambda traffic: Users(traffic, server)):
            found = asyncio.run(self._measure(flags, assignment))
        tokens = self._tokens_of_checks(launch, assignment)
        server.pass_time(tokens * level(8).metrics["e2e_mean_ms"] / 1000 / traffic.output_tokens)
        points = [_with_gauges(point, level(point.concurrency)) for point in found.points]
        return Outcome(
            **dict(found) | {"points": points},
            kv_cache_tokens=start.kv_tokens,
            memory={"weights_gib": round(start.weights_gib, 2), "kv_gib": round(start.kv_gib, 2)},
        )

    async def _measure(self, flags: dict[str, Any], assignment: Assignment) -> Findings:
        simulator = self._scene.simulator
        traffic, settings = simulator.traffic, simulator.settings(flags)
        prompts = PromptPlan((traffic.input_tokens,) * 2, (traffic.output_tokens,) * 2)
        slo, devices = self._study.definition.goal.slo, simulator.devices(flags)
        tester = LoadTester(
            _Client(),
            prompts,
            duration_s=None,
            seed=0,
            devices=devices,
            slo=slo,
            patience_s=assignment.patience_s,
        )
        tester.warm_up = functools.partial(asyncio.sleep, 0)
        measuring = Measuring(_Client(), Monitor(), tester, assignment, Findings(), lambda _: None)
        await measuring.measure()
        await measuring.stress(flags.get("max-num-seqs", 0), settings["max-model-len"])
        return measuring.findings

    def _tokens_of_checks(self, launch: Launch, assignment: Assignment) -> int:
        """Those of the output check and of the quality gate."""
        tokens = _CHECKED_TOKENS if assignment.asks_probes else 0
        numerics = self._study.definition.flags.numerics_key(launch.config)
        if numerics not in self._scored:
            self._scored.add(numerics)
            tokens += _SCORED_TOKENS
        return tokens


def _with_gauges(point: Point, level: Any) -> Point:
    gauges = {
        "most_running": level.running,
        "most_waiting": level.waiting,
        "cache_usage": level.cache_usage,
        "preemptions": level.running if level.is_preempting else 0,
    }
    return point.model_copy(update=gauges)
