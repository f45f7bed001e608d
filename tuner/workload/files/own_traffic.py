"""What was read of a file, ready to be replayed."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property

from tuner.core.traffic import Stretch
from tuner.workload.recorded import Recorded, Session

# Of a data set's prompt that has no answer.
USUAL_OUTPUT_TOKENS = 256
BLOCK_TOKENS = 512


@dataclass(frozen=True)
class Replay:
    """A stretch of a trace. Times count from its first request."""

    stretch: Stretch
    sessions: tuple[Session, ...]
    # Prompts from before it, which its own build on. They are sent first, to fill the prefix cache.
    lead_in: tuple[Recorded, ...] = ()


@dataclass(frozen=True)
class OwnTraffic:
    sessions: tuple[Session, ...]  # a sample of the file or, of a trace, the stretch that trials replay
    total: int  # requests in the file
    is_log: bool = False  # of requests, which are sent with their own sampling or the server's
    ignored: dict[str, int] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    trace: Stretch | None = None
    replays: tuple[Replay, ...] = ()  # for the trials and, if it is another, for the confirmation
    block_tokens: int = BLOCK_TOKENS

    @property
    def requests(self) -> Iterator[Recorded]:
        """All that may be sent."""
        parts = [replay.sessions for replay in self.replays] or [self.sessions]
        return (turn for sessions in parts for session in sessions for turn in session)

    @cached_property
    def digest(self) -> str:
        """Equal exactly when the same is sent. For single prompts, it is what the first release computed."""
        hashed = hashlib.sha256()
        for sessions in [replay.sessions for replay in self.replays] or [self.sessions]:
            for session in sessions:
                for facts in self._facts(session):
                    hashed.update(json.dumps(facts).encode())
        for replay in self.replays:
            earlier = [facts for turn in replay.lead_in for facts in self._facts((turn,))]
            hashed.update(json.dumps([replay.stretch.seconds, earlier]).encode())
        return hashed.hexdigest()[:16]

    def _facts(self, session: Session) -> Iterable[list[object]]:
        for number, turn in enumerate(session):
            if not (self.is_log or self.trace or len(session) > 1 or turn.think_s or not turn.content):
                yield [turn.content, turn.output_tokens or USUAL_OUTPUT_TOKENS]
            else:
                made_up = [turn.input_tokens, turn.blocks, self.block_tokens] if turn.content is None else []
                made_up += [turn.made_up_inputs] if turn.made_up_inputs > 1 else []
                timing = [number, turn.think_s, turn.at_s]
                yield [
                    turn.content,
                    turn.output_tokens,
                    turn.api,
                    turn.settings,
                    self.is_log,
                    *timing,
                    *made_up,
                ]
