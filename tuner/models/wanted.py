"""What is to be fetched, and how the process that does it reports back."""

from tuner.core.records import Record

PHASE, RESULT, ERROR = "tuner-phase ", "tuner-result ", "tuner-error "


class Wanted(Record):
    model: str
    revision: str | None = None
    download_dir: str | None = None
    modelscope: bool = False
    weights: bool = True
    tokenizer: bool = True
    gguf: bool = False  # one file of a folder, or of a repository as in REPOSITORY:Q8_0
    gguf_engine: str = ""  # one that loads such a file, to suggest
    only_looking: bool = False  # at its shape and size, with no weights downloaded


def is_path(model: str) -> bool:
    return model.startswith(("/", ".", "~")) or (model.endswith(".gguf") and ":" not in model)
