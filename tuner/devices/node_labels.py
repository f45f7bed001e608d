"""A Kubernetes node's cards, from the labels that their vendor's tools or its cloud put on it."""

import re
from collections.abc import Mapping

from tuner.devices.device import Device, DeviceKind, Unreadable, Vendor
from tuner.devices.names import imagined
from tuner.devices.vendors import DESCRIBED, VENDORS

Labels = Mapping[str, str]
# In these, {} stands for the resource. The first that a node has counts.
_NAME_LABELS = (
    "{}.product",
    "{}.product-name",
    "{}.model",
    "{}.name",
    "huawei.com/npu.chip.name",
    "node.kubernetes.io/npu.chip.name",
    "cloud.google.com/gke-accelerator",
    "karpenter.k8s.aws/instance-gpu-name",
    "eks.amazonaws.com/instance-gpu-name",
)
_MEMORY_LABELS = ("{}.memory", "{}.vram", "huawei.com/npu.chip.memory", "mind-cluster/npu-chip-memory")
_DRIVER_LABELS = ("{}.driver-version", "{}.driverVer", "nvidia.com/cuda.driver-version.full")
_BFLOAT16_LABELS = (
    "feature.node.kubernetes.io/cpu-cpuid.AVX512BF16",
    "feature.node.kubernetes.io/cpu-cpuid.AMXBF16",
)
_INSTANCE_TYPE = "node.kubernetes.io/instance-type"
_MIB_PER_GIB = 1024


def vendor_behind(resource: str) -> Vendor | None:
    """None for a resource that is no whole card of a known vendor."""
    return next((each for each in VENDORS.values() if re.fullmatch(each.plugin_resources, resource)), None)


def kind_behind(resource: str, name: str, memory_gib: float | None) -> DeviceKind:
    """Without `memory_gib`, it has what is usual for that name."""
    vendor = vendor_behind(resource)
    guessed = imagined(f"{vendor.name} {name}" if vendor else name, memory_gib)
    return guessed.model_copy(update={"name": name, "vendor": vendor.name if vendor else DESCRIBED})


def names_a_card(label: str) -> bool:
    resource = label.rpartition(".")[0]
    return label in _NAME_LABELS or bool(
        vendor_behind(resource) and label.replace(resource, "{}") in _NAME_LABELS
    )


def labelled_card(resource: str, labels: Labels) -> Device:
    """One of those that the node gives out under that resource."""
    name_label, name = _first_of(_NAME_LABELS, resource, labels)
    memory_label, memory = _first_of(_MEMORY_LABELS, resource, labels)
    if labels.get(f"{resource}.replicas", "1") not in ("0", "1") or "gke-gpu-sharing-strategy" in str(labels):
        raise Unreadable(f"its {resource} are shares of a card, on which other Pods would change the figures")
    kind = kind_behind(resource, re.sub(r"[-_]", " ", name), _gib(memory))
    if not (name and kind.memory_gib):
        raise Unreadable(f"its labels do not say which card its {resource} is, or how large")
    major, minor = (labels.get(f"nvidia.com/gpu.compute.{part}") for part in ("major", "minor"))
    if major and minor:
        kind = kind.model_copy(update={"architecture": f"{major}.{minor}"})
    return Device(
        kind=kind,
        index=0,
        uid=resource,
        driver=_first_of(_DRIVER_LABELS, resource, labels)[1] or None,
        plugin_resource=resource,
        node_labels={label: labels[label] for label in (name_label, memory_label) if label},
    )


def labelled_cpu(labels: Labels, cores: int, memory_gib: float) -> Device:
    kind = DeviceKind(
        vendor="cpu",
        name=labels.get(_INSTANCE_TYPE, "CPU"),
        memory_gib=round(memory_gib, 1),
        cores=cores,
        native_bfloat16=any(label in labels for label in _BFLOAT16_LABELS),
    )
    alike = {_INSTANCE_TYPE: labels[_INSTANCE_TYPE]} if _INSTANCE_TYPE in labels else {}
    return Device(kind=kind, index=0, uid="cpu", node_labels=alike)


def _first_of(templates: tuple[str, ...], resource: str, labels: Labels) -> tuple[str, str]:
    """The label and its value, both empty where there is none."""
    names = (template.format(resource) for template in templates)
    return next(((name, labels[name]) for name in names if name in labels), ("", ""))


def _gib(text: str) -> float | None:
    """A plain number is in MiB."""
    found = re.fullmatch(r"(\d+)(G?)i?B?", text)
    if found is None:
        return None
    return float(found[1]) if found[2] else round(int(found[1]) / _MIB_PER_GIB, 2)
