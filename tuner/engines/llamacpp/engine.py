"""llama.cpp's llama-server."""

from tuner.engines.engine import Engine
from tuner.engines.exports import Exports
from tuner.engines.llamacpp.command_line import LlamaCommandLine
from tuner.engines.llamacpp.flags import LLAMA_FLAGS
from tuner.engines.llamacpp.memory import LlamaMemory
from tuner.engines.llamacpp.monitor import LlamaMonitor
from tuner.engines.llamacpp.space import LlamaSpace


class LlamaExports(Exports):
    how_to_serve = "llama-server reads no such file. Serve these flags with: sh serve.sh"
    container = "llama"


class LlamaCpp(Engine):
    name = "llama.cpp"
    flags = LLAMA_FLAGS
    command_line = LlamaCommandLine()
    space = LlamaSpace()
    memory = LlamaMemory()
    monitor = LlamaMonitor()
    exports = LlamaExports()
