"""Reads the user's own prompts as a stream, and keeps a sample of bounded size."""

import csv
import hashlib
import heapq
import itertools
import json
import random
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TextIO

from tuner.core.errors import BadInput
from tuner.core.text import ACCEPTED, text_stream
from tuner.core.units import count
from tuner.load.prompts import Message, OwnPrompt

MOST_PROMPTS = 10_000
_MOST_CHARACTERS = 16_000_000
_LONGEST_RECORD = 8_000_000
_DEFAULT_OUTPUT_TOKENS = 256
_CHAT_FIELDS = ("messages", "conversations", "conversation")
_PROMPT_FIELDS = (*_CHAT_FIELDS, "prompt", "question", "instruction", "text", "input")
_LENGTH_FIELDS = ("output_tokens", "max_tokens", "max_completion_tokens", "output_len")
_ANSWER_FIELDS = ("completion", "response", "answer", "output")
_ROLES = {
    **{role: role for role in ("system", "developer", "user", "assistant", "tool")},
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model", "function_call"), "assistant"),
    **dict.fromkeys(("human", "prompter", "observation"), "user"),
}
_BETWEEN_ITEMS = re.compile(r"[\s,]*")

Records = Iterator[tuple[int, Any]]  # each with the line it starts on


class _Malformed(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


@dataclass(frozen=True)
class PromptSample:
    prompts: tuple[OwnPrompt, ...]
    total: int
    digest: str

    @property
    def are_conversations(self) -> bool:
        return any(not isinstance(prompt.content, str) for prompt in self.prompts)


def read_prompts(path: Path, field: str | None = None) -> PromptSample:
    """JSONL, a JSON array (as ShareGPT is) or CSV. Every record is checked, and empty ones are skipped."""
    try:
        with path.open("rb") as raw, text_stream(raw, "surrogateescape", newline="") as file:
            sample = _sample(_prompt(record, field, line) for line, record in _records(file, path, field))
    except OSError as error:
        raise BadInput(f"{path}: can't be read: {error.strerror}.") from None
    except UnicodeError:
        raise BadInput(f"{path}: is not {ACCEPTED} text. Save it as UTF-8.") from None
    except _Malformed as error:
        raise BadInput(f"{path}, {error}") from None
    if not sample.prompts:
        raise BadInput(f"{path}: holds no prompts.")
    return sample


def _sample(prompts: Iterator[OwnPrompt | None]) -> PromptSample:
    """The same uniform sample every time, in the file's order."""
    rng, characters, total, threshold = random.Random(0), 0, 0, 0.0
    kept: list[tuple[float, int, OwnPrompt]] = []
    for total, prompt in enumerate(filter(None, prompts), 1):
        if (rank := rng.random()) > threshold:
            heapq.heappush(kept, (rank, total, prompt))
            characters += _size(prompt)
        while len(kept) > MOST_PROMPTS or (characters > _MOST_CHARACTERS and len(kept) > 1):
            threshold, _, dropped = heapq.heappop(kept)
            characters -= _size(dropped)
    ordered = tuple(prompt for _, _, prompt in sorted(kept, key=lambda entry: entry[1]))
    hashed = hashlib.sha256()
    for prompt in ordered:
        hashed.update(json.dumps([prompt.content, prompt.output_tokens]).encode())
    return PromptSample(ordered, total, hashed.hexdigest()[:16])


def _size(prompt: OwnPrompt) -> int:
    """Each message is a dictionary, which takes memory too."""
    return prompt.characters + (0 if isinstance(prompt.content, str) else 300 * len(prompt.content))


def _records(file: TextIO, path: Path, field: str | None) -> Records:
    start = file.read(4096).lstrip()
    file.seek(0)
    if not start and not file.read(8192).strip():
        return iter(())
    file.seek(0)
    if path.suffix.lower() in (".csv", ".tsv") or not start.startswith(("[", "{", '"')):
        if path.suffix.lower() in (".json", ".jsonl") and start:
            return _json_lines(file)
        return _csv_rows(file, field)
    return _json_array(file) if start.startswith("[") else _json_lines(file)


def _lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_RECORD), ""), 1):
        if len(line) == _LONGEST_RECORD:
            raise _Malformed(number, f"is over {_LONGEST_RECORD:,} characters long.")
        yield line.rstrip("\x1a")


def _json_lines(file: TextIO) -> Records:
    for number, line in enumerate(_lines(file), 1):
        try:
            if line.strip():
                yield number, json.loads(line)
        except (ValueError, RecursionError) as error:
            problem = f"not valid JSON ({getattr(error, 'msg', 'nested too deep')})"
            raise _Malformed(number, f"{problem}. Put one whole record on each line.") from None


def _json_array(file: TextIO) -> Records:
    """Decodes one item at a time, from a buffer that never holds much more than one."""
    decoder, text, line = json.JSONDecoder(), file.read(1 << 20), 1
    counted, position = 0, text.index("[") + 1
    while True:
        position = _BETWEEN_ITEMS.match(text, position).end()  # type: ignore[union-attr]
        line, counted = line + text.count("\n", counted, position), position
        if text.startswith("]", position):
            if (text[position + 1 :] + file.read(4096)).strip("\x1a \t\r\n"):
                advice = "Make it one array, or JSONL objects."
                raise _Malformed(line, f"more follows the end of the array. {advice}")
            return
        try:
            record, position = decoder.raw_decode(text, position)
        except RecursionError:
            raise _Malformed(line, "not valid JSON (nested too deep).") from None
        except json.JSONDecodeError as error:
            more = file.read(1 << 20) if len(text) - position < _LONGEST_RECORD else ""
            if not more:
                is_cut = error.pos >= len(text.rstrip())
                problem = "the file ends before the array does" if is_cut else error.msg
                line += text.count("\n", position, error.pos)
                raise _Malformed(line, f"not valid JSON ({problem}).") from None
            text, counted, position = text[position:] + more, 0, 0
        else:
            yield line, record


def _csv_rows(file: TextIO, field: str | None) -> Records:
    csv.field_size_limit(_LONGEST_RECORD)
    lines, wanted = _lines(file), {_key(field)} if field else set(_PROMPT_FIELDS)
    for above, header in enumerate(itertools.islice(lines, 20), 1):  # a spreadsheet may put titles first
        delimiter = max(",;\t|", key=header.count)
        names = [_key(name) for name in next(csv.reader([header], delimiter=delimiter), [])]
        if wanted.intersection(names):
            yield from _csv_body(lines, names, delimiter, above)
            return
    raise _Malformed(1, f"no column is named '{field or 'prompt'}'. Add a header, or set prompt_field.")


def _csv_body(lines: Iterator[str], names: list[str], delimiter: str, above: int) -> Records:
    reader, line = csv.reader(lines, delimiter=delimiter, strict=True, skipinitialspace=True), above + 1
    try:
        for row in reader:
            if any(cell.strip() for cell in row[len(names) :]):
                advice = f"Quote a prompt that holds '{delimiter}'."
                raise _Malformed(line, f"has more cells than the header. {advice}")
            if any(row) and [_key(cell) for cell in row] != names:
                yield line, dict(zip(names, [*row, *[""] * len(names)], strict=False))
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise _Malformed(line, f"not valid CSV ({error}). Look for a quote that is not closed.") from None


def _key(name: str) -> str:
    return "_".join(name.lower().replace("-", " ").split())


def _prompt(record: Any, field: str | None, line: int) -> OwnPrompt | None:
    if isinstance(record, str):
        record = {field or "prompt": record}
    if not isinstance(record, dict):
        raise _Malformed(line, 'expected a record such as {"prompt": "..."}.')
    body = record["body"] if isinstance(record.get("body"), dict) else record  # OpenAI's batch format
    fields = {_key(name): value for name, value in body.items()}
    name = next((name for name in ([_key(field)] if field else _PROMPT_FIELDS) if name in fields), None)
    if name is None:
        have = ", ".join(list(body)[:8])
        raise _Malformed(line, f"has no '{field or 'prompt'}' or 'messages', only: {have}. Set prompt_field.")
    content, answer = fields[name], next((fields[key] for key in _ANSWER_FIELDS if fields.get(key)), "")
    if isinstance(content, list):
        content, answer = _conversation(content, line, first_exchange=name != "messages")
    elif not isinstance(content, str | None):
        raise _Malformed(line, f"'{name}' is neither text nor a list of messages.")
    elif content and name == "instruction" and isinstance(fields.get("input"), str):
        content = f"{content}\n\n{fields['input']}".rstrip()
    if not (content.strip() if isinstance(content, str) else content):
        return None
    _check_text(content if isinstance(content, str) else "".join(m["content"] for m in content), line)
    return OwnPrompt(content, _output_tokens(fields, answer, line))


def _check_text(text: str, line: int) -> None:
    try:
        text.encode()
    except UnicodeError:
        raise _Malformed(line, f"is not {ACCEPTED} text. Save the file as UTF-8.") from None


def _conversation(turns: list[Any], line: int, *, first_exchange: bool) -> tuple[list[Message], str]:
    """The messages up to a user's turn, and the answer that followed it."""
    messages = [_message(turn, line) for turn in turns]
    if first_exchange:  # ShareGPT splits long talks, so some start with an answer
        messages = list(itertools.dropwhile(lambda message: message["role"] == "assistant", messages))
    asks = [index for index, message in enumerate(messages) if message["role"] in ("user", "tool")]
    if not any(messages[index]["content"].strip() for index in asks[: 1 if first_exchange else None]):
        return [], ""
    end = (asks[0] if first_exchange else asks[-1]) + 1
    return messages[:end], messages[end]["content"] if end < len(messages) else ""


def _message(turn: Any, line: int) -> Message:
    role = turn.get("role", turn.get("from")) if isinstance(turn, dict) else None
    text = (turn.get("content", turn.get("value")) or "") if isinstance(role, str) else None
    if isinstance(text, list) and all(isinstance(part, dict) and "text" in part for part in text):
        text = "\n".join(str(part["text"]) for part in text)
    if not isinstance(role, str) or not isinstance(text, str):
        raise _Malformed(line, "each message needs a 'role' and a text 'content' (or 'from' and 'value').")
    if role.strip().lower() not in _ROLES:
        advice = "Use system, user (or human) or assistant (or gpt)."
        raise _Malformed(line, f"'{role[:30]}' is not a role. {advice}")
    tools = {key: turn[key] for key in ("tool_calls", "tool_call_id") if key in turn}
    return {"role": _ROLES[role.strip().lower()], "content": text, **tools}


def _output_tokens(fields: dict[str, Any], answer: Any, line: int) -> int:
    name = next((name for name in _LENGTH_FIELDS if fields.get(name) not in (None, "")), None)
    if name is None:
        # About four bytes make a token, in English and in Chinese alike.
        size = len(answer.encode(errors="replace")) if isinstance(answer, str) else 0
        return max(1, size // 4) if size else _DEFAULT_OUTPUT_TOKENS
    try:
        return count(fields[name])
    except ValueError as error:
        raise _Malformed(line, f"{name}: {error}") from None
