"""Folders for what an engine compiles: apart from the user's own, per build, and with one writer each."""

import itertools
import os
import shutil
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import disk_errors
from tuner.core.files import cache_folder, digest, try_lock
from tuner.engines.build import Build

_SUBFOLDERS = {
    "VLLM_CACHE_ROOT": "vllm",
    "TORCHINDUCTOR_CACHE_DIR": "inductor",
    "TRITON_CACHE_DIR": "triton",
    # In a shared folder, a launch waits in silence for another's lock, and is taken to have hung.
    "FLASHINFER_WORKSPACE_BASE": "flashinfer",
}
_BEING_WRITTEN = ".starting"
_QUIET_S = 5.0


@dataclass(frozen=True)
class CompileCache:
    folder: Path
    lock: int

    @property
    def env(self) -> dict[str, str]:
        return {name: str(self.folder / subfolder) for name, subfolder in _SUBFOLDERS.items()}

    def mark_whole(self) -> None:
        """The start is over. An engine killed before that may leave half a file, which fails the next."""
        (self.folder / _BEING_WRITTEN).unlink(missing_ok=True)

    def mark_whole_if_quiet(self) -> None:
        """For an engine that does not say when its start is over."""
        with suppress(OSError):  # a file has gone, so it is still being written
            if all(path.lstat().st_mtime < time.time() - _QUIET_S for path in self.folder.rglob("*")):
                self.mark_whole()


def downloaded_kernels(environ: Mapping[str, str]) -> dict[str, str]:
    """FlashInfer keeps these in its workspace, where a trial would no longer find them."""
    base = environ.get("FLASHINFER_WORKSPACE_BASE") or environ.get("HOME", "/")
    folder = environ.get("FLASHINFER_CUBIN_DIR") or os.path.join(base, ".cache/flashinfer/cubins")
    return {"FLASHINFER_CUBIN_DIR": folder} if os.path.isdir(folder) else {}


@contextmanager
def compile_cache(environ: Mapping[str, str], build: Build) -> Iterator[CompileCache]:
    """The first that is free, so that launches in a row share one and parallel ones never do."""
    root = cache_folder(environ) / "compiled" / digest(build.identity)
    with disk_errors(root, "Set TUNER_CACHE to another folder."):
        root.mkdir(parents=True, exist_ok=True)
        locks = ((root / str(slot), try_lock(root / f"{slot}.lock")) for slot in itertools.count())
        cache = next(CompileCache(folder, lock) for folder, lock in locks if lock is not None)
    try:
        if (cache.folder / _BEING_WRITTEN).exists():
            # What a container wrote as root can't be deleted, but it can be moved out of the way.
            shutil.rmtree(cache.folder.rename(root / f"broken-{uuid.uuid4().hex}"), ignore_errors=True)
        cache.folder.mkdir(exist_ok=True)
        if build.image:  # which may run as any user, so only the folder above keeps other people out
            root.chmod(0o700)
            cache.folder.chmod(0o777)
        (cache.folder / _BEING_WRITTEN).touch()
        yield cache
    finally:
        os.close(cache.lock)
