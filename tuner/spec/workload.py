"""The `workload` of a spec: what is sent, and how much of it."""

import os
from itertools import combinations, product
from typing import Any, Literal

from pydantic import model_validator

from tuner.core.errors import suggestion
from tuner.core.point import Load
from tuner.core.traffic import POOLING_APIS, Api
from tuner.spec import workload_values as values
from tuner.spec.section import Count, Seconds, Section
from tuner.spec.settings import Misplaced

LOADS = ("concurrency", "request_rate", "batch", "speed")
FILES = ("prompts", "trace")
# These shape made-up requests, so a file has no use for them.
_MADE_UP = (
    "input_tokens",
    "prefix_tokens",
    "turns",
    "turn_tokens",
    "images",
    "image_size",
    "inputs_per_request",
)
_OF_GENERATION = ("output_tokens", "sampling", "turns", "turn_tokens", "think_time", "images")
_NEEDS = {
    "prompt_field": FILES,
    "ignore_fields": FILES,
    "speed": ("trace",),
    "time_unit": ("trace",),
    "turn_tokens": ("turns",),
    "think_time": ("turns", *FILES),
    "image_size": ("images",),
}
_USUAL_DOCUMENTS = 10
PRESETS: dict[str, dict[str, Any]] = {
    "chat": {"input_tokens": [200, 1800], "output_tokens": [100, 400]},
    "code": {"input_tokens": [1000, 3000], "output_tokens": [20, 120]},
    "rag": {"input_tokens": [3000, 6000], "output_tokens": [100, 300]},
    "long-context": {"input_tokens": [24_000, 32_000], "output_tokens": [200, 600]},
    "batch": {"input_tokens": [500, 1500], "output_tokens": [100, 400], "batch": 1000},
    # A long system prompt with tools, and then a tool's result after each short answer.
    "agent": {
        "input_tokens": [3000, 5000],
        "prefix_tokens": 2500,
        "output_tokens": [50, 300],
        "turns": [4, 10],
        "turn_tokens": [100, 900],
        "think_time": 1,
        "sampling": {"temperature": 0.7},
    },
}


def bounds(length: int | tuple[int, int] | None) -> tuple[int, int]:
    """A length that is left out takes one token at least."""
    return length if isinstance(length, tuple) else (length or 1, length or 1)


class Workload(Section):
    preset: str | None = None
    input_tokens: values.Length | None = None
    output_tokens: values.Length | None = None
    prefix_tokens: values.Prefix = None
    prompts: str | None = None
    prompt_field: str | None = None
    api: Api | None = None
    concurrency: values.Users | None = None
    request_rate: values.Rates | None = None
    batch: Count | None = None
    duration: Seconds | None = None
    trace: str | None = None
    speed: values.Speeds | None = None
    time_unit: Literal["s", "ms", "us", "ns"] | None = None
    ignore_fields: values.FieldNames | None = None
    sampling: values.Sampling | None = None
    turns: values.Turns | None = None
    turn_tokens: values.Length | None = None
    think_time: values.Pause | None = None
    images: Count | None = None
    image_size: values.Pixels | None = None
    inputs_per_request: Count | None = None

    @property
    def file_key(self) -> str:
        return "trace" if self.trace else "prompts"

    @property
    def file(self) -> str | None:
        """Of the user's own requests."""
        return self.trace or self.prompts

    def with_file(self, path: str) -> "Workload":
        return self.model_copy(update={self.file_key: path})

    @property
    def is_pooling(self) -> bool:
        """Its texts are embedded or ranked, and nothing is generated."""
        return self.api in POOLING_APIS

    @property
    def levels(self) -> list[Load]:
        """Empty where the load is to be searched for."""
        if self.trace:
            return [] if self.speed == "auto" else [Load(speed=speed) for speed in self.speed or [1.0]]
        if self.batch:
            return [Load(concurrency=self.batch, is_batch=True)]
        if isinstance(self.request_rate, list):
            return [Load(request_rate=rate) for rate in self.request_rate]
        return [Load(concurrency=n) for n in self.concurrency] if isinstance(self.concurrency, list) else []

    @property
    def length_key(self) -> str:
        """What to name where its requests are too long."""
        return "turns" if self.turns else "input_tokens" if self.input_tokens else "output_tokens"

    @property
    def longest_request(self) -> int:
        answer, later = bounds(self.output_tokens)[1] * (not self.is_pooling), bounds(self.turns)[1] - 1
        first = bounds(self.input_tokens or self.prefix_tokens)[1] + answer
        return first + later * (bounds(self.turn_tokens)[1] + answer)

    def __str__(self) -> str:
        def span(length: int | tuple[int, int] | None) -> str:
            return "-".join(map(str, dict.fromkeys(bounds(length))))

        name = os.path.basename(self.file or "")
        own = f"the trace {name}" if self.trace else f"the prompts of {name}"
        text = own if self.file else f"{span(self.input_tokens)} tokens in"
        text += f" ({self.prefix_tokens} of them shared)" if self.prefix_tokens else ""
        text += f" and {span(self.output_tokens)} out" if self.output_tokens else ""
        text += f", over {span(self.turns)} turns" if self.turns else ""
        text += f", with {self.images} image{'s' * (self.images > 1)}" if self.images else ""
        return text + (f", for the {self.api} API" if self.is_pooling else "")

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
        settled = {*LOADS} if given.keys() & {*LOADS, "trace"} else set()
        settled |= {*_MADE_UP, "think_time"} if given.keys() & FILES else set()
        settled |= {"prefix_tokens"} if "input_tokens" in given else set()
        settled |= {*_OF_GENERATION} if given.get("api") in POOLING_APIS else set()
        preset = {key: value for key, value in PRESETS[name].items() if key not in settled}
        return preset | given | {"preset": name}

    @model_validator(mode="after")
    def _check(self) -> "Workload":
        for key, needed in _NEEDS.items():
            if getattr(self, key) and not any(getattr(self, other) for other in needed):
                raise Misplaced((key,), f"needs {' or '.join(map(repr, needed))}.")
        exclusive = [
            FILES,
            *product(["trace"], LOADS[:-1]),
            *combinations(LOADS, 2),
            *product(FILES, _MADE_UP),
        ]
        for one, other in exclusive:
            if getattr(self, one) and getattr(self, other):
                raise Misplaced((other,), f"can't be combined with '{one}'. Keep one of the two.")
        if self.batch and self.duration:
            raise Misplaced(("duration",), "a batch lasts until it is done. Remove the duration.")
        if self.prefix_tokens and self.prefix_tokens >= bounds(self.input_tokens)[0]:
            raise Misplaced(("prefix_tokens",), "is part of the input, so set input_tokens above it.")
        if self.api:
            self.check_api(self.api)
        return self

    def check_api(self, api: Api) -> None:
        unfit = (
            _OF_GENERATION if api in POOLING_APIS else ("inputs_per_request", *["images"] * (api != "chat"))
        )
        if key := next((key for key in unfit if getattr(self, key)), None):
            raise Misplaced((key,), f"has no meaning for the {api} API. Remove it, or set another api.")


def complete_workload(
    asked: Workload, context: int | None, *, on_cpu: bool = False, pooling: Api | None = None
) -> Workload:
    """Fills in what is left out, with token counts that suit the device and fit the context.

    `pooling` is the API that the model or the file calls for, if it is not for generation.
    """
    is_searched = not (asked.levels or asked.trace or asked.request_rate)
    api = asked.api or pooling
    changes: dict[str, Any] = {"preset": None, "concurrency": "auto" if is_searched else asked.concurrency}
    changes |= {"api": api, "speed": asked.speed or ([1.0] if asked.trace else None)}
    if api or asked.inputs_per_request:
        asked.check_api(api or "chat")
    room = context or values.LONGEST_REQUEST
    if api in POOLING_APIS and not asked.file:
        changes["input_tokens"] = asked.input_tokens or max(1, min(128 if on_cpu else 256, room // 2))
        changes["inputs_per_request"] = asked.inputs_per_request or (
            _USUAL_DOCUMENTS if api == "rerank" else 1
        )
    elif not asked.file:
        usual_input, usual_output = (128, 32) if on_cpu else (1000, 250)
        room //= bounds(asked.turns)[1]
        room_left = room if asked.turns else room - bounds(asked.input_tokens)[1]
        output = asked.output_tokens or max(1, min(usual_output, room // 4, room_left))
        prompt = asked.input_tokens or max(1, min(usual_input, room - bounds(output)[1]))
        changes |= {"input_tokens": prompt, "output_tokens": output}
        if asked.turns:
            changes["turn_tokens"] = asked.turn_tokens or max(1, sum(bounds(prompt)) // 20)
    return asked.model_copy(update=changes)
