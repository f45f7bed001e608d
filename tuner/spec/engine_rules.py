"""What a spec must know of the engines. They lie in the layer above, so the package's root supplies it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from tuner.core.flag_table import FlagTable
    from tuner.spec.schema import EngineSection, Spec


class EngineRules(Protocol):
    FLAGS: "FlagTable"

    def kind_named_by(self, command: str, image: str) -> str | None: ...

    def is_known_setting(self, name: str) -> bool: ...

    def check_engine(self, section: "EngineSection") -> None: ...

    def check_context(self, spec: "Spec") -> None: ...

    def check_nodes(self, spec: "Spec") -> None: ...


get: Callable[[], EngineRules]
