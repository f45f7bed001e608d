"""All that is known of one flag or variable, and what follows from it for a config."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

from tuner.core.bottlenecks import Bottleneck
from tuner.core.failure import MEMORY_KINDS, FailureKind
from tuner.core.secrets import references

# Where a spec searches over checkpoints, a config names its own under this flag.
CHECKPOINT = "model"
UNQUANTIZED = (None, "auto", "bfloat16", "float16", "bf16", "f16", "f32")

# `text` keeps 007 and no as names, and `word` keeps on and off as choices.
ValueType = Literal["switch", "count", "integer", "share", "length", "text", "word", "other"]
Role = Literal["served_name", "context", "batch", "batched_tokens", "replicas", "revision", "eager", "nodes"]

# For a flag whose record does not say, such as one of a vendor's own.
_TYPE_BY_NAME: dict[ValueType, str] = {
    "switch": r"^(no|enable|disable|enforce|trust|use|skip|allow)-(?!(.*-)?endpoints$)",
    "text": r"(^|-)(name|revision|template|dir|path|tokenizer|host|role|model|alias|tensor-split)$",
    "word": r"(^|[-_.])(mode|backend|format|policy|strategy|level|dtype|parser|method|effort|flash.attn)$"
    r"|(^|\.)(fit|reasoning|log.colors)$",
}
_NUMERICS_BY_NAME = re.compile(
    r"dtype|quant|attention|attn|^spec|kv-scales|load-format|model-impl|moe.backend|linear.backend|hf-overrides"
    r"|rope|^tokenizer|flashinfer|fp[48]|marlin|aiter|deep_gemm|cache-type|custom_(ops|quant)",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Prior:
    """What a flag usually does to the logarithm of a request's time: per doubling, or else for setting it.

    A few launches outweigh it.
    """

    alone: float = 0.0  # with one user
    crowded: float = 0.0
    spread: float = 0.2
    risk: float = 0.7  # how readily it is blamed for a failure other than of memory
    idle_under: str = ""  # a switch that makes it do nothing
    weight: Callable[[Any], float] | None = (
        None  # on the first three, where the `TuningProblem` decides how much
    )

    def scaled(self, factor: float) -> "Prior":
        return replace(
            self, alone=factor * self.alone, crowded=factor * self.crowded, spread=factor * self.spread
        )


@dataclass(frozen=True)
class Flag:
    """A name in capitals is a variable's."""

    name: str
    role: Role | None = None

    # Its spellings.
    short: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()  # its names in other builds
    variable: str = ""  # which the engine reads in its place
    former_variable: str = ""  # which builds older than the flag read
    removed: str = ""  # why nothing is lost by leaving it out of a build that lacks it
    accumulates: bool = False  # given twice, both values count

    # Its values.
    takes: ValueType | None = None
    default: Any = None  # only where it is the same in all versions
    usual: Any = None  # what leaving it out is likely to mean
    at_least: str = ""  # another flag, which it must not be below
    refused: str = ""  # why a spec may not set it
    refused_values: Mapping[str, str] = field(default_factory=dict)
    max_in_error: str = ""  # a pattern whose group is the highest value that would have worked

    # When it applies.
    choices: Callable[[Any], list[Any]] | None = None  # for the default space, from a `TuningProblem`
    needs: Literal["generation", "kv_cache"] | None = None  # which an embedding model may lack
    # A default space leaves it out of a config unless this holds of the `TuningProblem` and its settings.
    only_if: Callable[[Any, Mapping[str, Any]], object] | None = None
    implies: Callable[[Any], Mapping[str, Any]] | None = None  # the settings that a value needs with it
    is_tunable: bool = False  # it changes only speed and memory, so a default space may drop it
    is_submittable: bool = False  # it loads no code or file, so a service allows it, as it does a tunable one
    submittable_keys: str = ""  # of its JSON, since other keys may name a class or a folder
    of_checkpoint: bool = False  # it does not carry over to another checkpoint

    # What it does to the output.
    changes_numerics: bool = False
    quantizes: Literal["cache", "weights", "activations"] | None = None  # which makes it lossy
    lossless_values: tuple[Any, ...] = UNQUANTIZED
    extends_context: bool = False
    takes_away: str = ""  # what clients lose by it, so that only a spec that lists it has it searched

    # What it does to memory and speed.
    multiplies_devices: bool = False
    binds_cores: bool = False  # so a trial must be allowed all of the host's
    frees: float = 0  # how strongly more of it frees a device's memory; below 0 if it takes more
    changes_memory: bool = False  # in no one direction
    sizes_cache: bool = False
    is_limit: bool = False  # it acts only by capping the requests that run at once
    prior: Prior = Prior()
    # In place of the prior's `alone` and `crowded`, where they depend on the `TuningProblem` and the value.
    effect: Callable[[Any, Any], tuple[float, float]] | None = None
    relieves: Bottleneck | None = None  # it is tried only once the gauges show this

    @cached_property
    def value_type(self) -> ValueType:
        guesses = (kind for kind, pattern in _TYPE_BY_NAME.items() if re.search(pattern, self.name))
        return self.takes or next(guesses, "other")

    @cached_property
    def is_numeric(self) -> bool:
        return self.value_type in ("count", "integer", "length", "share")

    @cached_property
    def can_change_output(self) -> bool:
        return self.changes_numerics or bool(self.quantizes or _NUMERICS_BY_NAME.search(self.name))

    def relief_from(self, kind: FailureKind) -> float:
        """How much more of it helps against a failure of this kind; below 0 if less does."""
        is_reversed = self.sizes_cache and kind == "kv_cache_too_small"
        return 0 if kind not in MEMORY_KINDS else -self.frees if is_reversed else self.frees

    def problem_with(self, value: Any) -> str | None:
        """What it expects, if `value` surely isn't that."""
        if references(value) and not self.multiplies_devices:
            return None
        takes, is_whole = self.value_type, type(value) is int
        if takes == "count" and not (is_whole and value > 0):
            return "expected a whole number of 1 or more"
        if takes == "length" and not ((is_whole and value > 0) or value in (-1, "auto")):
            return "expected a number of tokens, such as 8192 or 8K, or auto"
        if takes == "integer" and not is_whole:
            return "expected a whole number"
        if takes == "share" and not (type(value) in (int, float) and 0 < value <= 1):
            return "expected a share above 0 and up to 1, such as 0.9"
        if self.default is False and not isinstance(value, bool):
            return "expected true or false"
        return self.refused_values.get(str(value))


def flags_named(names: str, **traits: Any) -> list[Flag]:
    """Records that differ only in their names."""
    return [Flag(name, **traits) for name in names.split()]


def is_negation(name: str) -> bool:
    return name.startswith("no-") and name != "no-host"  # which has nothing to do with --host


def count_in(flags: Mapping[str, Any], name: str, default: int = 1) -> int:
    value = flags.get(name)
    return value if type(value) is int and value > 0 else default
