"""Reads a script's tokens as statements. Each rule of bash's grammar is a method."""

import bisect
import re
from collections.abc import Callable
from functools import lru_cache

from tuner.deploy.shell.bash import syntax
from tuner.deploy.shell.bash.syntax import Script, Statement
from tuner.deploy.shell.lexer import Lexer, Token, TokenKind, Unclosed

_END, _UNREADABLE = "", "\0"  # the texts of two operators that no script has
_ENDINGS_OF_A_CASE = (";;", ";&", ";;&")
_CLOSING = (_END, ")", "}", "then", "elif", "else", "fi", "do", "done", "esac", *_ENDINGS_OF_A_CASE)
_FENCE = "```"  # of Markdown, whose blocks bash would take for substitutions
_FLAG = re.compile(r"--?[A-Za-z]")
_SPACE_AFTER_BACKSLASH = re.compile(r"(?<=\s)\\[ \t]+(?:#.*)?$", re.MULTILINE)
_MOST_UNCLOSED = 3  # each costs a search to the end of the text


@lru_cache(maxsize=256)
def parsed(text: str) -> Script:
    return _Parser(text + "\n").script()


def with_continuations_mended(text: str) -> tuple[str, int | None]:
    """Joins each line of flags to the command above it. Also gives the first that bash would not join."""
    lines = []
    if spaced := _SPACE_AFTER_BACKSLASH.search(text):
        lines.append(text.count("\n", 0, spaced.end()) + 2)
    text = _SPACE_AFTER_BACKSLASH.sub(r"\\", text)
    gaps = parsed(text).gaps_before_flags
    if gaps:
        lines.append(text.count("\n", 0, gaps[0][1]) + 1)
    pieces, at = [], 0
    for start, end in gaps:
        pieces += [text[at:start], " \\\n" * text.count("\n", start, end)]
        at = end
    return "".join(pieces) + text[at:], min(lines, default=None)


def _tokens_of(text: str) -> list[Token]:
    """The rest of a line that opens something and never closes it is one token, which no rule takes."""
    lexer, tokens, at = Lexer(text), list[Token](), 0
    for _ in range(_MOST_UNCLOSED):
        try:
            for token in lexer.tokens(at):
                tokens.append(token)
                at = token.end
            break
        except Unclosed:
            start = lexer.after_gap(at)
            at = text.index("\n", start)
            tokens.append(Token(TokenKind.OPERATOR, _UNREADABLE, start, at))
    last = len(text.rstrip())
    return [*tokens, Token(TokenKind.OPERATOR, _END, last, last)]


class _Unexpected(Exception):
    """The next token has no place here."""


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens, self._at = _tokens_of(text), 0
        self._line_starts = [0, *(found.end() for found in re.finditer("\n", text))]
        self._script = Script()
        self._compounds: dict[str, Callable[[int], Statement]] = {
            "{": self._block,
            "(": self._subshell,
            "[[": self._conditional,
            "if": self._if,
            "case": self._case,
            "for": self._for,
            "select": self._for,
            "while": lambda line: self._while(line, is_until=False),
            "until": lambda line: self._while(line, is_until=True),
            "function": self._function,
        }

    def script(self) -> Script:
        """After a line that is not valid, it goes on with the next."""
        script = self._script
        while self._skip_line_breaks() != _END:
            try:
                script.body.append(self._statement())
            except (_Unexpected, RecursionError):
                script.broken_line = script.broken_line or self._line
                while self._next.text not in ("\n", _END):
                    self._at += 1
        return script

    def _statements(self) -> list[Statement]:
        statements = []
        while self._skip_line_breaks() not in _CLOSING:
            statements.append(self._statement())
        return statements

    def _statements_up_to(self, closing: str) -> list[Statement]:
        statements = self._statements()
        self._expect(closing)
        return statements

    def _statement(self) -> Statement:
        statement = self._and_or()
        if self._takes("&"):
            return syntax.Subshell(statement.line, [statement])
        if not self._takes(";", "\n") and self._next.text not in _CLOSING:
            raise _Unexpected
        return statement

    def _and_or(self) -> Statement:
        first, rest = self._pipeline(), []
        while operator := self._takes("&&", "||"):
            self._skip_line_breaks()
            rest.append((operator, self._pipeline()))
        return syntax.AndOr(first.line, first, rest) if rest else first

    def _pipeline(self) -> Statement:
        line = self._line
        if self._takes("!"):
            return syntax.Negation(line, self._pipeline())
        if self._next.text == "time" and self._ahead(1).text in self._compounds:
            self._at += 1
        commands = [self._command()]
        while self._takes("|", "|&"):
            self._skip_line_breaks()
            commands.append(self._command())
        return syntax.Pipeline(line, commands) if len(commands) > 1 else commands[0]

    def _command(self) -> Statement:
        line, token = self._line, self._next
        command: Statement
        if token.text in self._compounds:
            self._at += 1
            command = self._compounds[token.text](line)
        elif token.kind is TokenKind.ARITHMETIC:
            command = syntax.Arithmetic(line, self._arithmetic())
        elif token.kind is TokenKind.OPERATOR or token.text in _CLOSING or token.text.startswith(_FENCE):
            raise _Unexpected
        elif self._ahead(1).text == "(" and self._ahead(2).text == ")":
            command = self._function(line)
        else:
            return self._simple_command(line)
        while self._next.kind is TokenKind.REDIRECT:
            command.redirects.append(self._redirect())
        return command

    def _simple_command(self, line: int) -> Statement:
        command = syntax.SimpleCommand(line, [])
        while self._next.kind in (TokenKind.WORD, TokenKind.REDIRECT):
            if self._next.kind is TokenKind.WORD:
                command.words.append(self._word())
            else:
                command.redirects.append(self._redirect())
        self._note_flag_on_next_line()
        return command

    def _note_flag_on_next_line(self) -> None:
        distance = 0
        while (token := self._ahead(distance)).text == "\n" and token.end == token.start + 1:  # no heredoc
            distance += 1
        if distance and _FLAG.match(token.text):
            self._script.gaps_before_flags.append((self._ahead(-1).end, token.start))

    def _redirect(self) -> syntax.Redirect:
        operator, heredoc = self._next.text, self._ahead(1).heredoc
        self._at += 1
        self._script.has_control_flow |= heredoc is not None
        return syntax.Redirect(operator, self._word(), heredoc)

    def _block(self, line: int) -> Statement:
        return syntax.Block(line, self._statements_up_to("}"))

    def _subshell(self, line: int) -> Statement:
        return syntax.Subshell(line, self._statements_up_to(")"))

    def _conditional(self, line: int) -> Statement:
        words = []
        while self._skip_line_breaks() not in ("]]", ";", _END, _UNREADABLE):
            words.append(self._next.text)
            self._at += 1
        self._expect("]]")
        return syntax.Conditional(line, words)

    def _if(self, line: int) -> Statement:
        clauses: list[syntax.Clause] = []
        while not clauses or self._takes("elif"):
            condition = self._statements_up_to("then")
            self._script.has_control_flow = True
            clauses.append(syntax.Clause(condition, self._statements()))
        if self._takes("else"):
            clauses.append(syntax.Clause([], self._statements()))
        self._expect("fi")
        return syntax.If(line, clauses)

    def _case(self, line: int) -> Statement:
        word, items = self._word(), []
        self._skip_line_breaks()
        self._expect("in")
        while self._skip_line_breaks() != "esac":
            self._takes("(")
            patterns = [self._word()]
            while self._takes("|"):
                patterns.append(self._word())
            self._expect(")")
            self._script.has_control_flow = True
            body = self._statements()
            items.append(syntax.CaseItem(patterns, body, self._takes(*_ENDINGS_OF_A_CASE) or ";;"))
        self._expect("esac")
        return syntax.Case(line, word, items)

    def _for(self, line: int) -> Statement:
        if self._next.kind is TokenKind.ARITHMETIC:
            expressions = self._arithmetic().split(";")
            if len(expressions) != 3:
                raise _Unexpected
            start, condition, step = expressions
            return syntax.ArithmeticFor(line, start, condition.strip() or "1", step, self._body_of_for())
        name, words = self._word(), ['"$@"']
        self._skip_line_breaks()
        if self._takes("in"):
            words = []
            while self._next.kind is TokenKind.WORD:
                words.append(self._word())
        return syntax.For(line, name, words, self._body_of_for())

    def _body_of_for(self) -> list[Statement]:
        self._takes(";")
        self._skip_line_breaks()
        opening = self._expect("do", "{")
        self._script.has_control_flow = True
        return self._statements_up_to("done" if opening == "do" else "}")

    def _while(self, line: int, *, is_until: bool) -> Statement:
        condition = self._statements_up_to("do")
        self._script.has_control_flow = True
        return syntax.While(line, condition, self._statements_up_to("done"), is_until)

    def _function(self, line: int) -> Statement:
        name = self._word()
        if self._next.text == "(" and self._ahead(1).text == ")":
            self._at += 2
        if self._skip_line_breaks() not in self._compounds and self._next.kind is not TokenKind.ARITHMETIC:
            raise _Unexpected
        self._script.has_control_flow = True
        return syntax.FunctionDefinition(line, name, self._command())

    def _arithmetic(self) -> str:
        self._at += 1
        return self._ahead(-1).text[2:-2]

    def _word(self) -> str:
        if self._next.kind is not TokenKind.WORD:
            raise _Unexpected
        self._at += 1
        return self._ahead(-1).text

    @property
    def _next(self) -> Token:
        return self._tokens[self._at]

    @property
    def _line(self) -> int:
        return bisect.bisect(self._line_starts, self._next.start)

    def _ahead(self, distance: int) -> Token:
        return self._tokens[min(self._at + distance, len(self._tokens) - 1)]

    def _takes(self, *texts: str) -> str | None:
        text = self._next.text
        if text not in texts:
            return None
        self._at += 1
        return text

    def _expect(self, *texts: str) -> str:
        if (text := self._takes(*texts)) is None:
            raise _Unexpected
        return text

    def _skip_line_breaks(self) -> str:
        """Gives the text of the token after them."""
        while self._next.text == "\n":
            self._at += 1
        return self._next.text
