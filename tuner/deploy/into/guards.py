"""When a measured config must not go into the user's file."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from tuner.core.errors import BadInput
from tuner.core.secrets import references
from tuner.deploy.exports.served import ServedConfig
from tuner.deploy.formats.format import EditedFile
from tuner.deploy.into.changes import ChangePlanner
from tuner.deploy.into.pod_conflicts import pod_conflicts
from tuner.engines.scripts import home_expanded
from tuner.results.result import Result
from tuner.spec.container import ContainerSection
from tuner.spec.pod import PodTemplate

_LIMITS = ("--cpus", "--cpuset-cpus", "--memory")


def check_settled(result: Result, *, is_picked: bool) -> None:
    """For a trial that the user has not named. One that they picked by its figures needs no confirmation."""
    best = result.best
    assert best is not None
    by_hand = f"To deploy it all the same, add --trial {best.trial}."
    if result.awaits_acceptance:
        problem = "this result is of a retune that did not pass, so it is not put into your file."
        raise BadInput(problem, "To take it, retune with --accept.")
    if result.keeps_the_baseline or not result.spec.confirm:
        return
    if result.slows_down(best):
        raise BadInput(f"trial {best.trial} slows down over time, so it is not put into your file.", by_hand)
    stresses = (each.stress for each in result.confirmations if each.confirms == best.trial)
    if failed := next((each for each in stresses if each and each.failed), None):
        problem = f"trial {best.trial} failed {failed.failed} of {failed.users} prompts that fill its context"
        raise BadInput(f"{problem}, so it is not put into your file.", by_hand)
    was_stopped = result.stop is None or result.stop.reason in ("time", "interrupted", "faults")
    lacks_its_soak = was_stopped and result.spec.soak != 0 and not result.soaks_of(best)
    if not is_picked and (result.verdict == "unconfirmed" or not best.confirmed or lacks_its_soak):
        problem = f"the confirmation of trial {best.trial} was cut short, so it is not put into your file."
        raise BadInput(problem, f"Run its spec again to finish. {by_hand}")


def check_mounted(file: EditedFile, paths: Iterable[str]) -> None:
    """A file that the config newly names. Without it, the container would not start."""
    claimed = file.format.mounted_folders(file)
    for path in paths:
        if not (file.volumes.path_outside(path) or any(map(Path(path).is_relative_to, claimed))):
            problem = f"{file.origin}: this config reads {path}, which '{file.deployment.name}' can't see."
            raise BadInput(problem, "Mount it there, and export again.")


def checkpoint_served(model: str, volumes: ContainerSection, result: Result) -> str | None:
    """Which of the study's checkpoints a container's model is."""
    build = result.engine
    measured_volumes = build.image.container if build.image else ContainerSection()
    for name, weights in result.checkpoints.items():
        known = {name, home_expanded(weights.argument)}
        known |= set(filter(None, map(measured_volumes.path_outside, known)))
        if {_normal(model), _normal(volumes.path_outside(model) or model)} & set(map(_normal, known)):
            return name
    return None


def _normal(model: str) -> str:
    return os.path.realpath(model) if model.startswith("/") else model.lower()


def check_unchanged(
    file: EditedFile, served: ServedConfig, result: Result, image: str | None, *, is_named: bool
) -> None:
    """The container must run what the study started from."""
    deployment = file.deployment
    place = f"{file.origin}: '{deployment.name}'"
    if not checkpoint_served(deployment.model or "", file.volumes, result):
        model = deployment.model or "no model"
        problem = f"{place} serves {model}, and this config was measured on {result.model}."
        raise BadInput(problem, "Import that file, and tune the model that it serves.")
    measured = served.build.image
    own = None if image or references(deployment.image) else deployment.image
    if measured and own and own not in (measured.name, measured.pinned):
        problem = f"{place} runs the image {own}, and this config was measured on {measured.name}."
        advice = f"Move it to that one with --image {measured.name}, or measure its own with `tuner retune`."
        raise BadInput(problem, advice)
    conflicts = [
        *ChangePlanner(file, served.config, result).conflicts(is_named=is_named),
        *_other_conditions(file, served),
    ]
    if conflicts:
        problem = f"{place} is not what the study started from: {'; '.join(conflicts)}."
        raise BadInput(problem, "Change that back, or import the file again and tune it as it is now.")


def _other_conditions(file: EditedFile, served: ServedConfig) -> Iterator[str]:
    image, pod = served.build.image, file.deployment.pod
    if image is None:
        return
    if pod and image.container.is_pod:
        model = file.deployment.model or ""
        yield from pod_conflicts(PodTemplate(pod.template), image.container.template, model, served.kind)
        return
    own = ContainerSection.model_construct(args=file.deployment.container.get("args", []))
    for option in _LIMITS:
        now, then = own.option(option), image.container.option(option)
        if now != then and not references([now, then]):
            yield f"its limit {option} is {now or 'not set'}, and was {then or 'not set'}"
