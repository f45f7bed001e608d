"""What pasting does to a command: lost line breaks and quotes, typographic signs, placeholders, prose."""

import re

from tuner.deploy.shell.lexer import Lexer, Part, PartKind, Unclosed

_PUNCTUATION = "\u3002\uff0c\uff1b\uff1a\uff08\uff09\u3001\uff01\uff1f"  # of Chinese prose
_END_OF_COMMAND = re.compile(rf"[\n;&|#`){_PUNCTUATION}]|\d?>|<[<\s/]|$")
_PLACEHOLDER = re.compile(r"\[[^\[\]\n]{1,200}\]|<[^<>\s/][^<>\n]{0,200}>")
_TYPOGRAPHIC_QUOTES = {
    "\u2018": re.compile("([^\u2019]*)\u2019"),
    "\u201c": re.compile("([^\u201d]*)\u201d"),
    "\u201d": re.compile("([^\u201d]*)\u201d"),
}
_DASH = re.compile("(?<!\\S)[\u2013\u2014]-?(?=[A-Za-z])")  # what a word processor makes of two hyphens
_BRACKETS = {"{": re.compile("[{}]"), "(": re.compile("[()]")}
_LONGEST_JSON, _LONGEST_EXPANSION = 2000, 10_000
_MOST_OPEN_BRACKETS = 16
_SIGNS_OF_PASTING = re.compile(
    r"""[\u2013\u2014\u2018\u201c\u3000-\uffef]  # typographic dashes and quotes, and Chinese prose
    | \\[ ]+-  # a continuation without its line break
    | [ =](?:\{"|\[\w+[ ]|<\w[^<>\n]*>)  # JSON without quotes around it, or a placeholder
    | [`^][ ]*$  # a continuation of Windows
    """,
    re.MULTILINE | re.VERBOSE,
)


def looks_pasted(text: str) -> bool:
    return _SIGNS_OF_PASTING.search(text) is not None


class PastedLexer(Lexer):
    """Reads a word as it was meant, where bash would read it otherwise."""

    gap = re.compile(
        r"""(?: [^\S\n]
        # A continuation, of bash or of Windows, with any blank lines, comments and prompt after it.
        | [\\^`][^\S\n]*(?:\#[^\n]*)?\n (?:[^\S\n]*(?:\#[^\n]*)?\n)* (?:>[ ](?=[ ]*-))?
        | \\(?=\s|--|$)  # one that has lost its line break
        | (?:\#[^\n]*)?\n (?:[^\S\n]*\#[^\n]*\n)* (?=[^\S\n]*--[A-Za-z])  # or its backslash
        | `\#[^`\n]*`  # a comment in backticks
        )*""",
        re.VERBOSE,
    )
    end_of_word = re.compile(rf"[\s;&|>`){_PUNCTUATION}]|\\(?=\s*$|\s*\n|\s+-|\s\s|--)|$")
    plain = re.compile(r"[\w./=:,@%+-]+", re.ASCII)
    plain_in_quotes = re.compile(r'[^\\"$]+')  # a backtick is Markdown's
    bare_parameter = re.compile(r"\$([A-Za-z_]\w*|[\d@*])", re.ASCII)

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._never_closed: set[str] = set()  # so that the rest of the text is searched once for each quote

    def ends_command(self, at: int) -> bool:
        return _END_OF_COMMAND.match(self.text, at) is not None

    def word_part_at(self, at: int) -> Part:
        text, character = self.text, self.text[at]
        if character in "'\"" or character in _TYPOGRAPHIC_QUOTES:
            return self._quoted_at(at)
        if dash := _DASH.match(text, at):
            return Part(PartKind.TEXT, "--", at, dash.end())
        if placeholder := _PLACEHOLDER.match(text, at):
            return self.text_part(at, placeholder.end())
        if character == "{":  # JSON that has lost the quotes around it is still one word
            end = self.end_of_brackets(at, _LONGEST_JSON)
            return self.text_part(at, end if end and "\n" not in text[at:end] else at + 1)
        if character == "\\" and text[at + 1 : at + 2].isalnum():  # a path of Windows
            return self.text_part(at, at + 1)
        return self.part_at(at)

    def bracketed_at(self, at: int) -> Part:
        end = self.end_of_brackets(at + 1)
        if end is None:
            return self.text_part(at, at + 1)
        kind = PartKind.PARAMETER if self.text[at + 1] == "{" else PartKind.COMMAND
        return Part(kind, self.text[at + 2 : end - 1], at, end)

    def end_of_brackets(self, at: int, longest: int = _LONGEST_EXPANSION) -> int | None:
        """They are only counted, since the quotes between them can't be trusted."""
        opening, depth = self.text[at], 0
        for bracket in _BRACKETS[opening].finditer(self.text, at, at + longest):
            depth += 1 if bracket[0] == opening else -1
            if depth == 0:
                return bracket.end()
            if depth > _MOST_OPEN_BRACKETS:
                break
        return None

    def _quoted_at(self, at: int) -> Part:
        quote = self.text[at]
        if quote in self._never_closed:
            raise Unclosed
        try:
            if quote in _TYPOGRAPHIC_QUOTES:
                found = _TYPOGRAPHIC_QUOTES[quote].match(self.text, at + 1)
                part = self.matched(PartKind.SINGLE_QUOTED, found, at)
            else:
                part = self.part_at(at)
        except Unclosed:
            self._never_closed.add(quote)
            raise
        if part.kind is PartKind.DOUBLE_QUOTED:
            return part
        return part._replace(inside=part.inside.replace("\u201c", '"').replace("\u201d", '"'))
