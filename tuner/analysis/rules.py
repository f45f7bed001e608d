"""The rules of a contest. One that an earlier release began keeps that release's, so its verdict stands."""

from dataclasses import dataclass

from tuner.analysis.significance import MOST_LAUNCHES, RISK_PER_LOOK


@dataclass(frozen=True)
class Rules:
    most_rounds: int
    risk_per_look: float
    # A finalist leaves once its gain, plus so many standard errors, is not worthwhile.
    futility_errors: float
    # Its risk is split over the finalists. None leaves or wins in the first round, and none is soaked.
    is_first_release: bool = False


CURRENT = Rules(MOST_LAUNCHES, RISK_PER_LOOK, 1 / 3)
FIRST_RELEASE = Rules(5, 0.005, 1, is_first_release=True)
