"""What it takes to launch a result's config again."""

from tuner.api.opening import Context, checked_inputs
from tuner.api.stored_spec import require_paths
from tuner.core import secrets
from tuner.core.config import Config
from tuner.core.errors import BadInput, MachineFault
from tuner.core.flags import CHECKPOINT
from tuner.devices.device import DeviceKind
from tuner.results.result import Result
from tuner.spec.schema import Spec
from tuner.storage.definition import StudyDefinition
from tuner.study.plan import Plan
from tuner.study.preparation.plans import Inputs, Preparation
from tuner.study.progress import Clock


def relaunch_inputs(spec: Spec, config: Config, context: Context) -> Inputs:
    """`spec` is a result's, and `config` one that it measured."""
    require_paths(spec, local=context.is_local)
    return checked_inputs(spec, context, secrets.references(config.settings))


def plan_on(kind: DeviceKind, preparation: Preparation, inputs: Inputs, clock: Clock) -> Plan:
    """On that kind of device or, where there is none, on the only other."""
    plan, *others = preparation.plan(inputs, clock, kind)
    if others:
        raise BadInput(f"there is no {kind} here, but several other kinds.", "Choose one with --device.")
    if isinstance(plan, Result):
        raise MachineFault(f"there is nothing to measure: {plan.stop.message if plan.stop else plan.verdict}")
    return plan


def check_room(config: Config, now: StudyDefinition) -> None:
    if (name := config.flags.get(CHECKPOINT)) and name not in now.alternatives:
        raise BadInput(f"the committed config serves {name}, which is not available under search.model.")
    if (nodes := now.nodes_for(config)) > now.max_nodes:
        problem = f"the committed config runs on {nodes} nodes, and a trial here can have {now.max_nodes}."
        raise BadInput(problem, "Join a cluster that has them with --ray-address, and keep max_nodes.")
    if not now.has_room_for(config):
        limit = f"a trial here can have {now.max_devices} x {now.device}"
        problem = f"the committed config needs {now.devices_for(config)} devices, and {limit}."
        raise BadInput(f"{problem} Tune these afresh with `tuner run`.")
