"""How the YAML of a Compose file and of a Kubernetes manifest is written."""

import re
from typing import Any

import yaml

from tuner.core.secrets import REFERENCE


def escaped(reference: str, value: str) -> str:
    """Each ${NAME} in the form `reference`, and every other dollar sign doubled."""
    pieces = enumerate(REFERENCE.split(value))
    return "".join(reference % piece if i % 2 else piece.replace("$", "$$") for i, piece in pieces)


def without_blanks(entries: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in entries.items() if value}


class _Dumper(yaml.SafeDumper):
    def represent_str(self, data: str) -> yaml.ScalarNode:
        """Go's YAML readers take more for a number or a boolean than Python's does, such as 1e9 and y."""
        is_plain = re.fullmatch(r"[A-Za-z/][\w/.-]+|--[a-z][\w.-]*", data)
        return self.represent_scalar("tag:yaml.org,2002:str", data, style=None if is_plain else '"')

    def ignore_aliases(self, data: Any) -> bool:
        return True


_Dumper.add_representer(str, _Dumper.represent_str)


def dumped(data: dict[str, Any]) -> str:
    return yaml.dump(data, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=10_000)
