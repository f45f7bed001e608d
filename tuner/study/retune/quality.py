"""What the launches of a retune's check show of the committed config's quality."""

from collections.abc import Sequence
from dataclasses import dataclass

from tuner.core.launch import Launch
from tuner.core.quality_sample import QualitySample
from tuner.quality.gate import Gate, Score
from tuner.quality.scores import against_accepted, scores, shows_nothing
from tuner.results.notice import notice
from tuner.results.retuning import CheckFinding

MOST_ATTEMPTS = 2


@dataclass(frozen=True)
class QualityCheck:
    """Of one side's launches."""

    gate: Gate | None
    launches: Sequence[Launch]
    to_hold: QualitySample | None = None
    is_lossy: bool = False

    @property
    def sample(self) -> QualitySample | None:
        return next((sample for sample in self._samples if not sample.error), None)

    @property
    def errors(self) -> list[str]:
        """Why it could not be scored. Empty once it has been."""
        return [] if self.sample else [sample.error for sample in self._samples if sample.error]

    @property
    def scores(self) -> list[Score]:
        if not (self.gate and self.sample and self.to_hold):
            return []
        return against_accepted(scores(self.gate, self.sample, self.to_hold, is_lossy=self.is_lossy))

    @property
    def lacks_a_score_to_hold(self) -> bool:
        """Only of the user's own questions or scorer."""
        return self.gate is not None and not self.gate.is_by_agreement and self.to_hold is None

    def trouble(self) -> CheckFinding | None:
        if self.gate and (worse := [score for score in self.scores if not score.passed]):
            if shows_nothing(worse[0], self.gate):
                return CheckFinding(
                    "inconclusive", [notice("accepted_score_too_low", score=worse[0].model_dump())]
                )
            return CheckFinding("regressed", [notice("quality_fell", score=worse[0].model_dump())])
        if len(self.errors) >= MOST_ATTEMPTS:
            return CheckFinding("inconclusive", [notice("quality_not_scored", error=self.errors[-1])])
        return None

    @property
    def _samples(self) -> list[QualitySample]:
        outcomes = (launch.outcome for launch in self.launches)
        return [each.quality_sample for each in outcomes if each and each.quality_sample]
