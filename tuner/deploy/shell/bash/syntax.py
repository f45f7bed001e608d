"""A script's statements, from tree-sitter. Its trees inside a word are unreliable, so `lexer` reads those."""

import bisect
import re
from collections.abc import Iterator
from functools import cache, lru_cache

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

SIMPLE = ("command", "variable_assignment", "variable_assignments", "declaration_command", "unset_command")
_READ_AS_TEXT = (*SIMPLE, "test_command", "file_redirect", "herestring_redirect", "heredoc_body")
# Valid bash that tree-sitter gets wrong at times. Each is shown to it as a plain word of the same length.
_HARD = re.compile(
    rb"""(?<![^\s;&|(!])\[\[\s(?:[^\n]|(?<=[\\&|])\n){1,1000}?\s\]\](?![^\s;&|)])  # tests
    | (?<![^\s;&|(!])\[\ [^\n;&|]{1,1000}?\ \](?![^\s;&|)])
    | (?<!for\ )(?<!for)\(\((?:[^()\n]|\((?:[^()\n]|\([^()\n]*\))*\)){0,1000}\)\)  # arithmetic
    | (?<=\bcase\ )[^\s\#]*["$][^\n]{0,200}?(?=\ +in\b)
    | \$\{\w+:?[-=+][^{}\n]*(?:\{(?:[^{}\n]|\{[^{}\n]*\})*\}[^{}\n]*)+\}  # JSON as a default
    | `\#[^`\n]*`  # a comment in backticks
    | (?<=&[12]\ )<<<""",
    re.VERBOSE,
)
_LANGUAGE = re.compile(
    r"(if|case|for|c_style_for|while)_statement|function_definition|array|heredoc_redirect"
)
_SPACE_AFTER_BACKSLASH = re.compile(r"(?<=\s)\\[ \t]+(?:#.*)?$", re.MULTILINE)


@cache
def _bash() -> Language:
    return Language(tree_sitter_bash.language())


class Script:
    def __init__(self, text: str) -> None:
        self.source = text.encode(errors="replace") + b"\n"
        plain = _HARD.sub(lambda found: b"_" * len(found[0]), self.source)
        self._line_starts = [0, *(found.end() for found in re.finditer(rb"\n", self.source))]
        self.root = Parser(_bash()).parse(plain).root_node

    def text(self, node: Node | None) -> str:
        return self.source[node.start_byte : node.end_byte].decode(errors="replace") if node else ""

    def line(self, node: Node) -> int:
        return bisect.bisect(self._line_starts, node.start_byte)

    def statements(self) -> Iterator[Node]:
        rest = [self.root]
        while rest:
            yield (node := rest.pop())
            rest += [] if node.type in _READ_AS_TEXT else reversed(node.children)

    @property
    def broken_line(self) -> int | None:
        broken = (node for node in self.statements() if node.is_error or node.is_missing)
        return next(map(self.line, broken), None)

    @property
    def has_control_flow(self) -> bool:
        return any(_LANGUAGE.fullmatch(node.type) for node in self.statements())

    def heredoc(self, redirect: Node) -> tuple[str, bool]:
        """Its text, and whether that is expanded."""
        parts = {child.type: child for child in redirect.children}
        body, end = parts.get("heredoc_body"), parts.get("heredoc_end")
        first, last = (
            self.source.rfind(b"\n", 0, (n or end or redirect).start_byte) + 1 for n in (body, end)
        )
        text = self.source[first:last].decode(errors="replace")
        is_quoted = re.search(r"""['"\\]""", self.text(parts.get("heredoc_start")))
        return re.sub(r"(?m)^\t+", "", text) if "<<-" in parts else text, not is_quoted


@lru_cache(maxsize=256)
def parsed(text: str) -> Script:
    return Script(text)


def with_continuations_mended(text: str) -> tuple[str, int | None]:
    """Joins each line of flags to the command above it. Also gives the first that bash would not join."""
    spaced = _SPACE_AFTER_BACKSLASH.search(text)
    lines = [text.count("\n", 0, spaced.end()) + 2] if spaced else []
    script = parsed(_SPACE_AFTER_BACKSLASH.sub(r"\\", text))
    source = script.source[:-1]
    for node in reversed(list(script.statements())):
        before = node.prev_sibling
        while before and before.type == "comment":
            before = before.prev_sibling
        is_flag = node.is_named and re.match(r"--?[A-Za-z]", script.text(node))
        if (
            is_flag
            and before
            and before.is_named
            and (breaks := source.count(b"\n", before.end_byte, node.start_byte))
        ):
            source = source[: before.end_byte] + b" \\\n" * breaks + source[node.start_byte :]
            lines.append(script.line(node))
    return source.decode(errors="replace"), min(lines, default=None)
