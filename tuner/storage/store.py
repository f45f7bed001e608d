"""The record of studies and their launches, in the same database as Optuna's tables."""

import json
import time
from functools import cached_property
from typing import Any

import sqlalchemy as sql
from optuna.storages import RDBStorage

from tuner.core.decision import ConfirmationRecord
from tuner.core.launch import Launch, Stop
from tuner.core.record import Record
from tuner.core.skipped import Skipped
from tuner.storage.database import Database, has_format, unreadable_as_damage
from tuner.storage.definition import FORMAT, StoredStudy, StudyDefinition
from tuner.storage.migrations import format_1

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
_CONFIRMATIONS = sql.Table(
    "tuner_confirmations",
    _TABLES,
    sql.Column("study_id", sql.ForeignKey("tuner_studies.id"), primary_key=True),
    sql.Column("id", sql.String(64), primary_key=True),
    sql.Column("record", sql.Text, nullable=False),
)
_SKIPPED = sql.Table(
    "tuner_skipped",
    _TABLES,
    sql.Column("study_id", sql.ForeignKey("tuner_studies.id"), primary_key=True),
    sql.Column("number", sql.Integer, primary_key=True, autoincrement=False),
    sql.Column("record", sql.Text, nullable=False),
)
_SET_UP_LOCK = 0x74756E6572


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
            self._is_set_up(connection)  # which refuses a newer format
            _TABLES.create_all(connection)
            # Each study is migrated as it is opened. From now on, an older tuner must keep out.
            if connection.scalar(sql.select(sql.func.max(_FORMAT.c.version))) != FORMAT:
                connection.execute(_FORMAT.insert().values(version=FORMAT))
            if self.is_shared:
                _ = self.optuna

    def open_study(self, definition: StudyDefinition) -> tuple[int, StoredStudy]:
        """Finds or adds the study, and makes it the latest of its model and device. Returns its id too."""
        key = {"name": definition.name, "fingerprint": definition.fingerprint}
        values = {"definition": definition.model_dump_json(), "opened_at": time.time()}
        with self.engine.begin() as connection:
            row = connection.execute(_STUDIES.select().filter_by(**key)).one_or_none()
            if row is None:
                added = connection.execute(_STUDIES.insert().values(key | values).returning(_STUDIES.c.id))
                return added.scalar_one(), StoredStudy(definition, None, [])
            stored = self._study(connection, row)
            if _is_outdated(row):
                for launch in stored.launches:
                    _save(connection, _LAUNCHES, launch, study_id=row.id, number=launch.number)
                for record in stored.confirmations:
                    _save(connection, _CONFIRMATIONS, record, study_id=row.id, id=record.id)
            connection.execute(_STUDIES.update().filter_by(**key).values(values))
            return row.id, stored._replace(definition=definition)

    def save_launch(self, study_id: int, launch: Launch) -> None:
        with self.engine.begin() as connection:
            _save(connection, _LAUNCHES, launch, study_id=study_id, number=launch.number)

    def save_confirmation(self, study_id: int, record: ConfirmationRecord) -> None:
        with self.engine.begin() as connection:
            _save(connection, _CONFIRMATIONS, record, study_id=study_id, id=record.id)

    def save_skipped(self, study_id: int, number: int, skipped: Skipped) -> None:
        with self.engine.begin() as connection:
            _save(connection, _SKIPPED, skipped, study_id=study_id, number=number)

    def save_stop(self, study_id: int, stop: Stop | None) -> None:
        with self.engine.begin() as connection:
            text = stop.model_dump_json() if stop else None
            connection.execute(_STUDIES.update().filter_by(id=study_id).values(stop=text))

    def names(self) -> list[str]:
        with self.engine.connect() as connection:
            query = sql.select(_STUDIES.c.name).distinct().order_by(_STUDIES.c.name)
            return list(connection.scalars(query)) if self._is_set_up(connection) else []

    def studies(self, name: str) -> list[StoredStudy]:
        """Oldest first. Reading changes nothing in the database, whatever its format."""
        with self.engine.connect() as connection:
            query = _STUDIES.select().filter_by(name=name).order_by(_STUDIES.c.opened_at)
            rows = connection.execute(query).all() if self._is_set_up(connection) else []
            return [self._study(connection, row) for row in rows]

    def _study(self, connection: sql.Connection, row: sql.Row[Any]) -> StoredStudy:
        query = sql.select(_LAUNCHES.c.record).filter_by(study_id=row.id).order_by(_LAUNCHES.c.number)
        launches = connection.scalars(query).all()
        with unreadable_as_damage():
            stop = Stop.model_validate_json(row.stop) if row.stop else None
            if _is_outdated(row):
                study = format_1.migrated(json.loads(row.definition), stop, list(map(json.loads, launches)))
            else:
                records = connection.scalars(
                    sql.select(_CONFIRMATIONS.c.record).filter_by(study_id=row.id)
                ).all()
                skipped = sql.select(_SKIPPED.c.record).filter_by(study_id=row.id).order_by(_SKIPPED.c.number)
                study = StoredStudy(
                    StudyDefinition.model_validate_json(row.definition),
                    stop,
                    [Launch.model_validate_json(each) for each in launches],
                    [ConfirmationRecord.model_validate_json(each) for each in records],
                    tuple(map(Skipped.model_validate_json, connection.scalars(skipped))),
                )
        return study._replace(
            definition=study.definition.model_copy(update={"stored_fingerprint": row.fingerprint})
        )

    def _is_set_up(self, connection: sql.Connection) -> bool:
        return has_format(connection, _FORMAT, FORMAT, "database")


def _is_outdated(row: sql.Row[Any]) -> bool:
    return "format" not in json.loads(row.definition)


def _save(connection: sql.Connection, table: sql.Table, record: Record, **key: object) -> None:
    values = {"record": record.model_dump_json()}
    if not connection.execute(table.update().filter_by(**key).values(values)).rowcount:
        connection.execute(table.insert().values(key | values))
