"""The study that follows a result: its config on today's engine and spec, and what it had learnt."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tuner.api.retune.changes import has_same_weights
from tuner.api.stored_spec import stored_spec
from tuner.core.accepted import Accepted
from tuner.core.config import Config, differences
from tuner.core.decision import Gain
from tuner.core.files import digest
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Answer, OutputSample
from tuner.core.metrics import higher_is_better
from tuner.engines.build_fit import fit_to_build
from tuner.engines.command import argument_groups
from tuner.engines.problem import SearchSpace
from tuner.engines.scripts import home_expanded
from tuner.engines.translation import distinct
from tuner.quality.reference import probe_tokens
from tuner.report.phrases import figures
from tuner.results.result import OperatingPoint, Result
from tuner.results.retuning import Retuning
from tuner.spec.schema import Budget, Spec
from tuner.spec.workload import FILES
from tuner.storage.definition import Predecessor, StoredStudy, StudyDefinition

USUAL_TRIALS = 8


@dataclass(frozen=True)
class Carried:
    config: Config
    translations: list[str]
    has_other_flags: bool  # than the committed command line


def carry(config: Config, spec: Spec, now: StudyDefinition) -> Carried:
    checkpoint = {name: value for name, value in config.flags.items() if name == CHECKPOINT}
    rest = Config(flags={n: v for n, v in config.flags.items() if n != CHECKPOINT}, env=config.env)
    without_search = spec.model_copy(update={"search": None})
    fitted = fit_to_build(without_search, rest, now.build, now.checkpoint.rope_theta)
    before, after = (argument_groups(now.build.kind, each.flags) for each in (rest, fitted.config))
    carried = Config(flags=fitted.config.flags | checkpoint, env=fitted.config.env)
    return Carried(carried, fitted.notes, any(words not in after for words in before))


def with_edits(config: Config, before: Config, after: Config, pins: list[str]) -> Config:
    """What the user has changed or pinned in the spec's baseline outranks what was tuned."""

    def edited(own: dict[str, Any], old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
        edits = {change.name: change.new for change in differences(old, new)}
        edits |= {name: new.get(name) for name in pins if name in old or name in new}
        return {name: value for name, value in (own | edits).items() if value is not None}

    return Config(
        flags=edited(config.flags, before.flags, after.flags), env=edited(config.env, before.env, after.env)
    )


def answers_for(sample: OutputSample, prompt_tokens: int) -> list[Answer]:
    """Those to long prompts compare only at the same length."""
    fit = prompt_tokens == sample.prompt_tokens
    return [answer for answer in sample.answers if fit or not answer.probe.startswith("long")]


def _with_drops(study: StudyDefinition, pins: list[str]) -> SearchSpace:
    """A flag that was tuned for the old engine, and holds the new one back, may be left out."""
    flags = dict(study.search.flags)
    for name in study.engine.space.to_drop(study, study.baseline):
        listed = flags.get(name, [])
        if name not in pins and isinstance(listed, list):
            flags[name] = distinct([*listed, study.baseline.flags[name], None])
    return study.search.model_copy(update={"flags": flags})


def successor_of(
    result: Result,
    written: Mapping[str, Any],
    best: OperatingPoint,
    spec: Spec,
    now: StudyDefinition,
    start: Config,
    budget: Budget,
) -> tuple[StudyDefinition, StoredStudy]:
    """The study that searches on from `start`, and the old one as its prior. `written` is the file."""
    carried = (carry(point.config, spec, now).config for point in result.front)
    front = {now.flags.identity(config): config for config in carried}
    predecessor = Predecessor(
        # Of the file and not of `result`, so that a later release's migration leaves the study the same.
        digest=digest([{key: value for key, value in written.items() if key != "shortfall"}, now.driver]),
        fingerprint=result.fingerprint,
        engine_version=result.engine.version,
        own=now.baseline,
        seeds=list(front.values()),
    )
    successor = now.model_copy(update={"baseline": start, "budget": budget})
    successor = successor.model_copy(update={"search": _with_drops(successor, spec.engine.pin)})
    if (sample := result.output_sample) and has_same_weights(result, best, now):
        answers = answers_for(sample, probe_tokens(successor))
        predecessor = predecessor.model_copy(update={"answers": answers})
    launches = (launch for launch in result.telling_launches if launch.is_trial)
    trials = [each.model_copy(update={"config": carry(each.config, spec, now).config}) for each in launches]
    build, device, workload = result.engine, result.device.kind, result.workload
    defaults = now.engine.resolver.remembered(build.version, device).updated(result.defaults.values)
    conditions = {
        "build": build,
        "defaults": defaults,
        "device": device,
        "workload": workload,
        "traffic": result.traffic,
    }
    then = successor.model_copy(update=conditions)
    return successor.model_copy(update={"predecessor": predecessor}), StoredStudy(then, None, trials)


def with_history(
    successor: StudyDefinition,
    result: Result,
    best: OperatingPoint,
    checked: Retuning,
    spec: Spec,
    accepted: Accepted | None,
) -> StudyDefinition:
    """Its exports must not hide a regression, nor take on the path that a folder has in this checkout.

    Without `accepted`, its own figures become the reference.
    """
    assert successor.predecessor is not None
    weights, notes = result.checkpoints.get(result.model), successor.notes
    is_the_same_folder = weights and weights.source == "folder" and spec.model == stored_spec(result).model
    if checked.verdict in ("regressed", "broken"):
        before = f"On {result.engine.version}, the baseline gave {figures(result, best)}"
        notes = [f"{before}. Here it is {checked.verdict}. {checked.reason}", *notes]
    served_as = home_expanded(weights.argument) if weights and is_the_same_folder else None
    has_held = checked.quality and all(score.passed for score in checked.quality)
    history = {
        "served_as": served_as,
        "quality": accepted.quality if accepted and not has_held else None,
        "accepted": accepted or Accepted(),
        "check": checked.verdict,
        "accept": accepted is None,
    }
    predecessor = successor.predecessor.model_copy(update=history)
    return successor.model_copy(update={"notes": notes, "predecessor": predecessor})


def against_stored(result: Result, best: OperatingPoint, found: Result) -> Gain | None:
    metric = found.goal.gain_metric
    before, after = (
        dict(each.workload.items()) | dict.fromkeys(FILES, each.prompts_digest) for each in (result, found)
    )
    has_other_limits = metric == "goodput" and result.slo != found.slo
    old, new = best.metrics.get(metric), found.best.metrics.get(metric) if found.best else None
    if before != after or has_other_limits or not old or not new:
        return None
    return Gain(metric=metric, ratio=round(new / old if higher_is_better(metric) else old / new, 4))
