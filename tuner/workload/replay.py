"""Turns the recorded requests of a file into those that are sent."""

import itertools
import random
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from tuner.core.traffic import POOLING_APIS, Api
from tuner.load.request import PromptLength, Request, body_for
from tuner.load.source import Draw
from tuner.workload import expected_lengths
from tuner.workload.files.messages import Message, text_of
from tuner.workload.files.own_traffic import USUAL_OUTPUT_TOKENS
from tuner.workload.filler import WORDS, Filler
from tuner.workload.recorded import BYTES_PER_TOKEN, Recorded, Session, tokens_in
from tuner.workload.synthetic import GOLDEN, evenly

if TYPE_CHECKING:
    from tuner.workload.prompts import PromptPlan

_MARK_WORDS = 4
# Reading this much prompt takes about as long as writing one token.
_CHARACTERS_PER_OUTPUT_TOKEN = 200


def interleaved(sessions: Sequence[Session]) -> tuple[Session, ...]:
    """An order in which any few dozen, as one level uses, have the whole set's mix of lengths."""

    def work(session: Session) -> float:
        written = sum(turn.output_tokens or USUAL_OUTPUT_TOKENS for turn in session)
        read = len(session[-1].text) or session[-1].prompt_tokens * BYTES_PER_TOKEN
        return written + read / _CHARACTERS_PER_OUTPUT_TOKEN

    places = sorted(range(len(sessions)), key=lambda place: (0.5 + place * GOLDEN) % 1)
    placed = sorted(zip(places, sorted(sessions, key=work), strict=True), key=lambda pair: pair[0])
    return tuple(session for _, session in placed)


def api_of(plan: "PromptPlan", recorded: Recorded) -> Api:
    keeps_its_own = plan.is_log and not plan.is_api_fixed and recorded.content is not None
    return recorded.api if keeps_its_own and plan.api not in POOLING_APIS else plan.api


def forced_length(plan: "PromptPlan", recorded: Recorded) -> int | None:
    """As the file has it. None where the answer is left to stop by itself."""
    if recorded.has_grammar or plan.api in POOLING_APIS:
        return None
    # Left alone, the completions route stops after 16 tokens.
    stops_itself = "max_tokens" in recorded.settings or (plan.is_log and api_of(plan, recorded) == "chat")
    return recorded.output_tokens or (None if stops_itself else USUAL_OUTPUT_TOKENS)


class Replayer:
    """Within one pass, requests share what they really share. No pass inherits another's cache."""

    def __init__(self, plan: "PromptPlan", draw: Draw) -> None:
        self._plan = plan
        self._draw = draw
        self._filler = Filler(plan)
        self._outputs: Iterator[int] | None = None
        if plan.output_tokens:
            self._outputs = evenly(plan.output_tokens, random.Random(draw.seed), 2**0.5)

    def sessions(self) -> Iterator[list[Request]]:
        """This sender's share, pass after pass."""
        passes = ((session, number) for number in itertools.count() for session in self._plan.own)
        for session, pass_number in itertools.islice(passes, self._draw.sender, None, self._draw.senders):
            yield list(self.turns(session, pass_number))

    def turns(self, session: Session, pass_number: int) -> Iterator[Request]:
        for place, turn in enumerate(session):
            think_s = turn.think_s if self._plan.think_s is None else self._plan.think_s
            yield self.request(turn, pass_number, think_s if place else 0.0)

    def request(self, recorded: Recorded, pass_number: int, think_s: float = 0.0) -> Request:
        api = api_of(self._plan, recorded)
        salt = f"{self._draw.salt}/{pass_number}"
        body, forced = self._settings(api, recorded)
        if recorded.content is None:
            prompt, expected = self._made_up(api, recorded, salt)
            body |= prompt
        else:
            expected = expected_lengths.of_recorded(recorded)
            is_repeat = pass_number > 0 or not self._draw.is_first_level
            body |= _body(api, self._cold(recorded, salt) if is_repeat else recorded.content)
            if self._plan.takes_cache_salt:
                body["cache_salt"] = f"{body.get('cache_salt', '')}{salt.replace('/', '-')}"
        return Request(
            api,
            body,
            forced_tokens=forced,
            inputs=recorded.inputs,
            think_s=think_s,
            at_s=recorded.at_s or 0,
            is_private=recorded.content is not None or bool(recorded.settings),
            expected=expected,
        )

    def _settings(self, api: Api, recorded: Recorded) -> tuple[dict[str, Any], int | None]:
        """All of its body but the prompt, and the length that its answer is forced to."""
        settings = dict(recorded.settings)
        forced = forced_length(self._plan, recorded)
        if api not in POOLING_APIS:
            settings = self._plan.sampling | settings
            if self._outputs and recorded.has_grammar:
                settings["max_tokens"] = next(self._outputs)
            elif self._outputs:
                forced = next(self._outputs)
        if settings.get("model") == self._plan.base_model_alias:
            settings.pop("model", None)
        return settings, forced

    def _made_up(self, api: Api, recorded: Recorded, salt: str) -> tuple[dict[str, Any], PromptLength]:
        """Its tools are sent too, and the recorded length includes them."""
        of_tools = tokens_in(recorded.tools) if recorded.tools else 0
        tokens = max(1, (recorded.prompt_tokens - of_tools) // recorded.inputs)
        texts = [
            self._filler.written(self._filler.of_blocks(recorded.blocks, tokens, f"{salt}/{number}"))
            for number in range(recorded.inputs)
        ]
        body = body_for(api, texts[0])
        if len(texts) > 1:
            body["documents" if api == "rerank" else "input"] = texts
        return body, expected_lengths.of_made_up(tokens, of_tools)

    def _cold(self, recorded: Recorded, salt: str) -> Any:
        """Its content, such that the server has none of it cached."""
        content = [_with_image_ids(message, salt) for message in recorded.messages] or recorded.content
        if self._plan.takes_cache_salt:
            return content
        return _marked(content, " ".join(random.Random(salt).choices(WORDS, k=_MARK_WORDS)) + "\n")


def _body(api: Api, content: Any) -> dict[str, Any]:
    is_conversation = isinstance(content, list) and isinstance(content[0], dict)
    if api == "rerank":
        return {"query": content}
    if is_conversation:
        return {"messages": content} if api == "chat" else body_for(api, "\n\n".join(map(text_of, content)))
    return body_for(api, content)


def _marked(content: Any, mark: str) -> Any:
    if isinstance(content, str):
        return mark + content
    first, *rest = content
    if isinstance(first, str):
        return [mark + text for text in content]
    if isinstance(first, int):
        return [*random.Random(mark).choices(content, k=_MARK_WORDS), *content]
    said = first["content"] or ""
    marked = mark + said if isinstance(said, str) else [{"type": "text", "text": mark}, *said]
    return [first | {"content": marked}, *rest]


def _with_image_ids(message: Message, salt: str) -> Message:
    """vLLM caches an image under its `uuid`, where it is given one."""
    if not isinstance(message["content"], list):
        return message
    parts = [
        part | {"uuid": f"{salt}/{hash(str(part['image_url']))}"} if "image_url" in part else part
        for part in message["content"]
    ]
    return message | {"content": parts}
