"""The gate's decision on each config, from all the samples that a study's launches have taken."""

from collections.abc import Sequence

from tuner.core.config import Config
from tuner.core.failure import Failure
from tuner.core.flag_table import FlagTable
from tuner.core.launch import Launch
from tuner.core.quality_sample import Continuation, QualitySample
from tuner.quality.gate import Gate, Score
from tuner.quality.reference import precision
from tuner.quality.scores import against_accepted, scores, shows_nothing
from tuner.quality.task import text_digest


class GateDecision:
    def __init__(
        self,
        flags: FlagTable,
        gate: Gate,
        baseline: Config,
        launches: Sequence[Launch],
        earlier: QualitySample | None = None,
        accepted: QualitySample | None = None,
    ) -> None:
        """`earlier` stands in for the baseline's own answers, where those are not to be trusted.

        A retune's baseline may have lost a little already, so other numerics must hold to `accepted` too.
        """
        self._accepted = None if earlier else accepted
        self._flags, self._gate, self._baseline = flags, gate, baseline
        self._samples: dict[str, list[tuple[Launch, QualitySample]]] = {}
        for launch in launches:
            if sample := self._sample_in(launch):
                self._samples.setdefault(flags.numerics_key(launch.config), []).append((launch, sample))
        self.reference_config: Config | None = None
        self.reference = earlier
        if not earlier and (candidates := self._possible_references()):
            self.reference_config, self.reference = max(candidates, key=lambda each: self._rank(each[0]))
        self._against = text_digest(self.text) if self.text else None

    @property
    def text(self) -> list[Continuation]:
        """What a config's agreement is measured on: the reference's answers, and then the accepted ones."""
        if self.reference is None:
            return []
        return [*self.reference.text, *(self._accepted.text if self._accepted else ())]

    @property
    def is_against_the_baseline(self) -> bool:
        config = self.reference_config
        return self.reference is not None and (config is None or self.is_baselines(config))

    def is_reference(self, config: Config) -> bool:
        return self.reference_config is not None and self._computes_alike(config, self.reference_config)

    def would_be_reference(self, config: Config) -> bool:
        """The baseline or, while that has not started, the most precise config that has."""
        if self.reference_config is None:
            return self.reference is None
        return self._rank(config) > self._rank(self.reference_config)

    def sample_of(self, config: Config) -> QualitySample | None:
        if self.is_reference(config):
            return self.reference
        for _, sample in self._samples_of(config):
            if not sample.error and sample.against == self._against:
                return sample
        return None

    def needs_scoring(self, config: Config) -> bool:
        return self.would_be_reference(config) or self.sample_of(config) is None

    def errors_of(self, config: Config, since: int = 0) -> list[str]:
        """Why it could not be scored, in the launches from that number on."""
        own = self._samples_of(config)
        return [sample.error for launch, sample in own if sample.error and launch.number >= since]

    def scores_of(self, config: Config) -> list[Score] | None:
        """None for one that computes as the baseline does, and empty for one that has not been compared."""
        if self.is_baselines(config) and (self.reference_config or not self.reference):
            return None
        sample = self.sample_of(config)
        if not (sample and self.reference) or self.is_reference(config):
            return []
        is_lossy = self._flags.is_lossy(config, self.reference_config or self._baseline)
        count = len(self.reference.text)
        first = sample.model_copy(update={"agreed": sample.agreed[:count]})
        found = scores(self._gate, first, self.reference, is_lossy=is_lossy)
        if self._accepted:
            rest = sample.model_copy(update={"agreed": sample.agreed[count:], "derailed": 0})
            more = scores(self._gate, rest, self._accepted, is_lossy=is_lossy)
            found += against_accepted([score for score in more if score not in found])
        return found

    def refusal_of(self, config: Config) -> Failure | None:
        failed = [score for score in self.scores_of(config) or () if not score.passed]
        if not failed:
            return None
        if shows_nothing(failed[0], self._gate):
            why = "The baseline scores too little for a drop to show"
            advice = "Check the answers, or the scorer."
        else:
            limit = "lower quality.min_agreement" if self._gate.is_by_agreement else "raise quality.max_drop"
            why = f"To pass, {self._gate}"
            advice = f"To accept it, {limit}."
        return Failure(kind="low_quality", cause=f"{failed[0]}. {why}", advice=advice)

    def is_baselines(self, config: Config) -> bool:
        """Whether it has the baseline's numerics."""
        return self._computes_alike(config, self._baseline)

    def _computes_alike(self, config: Config, other: Config) -> bool:
        return self._flags.numerics_key(config) == self._flags.numerics_key(other)

    def _samples_of(self, config: Config) -> list[tuple[Launch, QualitySample]]:
        """Of all launches with its numerics."""
        return self._samples.get(self._flags.numerics_key(config), [])

    def _possible_references(self) -> list[tuple[Config, QualitySample]]:
        """A sample that was taken against another's text has no answers of its own."""
        return [
            (launch.config, sample)
            for alike in self._samples.values()
            for launch, sample in alike
            if not sample.error and not sample.against
        ]

    def _rank(self, config: Config) -> tuple[bool, int]:
        is_own = self.is_baselines(config)
        return is_own, 0 if is_own else precision(self._flags, config)

    def _sample_in(self, launch: Launch) -> QualitySample | None:
        """None for one that answers other questions, or whose launch failed for another reason."""
        sample = launch.outcome.quality_sample if launch.outcome else None
        if sample is None or sample.basis != self._gate.basis or launch.state == "fail":
            return None
        is_sound = launch.failure is None or launch.failure.kind == "low_quality" or sample.error
        return sample if is_sound else None
