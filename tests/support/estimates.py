"""vLLM's memory arithmetic, from a model's config alone."""

from tuner.core.config import Config
from tuner.devices.names import imagined
from tuner.engines.vllm import arithmetic
from tuner.engines.vllm.resolver import remembered
from tuner.models.checkpoint import from_config

H100 = imagined("H100", 79.19)


def checkpoint(config, gib=0):
    return from_config(config, int(gib * 2**30), source="folder", path="/m", revision="r")


def estimate(config, flags, kind=H100, gib=0, env=None, version="0.19.1"):
    return estimate_of(checkpoint(config, gib), Config(flags=flags, env=env or {}), kind, version)


def estimate_of(checkpoint, config, kind=H100, version="0.19.1"):
    return arithmetic.estimate(checkpoint, kind, config, version, remembered(version, kind))
