"""The `workload` of a spec: what is sent, and how much of it."""

import re
from collections.abc import Callable
from itertools import combinations
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, model_validator

from tuner.core import units
from tuner.core.errors import suggestion
from tuner.core.records import MAX_CONCURRENCY, Load
from tuner.spec.section import Count, Seconds, Section
from tuner.spec.settings import Misplaced

_LONGEST_REQUEST = 16 * 2**20
_SPAN = re.compile(r"(\w[\w.,]*?)\s*(?:-|\.\.|\u2013|to)\s*(\w[\w.,]*)")
LOADS = ("concurrency", "request_rate", "batch")
PRESETS: dict[str, dict[str, Any]] = {
    "chat": {"input_tokens": [200, 1800], "output_tokens": [100, 400]},
    "code": {"input_tokens": [1000, 3000], "output_tokens": [20, 120]},
    "rag": {"input_tokens": [3000, 6000], "output_tokens": [100, 300]},
    "long-context": {"input_tokens": [24_000, 32_000], "output_tokens": [200, 600]},
    "batch": {"input_tokens": [500, 1500], "output_tokens": [100, 400], "batch": 1000},
}


def _length(raw: Any) -> int | tuple[int, int]:
    if isinstance(raw, dict) and raw.keys() == {"low", "high"}:
        raw = [raw["low"], raw["high"]]
    elif isinstance(raw, str) and (ends := _SPAN.fullmatch(raw)):
        raw = list(ends.groups())
    if isinstance(raw, dict) or (isinstance(raw, list | tuple) and len(raw) != 2):
        raise ValueError("expected a number of tokens, or a range such as 200-800.")
    low, high = map(units.count, raw if isinstance(raw, list | tuple) else [raw, raw])
    if low > high:
        raise ValueError(f"the range is empty: {low} is above {high}. Swap them.")
    if high > _LONGEST_REQUEST:
        raise ValueError(f"{high:,} tokens is more than any model holds.")
    return low if low == high else (low, high)


def _levels(raw: Any, read: Callable[[Any], float], highest: float) -> list[float]:
    """Empty if `raw` is not a list of loads."""
    typed = re.split(r"\s*,\s*|\s+", raw.strip()) if isinstance(raw, str) else raw
    try:
        levels = sorted({read(item) for item in (typed if isinstance(typed, list | tuple) else [typed])})
    except ValueError:
        return []
    return levels if levels and levels[0] > 0 and levels[-1] <= highest else []


def _users(raw: Any) -> list[float] | str:
    if isinstance(raw, str) and raw.lower() == "auto":
        return "auto"
    if levels := _levels(raw, units.count, MAX_CONCURRENCY):
        return levels
    raise ValueError(f"expected auto, or numbers of users from 1 to {MAX_CONCURRENCY}, as in [1, 8, 32].")


def _rates(raw: Any) -> list[float]:
    if levels := _levels(raw, units.number, 10_000):
        return levels
    advice = "To find the most, use concurrency: auto."
    raise ValueError(f"expected requests per second, as in 0.5 or [2, 4]. {advice}")


def _prefix(raw: Any) -> int | None:
    return units.count(raw) if units.number(raw) else None


Length = Annotated[int | tuple[int, int], BeforeValidator(_length)]


def bounds(length: int | tuple[int, int] | None) -> tuple[int, int]:
    """A length that is left out takes one token at least."""
    return length if isinstance(length, tuple) else (length or 1, length or 1)


class Workload(Section):
    preset: str | None = None
    input_tokens: Length | None = None
    output_tokens: Length | None = None
    prefix_tokens: Annotated[int | None, BeforeValidator(_prefix)] = None
    prompts: str | None = None
    prompt_field: str | None = None
    api: Literal["completions", "chat"] | None = None
    concurrency: Annotated[list[int] | Literal["auto"], BeforeValidator(_users)] | None = None
    request_rate: Annotated[list[float], BeforeValidator(_rates)] | None = None
    batch: Count | None = None
    duration: Seconds | None = None

    @property
    def levels(self) -> list[Load]:
        """Empty where the load is to be searched for."""
        if self.batch:
            return [Load(concurrency=self.batch, is_batch=True)]
        if self.request_rate:
            return [Load(request_rate=rate) for rate in self.request_rate]
        return [Load(concurrency=n) for n in self.concurrency] if isinstance(self.concurrency, list) else []

    @property
    def longest_request(self) -> int:
        return bounds(self.input_tokens or self.prefix_tokens)[1] + bounds(self.output_tokens)[1]

    def __str__(self) -> str:
        def span(length: int | tuple[int, int] | None) -> str:
            return "-".join(map(str, dict.fromkeys(bounds(length))))

        prompts = f"the prompts of {self.prompts}" if self.prompts else f"{span(self.input_tokens)} tokens in"
        shared = f" ({self.prefix_tokens} of them shared)" if self.prefix_tokens else ""
        return prompts + shared + (f" and {span(self.output_tokens)} out" if self.output_tokens else "")

    @classmethod
    def _expand(cls, raw: Any) -> Any:
        return {"preset": raw} if isinstance(raw, str) else raw

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        if "preset" not in given:
            return given
        name = str(given["preset"]).lower().replace("_", "-")
        if name not in PRESETS:
            raise Misplaced(("preset",), f"'{given['preset']}' is not a preset. {suggestion(name, PRESETS)}")
        settled = {*(LOADS if given.keys() & LOADS else ()), *["input_tokens"] * ("prompts" in given)}
        preset = {key: value for key, value in PRESETS[name].items() if key not in settled}
        return preset | given | {"preset": name}

    @model_validator(mode="after")
    def _check(self) -> "Workload":
        exclusive = [*combinations(LOADS, 2), ("prompts", "input_tokens"), ("prompts", "prefix_tokens")]
        for one, other in exclusive:
            if getattr(self, one) and getattr(self, other):
                raise Misplaced((other,), f"can't be combined with '{one}'. Keep one of the two.")
        if self.batch and self.duration:
            raise Misplaced(("duration",), "a batch lasts until it is done. Remove the duration.")
        if self.prompt_field and not self.prompts:
            raise Misplaced(("prompt_field",), "needs 'prompts', the file that holds it.")
        if self.prefix_tokens and self.prefix_tokens >= bounds(self.input_tokens)[0]:
            raise Misplaced(("prefix_tokens",), "is part of the input, so set input_tokens above it.")
        return self


def complete_workload(asked: Workload, context: int | None, *, on_cpu: bool = False) -> Workload:
    """Fills in what is left out, with token counts that suit the device and fit the context."""
    changes: dict[str, Any] = {"preset": None, "concurrency": asked.concurrency if asked.levels else "auto"}
    if not asked.prompts:
        usual_input, usual_output = (128, 32) if on_cpu else (1000, 250)
        room = context or _LONGEST_REQUEST
        room_left = room - bounds(asked.input_tokens)[1]
        output = asked.output_tokens or max(1, min(usual_output, room // 4, room_left))
        prompt = asked.input_tokens or max(1, min(usual_input, room - bounds(output)[1]))
        changes |= {"input_tokens": prompt, "output_tokens": output}
    return asked.model_copy(update=changes)
