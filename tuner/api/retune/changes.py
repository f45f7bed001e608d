"""What has changed since a result was measured."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tuner.core.config import Difference, differences
from tuner.core.flags import CHECKPOINT
from tuner.core.json_keys import head_of
from tuner.core.units import plain
from tuner.devices.device import DeviceKind
from tuner.engines.build import Build
from tuner.engines.defaults import Defaults
from tuner.results.result import OperatingPoint, Result
from tuner.results.retuning import ChangeSince, DefaultsSince
from tuner.spec.workload import FILES, Workload
from tuner.storage.definition import StudyDefinition


def has_same_weights(result: Result, best: OperatingPoint, now: StudyDefinition) -> bool:
    old, new = _revisions(result, best, now)
    return old == new


def _revisions(result: Result, best: OperatingPoint, now: StudyDefinition) -> tuple[str | None, str]:
    stored = result.checkpoints.get(best.flags.get(CHECKPOINT, result.model))
    return stored.revision if stored else result.revision, now.checkpoint_for(best.config).revision


def changed_defaults(result: Result, now: StudyDefinition, old_engine: Defaults | None) -> DefaultsSince:
    """Like is compared with like, since what is remembered is of another model than this one."""
    old = next((each for each in (result.defaults, old_engine) if each and each.source == "engine"), None)
    new = now.defaults
    if old is None or new.source != "engine":
        if not all(version[:1].isdigit() for version in (result.engine.version, now.build.version)):
            return DefaultsSince()  # nothing is remembered of a build that gives no version
        old = now.engine.resolver.remembered(result.engine.version, result.device.kind)
        new = now.engine.resolver.remembered(now.build.version, now.device)
    changes = []
    for name, then, today in differences(old.values, new.values):
        # The engine does not tell the default of a flag that it was asked with.
        if then is not None and new.has(name) and not (today is None and head_of(name) in now.baseline.flags):
            changes.append(Difference(name, then, "unset" if today is None else today))
    return DefaultsSince(source=new.source, changes=in_words(changes))


def changes_since(result: Result, best: OperatingPoint, now: StudyDefinition) -> list[ChangeSince]:
    facts = [
        *_of_the_engine(result, now),
        *_of_the_device_and_model(result, best, now),
        *_of_the_spec(result, now),
    ]
    return [
        ChangeSince(
            what=name, old="none" if old is None else plain(old), new="none" if new is None else plain(new)
        )
        for name, old, new in facts
        if old != new
    ]


def _of_the_engine(result: Result, now: StudyDefinition) -> list[Difference]:
    def facts(build: Build) -> dict[str, str | None]:
        own = (build.kind, f"{build.kind}-cpu")  # whose version is the engine's
        packages = {name: version for name, version in sorted(build.packages.items()) if name not in own}
        return {
            "image": str(build.image) if build.image else None,
            "container options": " ".join(build.image.container.args if build.image else ()) or None,
            "engine version": build.version,
            **packages,
            "engine arguments": " ".join(build.arguments) or None,
        }

    return differences(facts(result.engine), facts(now.build))


def _of_the_device_and_model(
    result: Result, best: OperatingPoint, now: StudyDefinition
) -> Iterator[Difference]:
    def described(kind: DeviceKind) -> str:
        return f"{kind}, native bfloat16" if kind.is_cpu and kind.native_bfloat16 else str(kind)

    yield Difference("driver", result.device.driver, now.driver)
    if result.device.identity != now.device.identity:
        yield Difference("device", described(result.device), described(now.device))
    if not has_same_weights(result, best, now):
        yield Difference("model", result.model, now.model)
        yield Difference("model revision", *_revisions(result, best, now))


def _of_the_spec(result: Result, now: StudyDefinition) -> Iterator[Difference]:
    for name, then in result.concealed.items():
        yield Difference(f"{name} (digest)", then, now.concealed.get(name, then))
    yield from _of_the_demands(result, now)
    yield Difference("objectives", ", ".join(result.objectives), ", ".join(now.goal.objectives))
    if result.quality_gate and now.gate:
        yield Difference("quality (digest)", result.quality_gate.basis, now.gate.basis)
    yield Difference("prefer", result.prefer, now.goal.prefer)


def _of_the_demands(result: Result, now: StudyDefinition) -> list[Difference]:
    def demands(workload: Workload, digest: str | None, slo: Mapping[str, float]) -> dict[str, Any]:
        keys = workload.model_dump(mode="json", exclude=set(FILES))
        return {
            **{f"workload.{key}": value for key, value in keys.items()},
            f"workload.{now.workload.file_key} (digest)": digest,
            **{f"slo.{name}": limit for name, limit in slo.items()},
        }

    then = demands(result.workload, result.prompts_digest, result.slo)
    return differences(then, demands(now.workload, now.prompts_digest, now.goal.slo))


def has_new_demands(result: Result, now: StudyDefinition) -> bool:
    """Whether the workload or the SLO is another."""
    return bool(_of_the_demands(result, now))


def in_words(changes: Iterable[Difference]) -> list[ChangeSince]:
    return [ChangeSince(what=name, old=plain(old), new=plain(new)) for name, old, new in changes]
