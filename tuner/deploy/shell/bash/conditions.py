"""`[ … ]` and `[[ … ]]`."""

import operator
import os
import re
from typing import TYPE_CHECKING

from tuner.deploy.shell.bash import patterns
from tuner.deploy.shell.bash.arithmetic import calculated
from tuner.deploy.shell.bash.unknown import Unknowable, assumed, is_unknown, known_part, shown

if TYPE_CHECKING:
    from tuner.deploy.shell.bash.shell import Shell

_NUMERIC = {f"-{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")}
_BINARY = ("=", "==", "!=", "=~", "<", ">", "-nt", "-ot", "-ef", *_NUMERIC)


class Condition:
    """Between double brackets the words are still as written, and are expanded only where they count."""

    def __init__(self, shell: "Shell", words: list[str], *, is_double: bool) -> None:
        self._shell = shell
        self._words = list(words)
        self._is_double = is_double
        self._and, self._or = ("&&", "||") if is_double else ("-a", "-o")

    def holds(self, counts: bool = True) -> bool:
        """What does not count, as after a false `&&`, is read but not expanded."""
        value = self._all(counts)
        while self._takes(self._or):
            value = self._all(counts and not value) or value
        return value

    def _all(self, counts: bool) -> bool:
        value = self._one(counts)
        while self._takes(self._and):
            value = self._one(counts and value) and value
        return value

    def _one(self, counts: bool) -> bool:
        words = self._words
        if len(words) >= 3 and words[1] in _BINARY:
            left, sign, right = words.pop(0), words.pop(0), words.pop(0)
            return counts and self._compares(self._text(left), sign, right)
        if len(words) > 1 and self._takes("!"):
            return not self._one(counts) and counts
        if len(words) > 1 and self._takes("("):
            value = self.holds(counts)
            self._takes(")")
            return value
        has_option = (
            len(words) > 1 and re.fullmatch(r"-\w", words[0]) and words[1] not in (self._and, self._or)
        )
        option = words.pop(0) if has_option else "-n"
        operand = words.pop(0) if words else ""
        return counts and self._is(option, self._text(operand))

    def _takes(self, word: str) -> bool:
        if self._words[:1] != [word]:
            return False
        del self._words[0]
        return True

    def _text(self, word: str) -> str:
        return self._shell.expand.text(word) if self._is_double else word

    def _is(self, option: str, text: str) -> bool:
        shell, trace = self._shell, self._shell.trace
        if option in ("-n", "-z"):
            is_open = is_unknown(text) and not known_part(text)
            is_set = trace.decide(f"-n {shown(text)}", bool(assumed(text))) if is_open else bool(text)
            return is_set == (option == "-n")
        if option == "-v":
            values = shell.variables.values
            return values[text] is not None if text in values else trace.decide(f"-n ${{{text}}}", False)
        path = shell.path(text)
        exists = trace.files.exists(path)
        # Only what the script wrote, or what lies beside it, is sure to be there where it runs.
        is_sure = path in trace.files.written or not os.path.isabs(path)
        if exists and is_sure and option in ("-e", "-f", "-r", "-s"):
            return True
        return bool(text) and trace.decide(f"{option} {shown(text)}", exists)

    def _compares(self, left: str, sign: str, raw: str) -> bool:
        if sign == "!=":
            return not self._compares(left, "=", raw)
        if sign == "==":
            sign = "="
        expand = self._shell.expand
        if self._is_double and sign in ("=", "=~"):
            right = expand.pattern(raw, re.escape) if sign == "=~" else expand.pattern(raw)
        else:
            right = self._text(raw)
        if sign in _NUMERIC and self._is_double:
            left, right = self._number(left), self._number(right)
        question = shown(f"{left} {sign} {right}")
        try:
            value = self._compared(assumed(left), sign, assumed(right))
        except Unknowable:
            return self._shell.trace.decide(question, False)
        if is_unknown(left + right) and left != right:
            return self._shell.trace.decide(question, value)
        return value

    def _number(self, text: str) -> str:
        return text if is_unknown(text) else calculated(text, self._shell.variables)

    def _compared(self, left: str, sign: str, right: str) -> bool:
        if sign in _NUMERIC:
            are_numbers = all(re.fullmatch(r"\s*[-+]?[0-9]{1,18}\s*", each) for each in (left, right))
            return are_numbers and bool(_NUMERIC[sign](int(left), int(right)))
        if sign == "=~":
            found = patterns.searched(left, right)
            groups = (found[0], *found.groups("")) if found else ()
            self._shell.variables.set("BASH_REMATCH", dict(enumerate(groups)))
            return found is not None
        if sign == "=":
            return patterns.matches(left, right) if self._is_double else left == right
        if sign in ("<", ">"):
            return left < right if sign == "<" else left > right
        raise Unknowable
