"""Which files of a folder make a checkpoint. `inside_program.py` takes this text along, so it too uses
the standard library alone.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".gguf")
_TEXT_SUFFIXES = (".json", ".txt", ".model", ".tiktoken", ".jinja", ".py", ".spm", ".vocab", ".yaml")
_TOKENIZER_FILES = ("tokenizer.json", "*.model", "*.model.v*", "*.tiktoken", "vocab.*", "tekken.json")
_CONFIGS = ("config.json", "params.json", "adapter_config.json")
_SAMPLE_BYTES = 64 * 1024


def weight_files(names: Iterable[str]) -> list[str]:
    """The weights in the format that engines prefer; a repository often holds several."""
    top_level = [name for name in names if "/" not in name and name != "training_args.bin"]
    # Mistral's repositories hold the same weights twice.
    if any(name.startswith("model") and name.endswith(".safetensors") for name in top_level):
        top_level = [name for name in top_level if not name.startswith("consolidated")]
    formats = ([name for name in top_level if name.endswith(suffix)] for suffix in _WEIGHT_SUFFIXES)
    return next((found for found in formats if found), [])


def weights_to_download(names: list[str]) -> list[str]:
    """Both of Mistral's formats, since which is loaded depends on the engine's version."""
    preferred = weight_files(names)
    return preferred + [name for name in names if name not in preferred and _is_consolidated(name)]


def small_files(names: Iterable[str]) -> list[str]:
    return [name for name in names if name.endswith(_TEXT_SUFFIXES) or ".model.v" in name]


def is_complete(folder: Path, *, config: bool, tokenizer: bool, weights: bool) -> bool:
    """Whether a download has those parts, and so can be served without asking the hub."""
    names = [path.name for path in folder.iterdir() if path.exists()] if folder.is_dir() else []
    if not names or (config and not any(name in names for name in _CONFIGS)):
        return False
    if tokenizer and not any(any(folder.glob(pattern)) for pattern in _TOKENIZER_FILES):
        return False
    return not weights or _has_every_shard(folder, names)


def read_json(path: Path) -> dict[str, Any]:
    try:
        value = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}  # the engine has the last word on what it can load
    return value if isinstance(value, dict) else {}


def sampled_digest(files: list[Path]) -> str:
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


def _has_every_shard(folder: Path, names: list[str]) -> bool:
    weights = weight_files(names)
    if not weights or ("params.json" in names and not any(map(_is_consolidated, names))):
        return False
    indexes = [read_json(index) for index in folder.glob(f"*{Path(weights[0]).suffix}.index.json")]
    if not indexes:
        return not any("-of-" in name for name in weights)
    listed = [set(index.get("weight_map", {}).values()) for index in indexes]
    return any(shards and shards <= set(names) for shards in listed)


def _is_consolidated(name: str) -> bool:
    return name.startswith("consolidated") and name.endswith(".safetensors")
