"""How one finalist stands to the baseline."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean

from tuner.analysis.comparison import as_gain, rounds_of
from tuner.analysis.contenders import AGREEMENT, ROUNDS_TO_OVERTURN, Baseline, Contender
from tuner.analysis.result import Gain
from tuner.analysis.significance import FEWEST_LAUNCHES, WORTHWHILE_GAIN, Estimate, Noise, difference

_FIRST_ROUND_RISK = 0.005
_WORTH_A_RELAUNCH, _WORTHWHILE = math.log(1.035), math.log1p(WORTHWHILE_GAIN)


@dataclass
class Lead:
    side: Contender
    baseline: Baseline
    metric: str
    others: Sequence[Contender]  # the other finalists, which help to gauge the noise
    earlier_noise: Noise | None
    clear_lead: float  # that one round can confirm

    @cached_property
    def is_shown(self) -> bool:
        side, own, metric, goal = self.side, self.baseline, self.metric, self.side.goal
        record = own.at_its_best if own.has_met_slo else None
        beats_its_best = not record or fmean(side.scores(metric)) >= record.merit(metric, goal)
        if own.keeps_failing:
            return beats_its_best
        if self.after_one_round:
            return True
        gain, on_preferred = self._over_the_rounds(metric), self._over_the_rounds(goal.gain_metric)
        if not (gain and on_preferred and (beats_its_best or rounds_of([side, own]) >= ROUNDS_TO_OVERTURN)):
            return False
        shares = 1 + len(self.others) if side.rules.is_first_release else 1
        return gain.is_gain(side.rules.risk_per_look / shares) and on_preferred.mean > -_WORTHWHILE

    @cached_property
    def after_one_round(self) -> Estimate | None:
        """A gain so large that the trials and one relaunch of each side leave no doubt."""
        side, own = self.side, self.baseline
        if (
            len(own.measured) != 1
            or not own.counts_its_trial
            or side.disagreement > AGREEMENT
            or side.slowdowns
        ):
            return None
        new, old = side.scores_with_trial(self.metric), own.scores_with_trial(self.metric)
        now, before = (fmean(each.scores_with_trial(side.goal.gain_metric)) for each in (side, own))
        if min(new) - max(old) < self.clear_lead or now - before < -_WORTHWHILE:
            return None
        # Two relaunches give its figures by themselves.
        found = difference(new[-FEWEST_LAUNCHES:], old, earlier=self.earlier_noise)
        return found if found and found.is_gain(_FIRST_ROUND_RISK) else None

    @cached_property
    def is_futile(self) -> bool:
        side, own = self.side, self.baseline
        if gain := self._over_the_rounds(self.metric):
            return gain.mean + side.rules.futility_errors * gain.error < _WORTHWHILE and not self.is_shown
        new, old = side.scores_with_trial(self.metric), own.scores_with_trial(self.metric)[:2]
        # One unlucky launch decides nothing, and a trace's trials are of another stretch.
        is_comparable = own.found is not None and own.found.point.stretch != "typical" and len(old) == 2
        is_steady = is_comparable and all(max(each) - min(each) <= AGREEMENT for each in (new, old))
        if side.rules.is_first_release or not is_steady:
            return False
        if len(new) == 1:
            return new[0] - fmean(old) < _WORTH_A_RELAUNCH
        return new[1] <= old[1] and fmean(new) - fmean(old) < _WORTHWHILE

    @property
    def gain(self) -> Gain | None:
        if self.after_one_round:
            return as_gain(self.after_one_round, self.metric, FEWEST_LAUNCHES)
        found = self._over_the_rounds(self.metric)
        return as_gain(found, self.metric, rounds_of([self.side, self.baseline])) if found else None

    def _over_the_rounds(self, metric: str) -> Estimate | None:
        """Those in which both took part."""
        new, old = self.side.scores(metric), self.baseline.scores(metric)
        if self.side.rules.is_first_release:
            return difference(new[: len(old)], old[: len(new)])
        peers = [each.scores(metric) for each in self.others if not each.slowdowns]
        return difference(new[: len(old)], old[: len(new)], peers, self.earlier_noise)
