"""Reads or downloads a model where only a container can. The image's own Python is given this text to run.

    look WANTED KEPT_NAMES LASTING_FOLDERS   prints an outline of the model's folder
    fetch SNAPSHOTS COMMAND...               downloads what is missing of them, and then runs the command

It uses the standard library of Python 3.9, and for a download the image's huggingface_hub.
"""

import base64
import importlib
import json
import os
import shutil
import sys
import textwrap
import zlib
from pathlib import Path
from typing import Any

from tuner.models.files import is_complete, sampled_digest, small_files, weight_files, weights_to_download

OUTLINE, PHASE, ERROR = "tuner-outline ", "tuner-phase ", "tuner-error "
_TRY_AGAIN = 75
_GIB = 2**30
_SPARE_BYTES = 2 * _GIB  # the volume may be production's too
_LONGEST_HEADER = 100_000_000


class Unavailable(Exception):
    pass


def look(wanted: dict[str, Any], kept_names: list[str], lasting: list[str]) -> dict[str, Any]:
    """`kept_names` are the files whose whole text is wanted."""
    if wanted["model"].startswith("/"):
        return _outline_of_folder(Path(wanted["model"]), kept_names)
    repository = _hub_cache(wanted) / f"models--{wanted['model'].replace('/', '--')}"
    revision = wanted["revision"] or "main"
    reference = repository / "refs" / revision
    folder = repository / "snapshots" / (reference.read_text().strip() if reference.is_file() else revision)
    sizes: dict[str, int] = {}
    is_kept = any(repository.is_relative_to(each) for each in lasting)
    if is_complete(folder, config=wanted["config"], tokenizer=wanted["tokenizer"], weights=wanted["weights"]):
        is_kept = True
    else:
        folder, sizes = _download(repository, revision, with_weights=wanted["weights"] and is_kept)
    listed = {name: [size, ""] for name, size in sizes.items() if "/" not in name}
    files = listed | _files_in(folder, kept_names)
    return {"folder": str(folder), "name": "", "revision": folder.name, "files": files, "is_kept": is_kept}


def _outline_of_folder(path: Path, kept_names: list[str]) -> dict[str, Any]:
    if not path.exists():
        raise Unavailable(f"there is no {path} in its container. Mount the volume that holds it.")
    folder = path if path.is_dir() else path.parent
    files = _files_in(folder, kept_names)
    sampled = [name for name in (*weight_files(files), "config.json") if name in files]
    revision = sampled_digest([folder / name for name in sampled])
    name = "" if path.is_dir() else path.name
    return {"folder": str(folder), "name": name, "revision": revision, "files": files, "is_kept": True}


def _files_in(folder: Path, kept_names: list[str]) -> dict[str, list[Any]]:
    """The size of each, and as much of its start as says what the model is."""
    found = {}
    for path in sorted(each for each in folder.iterdir() if each.is_file()):
        start = path.read_bytes() if path.name in kept_names else b""
        if path.suffix == ".safetensors":
            with path.open("rb") as file:
                start = file.read(8)
                length = int.from_bytes(start, "little")
                start += file.read(length) if length <= _LONGEST_HEADER else b""
        found[path.name] = [path.stat().st_size, start.decode("latin-1")]
    return found


def _hub_cache(wanted: dict[str, Any]) -> Path:
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    home = os.environ.get("HF_HOME") or os.path.join(caches, "huggingface")
    named = os.environ.get("HF_HUB_CACHE") or os.environ.get("HUGGINGFACE_HUB_CACHE")
    return Path(wanted["download_dir"] or named or os.path.join(home, "hub"))


def _download(repository: Path, revision: str, *, with_weights: bool) -> tuple[Path, dict[str, int]]:
    """It moves no reference, so another server on this cache keeps its commit. Also gives files' sizes."""
    hub = importlib.import_module("huggingface_hub")
    model = repository.name.removeprefix("models--").replace("--", "/")
    info = hub.HfApi().model_info(model, revision=revision, files_metadata=True, timeout=30)
    sizes = {file.rfilename: file.size or 0 for file in info.siblings}
    folder = repository / "snapshots" / info.sha

    def download(names: list[str]) -> None:
        if names:
            hub.snapshot_download(model, revision=info.sha, cache_dir=repository.parent, allow_patterns=names)

    download(small_files(sizes))
    weights = weights_to_download(list(sizes))
    for name in weights:
        # Mirrors leave sizes out of the listing. Asking for a file also proves access to a gated model.
        if not sizes[name] or name == weights[0]:
            sizes[name] = hub.get_hf_file_metadata(hub.hf_hub_url(model, name, revision=info.sha)).size
    missing = sum(sizes[name] for name in weights if not (folder / name).exists())
    if with_weights and missing:
        free = shutil.disk_usage(repository).free
        if missing + _SPARE_BYTES > free:
            raise Unavailable(
                f"it needs {missing / _GIB:.1f} GiB in {repository.parent}, which has {free / _GIB:.1f}."
            )
        print(f"{PHASE}downloading {model} ({missing / _GIB:.1f} GiB)", flush=True)
        download(weights)
    return folder, sizes


def fetch(snapshots: dict[str, bool]) -> None:
    """By its folder, whether each is wanted with its weights."""
    os.environ.pop("HF_HUB_OFFLINE", None)  # which is for the engine
    for path, with_weights in snapshots.items():
        folder = Path(path)
        if not is_complete(folder, config=with_weights, tokenizer=False, weights=with_weights):
            _download(folder.parents[1], folder.name, with_weights=with_weights)


def main(task: str, *arguments: str) -> None:
    environ = dict(os.environ)
    try:
        if task == "fetch":
            fetch(json.loads(arguments[0]))
        else:
            outline = json.dumps(look(*map(json.loads, arguments)))
            for line in textwrap.wrap(base64.b64encode(zlib.compress(outline.encode())).decode(), 8000):
                print(OUTLINE + line)
            return
    except Exception as error:  # noqa: BLE001 - the hub's client and its transports share no base class
        said = " ".join(str(error).split())[:300]
        print(ERROR + (said if isinstance(error, Unavailable) else f"{type(error).__name__}: {said}"))
        sys.exit(_TRY_AGAIN)
    os.execvpe(arguments[1], arguments[1:], environ)


if __name__ == "__main__":
    main(*sys.argv[1:])
