"""Which kinds of device a spec gets, and what their folders are called."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import TypeVar

from tuner.devices.device import DeviceKind
from tuner.files import digest, safe_name
from tuner.spec.schema import Spec

Named = TypeVar("Named")


def select_kinds(spec: Spec, present: Sequence[DeviceKind]) -> list[DeviceKind]:
    """`auto` is each kind of accelerator, or the CPU where there is none."""
    chosen: list[DeviceKind] = []
    for index, name in enumerate(spec.device):
        if name.lower() == "auto":
            found = [kind for kind in present if not kind.is_cpu] or list(present)
        else:
            found = [kind for kind in present if _is_called(kind, name)]
        if not found:
            there = ", ".join("cpu" if kind.is_cpu else str(kind) for kind in present) or "none"
            raise spec._error(("device", index), f"no node has a '{name}'. The devices here are: {there}.")
        chosen += [kind for kind in found if kind not in chosen]
    return chosen


def _is_called(kind: DeviceKind, name: str) -> bool:
    """Whole words, so that A10 is not A100 and L4 is not L40S."""
    if kind.is_cpu:
        return name.lower() == "cpu"
    aliases = f"{kind.vendor} gpu {'cuda' * (kind.vendor == 'nvidia')} {kind.memory_gib:.0f}gb"
    words = _words(kind.name)
    joined = {first + second for first, second in pairwise(words)}  # RTX4090
    return bool(_words(name)) and set(_words(name)) <= {*words, *joined, *_words(aliases)}


def _words(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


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
