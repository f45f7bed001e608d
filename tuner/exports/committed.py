"""The best.yaml that lies beside a result.json."""

from pathlib import Path

import yaml

from tuner.analysis.result import OperatingPoint, Result
from tuner.core.files import write_atomically
from tuner.exports.deployment import best_yaml, serve_alike


class CommittedYaml:
    def __init__(self, result: Result, best: OperatingPoint) -> None:
        self._measured = best_yaml(result, best).encode()
        self._found = _content(Path(result.folder or "", "best.yaml"))

    def edits(self) -> str | None:
        """A sentence on how it differs from the config in result.json, which is the one that is checked."""
        if not self._found:
            return None
        try:
            found, measured = yaml.safe_load(self._found), yaml.safe_load(self._measured)
        except yaml.YAMLError:
            found = None
        if not isinstance(found, dict):
            return "The best.yaml beside result.json is not a config."
        if not (names := [str(name) for name in found | measured if found.get(name) != measured.get(name)]):
            return None
        return (
            f"best.yaml differs from result.json in {', '.join(names)}. That is not checked, and an export "
            "drops it. To keep a flag, give it in a newer spec or with --set engine.flags.NAME=VALUE."
        )

    def stands_for(self, exported: Path) -> bool:
        """Whether that file has the same settings. If so, it is given the same bytes too."""
        is_same = serve_alike(self._found or self._measured, _content(exported))
        if is_same and self._found and self._found != _content(exported):
            write_atomically(exported, self._found)
        return is_same


def _content(path: Path) -> bytes:
    return path.read_bytes() if path.is_file() else b""
