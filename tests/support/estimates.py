"""vLLM's memory arithmetic, from a model's config alone."""

from tuner.core.config import Config
from tuner.devices.names import imagined
from tuner.engines.vllm import arithmetic
from tuner.models.checkpoint import from_config

H100 = imagined("H100", 79.19)


def checkpoint(config, gib=0):
    return from_config(config, int(gib * 2**30), source="folder", path="/m", revision="r")


def estimate(config, flags, kind=H100, gib=0, env=None, version=""):
    return arithmetic.estimate(checkpoint(config, gib), kind, Config(flags=flags, env=env or {}), version)
