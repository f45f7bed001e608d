"""What a config's quality must show, and how it compares with the baseline's."""

from typing import Literal

from tuner.core.quality_sample import Match
from tuner.core.record import Record


class Gate(Record):
    """What a config's quality must show."""

    basis: str  # equal for two gates that ask the same
    questions: int = 0
    match: Match = "auto"
    has_command: bool = False
    max_drop: float
    min_agreement: float

    @property
    def is_by_agreement(self) -> bool:
        return not (self.questions or self.has_command)

    def __str__(self) -> str:
        if self.is_by_agreement:
            return f"its likeliest token must be the baseline's {_percent(self.min_agreement)} of the time"
        scores = []
        if self.questions:
            scores.append(f"{self.questions:,} questions")
        if self.has_command:
            scores.append("quality.command")
        return f"it may lose {_percent(self.max_drop)} against the baseline on {' and on '.join(scores)}"


class Score(Record):
    """Shares, from 0 to 1."""

    measure: Literal["questions", "command", "agreement"]
    value: float
    baseline: float = 1.0
    interval: tuple[float, float] | None = None  # 95%, of the drop from the baseline
    count: int = 0  # questions or tokens
    lost: int = 0  # questions that only the baseline answers rightly, or answers that derailed
    gained: int = 0
    passed: bool
    is_against_accepted: bool = False  # `baseline` is the score that a retune counts losses from

    @property
    def drop(self) -> float:
        return self.baseline - self.value

    def __str__(self) -> str:
        low, high = self.interval or (0, 0)
        whose = "the accepted config's" if self.is_against_accepted else "the baseline's"
        if self.measure == "agreement":
            spread = f" ({1 - high:.1%} to {1 - low:.1%})" if self.interval else ""
            derailed = f"; {self.lost} of its answers turned to nonsense" if self.lost else ""
            return f"{self.value:.1%}{spread} of {self.count:,} tokens agree with {whose}{derailed}"
        against = f"against {whose} {self.baseline:.1%}"
        if self.measure == "command":
            return f"quality.command gives {self.value:.1%} {against}"
        change = (
            f"{self.lost} lost and {self.gained} gained, a drop of {self.drop:.1%} ({low:.1%} to {high:.1%})"
        )
        return f"{self.value:.1%} of {self.count:,} answers are right {against}: {change}"


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
