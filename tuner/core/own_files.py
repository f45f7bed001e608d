"""Writing to a file that the user names, without losing what the tuner did not write there."""

import re
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.files import digest, write_atomically

_CHECKSUM = re.compile(r"(?P<text>.*)(?:# |<!-- )tuner checksum (?P<sum>\w+)(?: -->)?\s*", re.DOTALL)


def with_checksum(text: str, comment: str = "# {}") -> str:
    """By its last line, a later export knows that nobody has edited the file."""
    return text + comment.format(f"tuner checksum {digest(text.encode(errors='replace').decode())}") + "\n"


def is_edited(text: str) -> bool:
    """It had a checksum, which no longer holds."""
    return "tuner checksum" in text and not _matches_its_checksum(text)


def _matches_its_checksum(text: str) -> bool:
    found = _CHECKSUM.fullmatch(text)
    return found is not None and digest(found["text"]) == found["sum"]


def _check_replaceable(path: Path, new_text: str) -> None:
    if not path.is_file():
        return
    try:
        text = path.read_text(encoding="utf-8", errors="replace")
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}.") from None
    if text.strip() not in ("", new_text.strip()) and not _matches_its_checksum(text):
        problem = f"{path} holds something that no export wrote, and is left as it is."
        raise BadInput(problem, "Name another file, or delete that one first.")


def write_chosen(
    path: Path, text: str, *, executable: bool = False, may_replace: bool = False, copy_of: Path | None = None
) -> None:
    """To where the user said, which may be a link, a pipe or a folder that is not there yet."""
    if not may_replace:
        _check_replaceable(path, text)
    try:
        if path.exists() and not path.is_file():
            path.write_text(text, encoding="utf-8")
        else:
            path.resolve().parent.mkdir(parents=True, exist_ok=True)
            original = path if path.exists() else copy_of  # it may be private, or someone else's
            write_atomically(
                path.resolve(), text, executable=executable, like=original.stat() if original else None
            )
    except OSError as error:
        raise BadInput(f"can't write to {path}: {error.strerror}.") from None
