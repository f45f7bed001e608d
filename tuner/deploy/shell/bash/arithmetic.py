"""What stands between `((` and `))`."""

import operator
import re
from collections.abc import Callable
from functools import partial

from tuner.deploy.shell.bash.unknown import Unknowable, assumed, is_unknown, unknown
from tuner.deploy.shell.bash.variables import Variables

_TOKEN = re.compile(r"\d+#\w+|\w+|\+\+|--|\*\*|&&|\|\||<<|>>|[-+*/%<>=!]=|\S")
_LARGEST = 2**63


def _divided(left: int, right: int) -> int:
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


# From the loosest to the tightest.
_LEVELS: list[dict[str, Callable[[int, int], int]]] = [
    {"||": lambda left, right: bool(left or right)},
    {"&&": lambda left, right: bool(left and right)},
    {"|": operator.or_},
    {"^": operator.xor},
    {"&": operator.and_},
    {"==": operator.eq, "!=": operator.ne},
    {"<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge},
    {"<<": lambda left, right: left << min(right, 64), ">>": operator.rshift},
    {"+": operator.add, "-": operator.sub},
    {"*": operator.mul, "/": _divided, "%": lambda left, right: left - right * _divided(left, right)},
    {"**": lambda left, right: int(left ** min(right, 64))},
]
_OPERATORS = {name: (level, apply) for level, each in enumerate(_LEVELS) for name, apply in each.items()}


def calculated(text: str, variables: Variables) -> str:
    """A number, or an unknown value where the text holds one."""
    expression = _Expression(text, variables)
    try:
        value = expression.whole()
    except (Unknowable, ArithmeticError, ValueError, IndexError):
        return expression.as_text(0, is_known=False)
    return expression.as_text(value)


class _Expression:
    def __init__(self, text: str, variables: Variables) -> None:
        self._variables = variables
        self._is_known = not is_unknown(text)
        self._tokens = _TOKEN.findall(re.sub(r"[^\x00-\x7f]+", lambda found: assumed(found[0]) or "0", text))

    def as_text(self, value: int, *, is_known: bool = True) -> str:
        return str(value) if is_known and self._is_known else unknown("$((\u2026))", str(value))

    def whole(self) -> int:
        value = self._assignment() if self._tokens else 0
        while self._takes(","):
            value = self._assignment()
        if self._tokens:
            raise Unknowable
        return value

    def _assignment(self) -> int:
        name, sign = [*self._tokens[:2], "", ""][:2]
        if name.isidentifier() and re.fullmatch(r"[-+*/%]?=", sign):
            del self._tokens[:2]
            value = self._assignment()
            if sign != "=":
                _, apply = _OPERATORS[sign[0]]
                value = apply(self._value(name), value)
            return self._set(name, value)
        value = self._binary(0)
        if not self._takes("?"):
            return value
        if_true = self._only_if(bool(value), self._assignment)
        self._takes(":")
        if_false = self._only_if(not value, self._assignment)
        return if_true if value else if_false

    def _binary(self, lowest: int) -> int:
        value = self._unary()
        while self._tokens and self._tokens[0] in _OPERATORS:
            level, apply = _OPERATORS[self._tokens[0]]
            if level < lowest:
                break
            sign = self._tokens.pop(0)
            is_settled = (sign == "&&" and not value) or (sign == "||" and value)
            right = self._only_if(not is_settled, partial(self._binary, level + 1))
            value = int(apply(value, right))
            if abs(value) >= _LARGEST:
                raise Unknowable
        return value

    def _unary(self) -> int:
        token = self._tokens.pop(0)
        if token == "(":
            value = self._assignment()
            self._takes(")")
            return value
        if token in ("++", "--") and self._tokens[0].isidentifier():
            name = self._tokens.pop(0)
            return self._set(name, self._value(name) + (1 if token == "++" else -1))
        if token in ("-", "+", "!", "~", "--"):
            value = self._unary()
            return {"-": -value, "!": int(not value), "~": ~value}.get(token, value)
        if not token.isidentifier():
            return _number(token)
        value = self._value(token)
        if self._takes("++"):
            self._set(token, value + 1)
        elif self._takes("--"):
            self._set(token, value - 1)
        return value

    def _only_if(self, counts: bool, read: Callable[[], int]) -> int:
        """The side that bash skips is read all the same, but sets nothing."""
        own = self._variables
        if not counts:
            self._variables = own.copy()
        try:
            return read()
        finally:
            self._variables = own

    def _takes(self, token: str) -> bool:
        if self._tokens[:1] != [token]:
            return False
        del self._tokens[0]
        return True

    def _value(self, name: str) -> int:
        text = self._variables.text(name)
        self._is_known &= not is_unknown(text)
        return _number(assumed(text).strip() or "0")

    def _set(self, name: str, value: int) -> int:
        self._variables.set(name, self.as_text(value))
        return value


def _number(text: str) -> int:
    base, _, digits = text.rpartition("#")
    if len(digits) > 64:
        raise Unknowable
    if base:
        return int(digits, int(base))
    return int(digits, 8 if re.fullmatch(r"0\d+", digits) else 0)
