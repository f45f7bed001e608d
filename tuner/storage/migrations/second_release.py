"""How the second release decided a confirmation. It is frozen: nothing here follows today's statistics."""

import math
from collections.abc import Sequence
from functools import partial
from statistics import fmean

from tuner.core.decision import ConfirmationRecord, Decision, Gain, Verdict
from tuner.core.front import Candidate
from tuner.core.launch import Launch
from tuner.core.metrics import is_rate, latency_limits
from tuner.storage.definition import StudyDefinition
from tuner.storage.migrations.frozen_figures import FEWEST_ROUNDS, WORTHWHILE, Gap, difference
from tuner.storage.migrations.second_release_sides import AGREEMENT, ROUNDS_TO_OVERTURN, Baseline, Side

_MOST_ROUNDS = 10
_RISK, _FIRST_ROUND_RISK, _RISK_BETWEEN_FINALISTS = 0.0015, 0.005, 0.05
_CLEAR_LEAD, _CLEAR_SPEED_UP, _LEAST_RISE = math.log(1.25), math.log(1.2), 0.05
_WORTH_A_RELAUNCH = math.log(1.035)
_DRIFT = math.log(1.1)
_PRICE_OF_A_CHANGE = 0.01


class SecondRelease:
    def __init__(
        self,
        study: StudyDefinition,
        launches: Sequence[Launch],
        record: ConfirmationRecord,
        bests: dict[int, Candidate],
    ) -> None:
        """`bests` has the point that the search preferred of each trial."""
        self._study, self._goal, self._metric = study, study.goal, record.metric
        self._own = [each for each in launches if each.comparison == record.id and each.state != "fail"]
        self._baseline = Baseline(launches, bests, self._own, study.goal)
        self._finalists = [Side(launches[n], bests[n], self._own, study.goal) for n in record.finalists]
        self._left = self._after_halving()
        self._racing = [self._baseline, *self._left] if self._baseline.is_in_the_running else self._left
        self._winner = self._simplest_of_the_fastest()

    def decision(self) -> Decision:
        is_settled, winner = self._is_settled(), self._winner
        gains = {side.trial.number: self._gain(side) for side in self._finalists if not side.has_failed}
        lost = [side.is_out or (side.decays and side not in self._left) for side in self._finalists]
        return Decision(
            launches=[launch.number for launch in self._own if launch.outcome],
            verdict=self._verdict(),
            winner=winner.trial.number if winner else None,
            gains={number: gain for number, gain in gains.items() if gain},
            rounds=_rounds(self._racing),
            is_settled=is_settled,
            has_lost_all_finalists=bool(lost) and all(lost),
            is_machine_slower=is_settled and winner is None and self._is_machine_slower(),
        )

    def _verdict(self) -> Verdict:
        if self._winner is None:
            return "keep_baseline" if self._baseline.has_met_slo else "nothing_works"
        if not self._baseline.is_in_the_running:
            return "rescued"
        return "unconfirmed" if self._winner.decays else "improved"

    def _is_settled(self) -> bool:
        baseline, left, winner = self._baseline, self._left, self._winner
        if baseline.is_in_the_running and not left:
            return baseline.is_measured and (baseline.rounds > 1 or baseline.disagreement <= _DRIFT)
        if not baseline.is_in_the_running or (len(left) == 1 and self._after_one_round(left[0])):
            return all(side.is_measured for side in left)
        is_level = len({side.rounds for side in self._racing if side is not winner}) <= 1
        if winner:
            return is_level and winner.rounds >= baseline.rounds and _rounds(self._racing) >= FEWEST_ROUNDS
        return is_level and _rounds(self._racing) >= _MOST_ROUNDS

    def _is_machine_slower(self) -> bool:
        baseline, found = self._baseline, self._baseline.found
        if found is None or found.point.stretch == "typical" or baseline.rounds < FEWEST_ROUNDS:
            return baseline.always_misses_slo
        points = [
            p for each in baseline.means if each.point.amount == found.point.amount for p in each.samples
        ]
        again = [self._merit(Candidate(baseline.trial, point)) for point in points]
        moved = difference(again or baseline.scores(self._metric), [self._merit(found)])
        return baseline.always_misses_slo or bool(moved and -moved.mean > max(_DRIFT, 2 * moved.error))

    def _after_halving(self) -> list[Side]:
        baseline = self._baseline
        left = [side for side in self._finalists if not side.is_out]
        is_known = baseline.has_met_slo or baseline.rounds >= FEWEST_ROUNDS
        if is_known and baseline.is_in_the_running and not baseline.always_misses_slo:
            left = [side for side in left if not self._is_futile(side)]
        rounds = 1
        while len(left) > 1 and _rounds(left) >= rounds:
            places = math.ceil(len(self._finalists) / 2**rounds)
            ahead = sorted(left, key=partial(self._rating, rounds), reverse=True)[:places]
            left = [side for side in left if side in ahead or side.rounds > rounds]
            rounds += 1
        return left

    def _simplest_of_the_fastest(self) -> Side | None:
        ready = [side for side in self._left if side.is_measured]
        ahead = {s: s.scores(self._metric) for s in ready if self._baseline.is_out or self._is_ahead(s)}
        if not ahead:
            return None
        top = max(ahead, key=lambda side: fmean(ahead[side]))
        gaps = {side: difference(ahead[top], scores) for side, scores in ahead.items()}
        tied = [side for side, gap in gaps.items() if not (gap and gap.is_gain(_RISK_BETWEEN_FINALISTS))]
        return min(tied, key=lambda side: (self._changes(side), side is not top))

    def _is_ahead(self, side: Side) -> bool:
        baseline = self._baseline
        record = baseline.at_its_best if baseline.has_met_slo else None
        beats_its_best = record is None or fmean(side.scores(self._metric)) >= self._merit(record)
        if baseline.keeps_failing:
            return beats_its_best
        if self._after_one_round(side):
            return True
        gap, on_preferred = self._gap(side, self._metric), self._gap(side, self._goal.gain_metric)
        if not (gap and on_preferred and (beats_its_best or _rounds([side, baseline]) >= ROUNDS_TO_OVERTURN)):
            return False
        return gap.is_gain(_RISK) and on_preferred.mean > -WORTHWHILE

    def _is_futile(self, side: Side) -> bool:
        if gap := self._gap(side, self._metric):
            return gap.mean + gap.error / 3 < WORTHWHILE and not self._is_ahead(side)
        found = self._baseline.found
        new, old = side.scores_with_trial(self._metric), self._baseline.scores_with_trial(self._metric)[:2]
        if found is None or found.point.stretch == "typical" or len(old) < 2:
            return False
        if any(max(each) - min(each) > AGREEMENT for each in (new, old)):
            return False
        if len(new) == 1:
            return new[0] - fmean(old) < _WORTH_A_RELAUNCH
        return new[1] <= old[1] and fmean(new) - fmean(old) < WORTHWHILE

    def _after_one_round(self, side: Side) -> Gap | None:
        baseline = self._baseline
        if not baseline.counts_its_trial or side.disagreement > AGREEMENT or side.slowdowns:
            return None
        new, old = side.scores_with_trial(self._metric), baseline.scores_with_trial(self._metric)
        now, before = (fmean(each.scores_with_trial(self._goal.gain_metric)) for each in (side, baseline))
        if min(new) - max(old) < self._clear_lead() or now - before < -WORTHWHILE:
            return None
        gap = difference(new[-FEWEST_ROUNDS:], old, earlier_noise=self._study.earlier_noise)
        return gap if gap and gap.is_gain(_FIRST_ROUND_RISK) else None

    def _clear_lead(self) -> float:
        """It is larger where the load is searched for, and latency rises slowly with it."""
        trial, limits = self._baseline.trial, latency_limits(self._goal.slo)
        if self._study.workload.levels or not (self._baseline.found and is_rate(self._metric) and limits):
            return _CLEAR_LEAD
        curve = sorted(trial.curve, key=lambda point: point.amount)
        heavy = curve[-1]
        light = next((point for point in reversed(curve) if 2 * point.amount <= heavy.amount), curve[0])
        tightest = max(limits, key=lambda name: heavy.metrics.get(name, 0) / limits[name])
        if not all(point.metrics.get(tightest) and self._metric in point.metrics for point in (light, heavy)):
            return _CLEAR_LEAD
        gained = self._merit(Candidate(trial, heavy)) - self._merit(Candidate(trial, light))
        slowed = math.log(heavy.metrics[tightest] / light.metrics[tightest])
        return max(_CLEAR_LEAD, _CLEAR_SPEED_UP * (1 + gained / max(slowed, _LEAST_RISE)))

    def _gain(self, side: Side) -> Gain | None:
        if gap := self._after_one_round(side):
            return gap.as_gain(self._metric, FEWEST_ROUNDS)
        gap = self._gap(side, self._metric)
        return gap.as_gain(self._metric, _rounds([side, self._baseline])) if gap else None

    def _gap(self, side: Side, metric: str) -> Gap | None:
        """Over the rounds in which both took part."""
        new, old = side.scores(metric), self._baseline.scores(metric)
        peers = [each.scores(metric) for each in self._finalists if each is not side and not each.slowdowns]
        return difference(new[: len(old)], old[: len(new)], peers, self._study.earlier_noise)

    def _rating(self, rounds: int, side: Side) -> float:
        merit = fmean(side.scores_with_trial(self._metric)[: rounds + 1])
        return merit - _PRICE_OF_A_CHANGE * self._changes(side)

    def _changes(self, side: Side) -> int:
        return self._study.flags.count_changes(side.trial.config, self._baseline.trial.config)

    def _merit(self, candidate: Candidate) -> float:
        return candidate.merit(self._metric, self._goal)


def _rounds(sides: Sequence[Side]) -> int:
    return min((side.rounds for side in sides), default=0)
