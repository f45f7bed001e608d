"""What a launch sends, whatever its load."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from tuner.core.traffic import POOLING_APIS, Api
from tuner.load.client import Client, Endpoint
from tuner.load.request import Request
from tuner.load.source import Draw, Schedule, TimedSession
from tuner.load.stream import Reply
from tuner.workload import expected_lengths
from tuner.workload.files.own_traffic import BLOCK_TOKENS, Replay
from tuner.workload.recorded import Session
from tuner.workload.replay import Replayer
from tuner.workload.synthetic import synthetic_sessions
from tuner.workload.warm_up import WarmUp

GREEDY = {"temperature": 0}
_FILLING_OUTPUT_TOKENS = 16
# Text can't be sized to the token, and a prompt beyond the context is refused.
_FILLING_TEXT_SHARE = 0.9


@dataclass(frozen=True)
class PromptPlan:
    """The load client's `RequestSource`. Lengths and turns are (lowest, highest)."""

    input_tokens: tuple[int, int] = (1, 1)
    output_tokens: tuple[int, int] | None = None  # None: as each of the user's requests says
    prefix_tokens: int = 0
    api: Api = "completions"
    sampling: dict[str, Any] = field(default_factory=GREEDY.copy)  # where a request states none
    turns: tuple[int, int] = (1, 1)
    turn_tokens: tuple[int, int] = (1, 1)
    think_s: float | None = None
    images: int = 0
    image_size: tuple[int, int] = (512, 512)
    inputs: int = 1  # that each request embeds or ranks
    is_load_searched: bool = False

    # The requests of the user's file, in place of made-up ones.
    own: tuple[Session, ...] = ()
    replay: Replay | None = None
    block_tokens: int = BLOCK_TOKENS
    is_log: bool = False
    is_api_fixed: bool = False  # else a log's requests each keep their own

    # What is known of the server, and what its warm-up shows.
    vocabulary: int | None = None
    as_text: bool = False  # token ids have an exact length with no tokenizer, but not all routes take them
    tokens_per_word: float = 1.0
    template_tokens: int = 0
    takes_cache_salt: bool = False
    base_model_alias: str | None = None  # a log's name for the model, which the server calls otherwise

    @property
    def mean_turns(self) -> float:
        return sum(map(len, self.own)) / len(self.own) if self.own else sum(self.turns) / 2

    @property
    def makes_up_text(self) -> bool:
        return not self.own or any(turn.content is None for session in self.own for turn in session)

    @cached_property
    def schedule(self) -> Schedule | None:
        if self.replay is None:
            return None
        sessions = self.replay.sessions
        think_times = (sum(self.think_s or turn.think_s for turn in session[1:]) for session in sessions)
        return Schedule(
            self.replay.stretch,
            requests=sum(map(len, sessions)),
            most_turns=max(map(len, sessions)),
            longest_think_s=max(think_times),
        )

    def sessions(self, draw: Draw) -> Iterator[list[Request]]:
        return Replayer(self, draw).sessions() if self.own else synthetic_sessions(self, draw)

    def timed_sessions(self, draw: Draw, passes: int) -> Iterator[TimedSession]:
        assert self.replay is not None
        replayer = Replayer(self, draw)
        for number in range(passes):
            for session in self.replay.sessions[draw.sender :: draw.senders]:
                yield TimedSession(number, session[0].at_s or 0, replayer.turns(session, number))

    def lead_in(self, draw: Draw, passes: int) -> Iterator[Request]:
        assert self.replay is not None
        replayer = Replayer(self, draw)
        for number in range(passes):
            for recorded in self.replay.lead_in:
                yield replayer.request(recorded, number)

    async def warmed_up(self, client: Client, seed: int) -> tuple["PromptPlan", str | None]:
        warm_up = WarmUp(client, self, seed)
        plan = await warm_up.run()
        return plan, warm_up.stray_error

    def filling(self, context: int) -> "PromptPlan":
        if self.api in POOLING_APIS:
            length = math.floor(context * _FILLING_TEXT_SHARE)
            return replace(self, input_tokens=(length, length), own=(), replay=None, inputs=1, as_text=True)
        output = min(_FILLING_OUTPUT_TOKENS, context // 2)
        length = context - output - 1
        return PromptPlan((length, length), (output, output), vocabulary=self.vocabulary)

    def caveats(self, answered: Sequence[Reply], endpoint: Endpoint) -> dict[str, str]:
        found = {}
        if alias := self.base_model_alias:
            seen = f"The server has no model '{alias}', so its requests went to '{endpoint.model}'"
            found["other_model"] = f"{seen}. If it is a LoRA adapter, serve it with lora-modules."
        if caveat := self._caveat_on_lengths(answered):
            found["input_length"] = caveat
        return found

    def _caveat_on_lengths(self, answered: Sequence[Reply]) -> str | None:
        if self.own:
            return expected_lengths.caveat_on_recorded(answered)
        if self.images or self.turns[1] > 1:  # which add to the length that was asked for
            return None
        return expected_lengths.caveat_on_made_up(answered, self.input_tokens)
