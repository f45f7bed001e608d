"""The words for each notice: a template, or a function where the sentence has variants.

A template's fields are the notice's values and its `trial`. `_Formatter` has the formats beyond Python's own.
"""

import json
from collections.abc import Callable, Iterable
from string import Formatter
from typing import Any

from tuner.core.decision import Gain
from tuner.core.metrics import figure
from tuner.core.units import duration_text, plain
from tuner.quality.gate import Score
from tuner.report.phrases import counted, launch_name, quantity
from tuner.results.notice import Notice, NoticeCode


def sentence(notice: Notice) -> str:
    words = WORDS[notice.code]
    template = words if isinstance(words, str) else words(notice.values)
    return _Formatter().format(template, trial=notice.trial, **notice.values)


def warnings_among(notices: Iterable[Notice]) -> list[str]:
    return list(dict.fromkeys(sentence(each) for each in notices if each.is_a_warning))


def notes_among(notices: Iterable[Notice]) -> list[str]:
    return list(dict.fromkeys(sentence(each) for each in notices if not each.is_a_warning))


def paragraph(notices: Iterable[Notice]) -> str:
    return " ".join(map(sentence, notices))


_FORMATS: dict[str, Callable[[Any], str]] = {
    "side": lambda trial: "The baseline" if trial is None else f"Trial {trial}",
    "list": lambda items: ", ".join(map(str, items)),
    "json": json.dumps,
    "settings": lambda settings: " ".join(f"{name}={plain(value)}" for name, value in settings.items()),
    "figure": figure,
    "duration": duration_text,
    "clause": lambda text: str(text).rstrip("."),
    "percent": lambda share: f"{share * 100:g}%",
    "prompts": lambda count: counted(count, "prompt"),
    "quantities": lambda metrics: ", ".join(quantity(name, value) for name, value in metrics.items()),
    "gain": lambda gain: str(Gain.model_validate(gain)),
    "score": lambda score: str(Score.model_validate(score)),
    "scores": lambda scores: "; ".join(str(Score.model_validate(score)) for score in scores),
}


class _Formatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> str:
        return _FORMATS[format_spec](value) if format_spec in _FORMATS else format(value, format_spec)


Values = dict[str, Any]


def _with_those_that_work(trouble: str) -> Callable[[Values], str]:
    def template(values: Values) -> str:
        return trouble + "".join(
            f" Trial {int(n)} works, but is no faster than it was." for n in values["working"]
        )

    return template


def _stray_error(values: Values) -> str:
    return f"In {launch_name(values['launch'], values['confirms'])}: {{text}}"


def _faster_with_errors(values: Values) -> str:
    return "Trial {trial} measured {ratio:.2f}x the best, but " + (
        "{errors}" if values["errors"] else "requests failed."
    )


def _defaults_not_asked(values: Values) -> str:
    said = "The engine gave no answer about its configs ({why_no_answer:clause})."
    if not values["why_no_answer"]:
        said = "The engine was not asked about its configs."
    origin = "are from its help, and else as" if values["source"] == "help" else "are as"
    said += f" Its defaults {origin} remembered of {{engine}} {{release}}"
    return said + (", the newest that is known. {version} may differ." if values["is_newer"] else ".")


def _skipped(values: Values) -> str:
    if values["refusal"]:
        return "{changes:settings} was not launched, since the engine refuses it: {refusal:clause}."
    if values["idle"]:
        return "{changes:settings} was not launched, since the engine does the same without that {idle}."
    return "{changes:settings} was not launched, since to the engine it is the same as trial {trial}."


def _no_margin(values: Values) -> str:
    where = "in launch {launches:list}" if values["launches"] else "on average"
    return f"The baseline has met the SLO, but it also missed it {where}. It has no margin."


def _not_better(values: Values) -> str:
    low, high = values["gain"]["interval"] or (1, 1)
    if high < 1:
        found = "it is worse."
    elif low > 1:  # the decision is stricter than the interval, since it is looked at in every round
        found = "a gain is likely, but too small or too uncertain to act on."
    else:
        found = "no gain beyond the noise."
    more = "" if values["is_settled"] else " Time ran out; run the same command to finish."
    return "Trial {trial}, launched again, measured {gain:gain}: " + found + more


def _slowed_down_once(values: Values) -> str:
    advice = "Try a longer `soak`." if values["is_settled"] else "The rest of the confirmation will tell."
    return "{trial:side} slowed down in 1 of {soaks} soaks: " + f"{_SLOWDOWN}. {advice}"


def _output_unchecked(values: Values) -> str:
    why = "no more precise config answered the check" if values["is_check_on"] else "the check is off"
    return f"The best config changes numerics, and its output was not checked: {why}. Read some of it."


def _gate_not_passed(values: Values) -> str:
    if values["error"]:
        why = "{error}"
    else:
        why = "the same command scores it" if values["has_reference"] else "the baseline has no score"
    return f"The best config changes numerics, and has not passed the quality gate: {why}."


def _too_few_questions(values: Values) -> str:
    doubt = "The best config passes the quality gate, but quality.file is too small to rule out a drop of "
    doubt += "{drop:.1%}."
    return doubt + (
        " About {needed:,} questions would tell." if values["needed"] > values["questions"] else ""
    )


def _trials_not_scored(values: Values) -> str:
    why = "Scoring failed: {error}." if values["error"] else "A run scores any that would be on the front."
    return "Without a quality score, trial {trials:list} can't be exported. " + why


def _cache_full(values: Values) -> str:
    usage = "{cache_usage:.0%} full" if values["cache_usage"] else "full"
    return (
        "At {load}, the KV cache was "
        + usage
        + ": {running} ran, {waiting} waited and {preempted} were preempted."
    )


def _with_gauges(start: str) -> Callable[[Values], str]:
    def template(values: Values) -> str:
        cache = "" if values["cache_usage"] is None else " and the KV cache {cache_usage:.0%} full"
        return start + ", with {running} running" + cache + "."

    return template


def _picked_by_hand(values: Values) -> str:
    text = "This point was chosen by hand. The study's own verdict was {verdict}"
    if values["best_trial"] is not None:
        text += ", with trial {best_trial} at {best_load}"
    if values.get("measured"):
        text += ". This one measured {measured[chosen][metrics]:quantities} at {measured[chosen][load]}"
        text += ", and the baseline {measured[baseline][metrics]:quantities} at {measured[baseline][load]}"
    return text + "."


def _needs_replicas(values: Values) -> str:
    holds = "an estimated {holds:figure}" if values["is_estimated"] else "{holds:figure}"
    return (
        "No config holds {asked} within the SLO. Trial {trial} holds " + holds + " requests/s, so that takes "
        "{replicas} replicas, on {devices} devices."
    )


def _capacity_measured(values: Values) -> str:
    against = "the old engine" if values["basis"] == "alternating" else "the stored figures"
    text = "On {gain[metric]} within the SLO, it measures {gain[ratio]:.2f}x " + against
    text += " (95% interval {gain[interval][0]:.2f} to {gain[interval][1]:.2f})"
    if values["with_earlier_retunes"]:
        text += ". With earlier retunes, that is {with_earlier_retunes:.2f}x the accepted figures"
    endings = {
        "unchanged": ".",
        "faster": ", a gain beyond the noise.",
        "regressed": ". That loss is more than noise, and more than the {threshold:percent} allowed.",
        "inconclusive": ", which is too noisy to tell.",
    }
    return text + endings[values["verdict"]]


def _under_new_spec(values: Values) -> str:
    gives = "Under the new spec it gives {metrics:quantities} at {load}, "
    if values["holds"] and values["broken_limits"]:
        return gives + "which misses the SLO on {broken_limits:list} by less than the threshold."
    if values["holds"]:
        return gives + "within the SLO."
    if values["holds_at"]:
        return gives + "which misses the SLO on {broken_limits:list}. It meets it at {holds_at}."
    return gives + "and meets the SLO at no load."


def _quality_not_compared(values: Values) -> str:
    why = "{error}" if values["error"] else "the result holds no score from today's quality gate"
    return f"Its quality was not compared: {why}."


def _rate_measured(values: Values) -> str:
    did = "holds" if values["holds"] else "misses the SLO at"
    seen = "{metrics:quantities}" if values["metrics"] else "no answers"
    return f"One replica {did} {{load}}, with {seen} over {{requests:,}} requests."


_SLOWDOWN = "requests took {slowdown:.1f}x as long at the end of a soak of {seconds:duration}"
_STRESS = "Trial {trial} stayed up under {users:prompts} of {input_tokens:,} tokens, but "
_RELY = " Find out why before you rely on it."
_FAILURE = "{cause:clause} ({kind})."

WORDS: dict[NoticeCode, str | Callable[[Values], str]] = {
    "text": "{text}",
    # A study's figures.
    "flag_rewritten": "The engine ran with {flag} {used:json} in place of the {asked:json} that it was given "
    "(trial {trials:list}).",
    "caveat": "Trial {trial} at {load}: {text}",
    "too_few_requests": "Trial {trial} at {load}: {requests} requests are too few for {metrics:list}. "
    "Measure longer.",
    "not_confirmed_at_peak": "The best config was measured on the trace's typical stretch, and not confirmed "
    "at its peak.",
    "figures_of_peak": "These figures are of the trace's peak. The trials' own are of its lighter, typical "
    "stretch.",
    "stray_error": _stray_error,
    "faster_with_errors": _faster_with_errors,
    "cache_grows_once_compiled": "The best config's KV cache held {first:,} tokens at its first start, and "
    "{later:,} once its graphs were compiled. To be served as confirmed, keep the compile cache between "
    "starts.",
    "outside_the_space": "Trial {trial} measured {metric} {value:figure}, but it lies outside the current "
    "search space, so it is not offered. Widen the space to bring it back.",
    "configs_too_large": "Some configs of the space are not launched: `tuner plan` shows that they can't "
    "start.",
    # What its engine said beforehand.
    "defaults_not_asked": _defaults_not_asked,
    "skipped": _skipped,
    # Its confirmation.
    "baseline_keeps_failing": _with_those_that_work(
        "The baseline worked once, but launched again it failed {failures} times." + _RELY
    ),
    "baseline_keeps_missing_slo": _with_those_that_work(
        "The baseline worked once, but launched again it missed the SLO every time." + _RELY
    ),
    "baseline_launched_once": _with_those_that_work(
        "The baseline was launched only once, so its failure may have been bad luck."
    ),
    "baseline_has_no_margin": _no_margin,
    "baseline_drifted": "Launched again, the baseline measured {ratio:.2f}x its first trial on {metric}. If "
    "the machine's speed changed during the study, trials that were not launched again compare poorly. "
    "Look for other work on it, or for thermal throttling.",
    "dropped_for_failure": "{trial:side} was dropped: launched again, it failed with {kind}: {cause}",
    "dropped_for_slo": "Trial {trial} was dropped: launched again, it missed the SLO.",
    "relaunch_failed": "{trial:side} failed in launch {launch} with {kind}: {cause}",
    "stress_failed": _STRESS + "failed {failed} of them: {error}.",
    "stress_timed_out": _STRESS + "finished {answered} of them in the {seconds:figure} s given.",
    "finalist_not_better": _not_better,
    "slows_down": "{trial:side} slows down over time: "
    f"{_SLOWDOWN}. It is judged by that, and may get slower still.",
    "slowed_down_once": _slowed_down_once,
    "not_soaked": "The best config has not been soaked, so it may slow down over time.",
    "soak_cut_short": "The best config has been soaked for only {seconds:duration}, a third of the time that "
    "was left. Raise `soak` and the budget to repeat it.",
    "soak_too_short": "The best config's load outlasts the soak, so a slowdown would not show. Lengthen "
    "`soak`.",
    # Its quality.
    "output_unchecked": _output_unchecked,
    "baseline_answers_too_few": "The baseline answers {right} of {questions} questions rightly, so "
    "quality.file shows nothing.",
    "baseline_refused_questions": "The baseline refused {refused} of {questions} questions. They are left "
    "out.",
    "baseline_answers_cut_short": "{cut_short} of the baseline's {questions} answers were cut short. Raise "
    "quality.max_tokens.",
    "scorer_shows_nothing": "quality.command gives the baseline {score:g}, so it shows nothing.",
    "gate_not_passed": _gate_not_passed,
    "baseline_not_scored": "The baseline has no score, so quality is compared with the most precise config "
    "that has.",
    "too_few_questions": _too_few_questions,
    "trials_not_scored": _trials_not_scored,
    # What holds a config back.
    "kv_cache_full": _cache_full,
    "batch_limit_reached": _with_gauges("At {load}, {waiting} requests waited behind {flag} {limit}"),
    "prefix_cache_evicts": "At {load}, the prefix cache hit {hits:.0%} where the prompts share {shared:.0%}.",
    "prefill_stalls_streams": "At {load}, reading prompts stalls the streams: tokens came {usual_ms:figure} "
    "ms apart as a rule, and {slowest_ms:figure} ms at p99.",
    "prompts_queue": _with_gauges("At {load}, {waiting} requests waited for their prompts to be read"),
    "nothing_queues": _with_gauges("At {load}, no request had to queue"),
    # A point that was picked, and the rate that it serves.
    "picked_by_hand": _picked_by_hand,
    "not_on_front": "Trial {trial} at {load} is not on the front.",
    "below_rate": "The best point is at {load}, below the {asked} asked for, which trial {trial} holds.",
    "needs_replicas": _needs_replicas,
    "too_few_replicas": "At random arrivals, {rate:g} requests/s may take {needed} replicas. See tuner size.",
    # A retune's check.
    "stopped": "It was stopped before it could tell.",
    "machine_failed": "The machine kept failing: " + _FAILURE,
    "fails": "It fails: " + _FAILURE,
    "fails_as_committed": f"As committed, it does not start: {_FAILURE} "
    "With its flags translated, it is {translated}.",
    "fails_under_new_spec": "Under the new spec it fails: " + _FAILURE,
    "output_changed": "Its output has changed: {cause}.",
    "now_slows_down": "It now slows down over time: requests took {slowdown:.1f}x as long at the end of a "
    "soak.",
    "nothing_to_compare": "It runs, but there is nothing to compare it with.",
    "too_few_launches": "Too few launches could be measured.",
    "capacity_measured": _capacity_measured,
    "under_new_spec": _under_new_spec,
    "under_old_spec": "Under the old spec it is {verdict}.",
    "quality_fell": "Its quality has fallen: {score:score}.",
    "accepted_score_too_low": "The accepted score is too low for a drop to show: {score:score}.",
    "quality_not_scored": "Its quality could not be scored: {error}.",
    "quality_not_compared": _quality_not_compared,
    "quality_compared": "Quality: {scores:scores}.",
    "old_engine_fails": "The old engine no longer runs here: " + _FAILURE,
    "stored_from_one_launch": "The stored figure is from one launch, so only a large change can show.",
    "old_engine_drifted": "The old engine itself measures {ratio:.2f}x what was stored. That comes from the "
    "machine, its driver or its load, and is not part of the verdict.",
    "one_launch_failed": "One launch on the new engine failed, and is not counted: " + _FAILURE,
    "now_outside_slo": "At {load} it now averages {metrics:quantities}, outside the SLO.",
    # The check of a rate.
    "rate_launch_failed": "Its launch failed with {kind}: {cause}",
    "rate_not_measured": "Nothing was measured: {why}.",
    "rate_measured": _rate_measured,
    "slowed_in_check": "It slowed down {slowdown:.1f}x during the check.",
}
