"""What is to be fetched, and how the process that does it reports back."""

from tuner.core.record import Record
from tuner.core.shape import WeightFormat
from tuner.models.checkpoint import Checkpoint

PHASE, RESULT, ERROR = "tuner-phase ", "tuner-result ", "tuner-error "


class Wanted(Record):
    model: str
    revision: str | None = None
    download_dir: str | None = None
    modelscope: bool = False
    weights: bool = True
    tokenizer: bool = True
    config: bool = True  # a tokenizer's own repository may have none
    gguf: bool = False  # one file of a folder, or of a repository as in REPOSITORY:Q8_0
    gguf_engine: str = ""  # one that loads such a file, to suggest
    only_looking: bool = False  # at its shape and size, with no weights downloaded
    headers: bool = False  # also reads each shard's safetensors header


class Sought(Record):
    """Which of a model's relatives are to be looked for on the hub."""

    wanted: Wanted
    checkpoint: Checkpoint
    publishers: list[str]  # besides its own. `*` is any.
    formats: tuple[WeightFormat, ...]  # of quantized siblings, best first
    drafts: bool
    limit_s: float = 75.0  # what is found by then is kept

    @property
    def subject(self) -> str:
        if self.formats and self.drafts:
            return "Quantized checkpoints and EAGLE drafts"
        if self.formats:
            return "Quantized checkpoints"
        return "EAGLE drafts" if self.drafts else ""


class Relatives(Record):
    """By hub id, as their config.json and the hub's listing describe them."""

    siblings: dict[str, Checkpoint] = {}
    drafts: dict[str, Checkpoint] = {}
    notes: list[str] = []  # on what was left out, or not looked for


def is_path(model: str) -> bool:
    return model.startswith(("/", ".", "~")) or (model.endswith(".gguf") and ":" not in model)
