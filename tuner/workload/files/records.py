"""Turns one record into the request that it describes, and counts what is not used of it."""

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import orjson

from tuner.core.text import UNREADABLE
from tuner.core.traffic import Api
from tuner.workload.files.fields import (
    IGNORED,
    METADATA,
    Fields,
    Flat,
    Malformed,
    canonical,
    flattened,
    plain,
    structured,
)
from tuner.workload.files.formats import Reading, Records, Say, reading
from tuner.workload.files.limits import TOO_DEEP, is_too_deep
from tuner.workload.files.messages import Message, images_in, read_message, requests_in, text_of, unsent_keys
from tuner.workload.files.other_apis import from_responses_api
from tuner.workload.files.own_traffic import USUAL_OUTPUT_TOKENS
from tuner.workload.files.selection import Selection, ServedNames
from tuner.workload.files.settings import take_settings
from tuner.workload.files.values import (
    ANSWER_FIELDS,
    answer_in,
    blocks_in,
    has_failed,
    length_in,
    number_for,
    number_in,
)
from tuner.workload.filler import WORDS
from tuner.workload.recorded import Recorded, tokens_in

CHAT_FIELDS = ("messages", "conversations")
PROMPT_FIELDS = (*CHAT_FIELDS, "prompt", "question", "instruction", "text", "input", "query", "turns")
TIME_FIELDS = ("timestamp", "timestamp_ms", "timestamp_s")
_ROUTES: dict[str, Api] = {"/embeddings": "embeddings", "/rerank": "rerank", "/completions": "completions"}
_MOST_NAMES = 50
# The history of a later question needs an answer, and a file of only questions has none.
_MADE_UP_ANSWER = " ".join(itertools.islice(itertools.cycle(WORDS), USUAL_OUTPUT_TOKENS))


@dataclass(frozen=True, slots=True)
class Entry:
    """A record. It has several turns where it is the transcript of a conversation."""

    turns: list[Recorded]
    line: int
    session: int | None = None
    turn: float | None = None
    time: Any = None  # as it is written
    is_whole: bool = False  # a data set's conversation, which another may happen to begin like


@dataclass
class RecordReader:
    prompt_field: str | None = None
    ignore: Collection[str] = ()
    is_trace: bool = False
    served: ServedNames = field(default_factory=dict)
    on_progress: Say = lambda text: None
    # What it has seen so far.
    is_log: bool = False  # of requests, and not a data set of prompts
    empty: int = 0
    ignored: Counter[str] = field(default_factory=Counter)

    def __post_init__(self) -> None:
        self.prompt_fields = (canonical(self.prompt_field),) if self.prompt_field else PROMPT_FIELDS
        self.names_to_ignore = frozenset(map(plain, self.ignore))
        others = (
            *(TIME_FIELDS if self.is_trace else ("request", "body")),
            "attributes",
            "gen_ai.request.model",
        )
        self._how = Reading({*self.prompt_fields, "input_tokens", *others}, self.on_progress)
        self._selection = Selection(self.served, self.names_to_ignore)

    @property
    def models_seen(self) -> list[str]:
        return list(self._selection.models)

    @contextmanager
    def requests(self, path: Path) -> Iterator[Records]:
        """The file's records that are requests to this model."""
        with reading(path, self._how) as records:
            self._selection.look_ahead(records)
        with reading(path, self._how) as records:
            yield self._selection.requests_in(records)

    @contextmanager
    def again(self, path: Path, lines: Set[int] | None = None) -> Iterator[Records]:
        """Those on `lines`, or all. The rest were counted the first time."""
        with reading(path, self._how, lines) as records:
            yield self._selection.uncounted().requests_in(records)

    def fields_of(self, record: Any, line: int) -> Fields:
        if type(record) is Flat:
            return from_responses_api(record)
        if isinstance(record, str):
            return {self.prompt_fields[-1] if self.prompt_field else "prompt": record}
        if not isinstance(record, dict):
            raise Malformed(line, 'expected a record such as {"prompt": "..."}.')
        return from_responses_api(flattened(record, self.names_to_ignore))

    def notes(self) -> list[str]:
        """On the file as a whole, once it is read."""
        marked = [name.removesuffix(IGNORED).split(".") for name in self.ignored if name.endswith(IGNORED)]
        met = {name for path in marked for name in (*path, ".".join(path), canonical(path[-1]))}
        notes = [
            f"ignore_fields names {name}, which no record has." for name in sorted(self.names_to_ignore - met)
        ]
        if self.empty:
            notes.insert(0, f"Records that have no prompt are left out: {self.empty:,}.")
        return [*self._selection.notes(), *self._how.notes(), *notes]

    def skim(self, record: Any, line: int) -> Fields | None:
        """Its fields, where it is plainly one request. That is several times quicker than reading it."""
        fields = self.fields_of(record, line)
        name = next((name for name in self.prompt_fields if fields.get(name)), None)
        content = fields[name] if name and name not in ("conversations", "turns") else None
        if isinstance(content, list) and isinstance(content[-1], dict):
            is_open = content[-1].get("role") in ("user", "tool") and content[-1].get("content")
            return fields if is_open else None
        is_text = isinstance(content, str) and name not in CHAT_FIELDS and content[0].isalnum()
        return fields if is_text else None

    def read(self, record: Any, line: int) -> Entry | None:
        """None if it has nothing to send."""
        every = self.fields_of(record, line)
        fields = {name: value for name, value in every.items() if value not in (None, "", [])}
        name = next((name for name in self.prompt_fields if name in fields), None)
        turns = self._prompts(name, fields, line) if name else []
        if not turns:
            turns = self._without_text(record, every, fields, line)
        if not turns:
            self.empty += 1
            return None
        entry = self._completed(turns, fields, line, is_closed=_is_closed(name, every))
        self.note_ignored(fields.keys() - METADATA)
        return entry

    def note_ignored(self, names: Collection[str]) -> None:
        for name in names:
            is_listed = name in self.ignored or len(self.ignored) < _MOST_NAMES
            self.ignored[(name[:60] or "(no name)") if is_listed else "(others)"] += 1

    def _without_text(self, record: Any, every: Fields, fields: Fields, line: int) -> list[Recorded]:
        """A trace may have only lengths, and a log may have had its text taken out."""
        named = {name.removesuffix(IGNORED) for name in every}.intersection(self.prompt_fields)
        if named and number_in(fields.get("input_tokens")):
            api: Api = "chat" if named.intersection(CHAT_FIELDS) else "completions"
        elif self.is_trace and "input_tokens" in fields:
            api = "completions"
        elif every.keys() & self.prompt_fields:
            return []
        else:
            raise Malformed(line, self._what_it_lacks(record, fields))
        fields.pop("block_size", None)  # which is the whole trace's
        return [Recorded(None, api=api, blocks=blocks_in(fields.pop("hash_ids", ()), line))]

    def _what_it_lacks(self, record: dict[str, Any], fields: Fields) -> str:
        if "input_tokens" in fields and fields.keys().isdisjoint(TIME_FIELDS):
            advice = "Add a 'timestamp' and give it as `trace`, or set input_tokens in place of the file."
            return f"has lengths but no text and no time. {advice}"
        if "input_tokens" in fields:
            return "has lengths but no text, as a trace does. Give it as `trace`, not as `prompts`."
        wanted = f"'{self.prompt_field or 'prompt'}' or 'messages'"
        if self.is_trace:
            wanted += " or 'input_length'"
        return f"has no {wanted}, only: {', '.join(key[:40] for key in list(record)[:8])}. Set prompt_field."

    def _prompts(self, name: str, fields: Fields, line: int) -> list[Recorded]:
        """Takes the fields that it uses out of `fields`."""
        content = fields.pop(name)
        api = _route(fields)
        parsed = structured(content)
        if name == "turns" and isinstance(parsed, list) and not _is_chat(parsed):
            return self._conversation(_with_answers_between(parsed), fields, line, is_transcript=True)
        if isinstance(parsed, list) and (name in CHAT_FIELDS or _is_chat(parsed)):
            return self._conversation(parsed, fields, line, is_transcript=name == "conversations")
        if name in CHAT_FIELDS and str(content).lstrip().startswith(("[{", "{")):
            raise Malformed(line, f"'{name}' is not a valid JSON list of messages.")
        # An answer of no tokens, by its usage, was an embedding.
        if name == "input" and api is None and "usage" in fields and "output_tokens" not in fields:
            api = "embeddings"
        if isinstance(content, str):
            return self._text_prompt(name, content, api, fields, line)
        if isinstance(content, list):
            if _has_mappings(content):
                return self._conversation(content, fields, line, is_transcript=False)
            if name == "input" or api == "embeddings":
                return [Recorded(content, api="embeddings")]
            if all(type(each) is int for each in content):
                return [Recorded(content, input_tokens=len(content))]
        raise Malformed(line, f"'{name}' is neither text nor a list of messages. Give each prompt a record.")

    def _text_prompt(
        self, name: str, content: str, api: Api | None, fields: Fields, line: int
    ) -> list[Recorded]:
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
        self.note_ignored({f"messages.{key}" for turn in turns for key in unsent_keys(turn)})
        if is_transcript:
            if "model" in fields and not fields.keys() & {"usage", "temperature", "max_tokens"}:
                fields["model that wrote the answers"] = fields.pop("model")
            # ShareGPT splits long talks, so some start with an answer.
            messages = list(itertools.dropwhile(lambda message: message["role"] == "assistant", messages))
        if "system" in fields and messages and messages[0]["role"] != "system":
            messages.insert(0, read_message({"role": "system", "content": fields.pop("system")}, line))
        requests = []
        for end in self._request_ends(messages, fields, is_transcript=is_transcript):
            answer = text_of(messages[end]) if end < len(messages) else ""
            requests.append(Recorded(messages[:end], tokens_in(answer) if answer else None, "chat"))
        return requests

    def _request_ends(self, messages: list[Message], fields: Fields, *, is_transcript: bool) -> list[int]:
        ends = [end for end in requests_in(messages) if not _is_blank(messages[end - 1])]
        if not ends:
            return []
        if fields.get("continue_final_message") or (not is_transcript and _is_open(messages)):
            return [len(messages)]
        # A request that was logged with its answer's usage had its earlier turns logged too.
        if not is_transcript and (self.is_trace or "usage" in fields):
            return ends[-1:]
        return ends

    def _completed(self, turns: list[Recorded], fields: Fields, line: int, *, is_closed: bool) -> Entry:
        settings = take_settings(fields, line)
        think_s = _taken("think_time", fields) or (_taken("think_time_ms", fields) or 0) / 1000
        if settings or think_s:
            turns = [replace(turn, settings=settings, think_s=think_s) for turn in turns]
        last = turns[-1] = _with_its_lengths(turns[-1], fields, line)
        _check_text(last, line)
        time = self._time(fields)
        session = fields.pop("session_id", None)
        has_usage = fields.pop("usage", False)
        is_logged = bool(settings or has_usage or session is not None or (time and last.api == "chat"))
        self.is_log |= is_logged
        if session is None:
            return Entry(turns, line, time=time, is_whole=is_closed and not is_logged)
        return Entry(turns, line, number_for(session), _taken("turn", fields), time)

    def _time(self, fields: Fields) -> Any:
        """Only a trace takes it out of `fields`. Elsewhere it is reported as ignored."""
        for name in TIME_FIELDS:
            if name in fields:
                return fields.pop(name) if self.is_trace else fields[name]
        return None


def _with_its_lengths(request: Recorded, fields: Fields, line: int) -> Recorded:
    answer = _taken_answer(fields)
    written = request.output_tokens or (tokens_in(answer) if answer else None)
    if written and "max_tokens" in request.settings:
        written = min(written, request.settings["max_tokens"])
    read = request.input_tokens
    if "output_tokens" in fields:
        total = length_in(fields.pop("output_tokens"), "output_tokens", line)
        written = max(1, math.ceil(total / request.settings.get("n", 1)))
    if "input_tokens" in fields:
        read = max(1, int(length_in(fields.pop("input_tokens"), "input_tokens", line)))
    return replace(request, input_tokens=read, output_tokens=written)


def _taken_answer(fields: Fields) -> str:
    """The body of an error is no answer."""
    if has_failed(fields):
        return ""
    for name in ANSWER_FIELDS:
        if answer := answer_in(fields.get(name)):
            del fields[name]
            return answer
    return ""


def _taken(name: str, fields: Fields) -> float | None:
    """What is no such number stays in `fields`, and so is reported as ignored."""
    found = number_in(fields.get(name))
    if found is None or found < 0:
        return None
    del fields[name]
    return found


def _route(fields: Fields) -> Api | None:
    url = str(fields.get("url"))
    for ending, api in _ROUTES.items():
        if url.endswith(ending):
            del fields["url"]
            return api
    return "embeddings" if fields.keys() & {"encoding_format", "dimensions"} else None


def _with_its_context(name: str, text: str, fields: Fields) -> str:
    if name == "instruction" and isinstance(fields.get("input"), str):
        text = f"{text}\n\n{fields.pop('input')}".rstrip()
    context = fields.get("context")
    passages = context if isinstance(context, list) else [context]
    if all(isinstance(each, str) for each in passages) and fields.pop("context"):
        return "\n\n".join([*passages, text])
    return text


def _with_answers_between(questions: list[Any]) -> list[Any]:
    asked = [
        {"role": "user", **(each if isinstance(each, dict) else {"content": each})} for each in questions
    ]
    answer = {"role": "assistant", "content": _MADE_UP_ANSWER}
    return [message for question in asked for message in (answer, question)][1:]


def _is_chat(items: list[Any]) -> bool:
    return bool(items) and all(isinstance(item, dict) and item.keys() & {"role", "from"} for item in items)


def _has_mappings(items: list[Any]) -> bool:
    return any(isinstance(item, dict) for item in items)


def _is_blank(message: Message) -> bool:
    return message["role"] == "user" and not (text_of(message).strip() or any(images_in(message)))


def _is_closed(name: str | None, fields: Fields) -> bool:
    """It is a transcript, or it ends with an answer."""
    messages = structured(fields[name]) if name in CHAT_FIELDS else None
    last = messages[-1] if isinstance(messages, list) and messages else None
    return name in ("conversations", "turns") or (isinstance(last, dict) and last.get("role") == "assistant")


def _is_open(messages: list[Message]) -> bool:
    """It waits for an answer, as a logged request does."""
    return bool(messages[-1]["role"] != "assistant")


def _check_text(request: Recorded, line: int) -> None:
    try:
        orjson.dumps([request.content, request.settings])
    except orjson.JSONEncodeError:
        is_deep = is_too_deep([request.content, request.settings])
        raise Malformed(line, f"{TOO_DEEP}." if is_deep else UNREADABLE) from None
