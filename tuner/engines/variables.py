"""The environment variables through which the tuner runs an engine. Those that it tunes are flag records."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Variables:
    """An empty name says that the engine has no such variable."""

    # Tells it its node's address. Left alone, it would look for an outside route.
    address: str = ""
    # With their values, those that keep it from reporting its usage.
    quiet: Mapping[str, str] = field(default_factory=dict)
    # Each names a folder for what it compiles. Here is that folder's name inside a launch's compile cache.
    compile_caches: Mapping[str, str] = field(default_factory=dict)
    # Their values change which flags a build has, so its help is asked for anew.
    plugins: tuple[str, ...] = ()
    # A switch that takes models from ModelScope, and not from Hugging Face.
    modelscope: str = ""
    # Globs for the families of variables that load no code or file, and that a service therefore allows.
    submittable: tuple[str, ...] = ()

    def for_address(self, address: str) -> dict[str, str]:
        return {self.address: address} if self.address else {}
