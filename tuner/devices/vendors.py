"""The vendors that the tuner can detect."""

from collections.abc import Mapping

from tuner.devices import cpu, nvidia
from tuner.devices.device import Device, Vendor

VENDORS: dict[str, Vendor] = {"nvidia": nvidia, "cpu": cpu}


def detect_all(environ: Mapping[str, str]) -> list[Device]:
    return [device for vendor in VENDORS.values() for device in vendor.detect(environ)]
