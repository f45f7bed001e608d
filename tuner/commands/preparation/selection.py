"""Which kinds of device a spec gets, and what their folders are called."""

from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from tuner.core.files import digest, safe_name
from tuner.devices.device import DeviceKind
from tuner.devices.naming import is_called
from tuner.execution.device_pools import kind_of
from tuner.spec.device_choice import DescribedDevice
from tuner.spec.schema import Spec

Named = TypeVar("Named")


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
            raise spec._error(("device", index), _why_absent(asked, present))
        chosen += [kind for kind in found if kind not in chosen]
    return chosen


def _why_absent(asked: str | DescribedDevice, present: Sequence[DeviceKind]) -> str:
    if isinstance(asked, DescribedDevice):
        return (
            f"no node has a '{asked.name}'. Check {asked.variable} there; on a cluster, its nodes must "
            f"declare the resource {asked.resource}."
        )
    there = ", ".join("cpu" if kind.is_cpu else str(kind) for kind in present) or "none"
    return f"no node has a '{asked}'. The devices here are: {there}. `tuner doctor` shows more."


def model_labels(models: Sequence[str]) -> list[str]:
    return _distinct(models, lambda model: Path(model).name if model.startswith("/") else model, digest)


def device_labels(kinds: Sequence[DeviceKind]) -> list[str]:
    return _distinct(
        kinds, lambda kind: "cpu" if kind.is_cpu else kind.name, lambda kind: digest(kind.identity)
    )


def _distinct(
    items: Sequence[Named], label: Callable[[Named], str], tag: Callable[[Named], str]
) -> list[str]:
    labels = [safe_name(label(item)) for item in items]
    counts = Counter(labels)
    return [
        f"{name}-{tag(item)[:6]}" if counts[name] > 1 else name
        for name, item in zip(labels, items, strict=True)
    ]
