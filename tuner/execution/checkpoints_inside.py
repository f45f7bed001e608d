"""Checkpoints that only a container can see: in its image, in its volumes, or in a Pod's own cache."""

import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tuner.core.channel import Channel
from tuner.core.errors import ModelUnavailable
from tuner.core.redaction import Redactor
from tuner.engines.build import Build
from tuner.execution.checkpoints import fetch, local_checkpoint
from tuner.execution.images import runtime_of
from tuner.models.checkpoint import Checkpoint
from tuner.models.hub_cache import is_snapshot
from tuner.models.inside import outline_in, words_to_fetch, words_to_look
from tuner.models.inside_program import ERROR, PHASE
from tuner.models.wanted import Wanted, is_path
from tuner.runtimes.runtime import Command

_LONGEST_DOWNLOAD_S = 12 * 3600.0
_QUIET = {"HF_HUB_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}


@dataclass(frozen=True, repr=False)
class Fetcher:
    """Finds a checkpoint where a build's launches will."""

    build: Build
    host_env: dict[str, str]  # for the hub's client on the node
    engine_env: dict[str, str]  # the baseline's
    referenced: dict[str, str]

    def __call__(self, channel: Channel, wanted: Wanted) -> Checkpoint:
        is_missing = wanted.model.startswith("/") and not Path(wanted.model).exists()
        if self.build.is_in_a_pod or (self.build.image and is_missing):
            return self._inside(channel, wanted)
        return fetch(channel, wanted, self.host_env)

    def _inside(self, channel: Channel, wanted: Wanted) -> Checkpoint:
        is_folder = wanted.model.startswith("/")
        if not is_folder and (wanted.modelscope or wanted.gguf or is_path(wanted.model)):
            problem = f"{wanted.model} can't be fetched into a Pod: only safetensors from Hugging Face can."
            raise ModelUnavailable(
                problem, "Put it into a volume, and give its full path there as the model."
            )
        channel.phase(f"checking {wanted.model} inside {'a Pod' if self.build.is_in_a_pod else 'the image'}")
        outline = outline_in(self._lines_about(channel, wanted))
        with tempfile.TemporaryDirectory() as copy:
            outline.copy_into(Path(copy))
            found = local_checkpoint(Path(copy, outline.name), is_gguf=wanted.gguf)
            path = Path(outline.folder, Path(found.path).relative_to(copy))
        known = {
            "path": str(path),
            "revision": outline.revision,
            "is_kept": outline.is_kept,
            "is_inside": True,
        }
        return found.model_copy(update=known | {"source": "folder" if is_folder else "huggingface"})

    def _lines_about(self, channel: Channel, wanted: Wanted) -> list[str]:
        image, card = self.build.image, self.build.card
        assert image is not None
        words = words_to_look(_python_of(self.build), wanted, image.container.template.lasting_folders)
        command = Command(
            argv=[*image.setup, *words],
            env=self.engine_env | _QUIET,
            referenced=self.referenced,
            devices=[card] if card else [],
            only_near_devices=True,
        )
        lines: list[str] = []

        def on_line(line: str) -> None:
            lines.append(line)
            if line.startswith(PHASE):
                channel.phase(line.removeprefix(PHASE))

        limits = {"timeout_s": _LONGEST_DOWNLOAD_S, "idle_s": _LONGEST_DOWNLOAD_S}
        succeeded, tail = runtime_of(image).run(channel, command, on_line, **limits)
        if succeeded:
            return lines
        errors = [line.removeprefix(ERROR) for line in tail if line.startswith(ERROR)]
        said = errors[-1] if errors else f"the image's Python did not answer: {' '.join(tail[-2:])}"
        where = "in a Pod" if self.build.is_in_a_pod else "on this machine or in the image"
        raise ModelUnavailable(Redactor(self.referenced, {})(f"{wanted.model} can't be read {where}: {said}"))


def fetch_first(build: Build, paths: Mapping[str, bool]) -> list[str]:
    """For a Pod, whose cache may be its node's or its own. `paths` says whether each needs its weights."""
    snapshots = {path: with_weights for path, with_weights in paths.items() if is_snapshot(path)}
    if not (build.image and build.is_in_a_pod and snapshots):
        return []
    return [*build.image.setup, *words_to_fetch(_python_of(build), snapshots)]


def _python_of(build: Build) -> str:
    return build.python or "python3"
