"""Folders for what an engine compiles: apart from the user's own, per build, and with one writer each."""

import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import disk_errors
from tuner.core.files import cache_folder, try_lock

_BEING_WRITTEN = ".starting"
_QUIET_S = 5.0


@dataclass(frozen=True)
class CompileCache:
    folder: Path
    lock: int

    def mark_whole(self) -> None:
        """The start is over. An engine killed before that may leave half a file, which fails the next."""
        (self.folder / _BEING_WRITTEN).unlink(missing_ok=True)

    def is_quiet(self) -> bool:
        """Whether nothing has been written for a while."""
        try:
            return all(path.lstat().st_mtime < time.time() - _QUIET_S for path in self.folder.rglob("*"))
        except OSError:  # a file has gone, so it is still being written
            return False


@contextmanager
def compile_cache(
    environ: Mapping[str, str], key: str, *, for_any_user: bool = False
) -> Iterator[CompileCache]:
    """The first that is free, so that launches in a row share one and parallel ones never do."""
    root = cache_folder(environ) / "compiled" / key
    with disk_errors(root, "Set TUNER_CACHE to another folder."):
        root.mkdir(parents=True, exist_ok=True)
        cache = _first_free(root)
    try:
        if (cache.folder / _BEING_WRITTEN).exists():
            # What a container wrote as root can't be deleted, but it can be moved out of the way.
            shutil.rmtree(cache.folder.rename(root / f"broken-{uuid.uuid4().hex}"), ignore_errors=True)
        cache.folder.mkdir(exist_ok=True)
        if for_any_user:  # as an image may run as any, only the folder above keeps other people out
            root.chmod(0o700)
            cache.folder.chmod(0o777)
        (cache.folder / _BEING_WRITTEN).touch()
        yield cache
    finally:
        os.close(cache.lock)


def _first_free(root: Path) -> CompileCache:
    slot = 0
    while (lock := try_lock(root / f"{slot}.lock")) is None:
        slot += 1
    return CompileCache(root / str(slot), lock)
