"""File names, atomic writes and locks."""

import fcntl
import hashlib
import json
import os
import re
import shutil
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

GIB = 2**30


def digest(value: Any, length: int = 12) -> str:
    """A short, stable name for a JSON value."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:length]


def safe_name(text: str) -> str:
    """`text` as one path component that is neither hidden nor too long."""
    name = re.sub(r"[^\w.+-]+", "-", text.replace("/", "_")).strip("._-")
    if name and len(name.encode()) <= 100:
        return name
    return name.encode()[:90].decode(errors="ignore") + digest(text, 8)


def as_comments(lines: Iterable[str]) -> str:
    """For YAML or a shell. A line break in a name must not end the comment."""
    return "".join(
        f"# {''.join(c if c.isprintable() else ' ' for c in line)}".rstrip() + "\n" for line in lines
    )


def cache_folder(environ: Mapping[str, str]) -> Path:
    if chosen := environ.get("TUNER_CACHE"):
        return Path(chosen).absolute()
    return Path(environ.get("XDG_CACHE_HOME") or Path(environ.get("HOME", "/tmp"), ".cache"), "tuner")


def free_bytes(path: Path) -> int:
    """Free space on the disk that holds `path`, or will once it is made."""
    absolute = path.absolute()
    return shutil.disk_usage(next(p for p in (absolute, *absolute.parents) if p.exists())).free


def write_atomically(
    path: Path, content: str | bytes, *, executable: bool = False, like: os.stat_result | None = None
) -> None:
    with replacing(path, executable=executable, like=like) as file:
        file.write(content if isinstance(content, bytes) else content.encode(errors="replace"))


@contextmanager
def replacing(
    path: Path, *, executable: bool = False, like: os.stat_result | None = None
) -> Iterator[BinaryIO]:
    """Readers see the old file or the new, and so does whoever looks after a crash."""
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        descriptor = os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o777 if executable else 0o666)
        if like:
            os.fchmod(descriptor, like.st_mode & 0o777 | 0o100 * executable)
            with suppress(PermissionError):
                os.fchown(descriptor, like.st_uid, like.st_gid)
        with open(descriptor, "wb") as file:
            yield file
            file.flush()
            os.fsync(descriptor)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def try_lock(path: Path, *, shared: bool = False) -> int | None:
    """A descriptor that holds the lock until its last copy is closed, or None if it is taken."""
    try:
        # NFS grants an exclusive lock only on a file open for writing.
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o666)
    except OSError as error:
        if not (path.exists() and (shared or isinstance(error, PermissionError))):
            raise
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)  # another user's, or on a read-only disk
    try:
        fcntl.flock(descriptor, (fcntl.LOCK_SH if shared else fcntl.LOCK_EX) | fcntl.LOCK_NB)
    except BlockingIOError:
        os.close(descriptor)
        return None
    return descriptor


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Waits for a lock that is only ever held briefly. A folder's own leaves no file to be committed."""
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_WRONLY | os.O_CREAT, 0o666)
    try:
        with suppress(OSError):  # NFS can't lock a folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


Folder = str | os.PathLike[str]
