"""All that is known of a queue of format 1."""

from collections.abc import Callable
from typing import Any

import sqlalchemy as sql

from tuner.core.errors import TunerError
from tuner.jobs.needs import retuned_digest
from tuner.jobs.records import Job, Refused, StudySummary, Submission
from tuner.jobs.summaries import ranked_fields
from tuner.results.result import Result
from tuner.storage.database import read_record

_FORMAT = sql.table("tuner_queue_format", sql.column("version"))
_JOBS = sql.table("tuner_jobs", sql.column("number"), sql.column("record"), sql.column("submission"))


def migrate(connection: sql.Connection) -> None:
    """In format 2, each retune says which config it checked."""
    if connection.scalar(sql.select(sql.func.max(_FORMAT.c.version))) != 1:
        return
    for number, record in connection.execute(sql.select(_JOBS.c.number, _JOBS.c.record)).all():
        job = read_record(Job, record)
        if job.kind == "retune":
            text = connection.execute(sql.select(_JOBS.c.submission).filter_by(number=number)).scalar_one()
            job = job.model_copy(update={"retuned_digest": retuned_digest(read_record(Submission, text))})
            connection.execute(_JOBS.update().filter_by(number=number).values(record=job.model_dump_json()))
    connection.execute(_FORMAT.update().values(version=2))


class OldSummaries:
    """A job that ended in format 1 has what its studies are ranked by only in its files."""

    def __init__(self, result_of: Callable[[Job, StudySummary], Result]) -> None:
        self._result_of = result_of
        self._read: dict[tuple[str, int], dict[str, Any]] = {}

    def completed(self, job: Job) -> Job:
        """With the summaries that it would have in today's format."""
        studies = [
            study.model_copy(update=self._lacking(job, place, study)) if _is_old(study) else study
            for place, study in enumerate(job.studies)
        ]
        return job.model_copy(update={"studies": studies})

    def _lacking(self, job: Job, place: int, study: StudySummary) -> dict[str, Any]:
        if (job.id, place) not in self._read:
            try:
                self._read[job.id, place] = ranked_fields(self._result_of(job, study))
            except TunerError as error:
                if isinstance(error, Refused) and error.kind == "removed":
                    return {"best": None}  # its config went with its files
                return {"workload_digest": ""}  # its needs are unknown while its result can't be read
        return self._read[job.id, place]


def _is_old(study: StudySummary) -> bool:
    return study.has_config and not (study.workload_digest and study.merits)
