"""`tuner submit`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tuner.cli.commands.jobs import service_at
from tuner.cli.options import (
    LOCAL_SERVICE,
    AsJson,
    Assignments,
    Junit,
    Out,
    Save,
    Summary,
    Url,
    Wait,
    option,
    say,
    share,
    show,
)
from tuner.core.errors import BadInput

if TYPE_CHECKING:
    from tuner.cli.summaries import Summaries
    from tuner.jobs.batch import Batch, Submitted


def submit(
    paths: Annotated[
        list[str], typer.Argument(metavar="PATH...", help="Specs, or result.json files or folders to retune.")
    ],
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
    summary: Summary = None,
    junit: Junit = None,
    save: Save = None,
    url: Url = LOCAL_SERVICE,
    out: Out = Path(),
    as_json: AsJson = False,
) -> None:
    """Give jobs to a service, with their files, and print their ids. The token is TUNER_TOKEN."""
    from tuner.cli.summaries import Summaries
    from tuner.jobs.batch import Batch

    summaries, batch = Summaries(summary, junit, save), Batch(service_at(url), paths)
    if any(summaries) and not (wait and batch.is_of_retunes):
        raise BadInput("--summary, --junit and --save are for retunes, and need --wait.")
    summaries.clear()
    batch.submit(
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
    _say_what_was_queued(batch, is_keyed=bool(key), wait=wait)
    status = None
    if wait:
        batch.wait(out)
        status = _show_endings(batch, summaries, as_json)
    found = [each.job for each in batch.members if each.job]
    if as_json:
        records = [job.model_dump(mode="json") for job in found]
        show(records if batch.is_several else records[0], [], as_json)
    elif not wait:
        print("\n".join(job.id for job in found))
    raise typer.Exit(status or batch.exit_status)


def _say_what_was_queued(batch: "Batch", *, is_keyed: bool, wait: bool) -> None:
    for each in batch.members:
        about = f"{each.source}: " if batch.is_several else ""
        if each.error and not batch.is_several:
            raise each.error
        if each.error:
            say(f"error: {_with_its_source(each)}")
        elif each.job and is_keyed and not each.is_new:
            say(f"{about}That key was submitted before, so nothing is queued. Its job is {each.job.state}.")
        if each.job and wait:
            say(f"{about}job {each.job.id}")


def _show_endings(batch: "Batch", summaries: "Summaries", as_json: bool) -> int | None:
    """Returns the exit status, where summaries were to be written."""
    from tuner.report.terminal import print_closing

    for each in batch.members:
        if each.error and not batch.is_several:
            raise each.error
        if each.job and (each.error or each.job.state != "done"):
            say(f"error: {_with_its_source(each)}" if each.error else each.job.headline)
    if batch.is_of_retunes:
        found = batch.as_fleet()
        is_a_fleet = batch.is_several or found.results[0].retuning is None
        if not as_json and (batch.is_several or not is_a_fleet):
            summaries.show(found, is_a_fleet=is_a_fleet, as_json=False)
        return summaries.write(found, is_a_fleet=is_a_fleet)
    if not as_json and (results := [result for each in batch.members for result in each.results]):
        print_closing(results, can_resume=False)
    for each in batch.members if batch.is_several and not as_json else ():
        if not each.results:
            print(f"No result: {_with_its_source(each)}")
    return None


def _with_its_source(submitted: "Submitted") -> str:
    why = str(submitted.error or (submitted.job and submitted.job.headline))
    return why if why.startswith(submitted.source) else f"{submitted.source}: {why}"
