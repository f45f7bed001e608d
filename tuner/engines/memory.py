"""What the arithmetic says of one config."""

from dataclasses import dataclass, field


@dataclass
class Estimate:
    """Sizes are of one device. None is what can't be told."""

    fits: bool | None = None
    weights_gib: float | None = None
    offloaded_gib: float = 0.0
    kv_gib: float | None = None
    kv_tokens: int | None = None
    context: int | None = None  # that the config asks for
    longest_context: int | None = None
    warnings: list[str] = field(default_factory=list)

    def refuse(self, why: str) -> None:
        self.fits = False
        self.warnings.append(why)
