"""Compares one config's quality with a reference's."""

import math
from collections.abc import Sequence
from statistics import NormalDist

from scipy.special import bdtr, stdtrit

from tuner.core.quality import Gate, QualitySample, Score

_Z = NormalDist().inv_cdf(0.975)
# Rounding alone flips a few answers each way. So a drop counts only if chance would give it more rarely
# than this. A lossy config gets little benefit of the doubt: three lost and none gained is enough.
_LOSSY_LEVEL, _USUAL_LEVEL = 0.15, 0.05
_ROUNDING = 1e-9


def scores(gate: Gate, sample: QualitySample, reference: QualitySample, *, is_lossy: bool) -> list[Score]:
    found = []
    if sample.right and reference.right:
        found.append(_on_questions(sample.right, reference.right, gate.max_drop, is_lossy))
    if sample.number is not None and reference.number is not None:
        scale = 100 if reference.number > 1 else 1
        value, baseline = sample.number / scale, reference.number / scale
        passed = baseline - value <= gate.max_drop + _ROUNDING and not (
            is_lossy and is_blind(baseline, gate.max_drop)
        )
        found.append(Score(measure="command", value=value, baseline=baseline, passed=passed))
    if sample.agreed:
        # A retune asks only some of the prompts, on which the config may always have agreed less.
        least = min(gate.min_agreement, _share_of(reference.agreed) if reference.agreed else 1)
        found.append(_on_agreement(sample.agreed, sample.derailed, least, is_lossy))
    return found


def is_blind(baseline: float, max_drop: float, questions: float = math.inf) -> bool:
    """The baseline scores so little that losing all of it would pass."""
    return baseline <= max(max_drop, 1 / questions)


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


def _on_questions(ours: str, theirs: str, max_drop: float, is_lossy: bool) -> Score:
    pairs, count = list(zip(theirs, ours, strict=True)), len(ours)
    lost, gained = pairs.count(("1", "0")), pairs.count(("0", "1"))
    is_too_large = (lost - gained) / count > max_drop + _ROUNDING
    level = _LOSSY_LEVEL if is_lossy else _USUAL_LEVEL
    is_refused = is_too_large and bdtr(gained, lost + gained, 0.5) <= level + _ROUNDING
    is_refused = is_refused or (is_lossy and is_blind(theirs.count("1") / count, max_drop, count))
    return Score(
        measure="questions",
        value=ours.count("1") / count,
        baseline=theirs.count("1") / count,
        interval=drop_interval(lost, gained, count),
        count=count,
        lost=lost,
        gained=gained,
        passed=not is_refused,
    )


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
    passed = share + chance * (not is_lossy) >= least
    return Score(
        measure="agreement",
        value=round(share, 4),
        interval=interval,
        count=count,
        lost=derailed,
        passed=passed,
    )
