"""What a reader should know before acting on a result."""

import json
import random
from collections.abc import Iterator, Sequence

from tuner.analysis.comparison import as_ratio
from tuner.analysis.contenders import Baseline
from tuner.analysis.phrases import launch_name
from tuner.analysis.precision import reference_launch
from tuner.analysis.quality_scores import is_blind, questions_needed
from tuner.analysis.scoreboard import Scoreboard
from tuner.analysis.verdict import Conclusion, at_the_peak
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.goal import Goal, broken_limits
from tuner.core.metrics import figure, thin_percentiles
from tuner.core.quality import Gate
from tuner.core.records import Launch
from tuner.core.units import duration_text
from tuner.engines.monitor import rewritten
from tuner.engines.registry import FLAGS
from tuner.search.definition import Definition
from tuner.search.space import Space

_DRAWS = 40
_FEW_CUT = 0.1
_NOT_YET = "the same command scores it"
_SAME_CACHE, _FULL_SOAK = 0.98, 0.9
_SAID_ELSEWHERE = ("few_requests", "stray_error")


def warnings_about(
    definition: Definition,
    launches: Sequence[Launch],
    allowed: Sequence[Launch],
    now: Conclusion,
    board: Scoreboard | None,
) -> list[str]:
    found = (
        *definition.notes,
        *_about_rewritten_flags(definition, launches),
        *_about_the_figures(definition, now),
        *_about_the_stretches(now),
        *_about_the_baseline(now, definition.goal),
        *_about_the_relaunches(now),
        *_about_failed_repeats(allowed),
        *_about_the_finalists(now),
        *_about_the_soaks(definition, now),
        *_about_the_cache_size(launches, now),
        *_about_failed_requests(allowed, now, definition.goal),
        *_about_the_output(definition, allowed, now),
        *(_about_the_quality(definition, definition.gate, board, now) if definition.gate and board else ()),
        *_about_the_space(definition, launches, allowed),
    )
    return list(dict.fromkeys(found))


def about_the_unscored(held_back: Sequence[int], launches: Sequence[Launch]) -> Iterator[str]:
    if trials := [str(each.number) for each in launches if each.is_trial and each.number in held_back]:
        samples = (each.outcome.quality_sample for each in reversed(launches) if each.outcome)
        error = next(filter(None, (sample and sample.error for sample in samples)), None)
        why = f"Scoring failed: {error}." if error else "A run scores any that would be on the front."
        yield f"Without a quality score, trial {', '.join(trials)} can't be exported. {why}"


def _about_rewritten_flags(definition: Definition, launches: Sequence[Launch]) -> Iterator[str]:
    trials: dict[str, list[str]] = {}
    for launch in launches:
        flags, effective = launch.config.flags, launch.outcome.effective if launch.outcome else {}
        for name, asked, used in rewritten(flags, definition.engine.space.context(flags), effective):
            change = f"{name} {json.dumps(used)} in place of the {json.dumps(asked)} that it was given"
            trials.setdefault(change, []).extend([str(launch.number)] * launch.is_trial)
    for change, numbers in trials.items():
        yield f"The engine ran with {change} (trial {', '.join(numbers)})."


def _about_the_figures(definition: Definition, now: Conclusion) -> Iterator[str]:
    goal = definition.goal
    answer = now.best or preferred(now.pool, goal)
    for candidate in filter(None, (answer, now.baseline)):
        where, point = f"Trial {candidate.launch.number} at {candidate.point.load}", candidate.point
        yield from (f"{where}: {text}" for code, text in point.caveats.items() if code not in _SAID_ELSEWHERE)
        thin = tuple(f"_{name}_ms" for name in thin_percentiles(point.requests))
        if used := [name for name in dict.fromkeys([*goal.objectives, *goal.slo]) if name.endswith(thin)]:
            yield f"{where}: {point.requests} requests are too few for {', '.join(used)}. Measure longer."


def _about_the_stretches(now: Conclusion) -> Iterator[str]:
    if now.best and now.best.point.stretch == "typical":
        yield "The best config was measured on the trace's typical stretch, and not confirmed at its peak."
    elif at_the_peak(now.pool):
        yield "These figures are of the trace's peak. The trials' own are of its lighter, typical stretch."


def _about_the_baseline(now: Conclusion, goal: Goal) -> Iterator[str]:
    for contest in now.contests[-1:]:
        own = contest.baseline
        if trouble := _trouble_with(own, now):
            working = (f"Trial {s.trial.number}" for s in contest.finalists if s.best and not s.is_out)
            yield trouble + "".join(f" {name} works, but is no faster than it was." for name in working)
        elif own.misses_slo and own.has_met_slo and not own.always_misses_slo:
            missed = [str(e.number) for e in own.history if not pareto_front(candidates([e], goal), goal)]
            which = f"in launch {', '.join(missed)}" if missed else "on average"
            yield f"The baseline has met the SLO, but it also missed it {which}. It has no margin."
    for contest in [each for each in now.contests if each.drift and not each.baseline.always_misses_slo][:1]:
        yield (
            f"Launched again, the baseline measured {as_ratio(contest.drift):.2f}x its first trial on "
            f"{contest.metric}. If the machine's speed changed during the study, trials that were not "
            "launched again compare poorly. Look for other work on it, or for thermal throttling."
        )


def _trouble_with(own: Baseline, now: Conclusion) -> str | None:
    if now.verdict == "keep_baseline" and (own.keeps_failing or own.always_misses_slo):
        what = f"failed {len(own.failures)} times" if own.keeps_failing else "missed the SLO every time"
        return f"The baseline worked once, but launched again it {what}. Find out why before you rely on it."
    if now.verdict == "rescued" and not (own.launches or own.fatal or own.history):
        return "The baseline was launched only once, so its failure may have been bad luck."
    return None


def _about_the_relaunches(now: Conclusion) -> Iterator[str]:
    for side in (side for contest in now.contests for side in contest.sides):
        name = "The baseline" if isinstance(side, Baseline) else f"Trial {side.trial.number}"
        for launch in (side.trial, *side.launches) if side.found or side.measured else ():
            if failure := launch.failure:
                dropped = "was dropped: launched again, it failed"
                what = dropped if failure is side.fatal else f"failed in launch {launch.number}"
                yield f"{name} {what} with {failure.kind}: {failure.cause}"


def _about_failed_repeats(allowed: Sequence[Launch]) -> Iterator[str]:
    for launch in (each for each in allowed if each.purpose == "explanation" and each.confirms is not None):
        if launch.state == "pruned" and (failure := launch.failure):
            cause = f"{failure.kind}: {failure.cause}"
            yield f"Trial {launch.confirms} failed in launch {launch.number} with {cause}"


def _about_the_finalists(now: Conclusion) -> Iterator[str]:
    for contest, side in ((each, side) for each in now.contests for side in each.finalists):
        name = f"Trial {side.trial.number}"
        stress = next((r.outcome.stress for r in side.measured if r.outcome and r.outcome.stress), None)
        if side.misses_slo:
            yield f"{name} was dropped: launched again, it missed the SLO."
        elif side is contest.winner and stress and stress.answered < stress.users:
            timed_out = f"answered only {stress.answered} in the {figure(stress.seconds)} s given"
            what = f"failed {stress.failed} of them: {stress.error}" if stress.failed else timed_out
            load = f"{stress.users} prompt{'s' * (stress.users != 1)} of {stress.input_tokens:,} tokens"
            yield f"{name} stayed up under {load}, but {what}."
        elif now.verdict == "keep_baseline" and not side.fatal and (gain := contest.lead(side).gain):
            more = "" if contest.is_decided else " Time ran out; run the same command to finish."
            found = "it is worse" if gain.interval and gain.interval[1] < 1 else "no gain beyond the noise"
            yield f"{name}, launched again, measured {gain}: {found}.{more}"


def _about_the_soaks(definition: Definition, now: Conclusion) -> Iterator[str]:
    sides = [side for contest in now.contests for side in contest.sides]
    is_over = all(contest.is_decided for contest in now.contests[-1:])
    advice = "Try a longer `soak`." if is_over else "The rest of the confirmation will tell."
    for side in (side for side in sides if side.slowdowns):
        name = "The baseline" if isinstance(side, Baseline) else f"Trial {side.trial.number}"
        after = duration_text(max(soak.seconds for soak in side.soaks if soak.slowdown))
        seen = f"requests took {max(side.slowdowns):.1f}x as long at the end of a soak of {after}"
        if side.decays:
            yield f"{name} slows down over time: {seen}. It is judged by that, and may get slower still."
        else:
            yield f"{name} slowed down in 1 of {len(side.soaks)} soaks: {seen}. {advice}"
    is_due = "soak" in definition.spec or not any(side.rules.is_first_release for side in sides)
    if now.best and now.best.samples and definition.soak_s and is_due:
        soaks = [soak for side in sides if side.trial is now.best.launch for soak in side.soaks]
        if not soaks:
            yield "The best config has not been soaked, so it may slow down over time."
        elif (longest_s := max(soak.seconds for soak in soaks)) < _FULL_SOAK * definition.soak_s:
            soaked = f"The best config has been soaked for only {duration_text(longest_s)}"
            yield f"{soaked}, a third of the time that was left. Raise `soak` and the budget to repeat it."
        elif not any(soak.is_compared for soak in soaks):
            yield "The best config's load outlasts the soak, so a slowdown would not show. Lengthen `soak`."


def _about_failed_requests(allowed: Sequence[Launch], now: Conclusion, goal: Goal) -> Iterator[str]:
    for launch in allowed:
        if stray := next(filter(None, (point.caveats.get("stray_error") for point in launch.curve)), None):
            yield f"In {launch_name(launch.number, launch.confirms)}: {stray}"
    failing = [c for c in now.pool if list(broken_limits(c.point.as_offered, goal.slo)) == ["error_rate"]]
    if now.best and (lost := max(failing, key=lambda c: c.merit(goal.gain_metric, goal), default=None)):
        lead = lost.merit(goal.gain_metric, goal) - now.best.merit(goal.gain_metric, goal)
        if lead > 0 and lost.launch is not now.best.launch:
            errors = lost.point.caveats.get("errors", "requests failed.")
            yield f"Trial {lost.launch.number} measured {as_ratio(lead):.2f}x the best, but {errors}"


def _about_the_cache_size(launches: Sequence[Launch], now: Conclusion) -> Iterator[str]:
    """vLLM sizes its cache by the memory's peak, and compiling raises that peak."""
    own = (each.outcome for each in launches if now.best and each.config == now.best.launch.config)
    sizes = [outcome.kv_cache_tokens for outcome in own if outcome and outcome.kv_cache_tokens]
    if sizes and sizes[0] < _SAME_CACHE * sizes[-1]:
        yield (
            f"The best config's KV cache held {sizes[0]:,} tokens at its first start, and {sizes[-1]:,} once "
            "its graphs were compiled. To be served as confirmed, keep the compile cache between starts."
        )


def _about_the_output(definition: Definition, allowed: Sequence[Launch], now: Conclusion) -> Iterator[str]:
    if now.best is None or FLAGS.numerics(now.best.launch.config) == FLAGS.numerics(definition.baseline):
        return
    reference = reference_launch(allowed)
    is_its_own = reference is None or FLAGS.numerics(reference.config) == FLAGS.numerics(
        now.best.launch.config
    )
    if is_its_own or not definition.output_check:
        why = "no more precise config answered the check" if definition.output_check else "the check is off"
        yield f"The best config changes numerics, and its output was not checked: {why}. Read some of it."


def _about_the_quality(
    definition: Definition, gate: Gate, board: Scoreboard, now: Conclusion
) -> Iterator[str]:
    if (reference := board.reference) and reference.right:
        count = len(reference.right)
        if is_blind((right := reference.right.count("1")) / count, gate.max_drop, count):
            yield f"The baseline answers {right} of {count} questions rightly, so quality.file shows nothing."
        if reference.unanswered:
            yield f"The baseline refused {reference.unanswered} of {count} questions. They are left out."
        if (cut := reference.cut_short) > _FEW_CUT * count:
            yield f"{cut} of the baseline's {count} answers were cut short. Raise quality.max_tokens."
    if reference and reference.number is not None and is_blind(reference.number, gate.max_drop):
        yield f"quality.command gives the baseline {reference.number:g}, so it shows nothing."
    scores = board.scores_of(now.best.launch.config) if now.best else None
    if now.best and scores == []:
        errors = [*board.errors_of(definition.baseline), *board.errors_of(now.best.launch.config)]
        why = (
            errors[-1] if errors else "the baseline has no score" if not board.is_against_the_baseline else ""
        )
        yield f"The best config changes numerics, and has not passed the quality gate: {why or _NOT_YET}."
    if scores and not board.is_against_the_baseline:
        yield "The baseline has no score, so quality is compared with the most precise config that has."
    for score in scores or ():
        if score.measure == "questions" and score.interval and score.interval[1] > gate.max_drop:
            needed = questions_needed(gate.max_drop, (score.lost + score.gained) / score.count) or 0
            more = f" About {needed:,} questions would tell." * (needed > score.count)
            doubt = f"quality.file is too small to rule out a drop of {score.interval[1]:.1%}"
            yield f"The best config passes the quality gate, but {doubt}.{more}"


def _about_the_space(
    definition: Definition, launches: Sequence[Launch], allowed: Sequence[Launch]
) -> Iterator[str]:
    goal, metric = definition.goal, definition.goal.leading_metric
    best = preferred(pareto_front(candidates([each for each in launches if each.is_trial], goal), goal), goal)
    if best and not any(launch is best.launch for launch in allowed):
        yield (
            f"Trial {best.launch.number} measured {metric} {figure(best.point.metrics[metric])}, but it "
            "lies outside the current search space, so it is not offered. Widen the space to bring it back."
        )
    space, rng = Space(definition), random.Random(0)
    drawn = (space.config(space.draw(rng)) for _ in range(_DRAWS if space.dimensions else 0))
    if any(map(space.is_too_large, drawn)):
        yield "Some configs of the space are not launched: `tuner plan` shows that they can't start."
