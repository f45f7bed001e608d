"""vLLM, the default engine."""

from tuner.engines.engine import Engine
from tuner.engines.variables import Variables
from tuner.engines.vllm.command_line import VllmCommandLine
from tuner.engines.vllm.exports import VllmExports
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.engines.vllm.installer import VllmInstaller
from tuner.engines.vllm.memory import VllmMemory
from tuner.engines.vllm.monitor import VllmMonitor
from tuner.engines.vllm.ranks import VllmRanks
from tuner.engines.vllm.resolver import VllmResolver
from tuner.engines.vllm.space import VllmSpace


class Vllm(Engine):
    name = "vllm"
    flags = VLLM_FLAGS
    command_line = VllmCommandLine()
    variables = Variables(
        address="VLLM_HOST_IP",
        quiet={"VLLM_NO_USAGE_STATS": "1"},
        compile_caches={"VLLM_CACHE_ROOT": "vllm"},
        plugins=("VLLM_PLUGINS",),
        modelscope="VLLM_USE_MODELSCOPE",
        submittable=("VLLM_USE_FLASHINFER_*", "VLLM_HCU_USE_*", "VLLM_ROCM_USE_*"),
    )
    installer = VllmInstaller()
    resolver = VllmResolver()
    space = VllmSpace()
    memory = VllmMemory()
    monitor = VllmMonitor()
    ranks = VllmRanks()
    exports = VllmExports()
