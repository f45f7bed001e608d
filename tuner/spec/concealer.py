"""Puts a reference in place of each value of a spec that is not known to be harmless."""

import re
from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from typing import Any

from tuner.core.harmless import URL, is_harmless, is_harmless_url, is_plain_word
from tuner.core.json_keys import head_of
from tuner.core.secrets import is_secret_name, map_strings

_OPTION = re.compile(
    r"(?P<before>(?:--(?P<flag>[\w-]+) +|(?P<name>\w[\w-]*)=)[\"']?)"
    r"(?P<value>[^\s,\"'$=-][^\s,\"'=]*=*)(?![^\s,\"'])"
)
_VARIABLE = re.compile(
    r"""(?<![^\s;&|(])(?P<name>[A-Z_][A-Z0-9_]*)=(?P<value>"[^"$]*"|'[^']*'|[^\s"'$;&|]+)"""
)
_HEADER = re.compile(r"""(?P<before>(?:-H|--header)[ =]*["'](?P<name>[\w-]+): *)(?P<value>[^"'$]+)(?=["'])""")
_LOGIN = re.compile(r"""(?P<before>(?:-u|--user)[ =]+["']?[^\s:"']*[a-z][^\s:"']*:)(?P<value>[^\s"'$]+)""")
_INDEX_OR_REPOSITORY = re.compile(r"[\w+]+://[\w.:-]+(/[\w./@+%-]*)?(#(egg|subdirectory|sha256)=[\w./-]+)?")


class Concealer:
    def __init__(
        self,
        is_setting: Callable[[str], bool] = lambda name: False,
        taken: Collection[str] = (),
        harmless: Collection[str] = (),
        key_variable: str = "",
    ) -> None:
        """`is_setting` knows the engine's own names, and `harmless` are patterns of others with no secret.

        Other references use the names `taken`. That of an API key is the engine's `key_variable`.
        """
        self._is_setting, self._key_variable = is_setting, key_variable
        self.literals: dict[str, str] = {}  # the value behind each reference that it made
        self.private: set[str] = set()  # values that came from a file of variables
        self._taken, self._harmless = taken, harmless

    def flags(self, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Or the values to search for each."""

        def concealed(keys: list[str], text: str) -> str:
            path = ".".join(keys)
            is_plain = "." not in path and is_plain_word(text) and text not in self.private
            return self._value(path, text, self._named(keys[-1]), is_plain=is_plain)

        return dict(map_strings(dict(flags), concealed))

    def env(self, env: Mapping[str, Any]) -> dict[str, Any]:
        return dict(map_strings(dict(env), lambda keys, text: self._value(keys[0], text, keys[0])))

    def engine(self, engine: Mapping[str, Any]) -> dict[str, Any]:
        """The keys of a spec's `engine` that hold such values."""
        # Variables come first, since each must keep its own name.
        parts: dict[str, Callable[[Any], Any]]
        parts = {
            "env": self.env,
            "flags": self.flags,
            "command": self.words,
            "install": lambda each: list(map(self.urls, each)),
        }
        return {key: conceal(engine[key]) for key, conceal in parts.items() if engine.get(key)}

    def command(self, text: str) -> str:
        """A command's own words are code. Its variables, its keys and its URLs' logins are not."""

        def variable(found: re.Match[str]) -> str:
            name, value = found["name"], found["value"].strip("\"'")
            quote = "" if value == found["value"] else found["value"][0]
            return f"{name}={quote}{self._value(name, value, name)}{quote}"

        def option(found: re.Match[str]) -> str:
            name = found["flag"] or found["name"]
            return (
                found["before"] + self._reference(self._named(name), found["value"])
                if is_secret_name(name)
                else found[0]
            )

        def header(found: re.Match[str]) -> str:
            return found["before"] + self._value(found["name"], found["value"], self._named(found["name"]))

        def login(found: re.Match[str]) -> str:
            return found["before"] + self._reference("PASSWORD", found["value"])

        for pattern, conceal in (
            (_VARIABLE, variable),
            (_OPTION, option),
            (_HEADER, header),
            (_LOGIN, login),
        ):
            text = pattern.sub(conceal, text)
        return self.urls(text)

    def words(self, words: list[str]) -> list[str]:
        """Of a command that is given as a list."""
        concealed = []
        for before, word in zip(["", *words], words, strict=False):
            name, equals, value = word.partition("=")
            if before.startswith("--") and is_secret_name(before):
                concealed.append(self._value(before[2:], word, self._named(before[2:])))
            elif equals and name.isidentifier() and not before.startswith("-"):
                concealed.append(f"{name}={self._value(name, value, name)}")
            else:
                concealed.append(self.command(word))
        return concealed

    def urls(self, text: str) -> str:
        """One that says where to download from is kept, unless it has a login or a query."""

        def concealed(found: re.Match[str]) -> str:
            url, comma, rest = found[0].partition(",")
            is_plain = is_harmless_url(url) or _INDEX_OR_REPOSITORY.fullmatch(re.sub(r"\$\{\w+\}@", "", url))
            return (url if is_plain else self._reference("URL", url)) + comma + self.urls(rest)

        return URL.sub(concealed, text)

    def _value(self, name: str, text: str, reference: str, *, is_plain: bool = False) -> str:
        if is_harmless(name, text, is_known=is_plain or self._is_known(name)):
            return text
        if is_secret_name(name) and (unbraced := re.fullmatch(r"\$([A-Z_][A-Z0-9_]*)", text)):
            return f"${{{unbraced[1]}}}"
        return self._reference(reference, text)

    def _is_known(self, name: str) -> bool:
        names = (name, head_of(name))
        is_listed = any(fnmatchcase(each, pattern) for pattern in self._harmless for each in names)
        return is_listed or self._is_setting(name)

    def _reference(self, wanted: str, value: str) -> str:
        """Only a second value under one name gets a number."""
        name, count = wanted, 1
        while name in self._taken or self.literals.setdefault(name, value) != value:
            count += 1
            name = f"{wanted}_{count}"
        return f"${{{name}}}"

    def _named(self, flag: str) -> str:
        """The variable that stands for a flag, or for a key of its JSON."""
        if flag == "api-key" and self._key_variable:
            return self._key_variable
        return re.sub(r"\W|^(?=\d)", "_", flag, flags=re.ASCII).upper()
