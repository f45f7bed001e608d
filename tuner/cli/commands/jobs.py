"""`tuner jobs`."""

import os
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.options import (
    LOCAL_SERVICE,
    AsJson,
    Out,
    Url,
    Wait,
    option,
    say,
    show,
)
from tuner.core.errors import BadInput

if TYPE_CHECKING:
    from tuner.jobs.client import ServiceClient
    from tuner.jobs.records import Job


def jobs(
    job_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Or its start. Default: all.")] = None,
    wait: Wait = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop it. Its files are kept.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove it, with its files.")] = False,
    force: Annotated[bool, typer.Option("--force", help="With --remove, even a current best.")] = False,
    older_than: Annotated[
        str | None, option("30d", "With --remove, all jobs that ended so long ago.")
    ] = None,
    url: Url = LOCAL_SERVICE,
    out: Out = Path(),
    as_json: AsJson = False,
) -> None:
    """List a service's jobs, or follow, cancel or remove one."""
    if job_id is None and (wait or cancel):
        raise BadInput("--wait and --cancel need a job's id. `tuner jobs` lists them.")
    if remove or older_than:
        names_one_thing = bool(job_id) != bool(older_than)
        if not (remove and names_one_thing) or wait or cancel:
            raise BadInput("--remove takes either a job's id or --older-than, and no other action.")
    if force and not (remove and job_id):
        raise BadInput("--force goes with --remove and a job's id.")
    client = service_at(url)
    if older_than:
        _remove_older(client, older_than, as_json)
    elif job_id is None:
        found = client.jobs()
        show([job.model_dump(mode="json") for job in found], _job_lines(found), as_json)
    elif remove:
        job = client.job(job_id, remove=True, force=force)
        show(job.model_dump(mode="json"), [f"Job {job.id} ({job.name}) is removed."], as_json)
    else:
        job = client.job(job_id, cancel=cancel)
        if wait:
            raise typer.Exit(_wait(client, job, out, as_json))
        show(job.model_dump(mode="json"), _job_lines([job]), as_json)


def _remove_older(client: "ServiceClient", age: str, as_json: bool) -> None:
    old = client.remove_older_than(age)
    line = f"Jobs removed: {len(old.removed)}."
    if old.kept:
        line += f" Kept, since each holds a current best: {', '.join(old.kept)}."
    show(old.model_dump(), [line], as_json)


def _job_lines(jobs: Sequence["Job"]) -> list[str]:
    """Oldest first, which is the order that they run in. A single job is shown with its studies."""
    from tuner.report.tables import table

    if not jobs:
        return ["There are no jobs."]
    rows = [["id", "submitted", "state", "name", "model", "engine", ""]]
    for job in reversed(jobs):
        when = f"{datetime.fromtimestamp(job.submitted_at):%b %d %H:%M}"
        name = f"{job.name} (retune)" if job.kind == "retune" else job.name
        rows.append([job.id, when, job.state, name, ", ".join(job.models), job.engine, job.message])
    lines = table(rows, justify="left")
    if len(jobs) == 1:
        for study in jobs[0].studies:
            lines += ["", f"{study.model} on {study.device.get('name', 'no device')}: {study.standing}"]
            about = {"Best": study.best, "Gain": study.gain}
            lines += [f"{title}: {text}" for title, text in about.items() if text]
    return lines


def _wait(client: "ServiceClient", job: "Job", out: Path, as_json: bool) -> int:
    """Returns the job's exit status."""
    from tuner.cli.summaries import Summaries
    from tuner.report.terminal import print_closing
    from tuner.results.fleet import Fleet, FleetRow

    job, results, retunings = client.wait_for(job, out)
    if as_json:
        print(job.model_dump_json(indent=1))
    elif results and job.kind == "tune":
        print_closing(results, can_resume=False)
    for retuning in retunings:
        found = Fleet(results=[FleetRow.of(retuning.folder or "", None, retuning)])
        if not as_json:
            Summaries().show(found, is_a_fleet=False, as_json=False)
        Summaries().write(found, is_a_fleet=False)
    if job.state != "done":
        say(job.headline)
    return job.exit_status or 0


def service_at(url: str) -> "ServiceClient":
    from tuner.jobs.client import ServiceClient

    if not (token := os.environ.get("TUNER_TOKEN", "").strip()):
        raise BadInput("export TUNER_TOKEN first. A service that made its own keeps it in service/token.")
    return ServiceClient(url, token, say)
