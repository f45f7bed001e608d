"""What was read of a file, ready to be replayed."""

import hashlib
import json
from collections.abc import Iterator, Sequence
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
        return (turn for session in self._all_sessions for turn in session)

    @property
    def names_models(self) -> bool:
        return any("model" in turn.settings for turn in self.requests)

    @cached_property
    def digest(self) -> str:
        """Equal exactly when the same is sent. Stored studies hold it, so its form must not change."""
        hashed = hashlib.sha256()
        for session in self._all_sessions:
            for facts in self._facts(session):
                hashed.update(json.dumps(facts).encode())
        for replay in self.replays:
            earlier = [facts for turn in replay.lead_in for facts in self._facts((turn,))]
            hashed.update(json.dumps([replay.stretch.seconds, earlier]).encode())
        return hashed.hexdigest()[:16]

    @property
    def _all_sessions(self) -> Sequence[Session]:
        if self.replays:
            return [session for replay in self.replays for session in replay.sessions]
        return self.sessions

    def _facts(self, session: Session) -> Iterator[list[object]]:
        is_single_prompt = len(session) == 1 and not (self.is_log or self.trace)
        for number, turn in enumerate(session):
            if is_single_prompt and turn.content and not turn.think_s:
                yield [turn.content, turn.output_tokens or USUAL_OUTPUT_TOKENS]
                continue
            facts: list[object] = [turn.content, turn.output_tokens, turn.api, turn.settings, self.is_log]
            facts += [number, turn.think_s, turn.at_s]
            if turn.content is None:
                facts += [turn.input_tokens, turn.blocks, self.block_tokens]
            if turn.made_up_inputs > 1:
                facts.append(turn.made_up_inputs)
            yield facts
