"""What a cancelled job's studies say. Its process only knew that it was stopped, and would resume."""

import contextlib
from typing import Any

from tuner.api.results import load_result
from tuner.core.errors import INTERRUPTED, TunerError
from tuner.core.launch import Stop
from tuner.jobs.folders import JobFolder
from tuner.jobs.records import UNFINISHED, Job
from tuner.report.study_files import write_exports
from tuner.results.result import Result


def as_cancelled(result: Result) -> Result:
    """A study that had ended stays as it is. One whose time was up was only paused, by the window."""
    has_ended = result.stop and result.stop.reason not in ("interrupted", "faults", "time")
    stop = Stop(reason="interrupted", message="its job was cancelled", is_final=True)
    return result if has_ended else result.with_stop(stop)


def cancel_studies(job: Job, folder: JobFolder) -> dict[str, Any]:
    """Writes each study's files as cancelled, and returns the changes that make the job agree with them."""
    verdicts: dict[str | None, str] = {}
    for path in folder.path.glob("reports/*/*/result.json"):
        with contextlib.suppress(TunerError, OSError):
            result = as_cancelled(load_result(path))
            verdicts[str(path.parent.relative_to(folder.path))] = result.verdict
            write_exports(path.parent, result)
    studies = []
    for study in job.studies:
        # Without a result, nothing shows that its search had ended.
        if study.verdict == "keep_baseline" and verdicts.get(study.folder, UNFINISHED) == UNFINISHED:
            study = study.model_copy(update={"verdict": UNFINISHED, "exit_status": INTERRUPTED})
        studies.append(study)
    is_unfinished = job.kind == "tune" and any(study.verdict == UNFINISHED for study in studies)
    return {"studies": studies, "verdict": UNFINISHED if is_unfinished else job.verdict}
