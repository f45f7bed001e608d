"""From a study's launches to its result."""

import math
from collections.abc import Sequence
from typing import Any

from tuner.comparison.changes import Attribution, Change
from tuner.comparison.verdict import Conclusion, conclude
from tuner.core.accepted import Accepted
from tuner.core.config import Config
from tuner.core.decision import ConfirmationRecord, Gain
from tuner.core.flags import CHECKPOINT
from tuner.core.front import Candidate, pareto_front, preferred
from tuner.core.launch import Launch, Outcome, OutputSample, Stop
from tuner.core.metrics import latency_limits
from tuner.core.quality_sample import QualitySample
from tuner.core.version import __version__
from tuner.engines.scripts import home_relative
from tuner.engines.serve_command import shell_command
from tuner.quality.decision import GateDecision
from tuner.quality.reference import probe_tokens, reference_launch
from tuner.quality.scores import with_clear_gains
from tuner.results.bottleneck import bottleneck_of
from tuner.results.operating_point import operating_point
from tuner.results.result import OUTCOME_FIELDS, OperatingPoint, Origin, Result, TrialSummary, Weights
from tuner.search.space import Space
from tuner.storage.definition import StoredStudy, StudyDefinition
from tuner.study.durations import device_time
from tuner.study.experiments.quality_gate import exportable, gate_decision
from tuner.study.notices import notices_about
from tuner.study.notices.engine import notices_of_the_engine

_STORED_ANSWERS = 4


def study_result(study: StoredStudy) -> Result:
    """Its notices are not yet in words; `report.result_text` adds those."""
    definition, stop, launches, confirmations, skipped = study
    launched = {definition.flags.identity(launch.config) for launch in launches}
    skipped = [each for each in skipped if definition.flags.identity(each.config) not in launched]
    space, scores = Space(definition), gate_decision(definition, launches)
    allowed = space.allowed(launches)
    cleared = exportable(definition, launches, allowed)
    now = conclude(definition, cleared, confirmations, stop)
    in_space = {launch.number for launch in allowed}
    awaiting_score = in_space - {launch.number for launch in cleared}
    summaries = [
        _summary(definition, launch, scores).model_copy(
            update={"in_space": launch.number in in_space, "awaits_score": launch.number in awaiting_score}
        )
        for launch in launches
    ]
    sample = _quality_sample(scores, now.best.launch.config) if scores and now.best else None
    result = Result(
        **_what_was_tuned(definition),
        **_operating_points(definition, now, launches),
        verdict=now.verdict,
        gain=now.gain,
        changes=_changes(definition, cleared, confirmations, now),
        device_time=device_time(launches, definition.devices_for),
        reproduce=_reproduction(definition, launches, stop),
        notices=[
            *notices_about(definition, launches, allowed, now, scores, awaiting_score),
            *notices_of_the_engine(definition, skipped),
        ],
        skipped=skipped,
        untried=space.untried(launches),
        trials=[each for each in summaries if each.is_trial],
        confirmations=[each for each in summaries if not each.is_trial],
        output_sample=_output_sample(definition, now.best.launch, allowed) if now.best else None,
        quality_sample=sample,
        accepted=_accepted(definition, scores, sample, now.gain),
        trial_limit=_trial_limit(definition, space, launches),
    )
    has_other_configs = space.size_with_baseline > 1 or bool(definition.search.tries)
    return result.with_stop(stop, has_other_configs=has_other_configs)


def _what_was_tuned(definition: StudyDefinition) -> dict[str, Any]:
    predecessor = definition.predecessor
    return {
        "name": definition.name,
        "model": definition.model,
        "revision": definition.checkpoint.revision,
        "fingerprint": definition.fingerprint,
        "retuned_from": Origin.model_validate(predecessor, from_attributes=True) if predecessor else None,
        "checkpoints": _checkpoints(definition),
        "device": definition.device.model_dump() | {"driver": definition.driver},
        "engine": definition.build.model_dump(),
        "defaults": definition.defaults.only_known(),
        "workload": definition.workload.model_dump(mode="json", exclude_none=True),
        "prompts_digest": definition.prompts_digest,
        "traffic": definition.traffic,
        **definition.goal.model_dump(),
        "serving": definition.serving,
        "quality_gate": definition.gate,
        "spec": definition.spec,
        "concealed": definition.concealed,
        "variables_from_files": definition.variables_from_files,
        "tuner_version": __version__,
    }


def _operating_points(
    definition: StudyDefinition, now: Conclusion, launches: Sequence[Launch]
) -> dict[str, Any]:
    goal, compared = definition.goal, [each for each in (now.best, now.baseline) if each]

    def shown(candidate: Candidate) -> OperatingPoint:
        return operating_point(candidate, goal, definition.devices_for(candidate.launch.config), compared)

    chosen = {"baseline": now.baseline, "best": now.best}
    if now.best is None:
        chosen["nearest_miss"] = preferred([each for each in now.pool if each.violation(goal)], goal)
    limits = {name: bottleneck_of(definition, each, launches) for name, each in chosen.items() if each}
    if now.best and definition.is_lossy(now.best.launch.config):
        lossless = [each for each in now.pool if not definition.is_lossy(each.launch.config)]
        chosen["best_lossless"] = preferred(pareto_front(lossless, goal), goal, now.front)
    return {
        **{name: shown(each) for name, each in chosen.items() if each},
        "front": [shown(each) for each in now.front],
        "bottlenecks": {name: limit for name, limit in limits.items() if limit},
    }


def _changes(
    definition: StudyDefinition,
    launches: Sequence[Launch],
    confirmations: Sequence[ConfirmationRecord],
    now: Conclusion,
) -> list[Change]:
    if now.best is None:
        return []
    metric = now.gain.metric if now.gain else definition.goal.gain_metric
    return Attribution(definition, launches, confirmations, now.best.launch.config, metric).changes(now.gain)


def _checkpoints(definition: StudyDefinition) -> dict[str, Weights]:
    found = {}
    for name, checkpoint in {definition.model: definition.checkpoint, **definition.alternatives}.items():
        argument = home_relative(definition.model_argument(Config(flags={CHECKPOINT: name})))
        found[name] = Weights(source=checkpoint.source, revision=checkpoint.revision, argument=argument)
    return found


def _output_sample(
    definition: StudyDefinition, best: Launch, allowed: Sequence[Launch]
) -> OutputSample | None:
    """Its own answers or, where it was not asked, the reference's."""
    for launch in (best, reference_launch(definition.flags, allowed)):
        if launch and launch.outcome and launch.outcome.answers:
            return OutputSample(prompt_tokens=probe_tokens(definition), answers=launch.outcome.answers)
    return None


def _quality_sample(scores: GateDecision, best: Config) -> QualitySample | None:
    """Best's own marks, with no text that follows from the user's prompts."""
    if not (scores.reference and (sample := scores.sample_of(best))):
        return None
    text = scores.reference.text
    public = [place for place, each in enumerate(text) if each.is_public][:_STORED_ANSWERS]
    agreed = [sample.agreed[place] for place in public if sample.against]
    return sample.model_copy(
        update={"text": [text[place] for place in public], "agreed": agreed, "against": None}
    )


def _accepted(
    definition: StudyDefinition, scores: GateDecision | None, best: QualitySample | None, gain: Gain | None
) -> Accepted:
    """What a retune was handed, or else the baseline's score. Only a clear gain moves either."""
    earlier = definition.predecessor.accepted if definition.predecessor else Accepted()
    ratio = min(1.0, round(earlier.capacity_ratio * gain.ratio, 4)) if gain else earlier.capacity_ratio
    gate, quality = definition.gate, earlier.quality
    if gate and scores and not gate.is_by_agreement:  # agreement is always with the baseline's text
        quality = quality or scores.reference
        quality = with_clear_gains(gate, quality, best) if quality and best else quality
    return Accepted(capacity_ratio=ratio, quality=None if quality == best else quality)


def _trial_limit(definition: StudyDefinition, space: Space, launches: Sequence[Launch]) -> int | None:
    """How many trials there will be at most."""
    outside = sum(launch.counts and not space.contains(launch.config) for launch in launches)
    outside += len(definition.search.tries) + sum(each.counts and each.is_explanation for each in launches)
    most = min(definition.budget.trial_limit or math.inf, space.size_with_baseline + outside)
    return None if most == math.inf else int(most)


def _summary(definition: StudyDefinition, launch: Launch, scores: GateDecision | None) -> TrialSummary:
    outcome, limits = launch.outcome or Outcome(), latency_limits(definition.goal.slo)
    preemptions = [p.preemptions for p in (*outcome.probes, *outcome.points) if p.preemptions is not None]
    return TrialSummary(
        **launch.model_dump(include={"number", "purpose", "confirms", "reason", "phase", "log", "rank_logs"}),
        **launch.config.model_dump(),
        **outcome.model_dump(include=OUTCOME_FIELDS - {"points"}),
        contest=launch.comparison,
        points=[point.under(limits) for point in outcome.points],
        lossy=definition.is_lossy(launch.config),
        quality=scores.scores_of(launch.config) if scores and launch.is_trial and outcome.points else None,
        takes_away=definition.flags.taken_away(launch.config, definition.own),
        started_at=round(launch.started_at, 1),
        state=launch.state,
        preemptions=sum(preemptions) if preemptions else None,
        seconds=round(launch.ended_at - launch.started_at, 2) if launch.ended_at else None,
    )


def _reproduction(definition: StudyDefinition, launches: Sequence[Launch], stop: Stop | None) -> str | None:
    pruned = [launch for launch in launches if launch.state == "pruned"]
    if not pruned or any(launch.state == "complete" for launch in launches):
        return None
    culprit = launches[stop.trial] if stop and stop.trial is not None else pruned[0]
    config, count = culprit.config, definition.devices_for(culprit.config)
    return shell_command(
        definition.build, definition.model_argument(config), config, definition.device, count
    )
