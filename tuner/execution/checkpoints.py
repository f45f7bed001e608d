"""Makes a checkpoint available on the node that this runs on."""

import os
import sys
from pathlib import Path

from tuner.core.channel import Channel
from tuner.core.errors import ModelUnavailable
from tuner.core.redaction import Redactor
from tuner.models import gguf
from tuner.models.checkpoint import Checkpoint, describe
from tuner.models.wanted import ERROR, PHASE, RESULT, Relatives, Sought, Wanted, is_path
from tuner.runtimes.short_command import run_to_end

_LOOKING_S, _STARTING_S = 30.0, 15.0
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


def local_checkpoint(path: Path, *, is_gguf: bool) -> Checkpoint:
    path = path.parent if path.name == "config.json" and path.is_file() else path
    if is_gguf and path.is_dir():
        path /= gguf.choose((file.name for file in path.iterdir()), str(path), None)[0]
    return describe(path, "folder")


def fetch(channel: Channel, wanted: Wanted, engine_env: dict[str, str]) -> Checkpoint:
    """A cached checkpoint is used as it is, without a word to the hub."""
    path = Path(channel.cwd or ".", os.path.expanduser(wanted.model))
    if is_path(wanted.model) or os.path.exists(path):
        try:
            return local_checkpoint(path, is_gguf=wanted.gguf)
        except OSError as error:
            raise ModelUnavailable(f"{wanted.model} can't be read: {error.strerror}.") from None

    def on_line(line: str) -> None:
        if line.startswith(PHASE):
            channel.phase(line.removeprefix(PHASE))

    env = channel.environ | engine_env | _QUIET
    channel.phase(f"checking {wanted.model}")
    argv = [sys.executable, "-m", "tuner.models.hubs", wanted.model_dump_json()]
    timeout_s = _LOOKING_S if wanted.only_looking else None
    _, lines = run_to_end(argv, env, channel, on_line=on_line, timeout_s=timeout_s)
    for line in reversed(lines):
        if line.startswith(RESULT):
            return Checkpoint.model_validate_json(line.removeprefix(RESULT))
    errors = [line.removeprefix(ERROR) for line in lines if line.startswith(ERROR)]
    if errors:
        said = errors[-1]
    elif wanted.only_looking:
        said = f"the hub did not answer about {wanted.model}."
    else:
        said = f"the download of {wanted.model} died: {' '.join(lines[-3:])}"
    raise ModelUnavailable(Redactor({}, env)(said))


def find_relatives(channel: Channel, sought: Sought, engine_env: dict[str, str]) -> Relatives:
    """It fetches no weights, and never fails: a study can do without them."""
    channel.phase(f"looking on the hub for relatives of {sought.wanted.model}")
    argv = [sys.executable, "-m", "tuner.models.relatives", sought.model_dump_json()]
    env = channel.environ | engine_env | _QUIET
    _, lines = run_to_end(argv, env, channel, timeout_s=sought.limit_s + _STARTING_S)
    if answers := [line.removeprefix(RESULT) for line in lines if line.startswith(RESULT)]:
        return Relatives.model_validate_json(answers[-1])
    return Relatives(notes=[f"{sought.subject} were not looked for, since the hub did not answer."])
