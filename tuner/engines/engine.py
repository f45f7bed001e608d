"""All that the tuner asks of an engine. It must serve OpenAI's streaming completions, and take flags."""

from typing import Protocol

from tuner.core.flag_table import FlagTable
from tuner.engines.catalog import long_name
from tuner.engines.command_line import CommandLine
from tuner.engines.exports import Exports
from tuner.engines.installer import Installer
from tuner.engines.memory import Memory
from tuner.engines.monitor import Monitor
from tuner.engines.ranks import Ranks
from tuner.engines.resolver import Resolver
from tuner.engines.space import SpaceRules
from tuner.engines.variables import Variables


class Engine(Protocol):
    """To add one, write a package beside vllm/ with a subclass of this, and list it in registry.py.

    Only the first three members are needed. Each of the others has a default that does next to nothing.
    """

    name: str  # a spec's engine.kind
    flags: FlagTable
    command_line: CommandLine
    variables: Variables = Variables()
    installer: Installer = Installer()
    resolver: Resolver = Resolver()
    space: SpaceRules = SpaceRules()
    memory: Memory = Memory()
    monitor: Monitor = Monitor()
    ranks: Ranks = Ranks()
    exports: Exports = Exports()

    def has_setting(self, name: str) -> bool:
        """Whether it is known to have a flag or a variable of this very name."""
        if any(name in (flag.name, flag.variable, flag.former_variable) for flag in self.flags):
            return True
        return name.islower() and bool(long_name(name, self.command_line.known_flags, abbreviates=False))
