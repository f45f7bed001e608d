"""Reads the user's questions and their answers."""

from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from string import ascii_uppercase
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.quality import Match
from tuner.core.units import number_in
from tuner.load.files.fields import EMPTY, Fields, Malformed, flattened, structured
from tuner.load.files.formats import reading
from tuner.load.files.messages import Message, images_in, read_message, text_of
from tuner.load.quality.matching import kind_of

# Where a record has two, the earlier counts.
_CONVERSATIONS, _PROMPTS = ("messages", "conversations"), ("prompt", "question", "problem", "input")
_ANSWERS = ("answer", "answers", "expected", "expected_answer", "ideal", "target", "ground_truth", "output")
_SETTINGS = ("max_tokens", "stop", "response_format", "chat_template_kwargs")
_MOST_CHOICES = 10


@dataclass(frozen=True)
class Question:
    content: str | list[Message]
    answers: tuple[Any, ...]  # any of which is right
    settings: dict[str, Any]

    @property
    def has_images(self) -> bool:
        return isinstance(self.content, list) and any(any(images_in(each)) for each in self.content)


def read_questions(path: Path, match: Match) -> tuple[list[Question], list[str]]:
    """With the fields that are not used."""
    questions, unused = [], Counter[str]()
    with reading(path, {*_CONVERSATIONS, *_PROMPTS, *_ANSWERS}) as records:
        for line, record in records:
            if not isinstance(record, dict):
                raise Malformed(line, "expected a record with a 'prompt' or 'messages', and an 'answer'.")
            fields = {name: v for name, v in flattened(record, frozenset()).items() if v not in EMPTY}
            questions.append(_question(fields, match, line))
            unused.update(fields.keys())
    if not questions:
        raise BadInput(f"{path}: holds no questions.")
    return questions, [name or "(no name)" for name in unused]


def _take(fields: Fields, names: tuple[str, ...]) -> Any:
    return next((fields.pop(name) for name in names if name in fields), None)


def _question(fields: Fields, match: Match, line: int) -> Question:
    """It takes the fields that it uses out of `fields`."""
    content, answer = _content(fields, line), _take(fields, _ANSWERS)
    if (
        isinstance(content, list)
        and len(content) > 1
        and content[-1]["role"] == "assistant"
        and answer is None
    ):
        answer = text_of(content.pop())
    if answer is None or not str(answer).strip() or answer == []:
        raise Malformed(line, "has no 'answer'.")
    if isinstance(content, str) and (options := structured(_take(fields, ("choices", "options")))):
        content, answer = _with_options(content, options, answer, line)
    if system := _take(fields, ("system",)):
        asked = content if isinstance(content, list) else [{"role": "user", "content": content}]
        content = [{"role": "system", "content": str(system)}, *asked]
    settings = {name: structured(fields.pop(name)) for name in _SETTINGS if name in fields}
    if "max_tokens" in settings:
        if not (tokens := number_in(str(settings["max_tokens"]))) or tokens < 1:
            raise Malformed(line, "its max_tokens is not a whole number of 1 or more.")
        settings["max_tokens"] = int(tokens)
    return Question(content, _answers(answer, match, line), settings)


def _content(fields: Fields, line: int) -> str | list[Message]:
    content = structured(_take(fields, _CONVERSATIONS)) or _take(fields, _PROMPTS)
    if isinstance(content, list) and content:
        return [read_message(turn, line) for turn in content]
    if not isinstance(content, str) or not content.strip():
        raise Malformed(line, "has no 'prompt' or 'messages'.")
    context = _take(fields, ("context", "passage"))
    return (f"{context}\n\n{content}" if context else content).replace("\r\n", "\n")


def _with_options(question: str, options: Any, answer: Any, line: int) -> tuple[str, str]:
    """The answer may be an option's text, its letter, or its index from 0."""
    if not isinstance(options, list) or not 1 < len(options) <= _MOST_CHOICES:
        raise Malformed(line, f"its choices must be a list of 2 to {_MOST_CHOICES} options.")
    letters, texts = ascii_uppercase[: len(options)], [str(option) for option in options]
    by_index = {str(index): letter for index, letter in enumerate(letters)}
    by_text, by_letter = dict(zip(texts, letters, strict=True)), dict(zip(letters, letters, strict=True))
    named = by_text | by_index | by_letter
    if (letter := named.get(str(answer).strip())) is None:
        raise Malformed(line, "its answer is not one of its choices, nor the letter or index of one.")
    listed = (f"{each}. {text}" for each, text in zip(letters, texts, strict=True))
    return "\n".join([question, *listed, "Answer:"]), letter


def _answers(answer: Any, match: Match, line: int) -> tuple[Any, ...]:
    value = structured(answer)
    if isinstance(value, str):
        value = value.rpartition("\n####")[2].strip()  # GSM8K puts its working first
    is_several = isinstance(value, list) and match != "json" and all(isinstance(v, str) for v in value)
    answers = tuple(value) if is_several else (value,)
    if match in ("number", "choice", "json") and any(kind_of(_upper(each)) != match for each in answers):
        wanted = {"number": "a number", "choice": "a letter from A to J", "json": "a JSON object or array"}
        raise Malformed(line, f"its answer is not {wanted[match]}, as quality.match says. Use match: auto.")
    return answers


def _upper(answer: Any) -> Any:
    return answer.upper() if isinstance(answer, str) else answer
