"""How one finalist stands to the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tuner.comparison.comparison import Comparison
from tuner.comparison.noise import FEWEST_LAUNCHES, Noise
from tuner.comparison.policies import CONFIRMATION, FIRST_ROUND, WORTHWHILE
from tuner.comparison.relaunched import AGREEMENT, ROUNDS_TO_OVERTURN, RelaunchedBaseline, RelaunchedTrial
from tuner.comparison.turns import rounds_of
from tuner.core.decision import Gain

_WORTH_A_RELAUNCH = math.log(1.035)


@dataclass
class Lead:
    finalist: RelaunchedTrial
    baseline: RelaunchedBaseline
    metric: str
    others: Sequence[RelaunchedTrial]  # the other finalists, which help to gauge the noise
    earlier_noise: Noise | None
    clear_lead: float  # that one round can confirm

    @cached_property
    def is_shown(self) -> bool:
        if self.baseline.keeps_failing:
            return self._beats_the_baselines_best
        if self.after_one_round:
            return True
        gain = self._over_the_rounds(self.metric)
        on_preferred = self._over_the_rounds(self.finalist.goal.gain_metric)
        if gain is None or on_preferred is None:
            return False
        if not self._beats_the_baselines_best and self._rounds < ROUNDS_TO_OVERTURN:
            return False
        return gain.finding(CONFIRMATION) == "better" and on_preferred.mean > -WORTHWHILE

    @cached_property
    def after_one_round(self) -> Comparison | None:
        """A gain so large that the trials and one relaunch of each side leave no doubt."""
        finalist, baseline = self.finalist, self.baseline
        if not baseline.counts_its_trial or finalist.disagreement > AGREEMENT or finalist.slowdowns:
            return None
        new, old = finalist.scores_with_trial(self.metric), baseline.scores_with_trial(self.metric)
        if min(new) - max(old) < self.clear_lead:
            return None
        preferred = finalist.goal.gain_metric
        if (
            fmean(finalist.scores_with_trial(preferred))
            < fmean(baseline.scores_with_trial(preferred)) - WORTHWHILE
        ):
            return None
        # Two relaunches give its figures by themselves.
        found = Comparison.of(new[-FEWEST_LAUNCHES:], old, earlier=self.earlier_noise)
        return found if found and found.finding(FIRST_ROUND) == "better" else None

    @cached_property
    def is_futile(self) -> bool:
        gain = self._over_the_rounds(self.metric)
        if gain is None:
            return self._is_futile_at_first_sight
        return CONFIRMATION.is_tie(gain) and not self.is_shown

    @property
    def gain(self) -> Gain | None:
        if self.after_one_round:
            return self.after_one_round.as_gain(self.metric, FEWEST_LAUNCHES)
        found = self._over_the_rounds(self.metric)
        return found.as_gain(self.metric, self._rounds) if found else None

    @property
    def _rounds(self) -> int:
        return rounds_of([self.finalist, self.baseline])

    @property
    def _beats_the_baselines_best(self) -> bool:
        record = self.baseline.at_its_best
        if record is None or not self.baseline.has_met_slo:
            return True
        return fmean(self.finalist.scores(self.metric)) >= record.merit(self.metric, self.finalist.goal)

    @property
    def _is_futile_at_first_sight(self) -> bool:
        new, old = (
            self.finalist.scores_with_trial(self.metric),
            self.baseline.scores_with_trial(self.metric)[:2],
        )
        trial = self.baseline.found
        if trial is None or trial.point.stretch == "typical":  # a trace's trials are of another stretch
            return False
        if len(old) < 2 or any(max(each) - min(each) > AGREEMENT for each in (new, old)):
            return False  # one unlucky launch decides nothing
        if len(new) == 1:
            return new[0] - fmean(old) < _WORTH_A_RELAUNCH
        return new[1] <= old[1] and fmean(new) - fmean(old) < WORTHWHILE

    def _over_the_rounds(self, metric: str) -> Comparison | None:
        """Those in which both took part."""
        new, old = self.finalist.scores(metric), self.baseline.scores(metric)
        peers = [each.scores(metric) for each in self.others if not each.slowdowns]
        return Comparison.of(new[: len(old)], old[: len(new)], peers, self.earlier_noise)
