"""A connection to SQLite or PostgreSQL, and what its errors mean."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TypeVar

import sqlalchemy as sql
from optuna.exceptions import StorageInternalError

from tuner.core.errors import BadInput, MachineFault
from tuner.core.record import Record
from tuner.core.secrets import without_passwords

_RESTORE = "Restore it from a backup, or move it away to start afresh. Exported files still work without it."
_Stored = TypeVar("_Stored", bound=Record)


class Damaged(sql.exc.SQLAlchemyError):
    """Damage that the database itself does not notice."""


def database_url(typed: str) -> sql.URL:
    try:
        url = sql.make_url(typed)
    except (sql.exc.ArgumentError, ValueError):
        raise BadInput("--storage: expected a URL such as postgresql://user@host/database.") from None
    if url.drivername in ("postgres", "postgresql"):
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() == "sqlite" and url.database not in (None, "", ":memory:"):
        return url.set(database=os.path.abspath(url.database or ""))
    if url.get_backend_name() != "postgresql":
        raise BadInput("--storage: expected postgresql://user@host/database, or sqlite:///FILE.")
    return url


@contextmanager
def database_errors(url: sql.URL) -> Iterator[None]:
    try:
        yield
    except (sql.exc.SQLAlchemyError, StorageInternalError) as error:
        cause = getattr(error, "orig", None) or error.__cause__ or error
        said = without_passwords(" ".join(str(cause).split()))[:400]
        where = url.database if url.get_backend_name() == "sqlite" else url.set(query={})
        if type(cause) in (Damaged, sqlite3.DatabaseError):  # the latter's subclasses are other faults
            raise MachineFault(f"the database {where} is damaged: {said}.", _RESTORE) from None
        raise MachineFault(f"the database {where} failed: {said}") from None


@contextmanager
def unreadable_as_damage() -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError):
        raise Damaged("one of its records can't be read") from None


def read_record(kind: type[_Stored], text: str) -> _Stored:
    with unreadable_as_damage():
        return kind.model_validate_json(text)


class Database:
    def __init__(self, url: sql.URL, *, connect_s: int, lock_s: int) -> None:
        self.url, self.is_shared = url, url.get_backend_name() == "postgresql"
        waiting = {"connect_timeout": connect_s} if self.is_shared else {"timeout": lock_s}
        # A connection may sit idle through an hour-long trial.
        self._options = {"pool_pre_ping": True, "connect_args": waiting}
        try:
            self.engine = sql.create_engine(url, **self._options)
        except ImportError:
            raise BadInput("PostgreSQL needs its driver: pip install 'psycopg[binary]'") from None


def has_format(connection: sql.Connection, table: sql.Table, newest: int, what: str) -> bool:
    """False where it is still to be set up. One that is newer than `newest` is refused."""
    if not sql.inspect(connection).has_table(table.name):
        return False
    # SQLite reads the missing end of a page as zeros, and so would lose rows in silence.
    if connection.dialect.name == "sqlite":
        page_size = connection.exec_driver_sql("PRAGMA page_size").scalar_one()
        if os.path.getsize(connection.engine.url.database or "") % page_size:
            raise Damaged("its end is missing, as after a copy that was cut short")
    version = connection.scalar(sql.select(sql.func.max(table.c.version)))
    if version is not None and version > newest:
        raise BadInput(f"the {what} has format {version}, and this tuner reads up to {newest}. Upgrade it.")
    return version is not None
