"""Makes a checkpoint available on the node that this runs on."""

import os
import sys
from pathlib import Path

from tuner.channel import Channel
from tuner.engines.process import run_to_end
from tuner.errors import ModelUnavailable
from tuner.models.checkpoint import Checkpoint, describe
from tuner.records import Record
from tuner.secrets import Redactor

PHASE, RESULT, ERROR = "tuner-phase ", "tuner-result ", "tuner-error "


class Wanted(Record):
    model: str
    revision: str | None = None
    download_dir: str | None = None
    modelscope: bool = False
    weights: bool = True
    tokenizer: bool = True


def fetch(channel: Channel, wanted: Wanted, engine_env: dict[str, str]) -> Checkpoint:
    """A cached checkpoint is used as it is, without a word to the hub."""
    path = Path(channel.cwd or ".", os.path.expanduser(wanted.model))
    if wanted.model.startswith(("/", ".", "~")) or os.path.exists(path):
        try:
            return describe(path, "folder")
        except OSError as error:
            raise ModelUnavailable(f"{wanted.model} can't be read: {error.strerror}.") from None

    def on_line(line: str) -> None:
        if line.startswith(PHASE):
            channel.phase(line.removeprefix(PHASE))

    env = {
        **channel.environ,
        **engine_env,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_DISABLE_PROGRESS_BARS": "1",
    }
    channel.phase(f"checking {wanted.model}")
    argv = [sys.executable, "-m", "tuner.models.hubs", wanted.model_dump_json()]
    _, lines = run_to_end(argv, env, channel, on_line=on_line)
    for line in reversed(lines):
        if line.startswith(RESULT):
            return Checkpoint.model_validate_json(line.removeprefix(RESULT))
    errors = [line.removeprefix(ERROR) for line in lines if line.startswith(ERROR)]
    said = errors[-1] if errors else f"the download of {wanted.model} died: {' '.join(lines[-3:])}"
    raise ModelUnavailable(Redactor({}, env)(said))
