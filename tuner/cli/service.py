"""The commands that run the service and talk to it."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli.options import Assignments, Out, RayAddress, Storage, share
from tuner.errors import BadInput

if TYPE_CHECKING:
    from tuner.service.client import ServiceClient
    from tuner.service.jobs import Job

_PORT = 8765
_URL = f"http://127.0.0.1:{_PORT}"
Url = Annotated[str, typer.Option("--url", metavar="URL", envvar="TUNER_URL", help="The service.")]
Wait = Annotated[bool, typer.Option("--wait", help="Follow it, fetch its files, and exit as it did.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print the job as JSON.")]


def serve(
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Engines, allow-lists and limits.")
    ] = None,
    host: Annotated[str, typer.Option(metavar="ADDRESS", help="Where to listen.")] = "127.0.0.1",
    port: Annotated[int, typer.Option(metavar="N", min=0, max=65535, help="0 takes a free one.")] = _PORT,
    window: Annotated[str | None, typer.Option(metavar="22:00-07:00", help="Work only then.")] = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Holds the queue and each job's files.")] = Path(),
    storage: Storage = None,
    ray_address: RayAddress = None,
) -> None:
    """Run the job service and its page. Its token is TUNER_TOKEN, or generated."""
    from tuner.running.interrupts import interrupt_on_signals

    stop = interrupt_on_signals()
    from tuner.service import serving
    from tuner.service.settings import load_settings

    if not host.strip():
        raise BadInput("--host is empty. To listen on every address, say 0.0.0.0.")
    handler, log = logging.StreamHandler(), logging.getLogger("tuner.service")
    handler.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    settings = load_settings(config, window)
    serving.serve(
        settings, host=host, port=port, out=out, storage=storage, ray_address=ray_address, stop=stop
    )


def submit(
    spec: Annotated[str, typer.Argument(help="A spec's file or shipped name, or a result.json to retune.")],
    wait: Wait = False,
    engine: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of the service's, in place of the spec's own.")
    ] = None,
    trials: Annotated[str | None, typer.Option(metavar="N", help="Launches per study.")] = None,
    time: Annotated[str | None, typer.Option(metavar="8h", help="How long the job may work.")] = None,
    assignments: Assignments = None,
    check: Annotated[bool, typer.Option("--check", help="In a retune, only judge.")] = False,
    stored: Annotated[bool, typer.Option("--stored", help="In a retune, don't run the old engine.")] = False,
    threshold: Annotated[
        str | None, typer.Option(metavar="5%", help="In a retune, the loss that counts.")
    ] = None,
    key: Annotated[str | None, typer.Option(metavar="TEXT", help="Submitted twice, it is one job.")] = None,
    url: Url = _URL,
    out: Out = Path(),
    as_json: AsJson = False,
) -> None:
    """Give a job to a service, and print its id. The token is TUNER_TOKEN."""
    from tuner.results.loading import load_result, result_file
    from tuner.results.reading import is_result_file
    from tuner.spec.document import read_document
    from tuner.spec.loading import find_spec

    budget = {"trials": trials, "time": time}
    options: dict[str, Any] = {"engine": engine}
    if is_result_file(spec):
        route, name, body = "/api/retunes", load_result(spec).name, result_file(spec).read_bytes()
        options |= budget | {"check": check, "stored": stored, "set": assignments}
        options["threshold"] = threshold and str(share(threshold))
    elif check or stored or threshold:
        raise BadInput("--check, --stored and --threshold are for a result.json, and this is a spec.")
    else:
        path = find_spec(spec)
        data = read_document(path).data
        route, body = "/api/jobs", path.read_bytes()
        name = str(data.get("name") or path.stem) if isinstance(data, dict) else path.stem
        given = [f"budget.{key}={value}" for key, value in budget.items() if value is not None]
        named = f"name={json.dumps(name, ensure_ascii=False)}"
        options["set"] = [named, *["engine.command="] * bool(engine), *given, *(assignments or [])]
    client = _client(url)
    try:
        job = client.submit(route, body, options, key)
    except BadInput as error:
        raise BadInput(str(error).replace("the spec,", f"{spec},")) from None
    if not wait:
        print(job.model_dump_json(indent=1) if as_json else job.id)
        return
    print(f"job {job.id}", file=sys.stderr)
    _wait_for(client, job, out, as_json)


def jobs(
    job_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Default: all.", show_default=False)
    ] = None,
    wait: Wait = False,
    cancel: Annotated[bool, typer.Option("--cancel", help="Stop it. Its files are kept.")] = False,
    url: Url = _URL,
    out: Out = Path(),
    as_json: AsJson = False,
) -> None:
    """List a service's jobs, or follow or cancel one."""
    if job_id is None and (wait or cancel):
        raise BadInput("--wait and --cancel need a job's id. `tuner jobs` lists them.")
    client = _client(url)
    found = client.jobs() if job_id is None else [client.job(job_id, "DELETE" if cancel else "GET")]
    if wait:
        _wait_for(client, found[0], out, as_json)
    records = [job.model_dump(mode="json") for job in found]
    lines = (f"{job.id}  {job.state:<9}  {job.name}: {job.message}" for job in found)
    print(
        json.dumps(records[0] if job_id else records, indent=1)
        if as_json
        else "\n".join(lines) or "There are no jobs."
    )


def _client(url: str) -> "ServiceClient":
    from tuner.service.client import ServiceClient

    if not (token := os.environ.get("TUNER_TOKEN", "").strip()):
        raise BadInput(
            "export TUNER_TOKEN first. A service that generated its own keeps it in service/token."
        )
    return ServiceClient(url, token, lambda line: print(line, file=sys.stderr, flush=True))


def _wait_for(client: "ServiceClient", job: "Job", out: Path, as_json: bool) -> None:
    from tuner.cli.summary import print_results
    from tuner.errors import Interrupted
    from tuner.reporting.index import write_index
    from tuner.results.loading import load_result
    from tuner.retuning import summaries
    from tuner.retuning.outcome import Retuning
    from tuner.running.run import disk_errors

    again = f"`tuner jobs {job.id} --wait`"
    if (local := out / "trials" / job.name / "run.lock").exists():
        raise BadInput(
            f"{local.parent} is a local study's, whose files it would replace. Use {again} with --out."
        )
    try:
        job = client.follow(job.id)
        files = client.fetch(job, out)
    except KeyboardInterrupt:
        raise Interrupted(f"the job goes on. {again} follows it again, and --cancel stops it.") from None
    results = [
        load_result(path) for study in job.studies if (path := out / f"{study.folder}/result.json") in files
    ]
    with disk_errors():
        if results:
            write_index(out, results)
        for found in (
            Retuning.model_validate_json(path.read_bytes()) for path in files if path.name == "retune.json"
        ):
            summaries.add_to_step_summary(found)
            if not as_json:
                print(f"\n{summaries.plain_text(found)}")
    if as_json:
        print(job.model_dump_json(indent=1))
    elif results and job.kind == "tune":
        print_results(results, as_json=False, can_resume=False)
    if job.state != "done":
        print(
            f"job {job.id} {'failed' if job.state == 'failed' else 'ended'}: {job.message}", file=sys.stderr
        )
    raise typer.Exit(job.exit_status or 0)
