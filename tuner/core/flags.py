"""All that is known of one flag or variable, and what follows from it for a config."""

import re
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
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
# What code outside an engine's package may ask a flag for, by `FlagTable.named_for`.
Role = Literal[
    "served_name",  # what clients call the model
    "context",  # the longest request
    "batch",  # the most requests that run at once
    "batched_tokens",  # the most tokens in one step
    "replicas",  # behind one API server
    "nodes",  # that one launch spans
    "eager",  # a switch that turns compiling off
    "device",  # names the vendor
    "revision",  # of the model on its hub
    "download_dir",  # in place of the hub's cache
    "tokenizer",  # in place of the model's own
    "draft",  # the model that it speculates with
]
Bound = dict[str, float]  # a `min` or a `max`

# For a flag whose record does not say, such as one of a vendor's own.
_TYPE_BY_NAME: dict[ValueType, str] = {
    "switch": r"^(no|enable|disable|enforce|trust|use|skip|allow)-(?!(.*-)?endpoints$)",
    "text": r"(^|-)(name|revision|template|dir|path|tokenizer|host|role|model|alias|tensor-split)$",
    "word": r"(^|[-_.])(mode|backend|format|policy|strategy|level|dtype|parser|method|effort|flash.attn)$"
    r"|(^|\.)(fit|reasoning|log.colors)$",
}
# The field's words, and kernel libraries. An engine adds its own names, as its table's `numerics`.
_NUMERICS_BY_NAME = re.compile(
    r"dtype|cache-type|quant|attention|attn|^spec|rope|^tokenizer|fp[48]|flashinfer|marlin|aiter|deep_gemm",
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
    # A factor on `alone`, `crowded` and `spread`, where the `TuningProblem` decides how much it matters.
    weight: Callable[[Any], float] | None = None

    def scaled(self, factor: float) -> "Prior":
        return replace(
            self, alone=factor * self.alone, crowded=factor * self.crowded, spread=factor * self.spread
        )


@dataclass(frozen=True)
class Flag:
    """All that is known of one flag, or of a variable if its name is in capitals.

    A dotted name is a key of a flag's JSON. Only `name` is needed, and a flag with no record is still
    passed on. Give the fields of the job at hand:

    - to have it searched by default: `choices` and `is_tunable`, then `prior` and `frees` if you know them;
    - to have a spec's value checked: `takes`, `default`, `refused` or `refused_values`;
    - to let a service's users set it: `is_submittable`;
    - if it can change what the model says: `changes_numerics`, or `quantizes` if it is lossy;
    - if a release renamed or removed it: `synonyms`, `former_variable` or `removed`.

    The callables that take `Any` first get the study's `TuningProblem`.
    """

    name: str
    _: KW_ONLY
    role: Role | None = None

    # Its spellings, in this build and in others.
    short: tuple[str, ...] = ()
    synonyms: tuple[str, ...] = ()  # its names in other builds
    variable: str = ""  # which the engine reads in its place
    former_variable: str = ""  # which builds older than the flag read
    removed: str = ""  # why nothing is lost by leaving it out of a build that lacks it

    # Its values.
    takes: ValueType | None = None  # by default, guessed from its name
    default: Any = None  # only where it is the same in all versions
    usual: Any = None  # what leaving it out is likely to mean
    accumulates: bool = False  # given twice, both values count
    at_least: str = ""  # another flag, which it must not be below
    bound_in_error: Callable[[str], Bound | None] | None = None  # see `max_stated` and `min_stated`

    # Who may set it.
    refused: str = ""  # why a spec may not
    refused_values: Mapping[str, str] = field(default_factory=dict)  # each with what is expected instead
    is_submittable: bool = False  # it loads no code or file, so a service allows it, as it does a tunable one
    submittable_keys: str = ""  # of its JSON, since other keys may name a class or a folder

    # What it makes the engine load. A repository is fetched beforehand, and a file is shown to a container.
    names: Literal["repository", "file"] | None = None  # a repository may be given as a folder too
    is_labelled: bool = False  # each value is LABEL=PATH, or JSON whose keys have records of their own
    revision_flag: str = ""  # which gives the revision of the repository that it names
    of_checkpoint: bool = False  # it does not carry over to another checkpoint
    random_weights_value: str = ""  # with which the engine reads no weights

    # How a default space searches it.
    is_tunable: bool = False  # it changes only speed and memory, so the baseline's value may be dropped
    choices: Callable[[Any], list[Any]] | None = None
    is_a_need: Callable[[Any], bool] | None = None  # of the baseline's value, which then stays as it is
    needs: Literal["generation", "kv_cache", "cpu"] | None = None  # a study without that leaves it alone
    only_if: Callable[[Any, Mapping[str, Any]], object] | None = None  # of a config's flags and variables
    implies: Callable[[Any], Mapping[str, Any]] | None = None  # the settings that a value needs with it
    relieves: Bottleneck | None = None  # it is tried only once the gauges show this
    takes_away: str = ""  # what clients lose by it, so that only a spec that lists it has it searched

    # What is known of it without asking the engine.
    keeps_kernels: bool = False  # whatever its value, the model's layers run the same ones
    has_late_default: bool = False  # which may change as the model loads, so stating it is no repeat
    shifts_defaults: bool = False  # with it, other flags have other ones
    never_exported: str = ""  # why

    # What it does to the output.
    changes_numerics: bool = False
    quantizes: Literal["cache", "weights", "activations"] | None = None  # which makes it lossy
    lossless_values: tuple[Any, ...] = UNQUANTIZED
    widening_values: tuple[Any, ...] = ()  # with which it computes more precisely than the checkpoint is
    extends_context: bool = False

    # What it does to devices and their memory.
    multiplies_devices: bool = False
    implies_accelerator: bool = False  # nobody sets it for a CPU
    binds_cores: bool = False  # so a trial must be allowed all of the host's
    frees: float = 0  # how strongly more of it frees a device's memory; below 0 if it takes more
    changes_memory: bool = False  # in no one direction
    sizes_cache: bool = False

    # What it does to speed.
    is_limit: bool = False  # it acts only by capping the requests that run at once
    eases: Mapping[str, int] = field(default_factory=dict)  # by latency: 1 if more of it does, -1 if less
    prior: Prior = Prior()
    # In place of the prior's `alone` and `crowded`, where they depend on the study and the value.
    effect: Callable[[Any, Any], tuple[float, float]] | None = None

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
        if kind not in MEMORY_KINDS:
            return 0
        if self.sizes_cache and kind == "kv_cache_too_small":
            return -self.frees
        return self.frees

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


def max_stated(pattern: str, *, less: int = 0) -> Callable[[str], Bound | None]:
    """For an error in which the pattern's group, minus `less`, is the highest value that may work."""

    def read(error: str) -> Bound | None:
        found = re.search(pattern, error, re.IGNORECASE)
        return {"max": int(found[1]) - less} if found else None

    return read


def min_stated(*patterns: str) -> Callable[[str], Bound | None]:
    """For errors in which a pattern's group is the lowest value that may work."""

    def read(error: str) -> Bound | None:
        for pattern in patterns:
            if found := re.search(pattern, error, re.IGNORECASE):
                return {"min": int(found[1])}
        return None

    return read


def is_negation(name: str) -> bool:
    return name.startswith("no-") and name != "no-host"  # which has nothing to do with --host


def count_in(flags: Mapping[str, Any], name: str, default: int = 1) -> int:
    value = flags.get(name)
    return value if type(value) is int and value > 0 else default
