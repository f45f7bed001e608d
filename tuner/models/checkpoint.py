"""A checkpoint on a node's disk."""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from tuner.errors import ModelUnavailable
from tuner.files import GIB, free_bytes
from tuner.records import Record

Source = Literal["folder", "huggingface", "modelscope"]
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".gguf")
_TEXT_SUFFIXES = (".json", ".txt", ".model", ".tiktoken", ".jinja", ".py", ".spm", ".vocab", ".yaml")
_TOKENIZER_FILES = ("tokenizer.json", "*.model", "*.model.v*", "*.tiktoken", "vocab.*", "tekken.json")
_SAMPLE_BYTES = 64 * 1024
_SPARE_BYTES = GIB // 4


class Checkpoint(Record):
    source: Source
    path: str
    revision: str  # the hub's commit, or a digest of the files
    weights_gib: float
    vocabulary: int | None = None
    context: int | None = None
    attention_heads: int | None = None
    experts: int | None = None


def describe(path: Path, source: Source, revision: str | None = None) -> Checkpoint:
    files = sorted(p for p in path.iterdir() if p.is_file()) if path.is_dir() else [path]
    weights = [path / name for name in weight_files(p.name for p in files)] if path.is_dir() else files
    config = _read_json(path / "config.json")
    shape = config | (config["text_config"] if isinstance(config.get("text_config"), dict) else {})

    def whole(*keys: str) -> int | None:
        return next((shape[key] for key in keys if type(shape.get(key)) is int), None)

    # Scaled positions reach past the stated limit, by rules that only the engine knows.
    rope = shape.get("rope_scaling") or shape.get("rope_parameters") or {}
    scaled = not isinstance(rope, dict) or "factor" in rope
    return Checkpoint(
        source=source,
        path=str(path),
        revision=revision or _sampled_digest([*weights, *(p for p in files if p.name == "config.json")]),
        weights_gib=round(sum(file.stat().st_size for file in weights) / GIB, 3),
        vocabulary=whole("vocab_size"),
        context=None if scaled else whole("max_position_embeddings", "n_positions"),
        attention_heads=whole("num_attention_heads", "n_head"),
        experts=whole("num_experts", "num_local_experts", "n_routed_experts"),
    )


def weight_files(names: Iterable[str]) -> list[str]:
    """The weights in the format that vLLM prefers; a repository often holds several."""
    top_level = [name for name in names if "/" not in name and name != "training_args.bin"]
    formats = ([name for name in top_level if name.endswith(suffix)] for suffix in _WEIGHT_SUFFIXES)
    return next((found for found in formats if found), [])


def small_files(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith(_TEXT_SUFFIXES) or ".model.v" in name]


def is_complete(folder: Path, *, with_weights: bool, with_tokenizer: bool) -> bool:
    """Whether a cached download can be served without asking the hub."""
    names = [p.name for p in folder.iterdir() if p.exists()]
    if with_tokenizer and not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        return False
    if not with_weights:
        return True
    weights = weight_files(names)
    if not weights:
        return False
    indexes = [_read_json(index) for index in folder.glob(f"*{Path(weights[0]).suffix}.index.json")]
    if not indexes:
        return not any("-of-" in name for name in weights)
    return any(set(index.get("weight_map", {}).values()) <= set(names) for index in indexes)


def require_space(model: str, folder: Path, needed_bytes: int) -> None:
    free = free_bytes(folder)
    if needed_bytes + _SPARE_BYTES > free:
        raise ModelUnavailable(
            f"{model} needs {needed_bytes / GIB:.1f} GiB in {folder}, which has {free / GIB:.1f} GiB free. "
            "Make room, or point HF_HOME (MODELSCOPE_CACHE for ModelScope) at a larger disk."
        )


def _read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError):
        return {}  # the engine has the last word on what it can load
    return value if isinstance(value, dict) else {}


def _sampled_digest(files: list[Path]) -> str:
    """Equal for copies on different nodes, without reading hundreds of gigabytes."""
    hashed = hashlib.sha256()
    for path in files:
        size = path.stat().st_size
        hashed.update(f"{path.name}:{size}".encode())
        with path.open("rb") as file:
            for offset in (0, size // 3, 2 * size // 3, max(0, size - _SAMPLE_BYTES)):
                file.seek(offset)
                hashed.update(file.read(_SAMPLE_BYTES))
    return hashed.hexdigest()[:16]
