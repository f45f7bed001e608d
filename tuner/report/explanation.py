"""Why a result is what it is, in sentences that the terminal, the report and the service share."""

from tuner.comparison.changes import Change
from tuner.report import phrases
from tuner.results.result import Result


def lead(result: Result) -> str | None:
    """What must be said before all else: the nearest miss, or why the baseline fails."""
    sentences = []
    if miss := result.nearest_miss:
        sentences.append(
            f"No config meets the SLO{' yet' * result.running}. The nearest is trial {miss.trial}, with "
            f"{phrases.figures(result, miss)}, which misses {phrases.missed_limits(result, miss)}."
        )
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


def tries(result: Result) -> list[str]:
    """What became of each config that the user asked for."""
    best = result.best and result.best.trial
    return [
        f"{phrases.changes(result, each.flags, each.env)} (trial "
        f"{each.number}{', the best' * (each.number == best)}): "
        + phrases.ending(each.state, each.points, each.failure)
        for each in result.trials
        if each.is_users_try and each.state in ("complete", "pruned")
    ]


def together(result: Result) -> str | None:
    """What is known of the changes that have no ratio of their own."""
    changes = changes_of(result)
    if not (unknown := [each for each in changes if each.finding == "unknown" or not each.on_best]):
        return None
    known = (
        f"The {len(changes)} changes together give {result.gain.ratio:.2f}x. "
        if result.gain and changes[1:]
        else ""
    )
    advice = "`tuner explain` measures each change by itself." * any(
        not (e.interval and e.on_best) for e in unknown
    )
    return f"{known}{advice}".strip() or None
