"""Turns one record into the request that it describes, and counts what is not used of it."""

import hashlib
import itertools
import math
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import orjson

from tuner.core import units
from tuner.core.text import ACCEPTED
from tuner.core.traffic import SAMPLING, Api
from tuner.load.files.fields import EMPTY, Fields, Malformed, canonical, flattened, structured
from tuner.load.files.messages import Message, images_in, read_message, requests_in, text_of, unsent_keys
from tuner.load.recorded import Recorded, tokens_in

CHAT_FIELDS = ("messages", "conversations")
PROMPT_FIELDS = (*CHAT_FIELDS, "prompt", "question", "instruction", "text", "input", "query")
TIME_FIELDS = ("timestamp", "timestamp_ms", "timestamp_s")
ANSWER_FIELDS = ("choices", "completion", "response", "answer", "output")
_NUMBERS = {
    *SAMPLING,
    *("max_tokens", "min_tokens", "n", "best_of", "top_logprobs", "thinking_token_budget"),
    *("truncate_prompt_tokens", "top_n", "dimensions"),
}
_OTHER_SETTINGS = """
    model user priority cache_salt stop stop_token_ids ignore_eos include_stop_str_in_output echo suffix
    logprobs prompt_logprobs logit_bias bad_words allowed_token_ids use_beam_search
    skip_special_tokens add_special_tokens add_generation_prompt continue_final_message chat_template_kwargs
    tools tool_choice parallel_tool_calls functions function_call reasoning_effort include_reasoning
    response_format structured_outputs guided_json guided_regex guided_choice guided_grammar
    grammar json_schema mm_processor_kwargs documents encoding_format
"""
_SETTINGS = {*_NUMBERS, *_OTHER_SETTINGS.split()}  # which are sent as they are
_ROUTES: dict[str, Api] = {"/embeddings": "embeddings", "/rerank": "rerank", "/completions": "completions"}
_MOST_NAMES = 50


@dataclass(frozen=True, slots=True)
class Entry:
    """A record. It has several turns where it is the transcript of a conversation."""

    turns: list[Recorded]
    line: int
    session: int | None = None
    turn: float | None = None
    time: Any = None  # as it is written


@dataclass
class RecordReader:
    prompt_field: str | None = None
    ignore: Collection[str] = ()
    is_trace: bool = False
    # What it has seen so far.
    is_log: bool = False  # of requests, and not a data set of prompts
    empty: int = 0
    ignored: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.prompt_fields = (canonical(self.prompt_field),) if self.prompt_field else PROMPT_FIELDS
        self.ignored_names = [canonical(name) for name in self.ignore]

    def fields_of(self, record: Any, line: int) -> Fields:
        if isinstance(record, str):
            return {self.prompt_fields[-1] if self.prompt_field else "prompt": record}
        if not isinstance(record, dict):
            raise Malformed(line, 'expected a record such as {"prompt": "..."}.')
        fields = flattened(record)
        for name in self.ignored_names:
            if name in fields:
                fields[f"{name} (ignore_fields)"] = fields.pop(name)
        return fields

    def read(self, record: Any, line: int) -> Entry | None:
        """None if it has nothing to send."""
        every = self.fields_of(record, line)
        fields = {name: value for name, value in every.items() if value not in (None, "", [])}
        name = next((name for name in self.prompt_fields if name in fields), None)
        if name is None and self.is_trace and "input_tokens" in fields:
            turns = [Recorded(None, blocks=blocks_in(fields.pop("hash_ids", ()), line))]
        elif name is None and not every.keys() & self.prompt_fields:
            raise Malformed(line, self._what_it_lacks(record, fields))
        elif name is None or not (turns := self._prompts(name, fields, line)):
            self.empty += 1
            return None
        entry = self._completed(turns, fields, line)
        self._ignore_all(fields.keys() - {"stream", "stream_options"})
        return entry

    def _ignore_all(self, names: Collection[str]) -> None:
        for name in names:
            is_listed = name in self.ignored or len(self.ignored) < _MOST_NAMES
            self.ignored[(name[:40] or "(no name)") if is_listed else "(others)"] += 1

    def _what_it_lacks(self, record: dict[str, Any], fields: Fields) -> str:
        if "input_tokens" in fields:
            return "has lengths but no text, as a trace does. Give it as `trace`, not as `prompts`."
        wanted = f"'{self.prompt_field or 'prompt'}' or 'messages'" + " or 'input_length'" * self.is_trace
        return f"has no {wanted}, only: {', '.join(key[:40] for key in list(record)[:8])}. Set prompt_field."

    def _prompts(self, name: str, fields: Fields, line: int) -> list[Recorded]:
        """Takes the fields that it uses out of `fields`."""
        content, api = fields.pop(name), _route(fields)
        if isinstance(parsed := structured(content), list) and (name in CHAT_FIELDS or _is_chat(parsed)):
            return self._conversation(parsed, fields, line, is_transcript=name == "conversations")
        if name in CHAT_FIELDS and str(content).lstrip().startswith(("[{", "{")):
            raise Malformed(line, f"'{name}' is not a valid JSON list of messages.")
        if isinstance(content, list) and (name == "input" or api == "embeddings"):
            return [Recorded(content, api="embeddings")]
        if isinstance(content, list) and all(type(each) is int for each in content):
            return [Recorded(content, input_tokens=len(content))]
        if isinstance(content, list):
            return self._conversation(content, fields, line, is_transcript=False)
        if not isinstance(content, str):
            raise Malformed(line, f"'{name}' is neither text nor a list of messages.")
        if not content.strip():
            return []
        if name == "query" and isinstance(structured(fields.get("documents")), list):
            return [Recorded(content, api="rerank")]
        content = _with_its_context(name, content, fields)
        if "system" in fields:
            return self._conversation(
                [{"role": "user", "content": content}], fields, line, is_transcript=False
            )
        return [Recorded(content, api="embeddings" if api == "embeddings" else "completions")]

    def _conversation(
        self, turns: list[Any], fields: Fields, line: int, *, is_transcript: bool
    ) -> list[Recorded]:
        messages = [read_message(turn, line) for turn in turns]
        self._ignore_all({f"messages.{key}" for turn in turns for key in unsent_keys(turn)})
        if is_transcript:  # ShareGPT splits long talks, so some start with an answer
            messages = list(itertools.dropwhile(lambda message: message["role"] == "assistant", messages))
        if "system" in fields and messages and messages[0]["role"] != "system":
            messages.insert(0, read_message({"role": "system", "content": fields.pop("system")}, line))
        ends = [end for end in requests_in(messages) if not _is_blank(messages[end - 1])]
        if ends and (fields.get("continue_final_message") or (not is_transcript and _is_open(messages))):
            ends = [len(messages)]
        # A request that was logged with its answer's usage had its earlier turns logged too.
        elif not is_transcript and (self.is_trace or "usage" in fields):
            ends = ends[-1:]
        answers = (text_of(messages[end]) if end < len(messages) else "" for end in ends)
        lengths = (tokens_in(answer) if answer else None for answer in answers)
        return [Recorded(messages[:end], n, "chat") for end, n in zip(ends, lengths, strict=True)]

    def _completed(self, turns: list[Recorded], fields: Fields, line: int) -> Entry:
        last = turns[-1]
        settings = {name: _setting(name, fields.pop(name), line) for name in fields.keys() & _SETTINGS}
        settings = dict(sorted(settings.items()))
        answer = next((answer_in(fields.pop(name)) for name in ANSWER_FIELDS if name in fields), "")
        by_text = last.output_tokens or (tokens_in(answer) if answer else None)
        input_tokens, output_tokens = (
            _taken(name, fields, line) for name in ("input_tokens", "output_tokens")
        )
        if output_tokens is not None:
            output_tokens = max(1, math.ceil(output_tokens / settings.get("n", 1)))
        think_s = _taken("think_time", fields, line) or (_taken("think_time_ms", fields, line) or 0) / 1000
        turns = (
            [replace(turn, settings=settings, think_s=think_s) for turn in turns]
            if settings or think_s
            else turns
        )
        turns[-1] = replace(
            turns[-1],
            input_tokens=last.input_tokens or (None if input_tokens is None else max(1, int(input_tokens))),
            output_tokens=output_tokens or (by_text and min(by_text, settings.get("max_tokens", by_text))),
        )
        _check_text(turns[-1], line)
        time_field = next((name for name in TIME_FIELDS if name in fields), None)
        time = fields.pop(time_field) if time_field and self.is_trace else fields.get(time_field or "")
        session, has_usage = fields.pop("session_id", None), fields.pop("usage", False)
        turn = None if session is None else _number_or_none(fields.pop("turn", None))
        self.is_log |= bool(settings or has_usage or session is not None or (time and last.api == "chat"))
        return Entry(turns, line, None if session is None else session_number(session), turn, time)


def session_number(name: Any) -> int:
    """The same in every process, as Python's own hash is not."""
    return int.from_bytes(hashlib.blake2b(str(name).encode(errors="replace"), digest_size=6).digest(), "big")


def blocks_in(hash_ids: Any, line: int) -> tuple[int, ...]:
    if not isinstance(blocks := structured(hash_ids), list | tuple):
        raise Malformed(line, "hash_ids: expected a list of numbers.")
    return tuple(each if type(each) is int else session_number(each) for each in blocks)


def length_in(value: Any, name: str, line: int) -> float:
    """A number that is not negative."""
    try:
        found = int(value) if type(value) is str and value.isdecimal() else units.number(value)
    except ValueError as error:
        raise Malformed(line, f"{name}: {error}") from None
    if not 0 <= found < 2**31:
        raise Malformed(line, f"{name}: expected a number from 0 to 2 billion, but found {found}.")
    return found


def answer_in(value: Any) -> str:
    if isinstance(value, list) and value and isinstance(choice := value[0], dict):
        message = choice.get("message")
        return text_of(message) if isinstance(message, dict) else str(choice.get("text") or "")
    return value if isinstance(value, str) else ""


def _taken(name: str, fields: Fields, line: int) -> float | None:
    return length_in(fields.pop(name), name, line) if name in fields else None


def _number_or_none(value: Any) -> float | None:
    return None if value in EMPTY else units.number_in(str(value))


def _setting(name: str, value: Any, line: int) -> Any:
    try:
        if name in _NUMBERS:
            return units.count(value) if name in ("max_tokens", "n") else units.number(value)
    except ValueError as error:
        raise Malformed(line, f"{name}: {error}") from None
    if not isinstance(value, str) or name in ("model", "user", "suffix", "cache_salt", "guided_regex"):
        return str(value) if name == "model" else value
    # A table holds every value as text.
    readings = (units.truth_in(value), units.number_in(value)) if name != "stop" else ()
    return next((each for each in readings if each is not None), structured(value))


def _route(fields: Fields) -> Api | None:
    url = str(fields.get("url"))
    if api := next((api for ending, api in _ROUTES.items() if url.endswith(ending)), None):
        del fields["url"]
    return api or ("embeddings" if fields.keys() & {"encoding_format", "dimensions"} else None)


def _with_its_context(name: str, text: str, fields: Fields) -> str:
    if name == "instruction" and isinstance(fields.get("input"), str):
        text = f"{text}\n\n{fields.pop('input')}".rstrip()
    context = fields.get("context")
    passages = context if isinstance(context, list) else [context]
    if all(isinstance(each, str) for each in passages) and fields.pop("context"):
        return "\n\n".join([*passages, text])
    return text


def _is_chat(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, dict) and item.keys() & {"role", "from"} for item in items)


def _is_blank(message: Message) -> bool:
    return message["role"] == "user" and not (text_of(message).strip() or any(images_in(message)))


def _is_open(messages: list[Message]) -> bool:
    """It waits for an answer, as a logged request does."""
    return bool(messages[-1]["role"] != "assistant")


def _check_text(request: Recorded, line: int) -> None:
    try:
        orjson.dumps([request.content, request.settings])
    except orjson.JSONEncodeError:
        raise Malformed(line, f"is not {ACCEPTED} text. Save the file as UTF-8.") from None
