"""Where one spec's studies live under the output folder, and who may write to them."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

import sqlalchemy as sql

from tuner.core.errors import BadInput, MachineFault, disk_errors
from tuner.core.files import digest, free_bytes, try_lock, write_atomically
from tuner.storage.database import database_errors, database_url
from tuner.storage.store import Store

NEEDED_BYTES = 50 * 2**20
# `status` holds the lock for an instant, to see whether a run does.
_LOCK_PATIENCE_S = 1.0


class Workspace:
    def __init__(self, out: Path, name: str, storage: str | None) -> None:
        self.out, self.name = out, name
        self.trials = out / "trials" / name
        self._lock_file = self.trials / "run.lock"
        self._storage_file = self.trials / "storage.url"
        self._sqlite = self.trials / "study.db"
        remembered = self._storage_file.read_text().strip() if self._storage_file.is_file() else None
        self._chosen = storage or remembered
        default = sql.URL.create("sqlite", database=str(self._sqlite.absolute()))
        self.url = database_url(self._chosen) if self._chosen else default
        # The lock is the whole database's, and `options` may choose a schema of it.
        schema = self.url.normalized_query.get("options", ())
        self._advisory_key = int(digest(["tuner run", name, *schema], 15), 16)

    @property
    def exists(self) -> bool:
        return self.url.get_backend_name() != "sqlite" or os.path.exists(self.url.database or "")

    def reports(self, folder: str) -> Path:
        return self.out / "reports" / self.name / folder

    def new_log(self, study: str, number: int, prefix: str = "") -> Path:
        folder = self.trials / study
        folder.mkdir(parents=True, exist_ok=True)
        path = folder / f"{prefix}{number:03}.log"
        # Another database may have used this folder before.
        return folder / f"{prefix}{number:03}-{time.time_ns()}.log" if path.exists() else path

    @contextmanager
    def reading(self) -> Iterator[Store]:
        with closing(Store(self.url)) as store, database_errors(self.url):
            yield store

    @contextmanager
    def writing(self) -> Iterator[Store]:
        """The store, for one run at a time. The locks go with the process, however it ends."""
        with ExitStack() as stack:
            stack.callback(os.close, self._lock_folder())
            store = stack.enter_context(self.reading())
            if store.is_shared and not self._try_advisory_lock(stack, store, shared=False):
                raise self._refusal("on this database")
            store.set_up()
            if self._chosen:
                query = {key: value for key, value in self.url.query.items() if "password" not in key}
                write_atomically(self._storage_file, str(self.url._replace(password=None).set(query=query)))
            yield store

    def is_running(self, store: Store) -> bool:
        if store.is_shared:
            with ExitStack() as stack:
                return not self._try_advisory_lock(stack, store, shared=True)
        if not self._lock_file.exists():
            return False
        if (lock := try_lock(self._lock_file, shared=True)) is not None:
            os.close(lock)
        return lock is None

    def _lock_folder(self) -> int:
        with disk_errors(self.out, "Choose another with --out.", BadInput):
            for folder in (self.trials, self.out / "reports"):
                folder.mkdir(parents=True, exist_ok=True)
            if (lock := _patiently(lambda: try_lock(self._lock_file))) is None:
                raise self._refusal(f"in {self.out.absolute()}")
        if free_bytes(self.trials) < NEEDED_BYTES:
            os.close(lock)
            raise MachineFault(f"the disk under {self.out} is full. Make room, or choose another with --out.")
        return lock

    def _try_advisory_lock(self, stack: ExitStack, store: Store, *, shared: bool) -> bool:
        connection = store.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
        stack.callback(connection.invalidate)  # back in the pool, it would keep the lock
        attempt = sql.func.pg_try_advisory_lock_shared if shared else sql.func.pg_try_advisory_lock
        query = sql.select(attempt(self._advisory_key))
        if shared:
            return bool(connection.scalar(query))
        return bool(_patiently(lambda: connection.scalar(query) or None))

    def _refusal(self, where: str) -> BadInput:
        advice = "Follow it with `tuner status`, or give this run another name or --out."
        return BadInput(f"'{self.name}' is already running {where}.", advice)


def _patiently(take_lock: Callable[[], int | None]) -> int | None:
    deadline = time.monotonic() + _LOCK_PATIENCE_S
    while (lock := take_lock()) is None and time.monotonic() < deadline:
        time.sleep(0.05)
    return lock
