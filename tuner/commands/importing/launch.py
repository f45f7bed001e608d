"""One way to start a server, as it was found in a text."""

from dataclasses import dataclass, field
from typing import Any

from tuner.engines.registry import ENGINES, VLLM


@dataclass
class FoundLaunch:
    line: int
    kind: str = VLLM.name
    command: list[str] | None = None  # None for the engine's usual program
    model: str | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    env: dict[str, str] = field(default_factory=dict)
    workload: dict[str, Any] = field(default_factory=dict)
    slo: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    image: str | None = None
    container: dict[str, Any] = field(default_factory=dict)  # the keys of engine.container
    max_devices: int | None = None
    is_client: bool = False  # a benchmark of a server that is started elsewhere

    @property
    def summary(self) -> str:
        shown = ("tensor-parallel-size", ENGINES[self.kind].flags.named_for("context"), "quantization")
        details = [f"{name} {self.flags[name]}" for name in shown if name in self.flags]
        if "input_tokens" in self.workload:
            details.append(f"{self.workload['input_tokens']} tokens in")
        model = (self.model or "no model").rpartition("@")[2]  # a URL may hold a password
        return f"line {self.line}: {', '.join([f'{self.kind} {model}', *details])}"
