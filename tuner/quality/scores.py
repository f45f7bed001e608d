"""Compares one config's quality with a reference's."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from scipy.special import stdtrit

from tuner.core.quality_sample import UNANSWERED, QualitySample
from tuner.quality.gate import Gate, Score

_Z = NormalDist().inv_cdf(0.975)
_ROUNDING = 1e-9


def scores(gate: Gate, sample: QualitySample, reference: QualitySample, *, is_lossy: bool) -> list[Score]:
    """A measured drop over `max_drop` fails, even where chance could explain it."""
    found = []
    if sample.right and reference.right:
        found.append(_on_questions(sample.right, reference.right, gate.max_drop))
    if sample.number is not None and reference.number is not None:
        found.append(_on_a_number(sample.number, reference.number, gate.max_drop))
    if sample.agreed:
        # A retune asks only some of the prompts, on which the config may always have agreed less.
        least = min(gate.min_agreement, _share_of(reference.agreed) if reference.agreed else 1)
        found.append(_on_agreement(sample.agreed, sample.derailed, least, is_lossy))
    return found


def against_accepted(found: Sequence[Score]) -> list[Score]:
    return [score.model_copy(update={"is_against_accepted": True}) for score in found]


def with_clear_gains(gate: Gate, accepted: QualitySample, sample: QualitySample) -> QualitySample:
    """A lucky score must not become the one to hold, so a gain must be over `max_drop` and beyond chance."""
    for score in scores(gate, sample, accepted, is_lossy=False):
        is_clear = -score.drop > gate.max_drop + _ROUNDING and (not score.interval or score.interval[1] < 0)
        if is_clear:
            names = ("number",) if score.measure == "command" else ("right", "unanswered", "cut_short")
            accepted = accepted.model_copy(update={name: getattr(sample, name) for name in names})
    return accepted


def is_blind(baseline: float, max_drop: float, questions: float = math.inf) -> bool:
    """The baseline scores so little that losing all of it would pass."""
    return baseline <= max(max_drop, 1 / questions)


def shows_nothing(score: Score, gate: Gate) -> bool:
    """It failed for its baseline's sake, whatever the config did."""
    return score.measure != "agreement" and is_blind(score.baseline, gate.max_drop, score.count or math.inf)


def drop_interval(lost: int, gained: int, count: int) -> tuple[float, float]:
    """Bonett and Price's, for paired answers. It holds for small files, and where none differ."""
    down, up = (lost + 1) / (count + 2), (gained + 1) / (count + 2)
    margin = _Z * math.sqrt((down + up - (down - up) ** 2) / (count + 2))
    return round(max(-1, down - up - margin), 4), round(min(1, down - up + margin), 4)


def questions_needed(max_drop: float, changed_share: float = 0) -> int | None:
    """To rule out such a drop, where that share of the answers changes either way."""
    if not max_drop:
        return None
    return math.ceil(max(_Z * math.sqrt(2) / max_drop, _Z**2 * changed_share / max_drop**2))


def _on_questions(ours: str, theirs: str, max_drop: float) -> Score:
    """One that the reference left unanswered is left out, or it would count as gained and hide a loss."""
    pairs = [(old == "1", new == "1") for old, new in zip(theirs, ours, strict=True) if old != UNANSWERED]
    lost = pairs.count((True, False))
    gained = pairs.count((False, True))
    count = len(pairs)
    right = theirs.count("1")
    is_within_limit = (lost - gained) / count <= max_drop + _ROUNDING
    return Score(
        measure="questions",
        value=(right - lost + gained) / count,
        baseline=right / count,
        interval=drop_interval(lost, gained, count),
        count=count,
        lost=lost,
        gained=gained,
        passed=is_within_limit and not is_blind(right / count, max_drop, count),
    )


def _on_a_number(ours: float, theirs: float, max_drop: float) -> Score:
    scale = 100 if theirs > 1 else 1
    value, baseline = ours / scale, theirs / scale
    passed = baseline - value <= max_drop + _ROUNDING and not is_blind(baseline, max_drop)
    return Score(measure="command", value=value, baseline=baseline, passed=passed)


def _share_of(answers: Sequence[tuple[int, int]]) -> float:
    return sum(agreed for agreed, _ in answers) / sum(compared for _, compared in answers)


def _on_agreement(answers: Sequence[tuple[int, int]], derailed: int, least: float, is_lossy: bool) -> Score:
    """The tokens of one answer go together, so the interval is over answers."""
    count, total = sum(compared for _, compared in answers), len(answers)
    share = _share_of(answers)
    margin = _Z * math.sqrt((share * (1 - share) + 1 / count) / count)
    chance = margin
    if total > 2:
        variance = sum((agreed - share * compared) ** 2 for agreed, compared in answers) * total / (total - 1)
        margin = max(margin, stdtrit(total - 1, 0.975) * math.sqrt(variance) / count)
    interval = round(max(0, 1 - share - margin), 4), round(min(1, 1 - share + margin), 4)
    # A config that is not meant to lose anything gets the benefit of chance.
    passed = share >= least if is_lossy else share + chance >= least
    return Score(
        measure="agreement",
        value=round(share, 4),
        interval=interval,
        count=count,
        lost=derailed,
        passed=passed,
    )
