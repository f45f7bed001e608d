"""The `tuner` program: the command line, joined with the service."""

import sys
from pathlib import Path
from typing import Annotated

from tuner.cli.app import app
from tuner.cli.options import PORT, RayAddress, Storage, option
from tuner.cli.streams import tolerant
from tuner.core.errors import TunerError
from tuner.core.interrupts import interrupt_on_signals


@app.command()
def serve(
    config: Annotated[Path | None, option("FILE", "Engines, allow-lists and limits.")] = None,
    host: Annotated[str, option("ADDRESS", "Where to listen.")] = "127.0.0.1",
    port: Annotated[int, option("N", "0 takes a free one.", min=0, max=65535)] = PORT,
    window: Annotated[str | None, option("22:00-07:00", "Work only then.")] = None,
    out: Annotated[Path, option("DIR", "Holds the queue and each job's files.")] = Path(),
    storage: Storage = None,
    ray_address: RayAddress = None,
) -> None:
    """Run the job service and its page. Its token is TUNER_TOKEN, or generated."""
    stop = interrupt_on_signals()
    from tuner.jobs.service import JobService
    from tuner.service.server import serve_until

    serve_until(stop, JobService(config, window, out, storage, ray_address), host, port)


def main() -> None:
    sys.stdout, sys.stderr = tolerant(sys.stdout, is_needed=True), tolerant(sys.stderr, is_needed=False)
    try:
        app(prog_name="tuner")
    except TunerError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(error.exit_status)


if __name__ == "__main__":
    main()
