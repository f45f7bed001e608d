"""Reads a command's words as a model and flags, and sees where the prose after it begins."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from tuner.core.errors import BadInput
from tuner.core.flags import is_negation
from tuner.deploy.shell.words import Word
from tuner.engines.catalog import Catalog, Option, long_name, switch_turned_off_by
from tuner.engines.engine import Engine

# More bare words than this after the last flag are a sentence.
_MOST_TRAILING_VALUES = 3

_MOST_FLAGS = 500


@dataclass
class Arguments:
    end: int
    positional: str | None = None
    flags: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    ends_in_prose: bool = False
    # As they were written, for whoever edits the command: each flag with its words, and the model's.
    typed: list[tuple[str, list[Word]]] = field(default_factory=list)
    model_word: Word | None = None

    @property
    def only_asks(self) -> bool:
        return "help" in self.flags or "version" in self.flags


class _Words:
    def __init__(self, words: Iterator[Word]) -> None:
        self._words = words
        self._ahead: list[Word] = []

    def peek(self, distance: int = 0) -> Word | None:
        while len(self._ahead) <= distance and (word := next(self._words, None)):
            self._ahead.append(word)
        return self._ahead[distance] if distance < len(self._ahead) else None

    def first_flag(self, within: int) -> Word | None:
        self.peek(within - 1)
        return next((word for word in self._ahead[:within] if word.is_flag), None)

    def take(self) -> Word:
        self.peek()
        return self._ahead.pop(0)


def read_arguments(words: Iterator[Word], start: int, catalog: Catalog, engine: Engine) -> Arguments:
    found = Arguments(start)
    rest = _Words(words)
    takes_model = engine.command_line.has_positional_model
    while word := rest.peek():
        if len(found.typed) > _MOST_FLAGS:
            raise BadInput(f"a command has over {_MOST_FLAGS} flags, the most that is read.")
        if not word.is_flag:
            _refuse_a_flag_without_dashes(rest, catalog)
        if word.is_flag:
            _read_flag(rest, found, catalog, engine)
        elif takes_model and found.positional is None and _may_be_the_model(word, found):
            found.positional = word.text
            found.model_word = word
            found.end = rest.take().end
        elif word.text.startswith("$"):
            found.notes.append(f"{word.text} is not set in the text, so the flags that it holds are missing.")
            found.end = rest.take().end
        elif word.is_quoted:
            if word.text:
                after = f"after --{found.typed[-1][0]}" if found.typed else "before the flags"
                found.notes.append(f"A stray word {after} is left out.")
            found.end = rest.take().end
        else:
            found.ends_in_prose = True
            skipped = rest.first_flag(within=4)
            if skipped and not word.is_prose:
                found.notes.append(f"A stray word ended the command before {skipped.text.partition('=')[0]}.")
            break
    return found


def _refuse_a_flag_without_dashes(rest: _Words, catalog: Catalog) -> None:
    """It would end the command, and so take the rest with it. A name of one word may well be prose."""
    first = rest.peek()
    is_dashes = first is not None and first.text.strip("-") == ""
    word, value = rest.peek(is_dashes), rest.peek(is_dashes + 1)
    name = word.text.partition("=")[0].replace("_", "-") if word else ""
    has_a_number = value is not None and value.text[:1].isdigit()
    if name.removeprefix("no-") in catalog and ("-" in name or (is_dashes and has_a_number)):
        problem = "has a space after its dashes" if is_dashes else "lacks its dashes"
        raise BadInput(f"the flag {name} {problem}, so the engine would refuse it.", f"Write '--{name}'.")


def _may_be_the_model(word: Word, found: Arguments) -> bool:
    if word.is_prose or word.text.strip("-") == "" or "model" in found.flags:
        return False
    return not found.flags or word.is_quoted or re.search(r"[/\[<]|^\$", word.text) is not None


def _read_flag(rest: _Words, found: Arguments, catalog: Catalog, engine: Engine) -> None:
    word = rest.take()
    typed, equals, attached = word.text.partition("=")
    if level := re.fullmatch(r"-O(\d)", typed):
        typed, equals, attached = "--optimization-level", "=", level[1]
    name, flag = _identify(typed if equals else typed.rstrip(".,:"), catalog, engine)
    taken = [] if equals else [rest.take() for _ in range(_values_ahead(rest, name, flag, engine))]
    values = [attached] if equals else [each.text for each in taken]
    found.end = [word, *taken][-1].end
    found.typed.append((name, [word, *taken]))
    if taken and not taken[-1].is_quoted and not rest.first_flag(within=1):
        values[-1] = re.sub(r"(?<=\w)[.,]$", "", values[-1])  # the sentence's own
    if problem := next((each.problem for each in (word, *taken) if each.problem), ""):
        found.notes.append(f"--{name} is left out: {problem}.")
    elif not values and flag and flag.values in ("one", "many") and not flag.takes_on_off:
        found.notes.append(f"--{name} is left out: it has no value.")
    else:
        _set(found, name, _value_of(values, flag), engine)


def _value_of(values: list[str], flag: Option | None) -> Any:
    if not values:
        return "on" if flag and flag.takes_on_off else True
    return values if len(values) > 1 else values[0]


def _set(found: Arguments, name: str, value: Any, engine: Engine) -> None:
    opposite = name.removeprefix("no-") if is_negation(name) else f"no-{name}"
    earlier = found.flags.pop(name, None)
    if is_negation(opposite) or is_negation(name):
        found.flags.pop(opposite, None)
    separator = engine.command_line.list_separator
    if earlier not in (None, value) and separator and engine.flags[name].accumulates:
        value = f"{earlier}{separator}{value}"
    elif earlier not in (None, value):
        found.notes.append(f"--{name} is given more than once, and the last is kept.")
    found.flags[name] = value


def _identify(typed: str, catalog: Catalog, engine: Engine) -> tuple[str, Option | None]:
    head, dot, keys = typed.lstrip("-").partition(".")
    head = head.replace("_", "-")
    if typed.startswith("-O") and "optimization-level" in catalog:
        head = "compilation-config" if dot else "optimization-level"
    head = engine.flags.long_name(head)
    if switch := switch_turned_off_by(head, catalog):
        head = f"no-{switch}"
    if is_negation(head):
        return "no-" + (long_name(head[3:], catalog, abbreviates=False) or head[3:]), Option(values="none")
    if (name := long_name(head, catalog, abbreviates=engine.command_line.abbreviates)) is None:
        return head + dot + keys, None
    # An older build may know only the long alias that was typed.
    keeps_alias = typed.startswith("--") and not engine.command_line.abbreviates
    return (head if keeps_alias else name) + dot + keys, Option() if dot else catalog[name]


def _values_ahead(rest: _Words, name: str, flag: Option | None, engine: Engine) -> int:
    first = rest.peek()
    if first and flag and flag.values == "one" and first.is_prose:
        return 1
    if first is None or not _is_a_value(first):
        return 0
    if flag and flag.takes_on_off:
        return int(first.text in ("on", "off", "auto", "0", "1", "true", "false"))
    is_a_switch = flag.values == "none" if flag else engine.flags[name].value_type == "switch"
    if is_a_switch:
        return int(first.text.lower() in ("true", "false"))
    if flag is None or flag.values != "many":
        return 1
    count = 1
    while _is_a_value(rest.peek(count)):
        count += 1
    is_last = rest.peek(count) is None and not first.is_quoted
    return 1 if is_last and count > _MOST_TRAILING_VALUES else count


def _is_a_value(word: Word | None) -> bool:
    if word is None:
        return False
    return word.is_quoted or not (word.is_flag or word.is_prose or word.text.strip("-") == "")
