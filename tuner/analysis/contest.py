"""Measures the finalists and the baseline again, in turns, until the difference is clear.

A contest has no state of its own: it is read from the study's launches, so it survives any stop.
"""

import math
from collections.abc import Sequence
from functools import cached_property, partial
from statistics import fmean

from tuner.analysis.comparison import as_gain, is_mid_round, rounds_of, whose_turn
from tuner.analysis.contenders import ROUNDS_TO_OVERTURN, Baseline, Contender
from tuner.analysis.finalists import choose_finalists
from tuner.analysis.result import Gain
from tuner.analysis.significance import FEWEST_LAUNCHES, MOST_LAUNCHES, WORTHWHILE_GAIN, Estimate, difference
from tuner.core.files import digest
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.records import Launch
from tuner.engines.registry import FLAGS
from tuner.engines.situation import Situation

_MOST_CONTESTS = 3
_DRIFT, _DRIFT_ERRORS = math.log(1.1), 2


class Contest:
    def __init__(
        self, launches: Sequence[Launch], own: Contender, finalists: list[Candidate], metric: str
    ) -> None:
        """`own` is the baseline, as the search found it."""
        goal, trial = own.goal, own.trial
        self._goal, self.metric = goal, metric
        self.id = digest([goal.model_dump(), metric, [finalist.launch.number for finalist in finalists]], 8)
        self.launches = [each for each in launches if each.contest == self.id and each.state != "fail"]

        def relaunches(trial: Launch) -> list[Launch]:
            return [launch for launch in self.launches if launch.confirms == trial.number]

        history = [each for each in launches if trial.number in (each.number, each.confirms) and each.curve]
        # What it did on a trace's typical stretch says nothing of the peak, on which it is relaunched.
        history = [each for each in history if each.curve[0].stretch == history[-1].curve[0].stretch]
        latest = self.launches[-1].number if self.launches else 0
        self.baseline = Baseline(relaunches(trial), trial, own.found, goal, latest, history)
        self.finalists = [Contender(relaunches(c.launch), c.launch, c, goal, latest) for c in finalists]

    @property
    def rounds(self) -> int:
        return rounds_of(self._racing)

    @cached_property
    def is_decided(self) -> bool:
        if not self._racing or is_mid_round(self._racing) or self.rounds < FEWEST_LAUNCHES:
            return not self._racing
        is_unopposed = not self._has_baseline or self._racing == [self.baseline]
        return self.rounds >= MOST_LAUNCHES or is_unopposed or self.winner is not None

    @property
    def has_lost_all_finalists(self) -> bool:
        return bool(self.finalists) and all(side.is_out for side in self.finalists)

    def next_side(self) -> Contender | None:
        return None if self.is_decided else whose_turn(self._racing)

    @cached_property
    def winner(self) -> Contender | None:
        """The finalist that beat the baseline or, of those that tie, the one nearest to it."""
        ready = [side for side in self.finalists if not side.is_out and len(side.measured) >= FEWEST_LAUNCHES]
        if not (ahead := [side for side in ready if self.baseline.is_out or self._beats_the_baseline(side)]):
            return None
        top = max(ahead, key=lambda side: fmean(side.scores(self.metric)))
        gaps = ((side, difference(top.scores(self.metric), side.scores(self.metric))) for side in ahead)
        tied = [side for side, gap in gaps if gap is None or gap.mean <= gap.margin(0.05)]
        changes = partial(FLAGS.count_changes, baseline=self.baseline.trial.config)
        return min(tied, key=lambda side: (changes(side.trial.config), side is not top))

    @cached_property
    def drift(self) -> float:
        """How the baseline's relaunches stand to its trial, as a logarithm. 0 where noise explains it."""
        own, metric = self.baseline, self.metric
        if (found := own.found) is None or found.point.stretch == "typical":
            return 0.0
        same_load = (p for c in own.confirmed if c.point.amount == found.point.amount for p in c.samples)
        again = [Candidate(own.trial, point).merit(metric, self._goal) for point in same_load]
        moved = difference(again or own.scores(metric), [found.merit(metric, self._goal)])
        return moved.mean if moved and abs(moved.mean) > max(_DRIFT, _DRIFT_ERRORS * moved.error) else 0.0

    def gain(self, side: Contender) -> Gain | None:
        found = self._difference(side, self.metric)
        return as_gain(found, self.metric, found.freedom // 2 + 1) if found else None

    def _difference(self, side: Contender, metric: str) -> Estimate | None:
        """Over the rounds in which both took part."""
        new, old = side.scores(metric), self.baseline.scores(metric)
        return difference(new[: len(old)], old[: len(new)])

    @cached_property
    def _has_baseline(self) -> bool:
        return not (self.baseline.is_out or self.baseline.keeps_failing)

    @cached_property
    def _racing(self) -> list[Contender]:
        def is_futile(side: Contender) -> bool:
            is_fair = self._has_baseline and not self.baseline.always_misses_slo
            gain = self._difference(side, self.metric) if is_fair else None
            return gain is not None and gain.is_futile and not self._beats_the_baseline(side)

        left = [side for side in self.finalists if not (side.is_out or is_futile(side))]
        return [self.baseline, *left] if self._has_baseline else left

    def _beats_the_baseline(self, side: Contender) -> bool:
        own, metric = self.baseline, self.metric
        record = own.at_its_best if own.has_met_slo else None
        beats_its_best = not record or fmean(side.scores(metric)) >= record.merit(metric, self._goal)
        if own.keeps_failing:
            return beats_its_best
        gain, on_preferred = self._difference(side, metric), self._difference(side, self._goal.gain_metric)
        if not (gain and on_preferred and (beats_its_best or rounds_of([side, own]) >= ROUNDS_TO_OVERTURN)):
            return False
        return gain.is_gain(len(self.finalists)) and on_preferred.mean > -math.log1p(WORTHWHILE_GAIN)


def contests(study: Situation, allowed: Sequence[Launch], *, hurried: bool = False) -> list[Contest]:
    """The last is the current one. The others lost all their finalists, or found the machine slower."""
    goal, trials = study.goal, [launch for launch in allowed if launch.is_trial]
    own = next((launch for launch in trials if launch.purpose == "baseline" and launch.counts), None)
    if own is None or not any(launch.curve for launch in allowed):
        return []
    pool = candidates(trials, goal)
    found = to_beat = preferred(candidates([own], goal), goal, pareto_front(pool, goal))
    held: list[Contest] = []

    def next_contest() -> Contest:
        dropped = {side.trial.number for contest in held for side in contest.finalists}
        finalists, metric = choose_finalists(pool, to_beat, study.baseline, goal, dropped)
        finalists = finalists if len(held) < _MOST_CONTESTS else []
        baseline = Contender([], own, found, goal, 0)
        if (wide := Contest(allowed, baseline, finalists[:2], metric)).launches:
            return wide
        # With little time there is one finalist. A contest that has begun keeps its own.
        narrow = Contest(allowed, baseline, finalists[:1], metric)
        return narrow if narrow.launches or hurried else wide

    held.append(next_contest())
    while (last := held[-1]).launches:
        has_no_winner = last.is_decided and not last.winner
        is_slower = has_no_winner and (last.drift < 0 or last.baseline.always_misses_slo)
        is_latest = not any(each.contest for each in allowed if each.number > last.launches[-1].number)
        if (last.is_decided and last.winner) or (
            is_latest and not (is_slower or last.has_lost_all_finalists)
        ):
            break
        to_beat = last.baseline.best if is_slower else to_beat
        following = next_contest()
        has_begun = following.launches and following.launches[-1].number > last.launches[-1].number
        is_called_for = last.has_lost_all_finalists or (is_slower and following.finalists)
        if not (is_called_for or (has_begun and last.finalists)):
            break
        held.append(following)
    return held
