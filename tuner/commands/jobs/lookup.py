"""The current best config of a model on a device, among the jobs that have ended."""

from collections.abc import Iterable

from tuner.commands.jobs.records import Job, StudySummary
from tuner.core.errors import BadInput
from tuner.devices.device import DeviceKind
from tuner.devices.naming import is_called


def current_best(
    jobs: Iterable[Job], model: str, device: str | None, name: str | None, engine: str | None
) -> tuple[Job, StudySummary] | None:
    """The latest. A device that could mean two kinds is refused, so that no script deploys the other's."""
    latest: dict[object, tuple[Job, StudySummary]] = {}
    for job in (job for job in jobs if name in (None, job.name) and engine in (None, job.engine)):
        if job.kind == "retune" and job.state != "done" and engine is None:
            continue  # trying an upgrade must not change what is deployed
        for study in (s for s in job.studies if s.model == model and s.best and not s.exit_status):
            kind = DeviceKind.model_validate(study.device)
            if device is None or device == str(kind) or is_called(kind, device):
                earlier = latest.get(key := (kind.name, round(kind.memory_gib)))
                if not earlier or (earlier[0].ended_at or 0) < (job.ended_at or 0):
                    latest[key] = job, study
    if len(latest) > 1:
        kinds = ", ".join(
            sorted(str(DeviceKind.model_validate(study.device)) for _, study in latest.values())
        )
        raise BadInput(f"it was tuned on several kinds of device. Give one as `device`: {kinds}.")
    return next(iter(latest.values()), None)
