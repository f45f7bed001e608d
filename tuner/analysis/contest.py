"""Measures the finalists and the baseline again, in turns, until the difference is clear.

A contest has no state of its own: it is read from the study's launches, so it survives any stop.
"""

import math
from collections.abc import Iterable, Sequence
from functools import cached_property, partial
from statistics import fmean

from tuner.analysis.comparison import as_gain, is_mid_round, rounds_of, whose_turn
from tuner.analysis.contenders import ROUNDS_TO_OVERTURN, Baseline, Contender
from tuner.analysis.finalists import CLEAR_LEAD, PRICE_OF_A_CHANGE, shortlist
from tuner.analysis.result import Gain
from tuner.analysis.significance import (
    FEWEST_LAUNCHES,
    MOST_LAUNCHES,
    WORTHWHILE_GAIN,
    Estimate,
    Noise,
    difference,
    pooled_noise,
)
from tuner.core.files import digest
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.records import Launch
from tuner.engines.registry import FLAGS
from tuner.engines.situation import Situation

_MOST_CONTESTS = 3
_RISK_AT_FIRST_SIGHT = 0.005
_WORTH_A_RELAUNCH = math.log(1.035)
_DRIFT, _DRIFT_ERRORS = math.log(1.1), 2


class Contest:
    def __init__(
        self,
        launches: Sequence[Launch],
        own: Contender,
        finalists: Sequence[Candidate],
        metric: str,
        earlier_noise: Noise | None = None,
    ) -> None:
        """`own` is the baseline, as the search found it."""
        goal, trial = own.goal, own.trial
        self._goal, self.metric, self._earlier_noise = goal, metric, earlier_noise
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
        self.sides = [self.baseline, *self.finalists]

    @property
    def rounds(self) -> int:
        return rounds_of(self._racing)

    @property
    def is_decided(self) -> bool:
        return self.next_side() is None

    @property
    def has_lost_all_finalists(self) -> bool:
        lost = (side.is_out or (side.decays and side not in self._racing) for side in self.finalists)
        return bool(self.finalists) and all(lost)

    @cached_property
    def leads_clearly(self) -> bool:
        """In the search, or the baseline is no match at all."""
        own = self.baseline.found
        leads = (self._merit(side.found) - self._merit(own) for side in self.finalists)
        return bool(self.finalists) and (not own or own.violation(self._goal) > 0 or max(leads) >= CLEAR_LEAD)

    @property
    def favourite(self) -> Contender | None:
        """The finalist that is ahead, once it could win in its next launch."""
        left = [side for side in self._racing if side is not self.baseline]
        return max(left, key=self._worth) if len(left) == 1 or rounds_of(left) else None

    def next_side(self) -> Contender | None:
        racing = self._racing
        if racing == [self.baseline]:
            # A slower machine may have hidden a gain, and that shows in two relaunches.
            is_sure = len(self.baseline.measured) > 1 or self.baseline.disagreement <= _DRIFT
            return None if is_sure and self.baseline.is_measured else self.baseline
        if not self._has_baseline or self._at_first_sight(racing[-1]):
            due = [side for side in racing if side is not self.baseline and not side.is_measured]
            return whose_turn(due) if due else None
        if is_mid_round(racing) or self.rounds < FEWEST_LAUNCHES:
            return whose_turn(racing)
        # Release 0.1.0 soaked nothing, and what it decided stands.
        lasts = self.winner and (self.winner.soaks or not any(side.soaks for side in self.sides))
        return None if lasts or self.rounds >= MOST_LAUNCHES else whose_turn(racing)

    @cached_property
    def winner(self) -> Contender | None:
        """The finalist that beat the baseline or, of those that tie, the one nearest to it."""
        ready = [side for side in self._racing if side is not self.baseline and side.is_measured]
        if not (ahead := [side for side in ready if self.baseline.is_out or self._beats_the_baseline(side)]):
            return None
        top = max(ahead, key=lambda side: fmean(side.scores(self.metric)))
        gaps = ((side, difference(top.scores(self.metric), side.scores(self.metric))) for side in ahead)
        tied = [side for side, gap in gaps if gap is None or gap.mean <= gap.margin(0.05)]
        return min(tied, key=lambda side: (self._changes(side), side is not top))

    @cached_property
    def drift(self) -> float:
        """How the baseline's relaunches stand to its trial, as a logarithm. 0 where noise explains it."""
        own, metric = self.baseline, self.metric
        if (
            (found := own.found) is None
            or found.point.stretch == "typical"
            or len(own.measured) < FEWEST_LAUNCHES
        ):
            return 0.0
        same_load = (p for c in own.confirmed if c.point.amount == found.point.amount for p in c.samples)
        again = [Candidate(own.trial, point).merit(metric, self._goal) for point in same_load]
        moved = difference(again or own.scores(metric), [found.merit(metric, self._goal)])
        return moved.mean if moved and abs(moved.mean) > max(_DRIFT, _DRIFT_ERRORS * moved.error) else 0.0

    def gain(self, side: Contender) -> Gain | None:
        if found := self._at_first_sight(side):
            return as_gain(found, self.metric, FEWEST_LAUNCHES)
        found = self._difference(side, self.metric)
        return as_gain(found, self.metric, rounds_of([side, self.baseline])) if found else None

    def repeats_of(self, side: Contender) -> list[float]:
        """Its scores, in the launches that its figures come from."""
        has_trial = len(side.evidence) > len(side.measured)
        return self._with_trial(side, self.metric) if has_trial else side.scores(self.metric)

    def _difference(self, side: Contender, metric: str) -> Estimate | None:
        """Over the rounds in which both took part."""
        new, old = side.scores(metric), self.baseline.scores(metric)
        peers = [each.scores(metric) for each in self.finalists if each is not side and not each.slowdowns]
        return difference(new[: len(old)], old[: len(new)], peers, self._earlier_noise)

    def _at_first_sight(self, side: Contender) -> Estimate | None:
        """A gain so large that the trials and one relaunch of each side leave no doubt."""
        own, metric = self.baseline, self.metric
        if (
            len(own.measured) != 1
            or len(own.evidence) != 2
            or side.disagreement > CLEAR_LEAD
            or side.slowdowns
        ):
            return None
        new, old = self._with_trial(side, metric), self._with_trial(own, metric)
        preferred_now, preferred_before = (
            fmean(self._with_trial(s, self._goal.gain_metric)) for s in (side, own)
        )
        if min(new) - max(old) < CLEAR_LEAD or preferred_now - preferred_before < -math.log1p(
            WORTHWHILE_GAIN
        ):
            return None
        # Two relaunches give its figures by themselves.
        found = difference(new[-FEWEST_LAUNCHES:], old, earlier=self._earlier_noise)
        return found if found and found.is_gain(_RISK_AT_FIRST_SIGHT) else None

    def _with_trial(self, side: Contender, metric: str, rounds: int | None = None) -> list[float]:
        first = [side.found.merit(metric, self._goal)] if side.found else []
        return [*first, *side.scores(metric)[:rounds]]

    def _merit(self, found: Candidate | None) -> float:
        return found.merit(self.metric, self._goal) if found else -math.inf

    def _changes(self, side: Contender) -> int:
        return FLAGS.count_changes(side.trial.config, self.baseline.trial.config)

    def _worth(self, side: Contender, rounds: int | None = None) -> float:
        return fmean(self._with_trial(side, self.metric, rounds)) - PRICE_OF_A_CHANGE * self._changes(side)

    @cached_property
    def _has_baseline(self) -> bool:
        return not (self.baseline.is_out or self.baseline.keeps_failing)

    @cached_property
    def _racing(self) -> list[Contender]:
        """Each round halves the finalists."""
        left, rounds = [side for side in self.finalists if not (side.is_out or self._is_futile(side))], 1
        while len(left) > 1 and rounds_of(left) >= rounds:
            places = math.ceil(len(self.finalists) / 2**rounds)
            ahead = sorted(left, key=partial(self._worth, rounds=rounds), reverse=True)[:places]
            left = [side for side in left if side in ahead or len(side.measured) > rounds]
            rounds += 1
        return [self.baseline, *left] if self._has_baseline else left

    def _is_futile(self, side: Contender) -> bool:
        own, metric = self.baseline, self.metric
        if not (self._has_baseline and own.has_met_slo and own.measured) or own.always_misses_slo:
            return False
        if gain := self._difference(side, metric):
            return gain.is_futile and not self._beats_the_baseline(side)
        new, old = self._with_trial(side, metric), self._with_trial(own, metric, 1)
        # One unlucky launch decides nothing, and a trace's trials are of another stretch.
        is_comparable = side.found is not None and side.found.point.stretch != "typical" and len(old) > 1
        if not is_comparable or max(new) - min(new) > CLEAR_LEAD or max(old) - min(old) > CLEAR_LEAD:
            return False
        if len(new) == 1:
            return new[0] - fmean(old) < _WORTH_A_RELAUNCH
        return new[1] <= old[1] and fmean(new) - fmean(old) < math.log1p(WORTHWHILE_GAIN)

    def _beats_the_baseline(self, side: Contender) -> bool:
        own, metric = self.baseline, self.metric
        record = own.at_its_best if own.has_met_slo else None
        beats_its_best = not record or fmean(side.scores(metric)) >= record.merit(metric, self._goal)
        if own.keeps_failing or self._at_first_sight(side):
            return beats_its_best or not own.keeps_failing
        gain, on_preferred = self._difference(side, metric), self._difference(side, self._goal.gain_metric)
        if not (gain and on_preferred and (beats_its_best or rounds_of([side, own]) >= ROUNDS_TO_OVERTURN)):
            return False
        return gain.is_gain() and on_preferred.mean > -math.log1p(WORTHWHILE_GAIN)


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
        metric, finalists, pair = shortlist(pool, to_beat, study.baseline, goal, dropped)
        fields = [finalists, finalists[:1], pair, pair[:1]] if len(held) < _MOST_CONTESTS else [[], []]
        baseline, noise = (
            Contender([], own, found, goal, 0),
            study.earlier_noise and Noise(*study.earlier_noise),
        )
        possible = [Contest(allowed, baseline, field, metric, noise) for field in fields]
        # With little time there is one finalist. A contest that has begun keeps its own.
        return next((contest for contest in possible if contest.launches), possible[hurried])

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


def launch_noise(studies: Iterable[tuple[Situation, Sequence[Launch]]]) -> Noise | None:
    """Pooled over every config that these studies launched more than once."""
    held = [contest for study, launches in studies for contest in contests(study, launches)]
    groups = [contest.repeats_of(side) for contest in held for side in contest.sides if not side.slowdowns]
    repeated = [group for group in groups if len(group) > 1]
    return pooled_noise(repeated) if repeated else None
