"""How an engine is called. The defaults suit a program that follows Python's argparse."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from tuner.engines.build import Build
from tuner.engines.catalog import Catalog, Option, read_entry, stated_default

# Runs a helper command, and gives whether it succeeded and its last lines.
Run = Callable[[list[str]], tuple[bool, list[str]]]
_VERSION = r"(?:version\W+)?v?(\d+\.\d+[\w.+-]*)"


@dataclass(frozen=True)
class Setting:
    name: str
    value: Any  # None leaves it out
    is_variable: bool = False
    note: str = ""  # what the user is to be told


class CommandLine:
    program: tuple[str, ...]
    if_missing = "Name it: engine: {command: [/path/to/PROGRAM]}."
    is_installable = False  # from Python packages, by engine.install
    loads_gguf = False
    key_variable = ""  # which holds its API key
    default_host = "0.0.0.0"
    # A limit of its own on how long a start may take: the variable that sets it, and its usual seconds.
    startup_limit: tuple[str, int] | None = None
    model_variable = ""
    has_positional_model = False
    config_flag = ""  # which names a YAML file of more flags
    summary_flags: tuple[str, ...] = ()  # that tell one command from another in a list
    list_separator: str | None = None  # without one, each value of a list is a word
    abbreviates = False  # whether the start of a flag's name will do
    help_options: tuple[str, ...] = ("--help",)  # the first that lists the flags counts
    known_flags_file: Path | None = None
    # Patterns that tell it by a spec's command, in a shell script, and by a container's image or arguments.
    # In a script, {SPACE} stands for white space that may run over lines.
    in_command = in_script = in_image = in_arguments = "(?!)"
    in_server_image = "(?!)"  # those of its images whose entrypoint is `program`

    @cached_property
    def known_flags(self) -> Catalog:
        """Those of several versions together, for when there is no engine to ask."""
        heads = self.known_flags_file.read_text().splitlines() if self.known_flags_file else []
        return self._catalog(head for head in heads if head.startswith("-"))

    def parse_help(self, lines: Iterable[str]) -> dict[str, Option]:
        entries: list[tuple[str, list[str]]] = []  # the options of each, and all its words
        for line in (re.sub(r"\x1b\[[\d;]*m", "", each).rstrip() for each in lines):
            if head := self.options_in(line):
                entries.append((head, line.split()))
            elif entries and line.startswith("     "):
                entries[-1][1].extend(line.split())
        found = {}
        for head, words in entries:
            if entry := self.read_options(head):
                name, option = entry
                found[name] = option.model_copy(update={"default": stated_default(" ".join(words))})
        return found

    def options_in(self, line: str) -> str | None:
        """Those of a line of its help that starts an entry, without their description."""
        return re.split(r" {2,}", line.strip())[0] if re.match(r" {1,4}--?[A-Za-z]", line) else None

    def read_options(self, head: str) -> tuple[str, Option] | None:
        return read_entry(head)

    def model_words(self, command: list[str], model: str) -> list[str]:
        return [model] if self.has_positional_model else ["--model", model]

    def take_model(self, flags: dict[str, Any]) -> str | None:
        """The model that a command's flags name. Those flags are taken out."""
        named = flags.pop("model", None)
        return str(named) if named else None

    def interpreter(self, command: list[str], in_image: Run | None) -> str | None:
        """The Python that holds it, if one does."""
        return None

    def packages(self, command: list[str], python: str | None, run: Run) -> dict[str, str]:
        """What decides its speed besides its version."""
        return {}

    def unusable(self, build: Build, run: Run) -> list[str]:
        """Those of its packages that lack something to run with."""
        return []

    def version_in(self, succeeded: bool, lines: list[str]) -> str | None:
        """From what --version printed."""
        pattern = re.compile(rf"(?:{re.escape(self.program[0])}\W+)?{_VERSION}", re.IGNORECASE)
        matches = [match[1] for line in lines if (match := pattern.fullmatch(line.strip()))]
        return matches[-1] if succeeded and matches else None

    def replacement(
        self, name: str, value: Any, catalog: Catalog, rope_theta: float | None
    ) -> Setting | None:
        """For a flag that the build lacks, and whose successor takes another form of value."""
        return None

    def _catalog(self, heads: Iterable[str | None]) -> dict[str, Option]:
        return dict(entry for head in heads if head and (entry := self.read_options(head)))
