"""Downloads one checkpoint. It runs as a process, since hub clients read their settings on import."""

import contextlib
import os
import re
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tuner.core.errors import ModelUnavailable
from tuner.core.files import GIB, free_bytes, write_atomically
from tuner.models import gguf
from tuner.models.busy_hub import (
    busy_behind,
    patiently,
    take_over_from_hugging_face,
    take_over_from_modelscope,
)
from tuner.models.checkpoint import CONFIG_FILES, Checkpoint, Source, describe, from_config, read_config
from tuner.models.files import is_complete, read_json, small_files, weight_files, weights_to_download
from tuner.models.tensors import Tensors, merged, tensors_of
from tuner.models.wanted import ERROR, PHASE, RESULT, Wanted

_SPARE_BYTES = GIB // 4
_HEADERS_S = 10
# Hugging Face counts requests over five minutes. Someone who only looks is waiting for the answer.
_PATIENCE_S, _PATIENCE_TO_LOOK_S = 360.0, 10.0


def _snapshot(wanted: Wanted) -> tuple[Path, Path]:
    """The folder of its repository in the cache, and where the revision's files would be."""
    import huggingface_hub as hub
    from huggingface_hub.file_download import repo_folder_name

    repo = _repository(wanted)
    hub.utils.validate_repo_id(repo)  # type: ignore[attr-defined]
    cache = Path(wanted.download_dir or hub.constants.HF_HUB_CACHE)
    repository = cache / repo_folder_name(repo_id=repo, repo_type="model")
    revision = wanted.revision or "main"
    reference = repository / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    return repository, repository / "snapshots" / commit


def from_hugging_face(wanted: Wanted) -> Checkpoint:
    import huggingface_hub as hub

    repo, revision = _repository(wanted), wanted.revision or "main"
    repository, snapshot = _snapshot(wanted)
    cache, reference = repository.parent, repository / "refs" / revision
    if cached := _cached(snapshot, wanted):
        return describe(cached, "huggingface", snapshot.name)
    if wanted.only_looking and (cached := _cached(_modelscope_folder(wanted), wanted)):
        return describe(cached, "modelscope")

    info = hub.HfApi().model_info(repo, revision=revision, files_metadata=True, timeout=30)
    commit, sizes = info.sha or revision, {file.rfilename: file.size for file in info.siblings or []}
    folder = repository / "snapshots" / commit
    weights = _weights(list(sizes), wanted)
    for name in weights:
        # Mirrors leave sizes out of the listing. Asking for a file also proves access to a gated model.
        if sizes[name] is None or name == weights[0]:
            sizes[name] = hub.get_hf_file_metadata(hub.hf_hub_url(repo, name, revision=commit)).size
    if wanted.only_looking:
        with tempfile.TemporaryDirectory() as elsewhere:
            hub.snapshot_download(repo, revision=commit, cache_dir=elsewhere, allow_patterns=CONFIG_FILES)
            size = sum(sizes[name] or 0 for name in weights)
            tensors = _tensors_on_the_hub(repo, commit, weights) if wanted.headers else {}
            return _looked_at(Path(elsewhere), size, "huggingface", commit, tensors)
    _prepare_download(
        wanted, cache, sum(sizes[name] or 0 for name in weights if not (folder / name).exists())
    )
    # Weights go last, so a download that was cut short is never taken for a whole one.
    for names in filter(None, ([] if wanted.gguf else small_files(sizes), weights)):
        hub.snapshot_download(repo, revision=commit, cache_dir=cache, allow_patterns=names)
    if commit != revision:
        reference.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(reference, commit)
    return describe(folder / weights[0] if wanted.gguf else folder, "huggingface", commit)


def _tensors_on_the_hub(repo: str, commit: str, names: list[str]) -> Tensors:
    """Each download ends after its header. The client's own reader takes all where ranges are ignored."""
    import huggingface_hub as hub
    from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

    deadline, headers = time.monotonic() + _HEADERS_S, build_hf_headers()

    def tensors(name: str) -> Tensors:
        if (left := deadline - time.monotonic()) <= 0 or not name.endswith(".safetensors"):
            return {}
        url = hub.hf_hub_url(repo, name, revision=commit)
        with hub.get_session().stream(
            "GET", url, headers=headers, timeout=left, follow_redirects=True
        ) as reply:
            return tensors_of(reply.iter_bytes())

    with contextlib.suppress(Exception), ThreadPoolExecutor(16) as pool:  # the size on disk then stands in
        return merged(pool.map(tensors, names))
    return {}


def _from_modelscope(wanted: Wanted) -> Checkpoint:
    from modelscope_hub import HubApi

    if cached := _cached(_modelscope_folder(wanted), wanted):
        return describe(cached, "modelscope")
    api, repo = HubApi(), _repository(wanted)

    def download(names: list[str], cache: str | None = wanted.download_dir) -> Path:
        at = api.download_repo(repo, "model", revision=wanted.revision, cache_dir=cache, allow_patterns=names)
        return Path(at)

    sizes = {file.path: file.size for file in api.list_repo_files(repo, "model", revision=wanted.revision)}
    weights = _weights(list(sizes), wanted)
    if wanted.only_looking:
        with tempfile.TemporaryDirectory() as elsewhere:
            download(CONFIG_FILES, elsewhere)
            return _looked_at(Path(elsewhere), sum(sizes[name] or 0 for name in weights), "modelscope", "")
    folder = download(small_files(sizes) or ["README.md"])
    _prepare_download(
        wanted, folder, sum(sizes[name] or 0 for name in weights if not (folder / name).exists())
    )
    folder = download(weights) if weights else folder
    return describe(folder / weights[0] if wanted.gguf else folder, "modelscope")


def _modelscope_folder(wanted: Wanted) -> Path | None:
    from modelscope_hub import HubApi
    from modelscope_hub.errors import CacheNotFound

    where = {"revision": wanted.revision, "cache_dir": wanted.download_dir}
    with contextlib.suppress(CacheNotFound):
        return Path(HubApi().download_repo(_repository(wanted), "model", local_files_only=True, **where))  # type: ignore[arg-type]
    # Where ModelScope's older clients, which vendors' images hold, have put it.
    root = Path(os.environ.get("MODELSCOPE_CACHE") or Path.home() / ".cache/modelscope")
    names = dict.fromkeys([_repository(wanted), _repository(wanted).replace(".", "___")])
    older = (root / inner / name for inner in ("hub/models", "models", "hub", "") for name in names)
    return next((folder for folder in older if folder.is_dir() and not wanted.revision), None)


def _repository(wanted: Wanted) -> str:
    return wanted.model.partition(":")[0] if wanted.gguf else wanted.model


def _looked_at(
    downloads: Path, size_bytes: int, source: Source, revision: str, tensors: Tensors | None = None
) -> Checkpoint:
    file = next(downloads.rglob("config.json"), None)
    config = read_config(file.parent) if file else {}
    found = from_config(config, size_bytes, source=source, path="", revision=revision, tensors=tensors)
    return found.model_copy(update={"config_json": read_json(file) if file else None})


def _cached(folder: Path | None, wanted: Wanted) -> Path | None:
    """What to serve, if it can be served without asking the hub."""
    if folder is None or not folder.is_dir():
        return None
    if wanted.gguf:
        # Unless one is named, what happens to be cached is not known to be the one that is meant.
        named = wanted.model.partition(":")[2] or gguf.USUAL_QUANTIZATION
        with contextlib.suppress(ModelUnavailable):
            names = (str(path.relative_to(folder)) for path in folder.rglob("*.gguf"))
            shards = gguf.choose(names, wanted.model, named)
            return folder / shards[0] if gguf.is_whole(shards) else None
        return None
    tokenizer = wanted.tokenizer and not wanted.only_looking
    is_whole = is_complete(folder, config=wanted.config, tokenizer=tokenizer, weights=wanted.weights)
    return folder if is_whole else None


def _partly_cached(wanted: Wanted) -> Checkpoint | None:
    """What a config without its weights tells. Its size is 0, unless an index states it."""
    if not wanted.modelscope and ((snapshot := _snapshot(wanted)[1]) / "config.json").exists():
        return describe(snapshot, "huggingface", snapshot.name)
    if (folder := _modelscope_folder(wanted)) and (folder / "config.json").exists():
        return describe(folder, "modelscope")
    return None


def _weights(names: list[str], wanted: Wanted) -> list[str]:
    if wanted.gguf:
        return gguf.choose(names, _repository(wanted), wanted.model.partition(":")[2] or None)
    found = weight_files(names) if wanted.weights else []
    if found and not wanted.only_looking:
        found = weights_to_download(names)
    if wanted.weights and not wanted.only_looking and (not found or found[0].endswith(".gguf")):
        raise ModelUnavailable(
            f"{wanted.model} holds no safetensors or PyTorch weights. For a GGUF repository, set "
            f"engine.kind: {wanted.gguf_engine}, or download one file and give its path as the model."
        )
    return found


def _prepare_download(wanted: Wanted, folder: Path, missing_bytes: int) -> None:
    if missing_bytes + _SPARE_BYTES > (free := free_bytes(folder)):
        raise ModelUnavailable(
            f"{wanted.model} needs {missing_bytes / GIB:.1f} GiB in {folder}, which has {free / GIB:.1f} GiB "
            "free. Make room, or point HF_HOME (MODELSCOPE_CACHE for ModelScope) at a larger disk."
        )
    if missing_bytes:
        _say(f"downloading {wanted.model} ({missing_bytes / GIB:.1f} GiB)")


def _say(phase: str) -> None:
    print(f"{PHASE}{phase}", flush=True)


def _explain(error: Exception, wanted: Wanted) -> str:
    name = type(error).__name__
    status = getattr(getattr(error, "response", None), "status_code", getattr(error, "status_code", None))
    token = "MODELSCOPE_API_TOKEN" if wanted.modelscope else "HF_TOKEN"
    endpoint = "MODELSCOPE_ENDPOINT" if wanted.modelscope else "HF_ENDPOINT"
    if busy := busy_behind(error):
        return f"{wanted.model} can't be fetched, since {busy}. {busy.advice(token)}"
    if "Gated" in name:
        advice = f"It is gated: accept its terms on the hub, and set {token}."
    elif "Revision" in name:
        advice = "Check the revision flag."
    elif "Validation" in name:
        advice = "Give a hub id such as Qwen/Qwen3-8B, or a folder that exists."
    elif "Offline" in name:
        advice = "It is not in the cache, and HF_HUB_OFFLINE is set."
    elif status in (401, 403, 404):
        advice = f"Check its name, or its path if it is a folder. A private model needs {token}."
    else:
        advice = f"Check the network, or set {endpoint} to a mirror, or give a folder as the model."
    said = " ".join(re.split("<!DOCTYPE|<html", str(error), flags=re.IGNORECASE)[0].split())[:300]
    return f"{wanted.model} can't be fetched. {advice} ({name}: {said})"


def _fetch(wanted: Wanted) -> Checkpoint:
    patience_s = _PATIENCE_TO_LOOK_S if wanted.only_looking else _PATIENCE_S
    if wanted.modelscope:
        take_over_from_modelscope()
        return patiently(lambda: _from_modelscope(wanted), patience_s, _say)
    take_over_from_hugging_face()
    return patiently(lambda: from_hugging_face(wanted), patience_s, _say)


def main() -> None:
    wanted = Wanted.model_validate_json(sys.argv[1])
    # Otherwise ModelScope's client probes for a cloud provider's internal network.
    os.environ.setdefault("MODELSCOPE_DOWNLOAD_INTRA_CLOUD", "false")
    try:
        # The last result counts, so this one stands only if the hub gives no better.
        if wanted.only_looking and not wanted.gguf and (partial := _partly_cached(wanted)):
            print(f"\n{RESULT}{partial.model_dump_json()}", flush=True)
        checkpoint = _fetch(wanted)
    except ModelUnavailable as error:
        print(f"\n{ERROR}{error}")
    except Exception as error:  # noqa: BLE001 - the two clients and their transports share no base class
        print(f"\n{ERROR}{_explain(error, wanted)}")
    else:
        print(f"\n{RESULT}{checkpoint.model_dump_json()}")


if __name__ == "__main__":
    main()
