"""The tuner's side of `inside_program.py`: its command, and a copy of the folder that it outlines."""

import base64
import json
import re
import zlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from tuner.models.checkpoint import CONFIG_FILES
from tuner.models.inside_program import OUTLINE
from tuner.models.wanted import Wanted


class Outline(NamedTuple):
    folder: str
    name: str  # of the one file that was asked for, if it was a file
    revision: str
    files: dict[str, tuple[int, str]]  # the size of each, and its start
    is_kept: bool  # False where each Pod must download it again

    def copy_into(self, folder: Path) -> None:
        """The rest of each file is a hole, which takes no room."""
        for name, (size, start) in self.files.items():
            with (folder / Path(name).name).open("wb") as file:
                file.write(start.encode("latin-1"))
                file.truncate(size)


def words_to_look(python: str, wanted: Wanted, lasting_folders: Sequence[str]) -> list[str]:
    arguments = [wanted.model_dump(), CONFIG_FILES, list(lasting_folders)]
    return [python, "-c", _program(), "look", *map(json.dumps, arguments)]


def words_to_fetch(python: str, snapshots: Mapping[str, bool]) -> list[str]:
    """`snapshots` says by its folder whether each needs its weights."""
    return [python, "-c", _program(), "fetch", json.dumps(snapshots)]


def outline_in(lines: Sequence[str]) -> Outline:
    packed = "".join(line.removeprefix(OUTLINE) for line in lines if line.startswith(OUTLINE))
    return Outline(**json.loads(zlib.decompress(base64.b64decode(packed))))


def _program() -> str:
    files, program = (
        Path(__file__).with_name(name).read_text() for name in ("files.py", "inside_program.py")
    )
    return files + re.sub(r"(?m)^from tuner\.models\.files import .*$", "", program)
