"""Which kinds of device a spec gets, and what their folders are called."""

from collections.abc import Sequence
from pathlib import Path

from tuner.core.files import digest, safe_name
from tuner.devices.device import DeviceKind
from tuner.devices.names import is_called
from tuner.execution.device_pools import kind_of
from tuner.spec.device_choice import DescribedDevice
from tuner.spec.schema import Spec


def device_variables(specs: Sequence[Spec]) -> list[str]:
    """The variables that choose among the devices that these specs describe."""
    described = (each for spec in specs for each in spec.device if isinstance(each, DescribedDevice))
    return [each.variable for each in described if each.variable]


def select_kinds(spec: Spec, present: Sequence[DeviceKind]) -> list[DeviceKind]:
    """`auto` is each kind of accelerator, or the CPU where there is none."""
    chosen: list[DeviceKind] = []
    for index, asked in enumerate(spec.device):
        if isinstance(asked, DescribedDevice):
            found = [kind for kind in present if kind == kind_of(asked)]
        elif asked.lower() == "auto":
            found = [kind for kind in present if not kind.is_cpu] or list(present)
        else:
            found = [kind for kind in present if is_called(kind, asked)]
        if not found:
            raise spec.error(("device", index), _why_absent(asked, present))
        chosen += [kind for kind in found if kind not in chosen]
    return chosen


def _why_absent(asked: str | DescribedDevice, present: Sequence[DeviceKind]) -> str:
    if isinstance(asked, DescribedDevice) and not asked.variable:
        return f"'{asked.name}' is described for Kubernetes. To use it on a host, add its 'variable'."
    if isinstance(asked, DescribedDevice):
        advice = f"Check {asked.variable} there; on a cluster, its nodes must declare the resource"
        return f"no node has a '{asked.name}'. {advice} {asked.resource}."
    there = ", ".join("cpu" if kind.is_cpu else str(kind) for kind in present) or "none"
    return f"no node has a '{asked}'. The devices here are: {there}. `tuner doctor` shows more."


def model_labels(models: Sequence[str]) -> list[str]:
    return _distinct([Path(model).name if model.startswith("/") else model for model in models], models)


def device_labels(kinds: Sequence[DeviceKind]) -> list[str]:
    return _distinct(["cpu" if kind.is_cpu else kind.name for kind in kinds], [k.identity for k in kinds])


def _distinct(names: Sequence[str], identities: Sequence[object]) -> list[str]:
    """Names that clash get a digest of their identity."""
    labels = [safe_name(name) for name in names]
    pairs = zip(labels, identities, strict=True)
    return [f"{label}-{digest(each, 6)}" if labels.count(label) > 1 else label for label, each in pairs]
