"""What a launch sends, whatever its load."""

from dataclasses import dataclass, field
from typing import Any

from tuner.core.traffic import Api
from tuner.workload.files.own_traffic import BLOCK_TOKENS, Replay
from tuner.workload.recorded import Session

GREEDY = {"temperature": 0}


@dataclass(frozen=True)
class PromptPlan:
    """Lengths and turns are (lowest, highest)."""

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

    # The user's own requests, in place of made-up ones.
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
