"""Shows a service's jobs, and follows one to its files."""

import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from pathlib import Path

from tuner.analysis.result import Result
from tuner.analysis.retuning import Retuning
from tuner.commands.jobs.client import ServiceClient
from tuner.commands.jobs.records import Job
from tuner.commands.run import disk_errors
from tuner.core.errors import BadInput, Interrupted
from tuner.exports import retune_summaries
from tuner.exports.committed import CommittedYaml
from tuner.exports.loading import load_result
from tuner.exports.report.index import write_index
from tuner.exports.summary import print_results


def job_lines(jobs: Sequence[Job]) -> Iterator[str]:
    """Oldest first, which is the order that they run in."""
    rows = [["id", "submitted", "state", "name", "model", "engine", ""]]
    for job in reversed(jobs):
        when, name = (
            f"{datetime.fromtimestamp(job.submitted_at):%b %d %H:%M}",
            job.name + " (retune)" * (job.kind == "retune"),
        )
        rows.append([job.id, when, job.state, name, ", ".join(job.models), job.engine, job.message])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    yield from ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    for study in jobs[0].studies if len(jobs) == 1 else ():
        yield f"\n{study.model} on {study.device.get('name', 'no device')}: {study.standing}"
        yield from (
            f"{title}: {text}" for title, text in (("Best", study.best), ("Gain", study.gain)) if text
        )


def wait_for(client: ServiceClient, job: Job, out: Path, as_json: bool, retuned: Result | None = None) -> int:
    """Returns the job's exit status."""
    again = f"`tuner jobs {job.id} --wait`"
    if (local := out / "trials" / job.name / "run.lock").exists():
        raise BadInput(
            f"{local.parent} is a local study's, whose files it would replace. Use {again} with --out."
        )
    committed = CommittedYaml(retuned, retuned.best) if retuned and retuned.best else None
    try:
        job = client.follow(job.id)
        # What was cut short must not replace what an earlier job finished.
        out = out / "cancelled" / job.id if job.state == "cancelled" else out
        files = client.fetch(job, out)
    except KeyboardInterrupt:
        raise Interrupted(f"the job goes on. {again} follows it again, and --cancel stops it.") from None
    results = [
        load_result(path) for study in job.studies if (path := out / f"{study.folder}/result.json") in files
    ]
    with disk_errors():
        if committed and results:
            committed.stands_for(Path(results[0].folder or "", "best.yaml"))
        if results:
            write_index(out, results)
        for path in (path for path in files if path.name == "retune.json"):
            found = Retuning.model_validate_json(path.read_bytes())
            retune_summaries.add_to_step_summary(found)
            if not as_json:
                print(f"\n{retune_summaries.plain_text(found)}")
                print(f"Summaries: {path.with_suffix('.md')}, .xml and .json")
    if as_json:
        print(job.model_dump_json(indent=1))
    elif results and job.kind == "tune":
        print_results(results, as_json=False, can_resume=False)
    if job.state != "done":
        print(job.headline, file=sys.stderr)
    return job.exit_status or 0
