"""Where the hubs' caches lie, on a node and inside an image."""

from pathlib import Path

# By the variable that moves it, each cache's usual place under a home folder.
USUAL_CACHES = {"HF_HOME": ".cache/huggingface", "MODELSCOPE_CACHE": ".cache/modelscope"}
_HOME_IN_IMAGES = "/root"  # the engines' images run as root
CACHES_IN_IMAGES = {name: f"{_HOME_IN_IMAGES}/{folder}" for name, folder in USUAL_CACHES.items()}


def is_snapshot(path: str) -> bool:
    """Whether it is one commit of a repository in Hugging Face's cache."""
    return Path(path).parent.name == "snapshots" and Path(path).parents[1].name.startswith("models--")


def with_hub_references(path: str) -> str:
    """The repository's whole folder, which says what commit its name means. Any other path stays."""
    return str(Path(path).parents[1]) if is_snapshot(path) else path


def hub_cache_holding(path: str) -> dict[str, str]:
    return {"HF_HUB_CACHE": str(Path(path).parents[2])} if is_snapshot(path) else {}
