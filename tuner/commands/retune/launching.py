"""What it takes to launch a result's config again."""

from tuner.analysis.result import Result
from tuner.commands.preparation.planning import Inputs, Preparation
from tuner.commands.preparation.references import available_values, referenced_values
from tuner.core import secrets
from tuner.core.errors import BadInput, MachineFault
from tuner.core.flags import CHECKPOINT
from tuner.core.records import Config
from tuner.devices.device import DeviceKind
from tuner.search.definition import Definition
from tuner.spec.schema import Spec
from tuner.study.plan import Plan
from tuner.study.progress import Clock


def referenced_with(spec: Spec, config: Config) -> dict[str, str]:
    """The value behind each ${NAME} in the spec and in the config."""
    referenced = referenced_values(spec)
    others = set(secrets.references([config.flags, config.env])) - referenced.keys()
    available = available_values(spec) if others else {}  # which reads the imported file again
    for name in others:
        if name not in available:
            raise BadInput(f"the best config refers to ${{{name}}}, which is not set. Export it first.")
        referenced[name] = available[name]
    return referenced


def plan_on(kind: DeviceKind, preparation: Preparation, inputs: Inputs, clock: Clock) -> Plan:
    """On that kind of device or, where there is none, on the only other."""
    plan, *others = preparation.plan(inputs, clock, kind)
    if others:
        raise BadInput(f"there is no {kind} here, but several other kinds. Choose one with --device.")
    if isinstance(plan, Result):
        raise MachineFault(f"there is nothing to measure: {plan.stop.message if plan.stop else plan.verdict}")
    return plan


def check_room(config: Config, now: Definition) -> None:
    if (name := config.flags.get(CHECKPOINT)) and name not in now.alternatives:
        raise BadInput(f"the committed config serves {name}, which is not available under search.model.")
    if (nodes := now.nodes_for(config)) > now.max_nodes:
        problem = f"the committed config runs on {nodes} nodes, and a trial here can have {now.max_nodes}."
        raise BadInput(f"{problem} Join a cluster that has them with --ray-address, and keep max_nodes.")
    if not now.has_room_for(config):
        limit = f"a trial here can have {now.max_devices} x {now.device}"
        problem = f"the committed config needs {now.devices_for(config)} devices, and {limit}."
        raise BadInput(f"{problem} Tune these afresh with `tuner run`.")
