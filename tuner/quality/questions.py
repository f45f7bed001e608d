"""Reads the user's questions and their answers."""

import itertools
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.quality_sample import Match
from tuner.core.units import number_in
from tuner.quality.answer_match import kind_of
from tuner.quality.decimal_commas import has_decimal_commas, may_be_a_list, with_a_decimal_point
from tuner.workload.files.fields import EMPTY, Fields, Malformed, flattened, structured
from tuner.workload.files.formats import Reading, reading
from tuner.workload.files.messages import Message, images_in, read_message, text_of

# Where a record has two, the earlier counts.
_CONVERSATIONS = ("messages", "conversations")
_PROMPTS = ("prompt", "question", "problem", "instruction", "input")
_ANSWERS = (
    "answer",
    "answers",
    "answerkey",
    "expected",
    "expected_answer",
    "ideal",
    "target",
    "ground_truth",
    "output",
)
_SETTINGS = ("max_tokens", "stop", "response_format", "chat_template_kwargs")
_MOST_CHOICES = 10


@dataclass(frozen=True)
class Question:
    content: str | list[Message]
    answers: tuple[Any, ...]  # any of which is right
    settings: dict[str, Any]
    option: str | None = None  # the text of the right choice, which a reply may give in place of its letter
    has_decimal_commas: bool = False  # in its file

    @property
    def has_images(self) -> bool:
        return isinstance(self.content, list) and any(any(images_in(each)) for each in self.content)


def read_questions(path: Path, match: Match) -> tuple[list[Question], list[str]]:
    """With the fields that are not used."""
    questions = []
    unused = Counter[str]()
    with reading(path, how := Reading({*_CONVERSATIONS, *_PROMPTS, *_ANSWERS})) as records:
        rows = [(line, _fields_of(record, line)) for line, record in records]
        answers = {line: fields[name] for line, fields in rows if (name := _answer_field(fields))}
        has_commas = has_decimal_commas(answers, is_spreadsheet=how.delimiter == ";")
        for line, fields in rows:
            if has_commas and (name := _answer_field(fields)):
                number, is_open = (
                    with_a_decimal_point(fields[name]),
                    match == "auto" and may_be_a_list(fields[name]),
                )
                fields[name] = [number, fields[name]] if is_open else number
            question = _question(fields, match, line)
            is_numeric = "number" in map(kind_of, question.answers)
            questions.append(replace(question, has_decimal_commas=has_commas and is_numeric))
            unused.update(fields.keys())
    unused.update(f"the totals on line {line}" for line in sorted(how.totals))
    if not questions:
        raise BadInput(f"{path}: holds no questions.")
    return questions, [name or "(no name)" for name in unused]


def _fields_of(record: Any, line: int) -> Fields:
    if not isinstance(record, dict):
        raise Malformed(line, "expected a record with a 'prompt' or 'messages', and an 'answer'.")
    return {name: value for name, value in flattened(record, frozenset()).items() if value not in EMPTY}


def _answer_field(fields: Fields) -> str | None:
    """None too where it only names one of the choices."""
    has_choices = fields.keys() & {"choices", "options"} or fields.keys() >= {"a", "b"}
    return None if has_choices else next((name for name in _ANSWERS if name in fields), None)


def _take(fields: Fields, names: tuple[str, ...]) -> Any:
    return next((fields.pop(name) for name in names if name in fields), None)


def _question(fields: Fields, match: Match, line: int) -> Question:
    """It takes the fields that it uses out of `fields`."""
    content = _content(fields, line)
    answer = _take(fields, _ANSWERS)
    if answer is None and isinstance(content, list):
        answer = _take_last_reply(content, line)
    if answer is None or not str(answer).strip():
        raise Malformed(line, "has no 'answer'.")
    option = None
    if isinstance(content, str) and (options := _options(fields, line)):
        content, answer, option = _with_options(content, options, answer, line)
    if system := _take(fields, ("system",)):
        asked = content if isinstance(content, list) else [{"role": "user", "content": content}]
        content = [{"role": "system", "content": str(system)}, *asked]
    settings = _settings(fields, line)
    return Question(content, _answers(answer, match, line), settings, option)


def _take_last_reply(conversation: list[Message], line: int) -> str | None:
    """A conversation that ends with the assistant's turn holds its own answer."""
    if len(conversation) < 2 or conversation[-1]["role"] != "assistant":
        return None
    last = conversation.pop()
    if "tool_calls" in last:
        raise Malformed(line, "its answer is a tool call, which only quality.command can score.")
    return text_of(last)


def _settings(fields: Fields, line: int) -> dict[str, Any]:
    settings = {name: structured(fields.pop(name)) for name in _SETTINGS if name in fields}
    if "max_tokens" in settings:
        tokens = number_in(str(settings["max_tokens"]))
        if not tokens or tokens < 1:
            raise Malformed(line, "its max_tokens is not a whole number of 1 or more.")
        settings["max_tokens"] = int(tokens)
    return settings


def _content(fields: Fields, line: int) -> str | list[Message]:
    content = structured(_take(fields, _CONVERSATIONS)) or _take(fields, _PROMPTS)
    if isinstance(content, list) and content:
        return [read_message(turn, line) for turn in content]
    if not isinstance(content, str) or not content.strip():
        raise Malformed(line, "has no 'prompt' or 'messages'.")
    context, rest = _take(fields, ("context", "passage")), _take(fields, ("input",))
    content = f"{content}\n\n{rest}" if rest else content
    return (f"{context}\n\n{content}" if context else content).replace("\r\n", "\n")


def _options(fields: Fields, line: int) -> dict[str, str]:
    """By label, from a list, a mapping, ARC's two lists, or columns named A, B and so on."""
    given = structured(_take(fields, ("choices", "options")))
    if given is None:
        columns = list(itertools.takewhile(fields.__contains__, ascii_lowercase[:_MOST_CHOICES]))
        return {name.upper(): str(fields.pop(name)) for name in columns} if len(columns) > 1 else {}
    if isinstance(given, dict) and all(isinstance(given.get(key), list) for key in ("label", "text")):
        given = dict(zip(given["label"], given["text"], strict=False))
    if not isinstance(given, list | dict) or not 1 < len(given) <= _MOST_CHOICES:
        raise Malformed(line, f"its choices must be a list of 2 to {_MOST_CHOICES} options.")
    labelled = given.items() if isinstance(given, dict) else enumerate(given)
    return {str(label): str(text) for label, text in labelled}


def _with_options(question: str, options: dict[str, str], answer: Any, line: int) -> tuple[str, str, str]:
    """With the right letter and its text. The answer may be an option's text, label or letter."""
    lettered = dict(zip(ascii_uppercase, options.values(), strict=False))
    letters: dict[str, str] = {}
    for names in (options.values(), options, lettered):  # a letter outranks a label, and that a text
        letters.update(zip(names, lettered, strict=True))
    letter = letters.get(str(answer).strip())
    if letter is None:
        raise Malformed(line, "its answer is not one of its choices, nor the letter or index of one.")
    listed = (f"{each}. {text}" for each, text in lettered.items())
    return "\n".join([question, *listed, "Answer:"]), letter, lettered[letter]


def _answers(answer: Any, match: Match, line: int) -> tuple[Any, ...]:
    value = structured(answer)
    if isinstance(value, dict) and value.keys() & {"answer_start", "aliases"}:  # SQuAD's, and TriviaQA's
        value = [*value.get("text", ()), *filter(None, [value.get("value")]), *value.get("aliases", ())]
    if value == []:
        raise Malformed(line, "has no 'answer'.")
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
