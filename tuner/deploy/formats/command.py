"""Changes one flag of a container's command, whether that is a list of words or a text for a shell."""

import json
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from yaml import Node, ScalarNode, SequenceNode

from tuner.deploy.deployment import Place
from tuner.deploy.formats import yaml_text
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.shell.arguments import Arguments, read_arguments
from tuner.deploy.shell.programs import SERVERS
from tuner.deploy.shell.words import Word, words_from
from tuner.engines.command import argument_groups
from tuner.engines.engine import Engine

_QUOTED_SCRIPT = re.compile(r"""sh +-\w*c +(['"])""")


@dataclass
class WordList:
    """Its words' positions are those of the list's items."""

    text: str
    node: Node
    place: Place

    def words(self, engine: Engine) -> Iterator[Word]:
        found = []
        for index, item in enumerate(self.node.value):
            # People write a flag and its value as one item.
            parts = item.value.split(" ", 1) if re.match(r"--?[\w.-]+ ", item.value) else [item.value]
            found += [Word(part, index + 1, not part.startswith("-"), start=index) for part in parts]
        starts = (" ".join(word.text for word in found[:length]) for length in range(len(found) + 1))
        pattern = rf"(?:{SERVERS[engine.name]})$|^serve$"
        return iter(found[next((n for n, start in enumerate(starts) if re.search(pattern, start)), 0) :])

    def with_value(self, flag: Word | None, word: Word, value: str) -> str:
        item = self.node.value[word.start]
        name = re.match(r"[^= ]+[= ]", item.value) if flag and flag.start == word.start else None
        return yaml_text.with_value(self.text, item, (name[0] if name else "") + value)

    def with_flag(self, after: Word | None, words: Sequence[str]) -> str:
        like = self.node.value[after.start] if after else None
        if after and after.is_flag and "=" in after.text and len(words) == 2:
            words = ["=".join(words)]
        written = [yaml_text.written(word, like, in_flow=True) for word in words]
        return yaml_text.with_entries(self.text, self.node, written, after.start if after else -1)


@dataclass
class ShellText:
    """Its words' positions are in `source`."""

    text: str
    node: Node
    is_script: bool  # in which a line break ends a command

    def __post_init__(self) -> None:
        self._style = getattr(self.node, "style", None) or ""
        self._start, self._end = self.node.start_mark.index, self.node.end_mark.index
        if self._style in ("|", ">"):
            self._start = self.text.index("\n", self._start)
        self.source = self.text[self._start : self._end]
        self._is_as_written = not re.search(
            {"'": "''", '"': r"\\"}.get(self._style, "(?!)"), self.source[1:-1]
        )
        if self._style in ("'", '"'):
            self.source = self.source[1:-1] if self._is_as_written else self.node.value

    def words(self, engine: Engine) -> Iterator[Word]:
        keeps_lines = self.is_script and (self._style == "|" or not self._is_as_written)
        source = self.source if keeps_lines else re.sub(r"(?<!\\)\n", " ", self.source)
        live = re.sub(r"(?m)^\s*#.*", lambda found: " " * len(found[0]), source)
        program = re.search(rf"(?:{SERVERS[engine.name]})|^\s*serve\b", live)
        start = program.end() if program else len(source) - len(source.lstrip())
        # Behind `sh -c '`, the command ends with the quote.
        quote = _QUOTED_SCRIPT.search(source[:start])
        return words_from(source[: source.rindex(quote[1])] if quote else source, start, {}, expands=False)

    def with_value(self, flag: Word | None, word: Word, value: str) -> str:
        start = self.source.index("=", word.start) + 1 if flag is word else word.start
        return self._with_source(self.source[:start] + self._quoted(value, start) + self.source[word.end :])

    def without(self, words: Sequence[Word]) -> str:
        before, after = self.source[: words[0].start], self.source[words[-1].end :]
        starts_its_line = re.search(r"\n *$", before) and not re.match(r" *\\?(\n|$)", after)
        if starts_its_line or not before.strip():
            return self._with_source(before + re.sub(r"^(\s|\\\n)+", "", after))
        return self._with_source(re.sub(r"(\s|\\\n)+$", "", before) + after)

    def with_flag(self, after: Word | None, words: Sequence[str]) -> str:
        end = after.end if after else len(self.source.rstrip())
        lines = re.findall(r"(?: \\)?\n *(?=-)", self.source[:end])
        gap = lines[-1] if lines else " "
        flag = " ".join(self._quoted(word, end) for word in words)
        return self._with_source(self.source[:end] + gap + flag + self.source[end:])

    def _quoted(self, word: str, at: int) -> str:
        outer = _QUOTED_SCRIPT.search(self.source[:at])
        if not outer or shlex.quote(word) == word:
            return shlex.quote(word)
        return json.dumps(word) if outer[1] == "'" else shlex.quote(word).replace('"', '\\"')

    def _with_source(self, source: str) -> str:
        if self._style == "'" and self._is_as_written:
            source = "'" + source.replace("'", "''") + "'"
        elif self._style in ("'", '"'):
            source = json.dumps(source, ensure_ascii=False)
            source = source.replace("\\n", "\n") if self._is_as_written else source
        return self.text[: self._start] + source + self.text[self._end :]


Part = WordList | ShellText


class CommandEditor:
    """Edits the engine's arguments, which stand in the lists or texts at `places` of a deployment."""

    def __init__(
        self,
        file: EditedFile,
        places: Sequence[Place],
        new_place: Place,
        escaped: Callable[[str], str],
        *,
        is_script: bool = False,
    ) -> None:
        """`new_place` takes the first flag where none of `places` is there."""
        self._is_script = is_script
        self._file, self._places, self._new_place, self._escaped = file, places, new_place, escaped

    def has_flag(self, name: str) -> bool:
        return bool(self._uses_of(name))

    def set_flag(self, name: str, value: Any) -> None:
        """None removes it."""
        words = self._words(name, value)
        uses = self._uses_of(name)
        if len(uses) == 1 and len(words) == 2:
            part, (flag, *values) = uses[0]
            if len(values) == 1 or (not values and "=" in flag.text):
                self._file.edit(part.with_value(flag, values[0] if values else flag, words[1]))
                return
        for _ in uses:
            self._remove(*self._uses_of(name)[0])
        if words:
            self._append(words)

    def set_model(self, model: str) -> None:
        if self.has_flag("model"):
            self.set_flag("model", model)
            return
        for part, arguments in self._parts():
            if arguments.model_word:
                self._file.edit(part.with_value(None, arguments.model_word, self._escaped(model)))
                return

    def _words(self, name: str, value: Any) -> list[str]:
        if value is None:
            return []
        if isinstance(value, dict):
            value = json.dumps(value, separators=(",", ":"))
        groups = argument_groups(self._file.engine.name, {name: value})
        return [self._escaped(word) for group in groups for word in group]

    def _uses_of(self, name: str) -> list[tuple[Part, list[Word]]]:
        uses = []
        for part, arguments in self._parts():
            for typed, words in arguments.typed:
                if name in (typed, typed.removeprefix("no-")):
                    uses.append((part, words))
        return uses

    def _remove(self, part: Part, words: list[Word]) -> None:
        if isinstance(part, ShellText):
            self._file.edit(part.without(words))
            return
        text = self._file.text
        for index in sorted({word.start for word in words}, reverse=True):
            # Between two removals it may not read as a deployment, so only the list is looked up again.
            node = yaml_text.child(self._file.root(text), *self._file.deployment.place, *part.place)
            text = yaml_text.without(text, node or part.node, index)
        self._file.edit(text)

    def _append(self, words: list[str]) -> None:
        parts = self._parts()
        if not parts:
            self._file.add_block(self._new_place, "\n".join(f"- {yaml_text.written(word)}" for word in words))
            return
        with_flags = [each for each in parts if each[1].typed]
        part, arguments = (with_flags or parts)[-1]
        taken = [word for _, typed in arguments.typed for word in typed]
        if arguments.model_word:
            taken.append(arguments.model_word)
        self._file.edit(part.with_flag(max(taken, key=lambda word: word.end, default=None), words))

    def _parts(self) -> list[tuple[Part, Arguments]]:
        """Those that the engine is given, each with the flags that it holds."""
        text, engine = self._file.text, self._file.engine
        parts: list[Part] = []
        follows_shell = False
        for place in self._places:
            node = self._file.node(*place)
            if node is None or yaml_text.is_null(node):
                continue
            for item in node.value if isinstance(node, SequenceNode) else [node]:
                if follows_shell and re.search(SERVERS[engine.name], item.value):
                    return [_read(ShellText(text, item, is_script=True), engine)]
                follows_shell = re.search(r"(^|sh )-\w*c$", item.value) is not None
            if isinstance(node, ScalarNode):
                parts.append(ShellText(text, node, is_script=self._is_script))
            else:
                parts.append(WordList(text, node, place))
        return [_read(part, engine) for part in parts]


def _read(part: Part, engine: Engine) -> tuple[Part, Arguments]:
    return part, read_arguments(part.words(engine), 0, engine.command_line.known_flags, engine)
