"""What a worker is sent for a short launch."""

import dataclasses

from tests.support.lab import STAND_IN
from tuner.core.config import Config
from tuner.core.goal import Goal
from tuner.core.point import Load
from tuner.devices import cpu
from tuner.engines.build import Build
from tuner.execution.assignment import Assignment
from tuner.execution.request import LaunchRequest
from tuner.models.checkpoint import describe
from tuner.workload.prompts import PromptPlan

GOAL = Goal(slo={}, objectives=["throughput", "e2e_p95_ms"], prefer="throughput")


def launch_request(model, flags, *, levels=(1, 2), assignment=None, goal=GOAL, **changes):
    """A level is a load, or a number of users."""
    loads = [level if isinstance(level, Load) else Load(concurrency=level) for level in levels]
    request = LaunchRequest(
        config=Config(flags=flags),
        referenced={},
        model="tiny",
        checkpoint=describe(model, "folder"),
        other_models={},
        build=Build(command=STAND_IN, version="0"),
        candidates=cpu.VENDOR.read({}),
        device_count=1,
        prompts=PromptPlan((8, 8), (4, 4)),
        duration_s=0.2,
        assignment=Assignment(goal, loads, probe_tokens=100, **(assignment or {})),
        startup_timeout_s=600,
        stall_timeout_s=600,
        seed=0,
    )
    return dataclasses.replace(request, **changes)
