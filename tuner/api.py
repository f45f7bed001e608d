"""The Python API. The command line is a thin layer over it."""

import os
import threading
from pathlib import Path

from tuner.errors import BadInput, MachineFault
from tuner.results.exports import write_exports
from tuner.results.reading import read_studies
from tuner.results.result import Result
from tuner.running.progress import Progress
from tuner.running.run import run_specs
from tuner.spec.loading import SpecSource, load_spec
from tuner.spec.schema import Spec

Folder = str | os.PathLike[str]


def run(
    *specs: Spec | SpecSource,
    out: Folder = ".",
    storage: str | None = None,
    ray_address: str | None = None,
    stop: threading.Event | None = None,
) -> list[Result]:
    """Tunes, or resumes, and returns one result per model and kind of device.

    A spec is a path, a shipped spec's name, a mapping or a `Spec`. Setting `stop` ends the run as
    Ctrl-C does on the command line.
    """
    if not specs:
        raise BadInput("there is nothing to tune: give at least one spec.")
    loaded = [spec if isinstance(spec, Spec) else load_spec(spec) for spec in specs]
    return run_specs(loaded, Path(out), storage, ray_address, stop or threading.Event(), Progress())


def status(name: str | None = None, *, out: Folder = ".", storage: str | None = None) -> list[Result]:
    """The results so far of the spec called `name`, or of all under `out`."""
    return [result for _, result in read_studies(name, Path(out), storage)]


def export(name: str | None = None, *, out: Folder = ".", storage: str | None = None) -> list[Result]:
    """Writes the files of the same studies again, from the database."""
    studies = read_studies(name, Path(out), storage)
    for definition, result in studies:
        try:
            write_exports(Path(result.folder or ""), definition, result)
        except OSError as error:
            raise MachineFault(f"can't write to {result.folder}: {error.strerror}.") from None
    return [result for _, result in studies]
