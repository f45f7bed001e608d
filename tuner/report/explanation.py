"""Why a result is what it is, in sentences that the terminal, the report and the service share."""

from tuner.comparison.changes import Change
from tuner.core.decision import Gain
from tuner.core.units import plain
from tuner.report import phrases
from tuner.results.result import Result

_MOST_UNTRIED = 6


def lead(result: Result) -> str | None:
    """What must be said before all else: the nearest miss, or why the baseline fails."""
    sentences = []
    if miss := result.nearest_miss:
        sentences.append("No config meets the SLO yet." if result.running else "No config meets the SLO.")
        figures, limits = phrases.figures(result, miss), phrases.missed_limits(result, miss)
        sentences.append(f"The nearest is trial {miss.trial}, with {figures}, which misses {limits}.")
    failed = (each.failure for each in result.trials if each.is_baseline and each.state == "pruned")
    if not result.baseline and (failure := next(failed, None)):
        sentences.append(f"The baseline fails with {failure.kind}: {failure.cause[:300].rstrip('.')}.")
    return " ".join(sentences) or None


def changes_of(result: Result) -> list[Change]:
    """Those of a point that was chosen by hand, for one, have not been measured."""
    if result.changes or result.best is None:
        return result.changes
    return [Change(**change._asdict()) for change in result.best.config.changes_from(result.baseline_config)]


def worth(change: Change) -> str:
    return _finding(change) + ("" if change.on_best else ", without some of the other changes")


def evidence(change: Change, gain: Gain | None = None) -> str | None:
    """The figures behind its ratio. A table of trials has each at its own best load, and from one launch."""
    if not change.trials or change.finding == "needed":
        return None
    if gain and change.interval == gain.interval and change.ratio == gain.ratio:
        return "the confirmed gain, from the table above"
    if (found := change.evidence) is None:
        return f"from the launches of trials {change.trials[0]} and {change.trials[1]} at one load"
    sides = []
    for value, trial, count in zip(found.figures, change.trials, found.launches, strict=True):
        basis = "its first launch" if count == 1 else f"the mean of {count} launches"
        sides.append(f"{phrases.quantity(found.metric, value)} (trial {trial}, {basis})")
    return f"at {found.load}: {' against '.join(sides)}"


def _finding(change: Change) -> str:
    ends = " ({:.2f} to {:.2f})".format(*change.interval) if change.interval else ""
    if change.finding == "needed":
        return f"needed: without it, trial {change.trials and change.trials[1]} fails or misses the SLO"
    if change.finding == "unknown" and change.trials and not change.measured:
        return f"unclear: without it, one launch of trial {change.trials[1]} failed or missed the SLO"
    if change.finding == "unknown":
        return (
            f"measured {change.measured:.2f}x, which may be noise"
            if change.measured
            else "not measured by itself"
        )
    return f"no effect{ends}" if change.finding == "none" else f"{change.ratio:.2f}x{ends}"


def untried(result: Result) -> str | None:
    """Once the run has ended, the values that no trial had."""
    if result.running or not result.untried:
        return None
    settings = [f"{name} {', '.join(map(plain, values))}" for name, values in result.untried.items()]
    more = len(settings) - _MOST_UNTRIED
    rest = (
        f"; and values of {phrases.counted(more, 'more setting')}, which result.json lists"
        if more > 0
        else ""
    )
    return "; ".join(settings[:_MOST_UNTRIED]) + rest


def tries(result: Result) -> list[str]:
    """What became of each config that the user asked for."""
    lines = []
    for trial in result.trials:
        if trial.is_users_try and trial.state in ("complete", "pruned"):
            which = (
                f"trial {trial.number}, the best" if trial is result.best_trial else f"trial {trial.number}"
            )
            ending = phrases.ending(trial.state, trial.points, trial.failure, result.slo)
            lines.append(f"{phrases.changes(result, trial.flags, trial.env)} ({which}): {ending}")
    return lines


def together(result: Result) -> str | None:
    """What is known of the changes that have no ratio of their own."""
    changes, sentences = changes_of(result), []
    unknown = [each for each in changes if each.finding == "unknown" or not each.on_best]
    if unknown and result.gain and len(changes) > 1:
        sentences.append(f"The {len(changes)} changes together give {result.gain.ratio:.2f}x.")
    if any(not (each.interval and each.on_best) for each in unknown):
        sentences.append("`tuner explain` measures each change by itself.")
    return " ".join(sentences) or None
