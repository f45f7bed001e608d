"""The engines that the tuner knows."""

from tuner.core.flag_table import FlagTable
from tuner.engines.engine import Engine
from tuner.engines.llamacpp.engine import LlamaCpp
from tuner.engines.vllm.engine import Vllm

ENGINES: dict[str, Engine] = {}
# Those of all engines, since a spec is read before its engine is certain. No name means two things.
FLAGS = FlagTable()


def register(engine: Engine) -> Engine:
    ENGINES[engine.name] = engine
    FLAGS.add(engine.flags)
    return engine


VLLM = register(Vllm())
register(LlamaCpp())
