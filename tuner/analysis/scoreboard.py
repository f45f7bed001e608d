"""Where each config stands with the quality gate, by all that a study's launches have found."""

import json
from collections.abc import Sequence

from tuner.analysis.precision import precision
from tuner.analysis.quality_scores import LOSSY_DOUBT, USUAL_DOUBT, scores
from tuner.core.quality import Gate, QualitySample, Score
from tuner.core.records import Config, Failure, Launch
from tuner.engines.registry import FLAGS
from tuner.load.quality.task import text_digest

_MOST_ATTEMPTS = 2
_ADVICE = "To accept it, raise quality.max_drop or lower quality.min_agreement, and run the same command."


def numerics_key(config: Config) -> str:
    """Equal for two configs that compute alike, and so share one score."""
    return json.dumps(FLAGS.numerics(config), sort_keys=True)


class Scoreboard:
    def __init__(
        self, gate: Gate, baseline: Config, launches: Sequence[Launch], earlier: QualitySample | None = None
    ) -> None:
        """`earlier` stands in for the baseline's own answers, where those are not to be trusted."""
        self._gate, self._baseline = gate, baseline
        self._samples: dict[str, list[tuple[Launch, QualitySample]]] = {}
        for launch in launches:
            if sample := self._sample_of(launch):
                self._samples.setdefault(numerics_key(launch.config), []).append((launch, sample))
        usable = (
            each
            for alike in self._samples.values()
            for each in alike
            if not (each[1].error or each[1].against)
        )
        best = max(usable, key=lambda each: self._rank(each[0].config), default=None)
        self.reference: QualitySample | None = earlier or (best and best[1])
        self.reference_config = None if earlier or not best else best[0].config
        self._against = text_digest(self.reference.text) if self.reference and self.reference.text else None

    @property
    def is_against_the_baseline(self) -> bool:
        config = self.reference_config
        return self.reference is not None and (config is None or self._rank(config)[0])

    def is_reference(self, config: Config) -> bool:
        return self.reference_config is not None and numerics_key(config) == numerics_key(
            self.reference_config
        )

    def would_be_reference(self, config: Config) -> bool:
        """The baseline or, while that has not started, the most precise config that has."""
        if self.reference_config is None:
            return self.reference is None
        return self._rank(config) > self._rank(self.reference_config)

    def sample_of(self, config: Config) -> QualitySample | None:
        if self.is_reference(config):
            return self.reference
        own = (sample for _, sample in self._samples.get(numerics_key(config), ()) if not sample.error)
        return next((sample for sample in own if sample.against == self._against), None)

    def needs_scoring(self, config: Config) -> bool:
        if self.would_be_reference(config):
            return True
        has_something_to_ask = self._against or not self._gate.is_by_agreement
        return bool(has_something_to_ask) and self.sample_of(config) is None

    def has_run_out_of_attempts(self, config: Config) -> bool:
        return len(self._errors(config)) >= _MOST_ATTEMPTS

    def scores_of(self, config: Config) -> list[Score] | None:
        """None for one that computes as the reference does, and empty for one that has not been compared."""
        if self.is_reference(config) or (self.reference is None and self._rank(config)[0]):
            return None
        sample, own = self.sample_of(config), self.reference_config or self._baseline
        doubt = LOSSY_DOUBT if FLAGS.is_lossy(config, own) else USUAL_DOUBT
        return scores(self._gate, sample, self.reference, doubt) if sample and self.reference else []

    def failure_of(self, config: Config) -> Failure | None:
        found = self.scores_of(config)
        if failed := [score for score in found or () if not score.passed]:
            is_blind = failed[0].measure == "questions" and not failed[0].baseline
            limit = (
                "The baseline gets none right, so no drop could show"
                if is_blind
                else f"To pass, {self._gate}"
            )
            return Failure(kind="low_quality", cause=f"{failed[0]}. {limit}", advice=_ADVICE)
        if found == [] and self.has_run_out_of_attempts(config) and not self.would_be_reference(config):
            return Failure(kind="low_quality", cause=f"it could not be scored: {self._errors(config)[-1]}")
        return None

    def _errors(self, config: Config) -> list[str]:
        return [sample.error for _, sample in self._samples.get(numerics_key(config), ()) if sample.error]

    def _rank(self, config: Config) -> tuple[bool, int]:
        is_own = numerics_key(config) == numerics_key(self._baseline)
        return is_own, 0 if is_own else precision(config)

    def _sample_of(self, launch: Launch) -> QualitySample | None:
        sample = launch.outcome and launch.outcome.quality_sample
        is_sound = launch.failure is None or launch.failure.kind == "low_quality" or (sample and sample.error)
        return (
            sample
            if sample and sample.basis == self._gate.basis and is_sound and launch.state != "fail"
            else None
        )
