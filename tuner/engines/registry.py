"""The engines that the tuner knows."""

from collections.abc import Mapping

from tuner.engines.engine import Engine
from tuner.engines.llamacpp.engine import LlamaCpp
from tuner.engines.vllm.engine import Vllm

DEFAULT_ENGINE: Engine = Vllm()
ENGINES: dict[str, Engine] = {engine.name: engine for engine in (DEFAULT_ENGINE, LlamaCpp())}


def is_tuning_variable(name: str) -> bool:
    """Whether it changes what some engine measures."""
    return any(engine.flags.is_tuning_variable(name) for engine in ENGINES.values())


def modelscope_switches() -> list[str]:
    """The tuner fetches the models itself, so it heeds each engine's switch whichever engine serves."""
    return [engine.variables.modelscope for engine in ENGINES.values() if engine.variables.modelscope]


def uses_modelscope(env: Mapping[str, str]) -> bool:
    return any(env.get(name, "").lower() in ("1", "true") for name in modelscope_switches())
