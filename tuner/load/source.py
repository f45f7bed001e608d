"""All that the load client knows of what it sends."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from tuner.core.traffic import Api, Stretch
from tuner.load.client import Client, Endpoint
from tuner.load.request import Request
from tuner.load.stream import Reply


@dataclass(frozen=True)
class Draw:
    """Decides which requests one sender gets at one level."""

    seed: int  # of their lengths, which are the same at each level
    salt: str  # of their text. It is new at each level, which keeps the cache cold.
    is_first_level: bool = False
    sender: int = 0
    senders: int = 1


@dataclass(frozen=True)
class Schedule:
    """Of one pass over a stretch of a trace."""

    stretch: Stretch
    requests: int
    most_turns: int
    longest_think_s: float  # of one session, over all its turns


class TimedSession(NamedTuple):
    pass_number: int
    at_s: float  # into the stretch, as recorded
    turns: Iterator[Request]  # each is built only when it is taken


class RequestSource(Protocol):
    """It is pickled, to reach a sender in another process."""

    @property
    def api(self) -> Api: ...

    @property
    def input_tokens(self) -> tuple[int, int]:
        """The lowest and the highest, of made-up prompts."""

    @property
    def mean_turns(self) -> float: ...

    @property
    def is_log(self) -> bool:
        """A log's requests are never shortened."""

    @property
    def is_load_searched(self) -> bool: ...

    @property
    def schedule(self) -> Schedule | None:
        """None unless it is a trace."""

    def sessions(self, draw: Draw) -> Iterator[list[Request]]:
        """Without end."""

    def timed_sessions(self, draw: Draw, passes: int) -> Iterator[TimedSession]:
        """Of a trace, in the order in which they are due."""

    def lead_in(self, draw: Draw, passes: int) -> Iterator[Request]:
        """The prompts from before a trace's stretch that its own build on."""

    async def warmed_up(self, client: Client, seed: int) -> tuple["RequestSource", str | None]:
        """Itself in the form that this server takes, and the error of a request that had to be repeated."""

    def filling(self, context: int) -> "RequestSource":
        """A source of requests that each fill the context."""

    def caveats(self, answered: Sequence[Reply], endpoint: Endpoint) -> dict[str, str]:
        """Where the server got something else than was asked for."""
