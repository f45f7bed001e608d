"""What a worker is sent for a launch, and what is made of its answer."""

from collections.abc import Collection
from pathlib import Path

from tuner.commands.preparation.planning import Plan
from tuner.core.errors import MachineFault
from tuner.core.flags import CHECKPOINT
from tuner.core.records import Config, Failure, Outcome, fault
from tuner.devices.device import Device
from tuner.execution.executor import Update, WorkerOutOfMemory
from tuner.execution.launch import LaunchRequest
from tuner.execution.nodes import Node
from tuner.load.assignment import Assignment
from tuner.load.prompts import PromptPlan

# Compiling takes up to half an hour, and a slow network disk reads 100 MB a second.
_STARTUP_S, _STARTUP_S_PER_GIB = 1800.0, 10.0
_LONGEST_LOG = 64 * 2**20


def launch_request(
    plan: Plan,
    node: Node,
    config: Config,
    assignment: Assignment,
    *,
    prompts: PromptPlan,
    probe_tokens: int,
    is_repeat: bool,
    used_before: Collection[int],
    stress_limit_s: float = 0,
) -> LaunchRequest:
    """`used_before` are the devices of the launches that it is compared with."""
    site, engine, study = plan.sites[node], plan.spec.engine, plan.definition
    checkpoint = site.downloads.alternatives.get(config.flags.get(CHECKPOINT, ""), site.downloads.checkpoint)
    return LaunchRequest(
        config=config,
        referenced=plan.referenced,
        model=study.model,
        checkpoint=checkpoint,
        other_models=site.downloads.other_models,
        build=site.build,
        candidates=_candidates(site.pool.devices, used_before, study.devices_for(config)),
        device_count=study.devices_for(config),
        prompts=prompts,
        duration_s=study.workload.duration,
        assignment=assignment,
        probe_tokens=probe_tokens,
        stress_limit_s=stress_limit_s,
        startup_timeout_s=engine.startup_timeout or _STARTUP_S + _STARTUP_S_PER_GIB * checkpoint.weights_gib,
        stall_timeout_s=engine.stall_timeout,
        # All trials get the same lengths and arrivals. So do all repeats, but other ones.
        seed=study.seed + is_repeat,
    )


def _candidates(devices: list[Device], used: Collection[int], count: int) -> list[Device]:
    """The same devices, with more added for a wider config."""
    same = [device for device in devices if device.index in used]
    return same[:count] if len(same) >= count else same + [d for d in devices if d.index not in used]


def outcome_of(update: Update) -> Outcome:
    if isinstance(update.error, WorkerOutOfMemory):
        return Outcome(failure=Failure(kind="host_out_of_memory", cause=str(update.error)))
    if isinstance(update.error, MachineFault):
        return fault("unknown", str(update.error))
    if update.error:
        raise update.error
    outcome: Outcome = update.value
    return outcome


def append_to_log(log: Path, lines: list[str]) -> None:
    with log.open("a", encoding="utf-8") as file:
        if file.tell() < _LONGEST_LOG:
            file.write("\n".join(lines) + "\n")
            if file.tell() >= _LONGEST_LOG:
                file.write("[The rest of this log is left out. It was still read for a failure's cause.]\n")
