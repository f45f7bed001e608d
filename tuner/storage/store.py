"""The record of studies and their launches, in the same database as Optuna's tables."""

import os
import sqlite3
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import TypeVar

import sqlalchemy as sql
from optuna.exceptions import StorageInternalError
from optuna.storages import RDBStorage

from tuner.core.errors import BadInput, MachineFault
from tuner.core.record import Record
from tuner.core.records import Launch, Stop
from tuner.core.secrets import without_passwords

FORMAT = 2
_TABLES = sql.MetaData()
_FORMAT = sql.Table("tuner_format", _TABLES, sql.Column("version", sql.Integer, primary_key=True))
_STUDIES = sql.Table(
    "tuner_studies",
    _TABLES,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("name", sql.String(255), nullable=False),
    sql.Column("fingerprint", sql.String(64), nullable=False),
    sql.Column("opened_at", sql.Double, nullable=False),
    sql.Column("definition", sql.Text, nullable=False),
    sql.Column("stop", sql.Text),
    sql.UniqueConstraint("name", "fingerprint"),
)
_LAUNCHES = sql.Table(
    "tuner_launches",
    _TABLES,
    sql.Column("study_id", sql.ForeignKey("tuner_studies.id"), primary_key=True),
    sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("record", sql.Text, nullable=False),
)
_SET_UP_LOCK = 0x74756E6572
_RESTORE = "Restore it from a backup, or move it away to start afresh. Exported files still work without it."
_Stored = TypeVar("_Stored", bound=Record)


class _Damaged(sql.exc.SQLAlchemyError):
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
        if type(cause) in (_Damaged, sqlite3.DatabaseError):  # the latter's subclasses are other faults
            raise MachineFault(f"the database {where} is damaged: {said}.", _RESTORE) from None
        raise MachineFault(f"the database {where} failed: {said}") from None


def read_record(kind: type[_Stored], text: str) -> _Stored:
    try:
        return kind.model_validate_json(text)
    except ValueError:
        raise _Damaged("one of its records can't be read") from None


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
            raise _Damaged("its end is missing, as after a copy that was cut short")
    version = connection.scalar(sql.select(sql.func.max(table.c.version)))
    if version is not None and version > newest:
        raise BadInput(f"the {what} has format {version}, and this tuner reads up to {newest}. Upgrade it.")
    return version is not None


class Store(Database):
    def __init__(self, url: sql.URL) -> None:
        super().__init__(url, connect_s=10, lock_s=60)

    @cached_property
    def optuna(self) -> RDBStorage:
        return RDBStorage(self.url.render_as_string(hide_password=False), engine_kwargs=self._options)

    def close(self) -> None:
        if "optuna" in self.__dict__:
            self.optuna.remove_session()
            self.optuna.engine.dispose()
        self.engine.dispose()

    def set_up(self) -> None:
        with self.engine.begin() as connection:
            if self.is_shared:  # two first runs must not both make the tables
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_SET_UP_LOCK)))
            if not self._is_set_up(connection):
                _TABLES.create_all(connection)
            # The records of format 1 are read as they are. An older tuner must not read those that follow.
            if connection.scalar(sql.select(sql.func.max(_FORMAT.c.version))) != FORMAT:
                connection.execute(_FORMAT.insert().values(version=FORMAT))
            if self.is_shared:
                _ = self.optuna

    def open_study(
        self, name: str, fingerprint: str, definition: Record
    ) -> tuple[int, Stop | None, list[Launch]]:
        """Finds or adds the study, and makes it the latest of its model and device."""
        key = {"name": name, "fingerprint": fingerprint}
        values = {"definition": definition.model_dump_json(), "opened_at": time.time()}
        with self.engine.begin() as connection:
            if not connection.execute(_STUDIES.update().filter_by(**key).values(values)).rowcount:
                connection.execute(_STUDIES.insert().values(key | values))
            row = connection.execute(_STUDIES.select().filter_by(**key)).one()
            return row.id, _stop(row.stop), self._launches(connection, row.id)

    def save_launch(self, study_id: int, launch: Launch) -> None:
        key, values = {"study_id": study_id, "number": launch.number}, {"record": launch.model_dump_json()}
        with self.engine.begin() as connection:
            if not connection.execute(_LAUNCHES.update().filter_by(**key).values(values)).rowcount:
                connection.execute(_LAUNCHES.insert().values({**key, **values}))

    def save_stop(self, study_id: int, stop: Stop | None) -> None:
        with self.engine.begin() as connection:
            text = stop.model_dump_json() if stop else None
            connection.execute(_STUDIES.update().filter_by(id=study_id).values(stop=text))

    def names(self) -> list[str]:
        with self.engine.connect() as connection:
            query = sql.select(_STUDIES.c.name).distinct().order_by(_STUDIES.c.name)
            return list(connection.scalars(query)) if self._is_set_up(connection) else []

    def studies(self, name: str) -> list[tuple[str, Stop | None, list[Launch]]]:
        """Oldest first, each with its definition as JSON."""
        with self.engine.connect() as connection:
            query = _STUDIES.select().filter_by(name=name).order_by(_STUDIES.c.opened_at)
            rows = connection.execute(query).all() if self._is_set_up(connection) else []
            return [(row.definition, _stop(row.stop), self._launches(connection, row.id)) for row in rows]

    def _launches(self, connection: sql.Connection, study_id: int) -> list[Launch]:
        query = sql.select(_LAUNCHES.c.record).filter_by(study_id=study_id).order_by(_LAUNCHES.c.number)
        return [read_record(Launch, record) for record in connection.scalars(query)]

    def _is_set_up(self, connection: sql.Connection) -> bool:
        return has_format(connection, _FORMAT, FORMAT, "database")


def _stop(text: str | None) -> Stop | None:
    return read_record(Stop, text) if text else None
