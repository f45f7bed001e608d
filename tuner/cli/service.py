"""The commands that run the service and talk to it."""

import json
import logging
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from tuner.cli.options import Assignments, Out, RayAddress, Storage, share
from tuner.core.errors import BadInput

if TYPE_CHECKING:
    from tuner.commands.jobs.client import ServiceClient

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
    from tuner.core.interrupts import interrupt_on_signals

    stop = interrupt_on_signals()
    from tuner.commands.jobs.settings import load_settings
    from tuner.service import serving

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
    from tuner.cli.following import wait_for
    from tuner.commands.status import is_result_file
    from tuner.exports.loading import load_result, result_file
    from tuner.spec.document import read_document
    from tuner.spec.loading import find_spec

    budget = {"trials": trials, "time": time}
    options: dict[str, Any] = {"engine": engine}
    if Path(spec).name == "best.yaml":
        raise BadInput(f"{spec} is an export. Submit a spec, or to retune it, the result.json beside it.")
    if retuned := load_result(spec) if is_result_file(spec) else None:
        route, body = "/api/retunes", result_file(spec).read_bytes()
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
        job, is_new = client.submit(route, body, options, key)
    except BadInput as error:
        raise BadInput(str(error).replace("the spec,", f"{spec},")) from None
    if key and not is_new:
        print(
            f"That key was submitted before, so nothing new is queued. Its job is {job.state}.",
            file=sys.stderr,
        )
    if not wait:
        print(job.model_dump_json(indent=1) if as_json else job.id)
        raise typer.Exit(job.exit_status or 0)
    print(f"job {job.id}", file=sys.stderr)
    raise typer.Exit(wait_for(client, job, out, as_json, retuned))


def jobs(
    job_id: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Or its start. Default: all.", show_default=False)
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
    from tuner.cli.following import job_lines, wait_for

    client = _client(url)
    found = client.jobs() if job_id is None else [client.job(job_id, "DELETE" if cancel else "GET")]
    if wait:
        raise typer.Exit(wait_for(client, found[0], out, as_json))
    records = [job.model_dump(mode="json") for job in found]
    if as_json:
        print(json.dumps(records[0] if job_id else records, indent=1))
    else:
        print("\n".join(job_lines(found)) if found else "There are no jobs.")


def _client(url: str) -> "ServiceClient":
    from tuner.commands.jobs.client import ServiceClient

    if not (token := os.environ.get("TUNER_TOKEN", "").strip()):
        raise BadInput(
            "export TUNER_TOKEN first. A service that generated its own keeps it in service/token."
        )
    return ServiceClient(url, token, lambda line: print(line, file=sys.stderr, flush=True))
