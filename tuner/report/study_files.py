"""Writes a study's files, and keeps a copy of a result that they would replace."""

import contextlib
import itertools
import os
import re
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.files import locked, safe_name, write_atomically
from tuner.core.text import decoded
from tuner.deploy.exports.serve_sh import serve_scripts
from tuner.deploy.exports.served import best_yaml, serve_alike
from tuner.report.export_notes import export_notes
from tuner.report.html.page import report_html
from tuner.results.reading import read_result
from tuner.results.result import Result
from tuner.results.table import trials_csv

_FILES = ("best.yaml", "serve.sh", "trials.csv", "report.html", "result.json")
# The folders for the files of a job that was cut short.
SET_ASIDE = ("cancelled", "unfinished")


def files_in(folder: Path) -> list[Path]:
    """Those of a study."""
    ranks = [path for path in sorted(folder.glob("*.sh")) if re.fullmatch(r"serve-rank\d+\.sh", path.name)]
    return [*(folder / name for name in _FILES if (folder / name).exists()), *ranks]


def is_held_back(result: Result) -> bool:
    """A retune replaces the committed files only with a settled config, and after a pass or --accept."""
    return result.retuned_from is not None and (result.awaits_acceptance or not is_settled(result))


def is_settled(result: Result) -> bool:
    """A retune's search has ended with a config that may take the committed one's place."""
    if not (result.best and result.stop) or result.stop.reason in ("interrupted", "faults"):
        return False
    if result.verdict == "unfinished":
        return bool(result.retuned_from and result.retuned_from.accept)
    if result.verdict != "unconfirmed" or not result.spec.confirm:
        return True
    # Its confirmation was cut short, or ended and showed that it slows down over time.
    return result.best.confirmed and bool(result.retuned_from and result.retuned_from.accept)


def with_folder(result: Result, folder: Path, out: Path) -> Result:
    folder = folder / str(result.fingerprint) if is_held_back(result) else folder
    return result.model_copy(update={"folder": str(folder), "out": str(out)})


def holds_another_study(result: Result) -> bool:
    """Its folder does, after a retune that wrote beside the committed result."""
    with contextlib.suppress(BadInput):
        return bool(result.folder) and read_result(result.folder or "").fingerprint != result.fingerprint
    return False


def write_exports(folder: Path, result: Result, *, with_report: bool = True) -> Path | None:
    """Returns where it put a copy of the result that was there, if it made one."""
    folder.mkdir(parents=True, exist_ok=True)
    with locked(folder):
        earlier = _result_in(folder)
        copy = keep_superseded(folder, result)
        # First, since it says whose files these are.
        write_atomically(folder / "result.json", result.as_json())
        write_atomically(folder / "trials.csv", trials_csv(result))
        _write_served(folder, result, earlier)
        if with_report:
            write_atomically(folder / "report.html", report_html(result))
        _remove_draft(folder, result)
    return copy


def _write_served(folder: Path, result: Result, earlier: Result | None) -> None:
    """best.yaml and the scripts. A retune that changes no setting leaves the committed best.yaml alone."""
    scripts = {}
    if result.best:
        header = export_notes(result, result.best)
        scripts = serve_scripts(result, result.best, header)
        path, text = folder / "best.yaml", best_yaml(result, result.best, header)
        is_committed = result.retuned_from and not is_held_back(result) and path.exists()
        if not (is_committed and earlier and serve_alike(path.read_bytes(), earlier, text.encode(), result)):
            write_atomically(path, text)
    else:
        _remove(folder, "best.yaml")
    for name, script in scripts.items():
        write_atomically(folder / name, script, executable=True)
    _remove(folder, *(p.name for p in files_in(folder) if p.suffix == ".sh" and p.name not in scripts))


def _remove_draft(folder: Path, result: Result) -> None:
    """The files that a retune wrote beside the committed ones while it was held back."""
    draft = folder / str(result.fingerprint)
    if result.retuned_from and draft.is_dir() and _carries_on(result, _result_in(draft)):
        _remove(draft, *(path.name for path in files_in(draft)))
        with contextlib.suppress(OSError):  # something else was put there
            draft.rmdir()


def keep_superseded(folder: Path, result: Result) -> Path | None:
    """They are copied, so that whoever serves from best.yaml never finds it gone."""
    earlier = _result_in(folder)
    if _carries_on(result, earlier) or not (files := _contents(folder)).keys() & {"result.json", "best.yaml"}:
        return None
    name = safe_name(str(earlier.fingerprint)) if earlier else "unknown"
    places = (folder / (f"{name}-{number}" if number > 1 else name) for number in itertools.count(1))
    copy = next(place for place in places if _contents(place).items() <= files.items())
    copy.mkdir(exist_ok=True)
    for file, content in files.items():
        write_atomically(copy / file, content, executable=os.access(folder / file, os.X_OK))
    _remove(folder, "report.html")
    return copy


def is_name_of_a_copy(name: str) -> bool:
    """Of a subfolder that holds a replaced result, or one that a retune held back."""
    return re.fullmatch(r"([0-9a-f]{12}|unknown)(-\d+)?", name) is not None


def copy_notice(copy: Path) -> str:
    return f"The result that was in {copy.parent} is replaced. A copy of it is in {copy}"


def _carries_on(result: Result, earlier: Result | None) -> bool:
    """Whether it has the earlier one's launches, and a confirmed best is still best and confirmed."""
    if earlier is None or earlier.fingerprint != result.fingerprint:
        return False
    now = {(t.number, t.started_at): t for t in (*result.trials, *result.confirmations)}
    ended = [t for t in (*earlier.trials, *earlier.confirmations) if t.state != "running"]
    if any((trial.number, trial.started_at) not in now for trial in ended):
        return False
    old, new = earlier.best, result.best
    is_mid_confirmation = earlier.stop is None and earlier.verdict == "unconfirmed"
    if not (old and old.confirmed) or is_mid_confirmation or old == new:
        return True
    is_same_goal = earlier.goal == result.goal
    return is_same_goal and new is not None and new.confirmed and (new.flags, new.env) == (old.flags, old.env)


def _result_in(folder: Path) -> Result | None:
    try:
        return Result.model_validate_json(decoded((folder / "result.json").read_bytes(), "result.json"))
    except (FileNotFoundError, BadInput, ValueError):
        return None


def _contents(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in files_in(folder)}


def _remove(folder: Path, *names: str) -> None:
    for name in names:
        (folder / name).unlink(missing_ok=True)
