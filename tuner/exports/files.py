"""Writes a study's files, and keeps those of the study before it."""

import contextlib
import json
import os
from pathlib import Path

from tuner.analysis.result import Result
from tuner.core.files import locked, safe_name, write_atomically
from tuner.exports.deployment import best_yaml, serve_alike, serve_sh
from tuner.exports.report.page import report_html
from tuner.exports.trial_table import trials_csv

FILES = ("best.yaml", "serve.sh", "trials.csv", "report.html", "result.json")


def is_held_back(result: Result) -> bool:
    """A retune replaces the committed files only once it has ended with a config."""
    has_ended = result.stop is not None and result.stop.reason not in ("interrupted", "faults")
    return result.retuned_from is not None and not (has_ended and result.best)


def placed(result: Result, folder: Path, out: Path) -> Result:
    folder = folder / str(result.fingerprint) if is_held_back(result) else folder
    return result.model_copy(update={"folder": str(folder), "out": str(out)})


def write_exports(folder: Path, result: Result, *, with_report: bool = True) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        keep_superseded(folder, result)
        # First, since it says whose files these are.
        write_atomically(folder / "result.json", result.model_dump_json(indent=1) + "\n")
        write_atomically(folder / "trials.csv", trials_csv(result))
        if result.best:
            text, path = best_yaml(result, result.best), folder / "best.yaml"
            is_committed = result.retuned_from and not is_held_back(result) and path.exists()
            if not (is_committed and serve_alike(path.read_bytes(), text.encode())):
                write_atomically(path, text)
            write_atomically(folder / "serve.sh", serve_sh(result, result.best), executable=True)
        else:
            _remove(folder, "best.yaml", "serve.sh")
        if with_report:
            write_atomically(folder / "report.html", report_html(result))
        if result.retuned_from and (draft := folder / str(result.fingerprint)).is_dir():
            _remove(draft, *FILES)
            with contextlib.suppress(OSError):  # something else was put there
                draft.rmdir()


def keep_superseded(folder: Path, result: Result, *, always: bool = False) -> None:
    """They are copied, so that whoever serves from best.yaml never finds it gone."""
    try:
        earlier = safe_name(str(json.loads((folder / "result.json").read_bytes())["fingerprint"]))
    except FileNotFoundError:
        return
    except (ValueError, LookupError, TypeError):
        earlier = "unknown"
    if always or earlier != result.fingerprint:
        (folder / earlier).mkdir(exist_ok=True)
        for path in filter(Path.exists, (folder / name for name in FILES)):
            write_atomically(
                folder / earlier / path.name, path.read_bytes(), executable=os.access(path, os.X_OK)
            )
        _remove(folder, "report.html")


def _remove(folder: Path, *names: str) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
