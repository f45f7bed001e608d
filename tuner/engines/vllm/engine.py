"""vLLM, the default engine."""

from tuner.engines.engine import Engine, Exports
from tuner.engines.vllm.command_line import VllmCommandLine
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.engines.vllm.memory import VllmMemory
from tuner.engines.vllm.monitor import VllmMonitor
from tuner.engines.vllm.ranks import VllmRanks
from tuner.engines.vllm.space import VllmSpace


class Vllm(Engine):
    name = "vllm"
    flags = VLLM_FLAGS
    command_line = VllmCommandLine()
    space = VllmSpace()
    memory = VllmMemory()
    monitor = VllmMonitor()
    ranks = VllmRanks()
    exports = Exports("Serve it with: vllm serve --config best.yaml", "vllm", has_published_images=True)
