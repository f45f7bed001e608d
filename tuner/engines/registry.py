"""The engines that the tuner knows."""

from tuner.engines.engine import Engine
from tuner.engines.llamacpp.engine import LlamaCpp
from tuner.engines.vllm.engine import Vllm

DEFAULT_ENGINE: Engine = Vllm()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (DEFAULT_ENGINE, LlamaCpp())}


def is_tuning_variable(name: str) -> bool:
    """Whether it changes what some engine measures."""
    return any(engine.flags.is_tuning_variable(name) for engine in ENGINES.values())
