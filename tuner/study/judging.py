"""From a study's launches to its result."""

import math
from collections.abc import Sequence

from tuner.analysis.bottleneck import bottleneck_of
from tuner.analysis.changes import Attribution
from tuner.analysis.pacing import device_time
from tuner.analysis.precision import probe_tokens, reference_launch
from tuner.analysis.quality_scores import with_clear_gains
from tuner.analysis.result import (
    OUTCOME_FIELDS,
    Change,
    Gain,
    OperatingPoint,
    Origin,
    Result,
    TrialSummary,
    Weights,
)
from tuner.analysis.scoreboard import Scoreboard
from tuner.analysis.shortfall import shortfall
from tuner.analysis.significance import interval
from tuner.analysis.verdict import Conclusion, conclude, with_unfinished
from tuner.core.accepted import Accepted
from tuner.core.flags import CHECKPOINT
from tuner.core.front import Candidate, pareto_front, preferred
from tuner.core.goal import Goal, broken_limits
from tuner.core.metrics import latency_limits
from tuner.core.quality import QualitySample
from tuner.core.records import Config, Launch, Outcome, OutputSample, Stop
from tuner.core.secrets import map_strings
from tuner.core.version import __version__
from tuner.engines.registry import FLAGS
from tuner.engines.scripts import home_relative
from tuner.execution.scripts import shell_command
from tuner.search.definition import Definition
from tuner.search.space import Space
from tuner.study.quality_gate import cleared, scoreboard
from tuner.study.warnings import about_the_unscored, warnings_about

_STORED_ANSWERS = 4


def judge(
    definition: Definition, launches: Sequence[Launch], stop: Stop | None, now: Conclusion | None = None
) -> Result:
    goal, space = definition.goal, Space(definition)
    allowed = space.allowed(launches)
    servable = cleared(definition, launches, allowed)
    now = now or conclude(definition, servable, stop)
    held_back = [launch.number for launch in allowed if not any(launch is each for each in servable)]
    in_space, predecessor = {launch.number for launch in allowed}, definition.predecessor

    board = scoreboard(definition, launches)

    def point_of(candidate: Candidate) -> OperatingPoint:
        devices = definition.devices_for(candidate.launch.config)
        return operating_point(candidate, goal, devices, [c for c in (now.best, now.baseline) if c])

    def shown(candidate: Candidate | None) -> OperatingPoint | None:
        return point_of(candidate) if candidate else None

    def summary(launch: Launch) -> TrialSummary:
        found = _summary(launch, lossy=definition.is_lossy(launch.config), in_space=launch.number in in_space)
        more = {
            "points": [point.under(latency_limits(goal.slo)) for point in found.points],
            "quality": board.scores_of(launch.config) if board and launch.is_trial and found.points else None,
            "awaits_score": launch.number in held_back,
            "takes_away": FLAGS.taken_away(launch.config, definition.own),
        }
        return found.model_copy(update=more)

    lossless = [c for c in now.pool if not definition.is_lossy(c.launch.config)]
    is_lossy = now.best is not None and definition.is_lossy(now.best.launch.config)
    miss = None if now.best else preferred([c for c in now.pool if c.violation(goal)], goal)
    sample = _quality_sample(board, now.best.launch.config) if board and now.best else None
    result = Result(
        verdict=now.verdict,
        name=definition.name,
        model=definition.model,
        revision=definition.checkpoint.revision,
        fingerprint=definition.fingerprint,
        device={**definition.device.model_dump(), "driver": definition.driver},
        retuned_from=Origin.model_validate(predecessor, from_attributes=True) if predecessor else None,
        checkpoints=_checkpoints(definition),
        engine=map_strings(definition.build.model_dump(), lambda _, text: home_relative(text)),
        workload=definition.workload.model_dump(mode="json", exclude_none=True),
        prompts_digest=definition.prompts_digest,
        traffic=definition.traffic,
        **goal.model_dump(),
        best=shown(now.best),
        baseline=shown(now.baseline),
        gain=now.gain,
        changes=_changes(definition, servable, now),
        bottlenecks={
            name: found
            for name, each in (("baseline", now.baseline), ("best", now.best), ("nearest_miss", miss))
            if each and (found := bottleneck_of(definition, each, launches))
        },
        best_lossless=shown(preferred(pareto_front(lossless, goal), goal, now.front)) if is_lossy else None,
        nearest_miss=shown(miss),
        front=[point_of(candidate) for candidate in now.front],
        serving=definition.serving,
        stop=stop,
        device_time=device_time(launches, definition.devices_for),
        reproduce=_reproduction(definition, launches, stop),
        warnings=[
            *warnings_about(definition, launches, allowed, now, board),
            *about_the_unscored(held_back, launches),
        ],
        trials=[summary(launch) for launch in launches if launch.is_trial],
        confirmations=[summary(launch) for launch in launches if not launch.is_trial],
        output_sample=_output_sample(definition, now.best.launch, allowed) if now.best else None,
        quality_gate=definition.gate,
        quality_sample=sample,
        accepted=_accepted(definition, board, sample, now.gain),
        spec=definition.spec,
        concealed=definition.concealed,
        variables_from_files=definition.variables_from_files,
        tuner_version=__version__,
        trial_limit=_trial_limit(definition, space, launches),
    )
    result = with_unfinished(
        result, has_other_configs=space.size_with_baseline > 1 or bool(definition.search.tries)
    )
    return result.model_copy(update={"shortfall": shortfall(result)})


def _changes(definition: Definition, launches: Sequence[Launch], now: Conclusion) -> list[Change]:
    if now.best is None:
        return []
    metric = now.gain.metric if now.gain else definition.goal.gain_metric
    return Attribution(definition, launches, now.best.launch.config, metric).changes(now.gain)


def _checkpoints(definition: Definition) -> dict[str, Weights]:
    found = {}
    for name, checkpoint in {definition.model: definition.checkpoint, **definition.alternatives}.items():
        argument = home_relative(definition.model_argument(Config(flags={CHECKPOINT: name})))
        found[name] = Weights(source=checkpoint.source, revision=checkpoint.revision, argument=argument)
    return found


def _output_sample(definition: Definition, best: Launch, allowed: Sequence[Launch]) -> OutputSample | None:
    """The first release did not ask a config that computes as the reference does."""
    asked = (each.outcome.answers for each in (best, reference_launch(allowed)) if each and each.outcome)
    answers = next(filter(None, asked), None)
    return OutputSample(prompt_tokens=probe_tokens(definition), answers=answers) if answers else None


def _quality_sample(board: Scoreboard, best: Config) -> QualitySample | None:
    """Best's own marks, with no text that follows from the user's prompts."""
    if not (board.reference and (sample := board.sample_of(best))):
        return None
    text = board.reference.text
    public = [place for place, each in enumerate(text) if each.is_public][:_STORED_ANSWERS]
    agreed = [sample.agreed[place] for place in public if sample.against]
    return sample.model_copy(
        update={"text": [text[place] for place in public], "agreed": agreed, "against": None}
    )


def _accepted(
    definition: Definition, board: Scoreboard | None, best: QualitySample | None, gain: Gain | None
) -> Accepted:
    """What a retune was handed, or else the baseline's score. Only a clear gain moves either."""
    earlier = definition.predecessor.accepted if definition.predecessor else Accepted()
    ratio = min(1.0, round(earlier.capacity_ratio * gain.ratio, 4)) if gain else earlier.capacity_ratio
    gate, quality = definition.gate, earlier.quality
    if gate and board and not gate.is_by_agreement:  # agreement is always with the baseline's text
        quality = quality or board.reference
        quality = with_clear_gains(gate, quality, best) if quality and best else quality
    return Accepted(capacity_ratio=ratio, quality=None if quality == best else quality)


def _trial_limit(definition: Definition, space: Space, launches: Sequence[Launch]) -> int | None:
    """How many trials there will be at most."""
    outside = sum(launch.counts and not space.contains(launch.config) for launch in launches)
    outside += len(definition.search.tries) + sum(
        each.counts and each.purpose == "explanation" for each in launches
    )
    most = min(definition.budget.trial_limit or math.inf, space.size_with_baseline + outside)
    return None if most == math.inf else int(most)


def operating_point(
    candidate: Candidate, goal: Goal, devices: int, others: Sequence[Candidate]
) -> OperatingPoint:
    """`others` help to gauge the noise."""
    config, point = candidate.launch.config, candidate.point.under(latency_limits(goal.slo))
    peers = [c for c in others if c.samples and c.launch is not candidate.launch]

    def interval_of(name: str) -> tuple[float, float]:
        measured = (each for each in (candidate, *peers) if name in each.point.metrics)
        own, *theirs = ([sample.metrics[name] for sample in each.samples] for each in measured)
        low, high = interval(own, theirs)
        return float(f"{low:.4g}"), float(f"{high:.4g}")

    return OperatingPoint(
        trial=candidate.launch.number,
        flags=config.flags,
        env=config.env,
        **point.load.model_dump(),
        devices=devices,
        metrics=point.metrics,
        requests=point.requests,
        confirmed=bool(candidate.samples),
        launches=len(candidate.samples) or 1,
        intervals={n: interval_of(n) for n in point.metrics if candidate.samples and n != "context"},
        broken_limits=list(broken_limits(point.as_offered, goal.slo)),
    )


def _summary(launch: Launch, *, lossy: bool, in_space: bool) -> TrialSummary:
    outcome = launch.outcome or Outcome()
    preemptions = [p.preemptions for p in (*outcome.probes, *outcome.points) if p.preemptions is not None]
    return TrialSummary(
        **launch.model_dump(include={"number", "purpose", "confirms", "contest", "reason", "phase"}),
        **launch.model_dump(include={"log", "rank_logs"}),
        **launch.config.model_dump(),
        **outcome.model_dump(include=OUTCOME_FIELDS),
        lossy=lossy,
        in_space=in_space,
        started_at=round(launch.started_at, 1),
        state=launch.state,
        preemptions=sum(preemptions) if preemptions else None,
        seconds=round(launch.ended_at - launch.started_at, 2) if launch.ended_at else None,
    )


def _reproduction(definition: Definition, launches: Sequence[Launch], stop: Stop | None) -> str | None:
    pruned = [launch for launch in launches if launch.state == "pruned"]
    if not pruned or any(launch.state == "complete" for launch in launches):
        return None
    culprit = launches[stop.trial] if stop and stop.trial is not None else pruned[0]
    config, count = culprit.config, definition.devices_for(culprit.config)
    return shell_command(
        definition.build, definition.model_argument(config), config, definition.device, count
    )
