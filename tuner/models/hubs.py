"""Downloads one checkpoint. It runs as a process, since hub clients read their settings on import."""

import os
import sys
from pathlib import Path

from tuner.errors import ModelUnavailable
from tuner.files import GIB, write_atomically
from tuner.models.checkpoint import (
    Checkpoint,
    describe,
    is_complete,
    require_space,
    small_files,
    weight_files,
)
from tuner.models.fetch import ERROR, PHASE, RESULT, Wanted


def _from_hugging_face(wanted: Wanted) -> Checkpoint:
    import huggingface_hub as hub
    from huggingface_hub.file_download import repo_folder_name

    hub.utils.validate_repo_id(wanted.model)  # type: ignore[attr-defined]
    cache = Path(wanted.download_dir or hub.constants.HF_HUB_CACHE)
    repository = cache / repo_folder_name(repo_id=wanted.model, repo_type="model")
    revision = wanted.revision or "main"
    reference = repository / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    if _is_cached(repository / "snapshots" / commit, wanted):
        return describe(repository / "snapshots" / commit, "huggingface", commit)

    info = hub.HfApi().model_info(wanted.model, revision=revision, files_metadata=True, timeout=30)
    commit, sizes = info.sha or revision, {file.rfilename: file.size for file in info.siblings or []}
    folder = repository / "snapshots" / commit
    weights = _weights(list(sizes), wanted)
    for name in weights:
        # Mirrors leave sizes out of the listing. Asking for a file also proves access to a gated model.
        if sizes[name] is None or name == weights[0]:
            sizes[name] = hub.get_hf_file_metadata(hub.hf_hub_url(wanted.model, name, revision=commit)).size
    _announce(wanted, cache, sum(sizes[name] or 0 for name in weights if not (folder / name).exists()))
    # Weights go last, so a download that was cut short is never taken for a whole one.
    for names in filter(None, (small_files(sizes), weights)):
        hub.snapshot_download(wanted.model, revision=commit, cache_dir=cache, allow_patterns=names)
    if commit != revision:
        reference.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(reference, commit)
    return describe(folder, "huggingface", commit)


def _from_modelscope(wanted: Wanted) -> Checkpoint:
    from modelscope_hub import HubApi
    from modelscope_hub.errors import CacheNotFound

    api = HubApi()

    def download(**options: object) -> Path:
        where = {"revision": wanted.revision, "cache_dir": wanted.download_dir}
        return Path(api.download_repo(wanted.model, "model", **where, **options))  # type: ignore[arg-type]

    try:
        if _is_cached(folder := download(local_files_only=True), wanted):
            return describe(folder, "modelscope")
    except CacheNotFound:
        pass
    sizes = {
        file.path: file.size for file in api.list_repo_files(wanted.model, "model", revision=wanted.revision)
    }
    weights = _weights(list(sizes), wanted)
    folder = download(allow_patterns=small_files(sizes))
    _announce(wanted, folder, sum(sizes[name] or 0 for name in weights if not (folder / name).exists()))
    return describe(download(allow_patterns=weights) if weights else folder, "modelscope")


def _is_cached(folder: Path, wanted: Wanted) -> bool:
    return folder.is_dir() and is_complete(
        folder, with_weights=wanted.weights, with_tokenizer=wanted.tokenizer
    )


def _weights(names: list[str], wanted: Wanted) -> list[str]:
    found = weight_files(names) if wanted.weights else []
    if wanted.weights and (not found or found[0].endswith(".gguf")):
        raise ModelUnavailable(
            f"{wanted.model} holds no safetensors or PyTorch weights. "
            "For a GGUF repository, download one file and give its path as the model."
        )
    return found


def _announce(wanted: Wanted, folder: Path, missing_bytes: int) -> None:
    require_space(wanted.model, folder, missing_bytes)
    if missing_bytes:
        print(f"{PHASE}downloading {wanted.model} ({missing_bytes / GIB:.1f} GiB)", flush=True)


def _explain(error: Exception, wanted: Wanted) -> str:
    name = type(error).__name__
    status = getattr(getattr(error, "response", None), "status_code", getattr(error, "status_code", None))
    token, endpoint = (
        ("MODELSCOPE_API_TOKEN", "MODELSCOPE_ENDPOINT") if wanted.modelscope else ("HF_TOKEN", "HF_ENDPOINT")
    )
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
    said = " ".join(str(error).split())[:400]
    return f"{wanted.model} can't be fetched. {advice} ({name}: {said})"


def main() -> None:
    wanted = Wanted.model_validate_json(sys.argv[1])
    # Otherwise ModelScope's client probes for a cloud provider's internal network.
    os.environ.setdefault("MODELSCOPE_DOWNLOAD_INTRA_CLOUD", "false")
    try:
        checkpoint = _from_modelscope(wanted) if wanted.modelscope else _from_hugging_face(wanted)
    except ModelUnavailable as error:
        print(f"\n{ERROR}{error}")
    except Exception as error:  # noqa: BLE001 - the two clients and their transports share no base class
        print(f"\n{ERROR}{_explain(error, wanted)}")
    else:
        print(f"\n{RESULT}{checkpoint.model_dump_json()}")


if __name__ == "__main__":
    main()
