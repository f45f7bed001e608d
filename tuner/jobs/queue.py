"""The jobs and their order, in SQLite or PostgreSQL. A change is on disk before it is reported."""

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

import sqlalchemy as sql

from tuner.core.errors import BadInput, MachineFault
from tuner.core.files import digest
from tuner.jobs.migrations import migrate
from tuner.jobs.needs import retuned_digest
from tuner.jobs.records import ID_LENGTH, Job, JobState, Refused, Submission
from tuner.storage.database import Database, database_errors, has_format, read_record

FORMAT = 2
_TABLES = sql.MetaData()
_FORMAT = sql.Table("tuner_queue_format", _TABLES, sql.Column("version", sql.Integer, primary_key=True))
_JOBS = sql.Table(
    "tuner_jobs",
    _TABLES,
    sql.Column("number", sql.Integer, primary_key=True),
    sql.Column("id", sql.String(32), nullable=False, unique=True),
    sql.Column("state", sql.String(16), nullable=False, index=True),
    sql.Column("key_digest", sql.String(64), unique=True),
    sql.Column("is_unannounced", sql.Boolean, nullable=False, default=False, index=True),
    sql.Column("record", sql.Text, nullable=False),
    sql.Column("submission", sql.Text, nullable=False),
)
_SERVICE_LOCK = 0x74756E657271
_PATIENCE_S = 5
_PAGE = 100


class Queue(Database):
    def __init__(self, url: sql.URL) -> None:
        super().__init__(url, connect_s=_PATIENCE_S, lock_s=_PATIENCE_S)
        self._writing = threading.Lock()  # one service owns a queue, so this orders all changes
        self._claiming = threading.Lock()
        self._claim: sql.Connection | None = None

    def open(self) -> None:
        if not self._has_claim():
            raise BadInput("another service is using this database. Give each its own.")
        with self._transaction() as connection:
            if has_format(connection, _FORMAT, FORMAT, "queue"):
                migrate(connection)
            else:
                _TABLES.create_all(connection)
                connection.execute(_FORMAT.insert().values(version=FORMAT))

    def keep_claim(self) -> None:
        """PostgreSQL drops the lock with its connection, as when it restarts."""
        if not self._has_claim():
            raise MachineFault("another service has taken this database. Give each its own.")

    def _has_claim(self) -> bool:
        if not self.is_shared:
            return True
        with self._claiming, database_errors(self.url):
            if self._claim:
                with contextlib.suppress(sql.exc.SQLAlchemyError):
                    return bool(self._claim.scalar(sql.select(1)))
                self._claim.invalidate()
            self._claim = None
            connection = self.engine.connect().execution_options(isolation_level="AUTOCOMMIT")
            if connection.scalar(sql.select(sql.func.pg_try_advisory_lock(_SERVICE_LOCK))):
                self._claim = connection
            else:
                connection.close()
            return self._claim is not None

    def close(self) -> None:
        if self._claim:
            self._claim.invalidate()
        self.engine.dispose()

    def add(
        self,
        submission: Submission,
        key: str | None,
        limit: int,
        furnish: Callable[[str], None] = lambda job_id: None,
    ) -> tuple[Job, bool]:
        """The job, and whether it is new. `furnish` gives a new one its files, before it can start."""
        hashed = digest(key, 64) if key else None
        with self._change() as connection:
            same_key = sql.select(_JOBS.c.record, _JOBS.c.submission).filter_by(key_digest=hashed)
            if key and (row := connection.execute(same_key).first()):
                job = read_record(Job, row.record)
                if read_record(Submission, row.submission) != submission:
                    raise Refused("conflict", f"that idempotency key belongs to another job, {job.id}.")
                return job, False
            queued = sql.select(sql.func.count()).select_from(_JOBS).filter_by(state="queued")
            if (count := connection.scalar(queued) or 0) >= limit:
                raise Refused("queue_full", f"the queue is full ({count} jobs). Try later, or cancel one.")
            about = submission.model_dump(include={"kind", "name", "models", "engine"})
            about["retuned_digest"] = retuned_digest(submission)
            job = Job(id=secrets.token_hex(ID_LENGTH // 2), submitted_at=time.time(), **about)
            texts = {"record": job.model_dump_json(), "submission": submission.model_dump_json()}
            connection.execute(_JOBS.insert().values(id=job.id, state="queued", key_digest=hashed, **texts))
            furnish(job.id)
            return job, True

    def get(self, job_id: str) -> Job | None:
        return next(self._where(_JOBS.c.id == job_id), None)

    def submission(self, job_id: str) -> Submission:
        with self._transaction() as connection:
            text = connection.execute(sql.select(_JOBS.c.submission).filter_by(id=job_id)).scalar_one()
            return read_record(Submission, text)

    def newest_first(self, *states: JobState) -> Iterator[Job]:
        return self._where(_JOBS.c.state.in_(states) if states else sql.true())

    def in_turn(self) -> list[Job]:
        """Those that have not ended, in the order that they run in: the first submitted goes first."""
        return list(self.newest_first("queued", "running"))[::-1]

    def unannounced(self) -> list[Job]:
        return list(self._where(_JOBS.c.is_unannounced.is_(True)))[::-1]

    def change(self, job_id: str, changes: Callable[[Job], dict[str, Any]], *, announce: bool = False) -> Job:
        """`changes` sees the job as it is stored. With `announce`, an ending is owed to the webhook."""
        with self._change() as connection:
            text = connection.execute(sql.select(_JOBS.c.record).filter_by(id=job_id)).scalar_one()
            before = read_record(Job, text)
            job = before.model_copy(update=changes(before))
            values: dict[str, Any] = {"state": job.state, "record": job.model_dump_json()}
            if announce and job.ended_at and not before.ended_at:
                values["is_unannounced"] = True
            connection.execute(_JOBS.update().filter_by(id=job_id).values(values))
            return job

    def mark_announced(self, job_id: str) -> None:
        with self._change() as connection:
            connection.execute(_JOBS.update().filter_by(id=job_id).values(is_unannounced=False))

    def remove(self, job_id: str) -> None:
        with self._change() as connection:
            if self.is_shared:
                connection.execute(sql.schema.DropSchema(f"job_{job_id}", cascade=True, if_exists=True))
            connection.execute(_JOBS.delete().filter_by(id=job_id))

    def storage_for(self, job_id: str, *, create: bool = False) -> str | None:
        """Where its studies are. On PostgreSQL each job has a schema, so that like specs stay apart."""
        if not self.is_shared:
            return None
        schema = f"job_{job_id}"
        if create:
            with self._transaction() as connection:
                connection.execute(sql.schema.CreateSchema(schema, if_not_exists=True))
        options = " ".join([*self.url.normalized_query.get("options", ()), f"-csearch_path={schema}"])
        return self.url.update_query_dict({"options": options}).render_as_string(hide_password=False)

    def _where(self, condition: sql.ColumnElement[bool]) -> Iterator[Job]:
        query = sql.select(_JOBS.c.number, _JOBS.c.record).where(condition).order_by(_JOBS.c.number.desc())
        page = query
        while True:
            with self._transaction() as connection:
                rows = connection.execute(page.limit(_PAGE)).all()
                jobs = [read_record(Job, row.record) for row in rows]
            yield from jobs
            if len(rows) < _PAGE:
                return
            page = query.where(_JOBS.c.number < rows[-1].number)

    @contextlib.contextmanager
    def _change(self) -> Iterator[sql.Connection]:
        self.keep_claim()
        with self._writing, self._transaction() as connection:
            yield connection

    @contextlib.contextmanager
    def _transaction(self) -> Iterator[sql.Connection]:
        with database_errors(self.url), self.engine.begin() as connection:
            yield connection
