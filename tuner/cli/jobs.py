"""The commands that talk to a service."""

import json
import os
import sys
from collections.abc import Iterator, Sequence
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
    options = {"engine": engine, "trials": trials, "time": time, "check": check, "stored": stored}
    options |= {"accept": accept, "threshold": threshold and str(share(threshold))}
    job, is_new = client.submit(spec, assignments or [], key, **options)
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
    if (remove or older_than) and (not remove or wait or cancel or bool(job_id) == bool(older_than)):
        raise BadInput("--remove takes either a job's id or --older-than, and no other action.")
    client = _client(url)
    if older_than:
        old = client.remove_older_than(older_than)
        kept = f" Kept, since each holds a current best: {', '.join(old.kept)}." * bool(old.kept)
        return show(old.model_dump(), [f"Jobs removed: {len(old.removed)}.{kept}"], as_json)
    if remove and job_id:
        gone = client.job(job_id, remove=True)
        return show(gone.model_dump(mode="json"), [f"Job {gone.id} ({gone.name}) is removed."], as_json)
    found = client.jobs() if job_id is None else [client.job(job_id, cancel=cancel)]
    if wait:
        raise typer.Exit(_wait(client, found[0], out, as_json))
    records = [job.model_dump(mode="json") for job in found]
    if as_json:
        print(json.dumps(records[0] if job_id else records, indent=1))
    else:
        print("\n".join(_job_lines(found)) if found else "There are no jobs.")
    return None


def _job_lines(jobs: Sequence["Job"]) -> Iterator[str]:
    """Oldest first, which is the order that they run in."""
    rows = [["id", "submitted", "state", "name", "model", "engine", ""]]
    for job in reversed(jobs):
        when = f"{datetime.fromtimestamp(job.submitted_at):%b %d %H:%M}"
        name = job.name + " (retune)" * (job.kind == "retune")
        rows.append([job.id, when, job.state, name, ", ".join(job.models), job.engine, job.message])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    for study in jobs[0].studies if len(jobs) == 1 else ():
        yield f"\n{study.model} on {study.device.get('name', 'no device')}: {study.standing}"
        about = {"Best": study.best, "Gain": study.gain}
        yield from (f"{title}: {text}" for title, text in about.items() if text)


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
