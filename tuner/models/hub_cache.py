"""Where a download lies in Hugging Face's cache, for an engine that looks it up by name, offline."""

from pathlib import Path


def with_hub_references(path: str) -> str:
    """The repository's whole folder, which says what commit its name means. Any other path stays."""
    return str(Path(path).parents[1]) if Path(path).parent.name == "snapshots" else path


def hub_cache_holding(path: str) -> dict[str, str]:
    return {"HF_HUB_CACHE": str(Path(path).parents[2])} if Path(path).parent.name == "snapshots" else {}
