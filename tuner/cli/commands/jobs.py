"""`tuner submit` and `tuner jobs`, which talk to a service."""

import os
import sys
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.options import PORT, AsJson, Assignments, Out, option, share, show
from tuner.core.errors import BadInput

if TYPE_CHECKING:
    from tuner.jobs.client import ServiceClient
    from tuner.jobs.records import Job

_URL = f"http://127.0.0.1:{PORT}"
Url = Annotated[str, option("URL", "The service.", "--url", envvar="TUNER_URL")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it, fetch its files, and exit as it did.")]


def submit(
    spec: Annotated[str, typer.Argument(help="A spec's file or shipped name, or a result.json to retune.")],
    wait: Wait = False,
    engine: Annotated[str | None, option("NAME", "One of the service's, in place of the spec's own.")] = None,
    trials: Annotated[str | None, option("N", "Launches per study.")] = None,
    time: Annotated[str | None, option("8h", "How long the job may work.")] = None,
    assignments: Assignments = None,
    check: Annotated[bool, typer.Option("--check", help="In a retune, only judge.")] = False,
    stored: Annotated[bool, typer.Option("--stored", help="In a retune, don't run the old engine.")] = False,
    accept: Annotated[bool, typer.Option("--accept", help="In a retune, accept a regression.")] = False,
    threshold: Annotated[str | None, option("5%", "In a retune, the loss that counts.")] = None,
    key: Annotated[str | None, option("TEXT", "Submitted twice, it is one job.")] = None,
    url: Url = _URL,
    out: Out = Path(),
    as_json: AsJson = False,
) -> None:
    """Give a job to a service, and print its id. The token is TUNER_TOKEN."""
    client = _client(url)
    job, is_new = client.submit(
        spec,
        assignments or [],
        key,
        engine=engine,
        trials=trials,
        time=time,
        check=check,
        stored=stored,
        accept=accept,
        threshold=str(share(threshold)) if threshold else None,
    )
    if key and not is_new:
        _say(f"That key was submitted before, so nothing new is queued. Its job is {job.state}.")
    if not wait:
        print(job.model_dump_json(indent=1) if as_json else job.id)
        raise typer.Exit(job.exit_status or 0)
    _say(f"job {job.id}")
    raise typer.Exit(_wait(client, job, out, as_json, spec))


def jobs(
    job_id: Annotated[str | None, typer.Argument(metavar="[ID]", help="Or its start. Default: all.")] = None,
    wait: Wait = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop it. Its files are kept.")] = False,
    remove: Annotated[bool, typer.Option("--remove", help="Remove it, with its files.")] = False,
    older_than: Annotated[
        str | None, option("30d", "With --remove, all jobs that ended so long ago.")
    ] = None,
    url: Url = _URL,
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
    client = _client(url)
    if older_than:
        _remove_older(client, older_than, as_json)
    elif job_id is None:
        found = client.jobs()
        show([job.model_dump(mode="json") for job in found], _job_lines(found), as_json)
    elif remove:
        job = client.job(job_id, remove=True)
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


def _wait(client: "ServiceClient", job: "Job", out: Path, as_json: bool, source: str | None = None) -> int:
    """Returns the job's exit status."""
    from tuner.report.retune import copy_summaries
    from tuner.report.terminal import print_results, print_retuning

    job, results, retunings = client.wait_for(job, out, source)
    for found in retunings:
        copy_summaries(found)
        if not as_json:
            print_retuning(found, as_json=False)
    if as_json:
        print(job.model_dump_json(indent=1))
    elif results and job.kind == "tune":
        print_results(results, as_json=False, can_resume=False)
    if job.state != "done":
        _say(job.headline)
    return job.exit_status or 0


def _client(url: str) -> "ServiceClient":
    from tuner.jobs.client import ServiceClient

    if not (token := os.environ.get("TUNER_TOKEN", "").strip()):
        raise BadInput("export TUNER_TOKEN first. A service that made its own keeps it in service/token.")
    return ServiceClient(url, token, _say)


def _say(line: str) -> None:
    print(line, file=sys.stderr)
