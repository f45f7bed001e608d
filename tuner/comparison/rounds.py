"""The rules of a confirmation: who is launched next, who drops out, and who has won."""

import math
from functools import cached_property, partial
from statistics import fmean

from tuner.comparison.comparison import Comparison
from tuner.comparison.finalists import clear_lead_at_the_edge, less_its_changes
from tuner.comparison.lead import Lead
from tuner.comparison.noise import FEWEST_LAUNCHES, Noise
from tuner.comparison.policies import BETWEEN_FINALISTS, CLEAR_LEAD, MOST_ROUNDS
from tuner.comparison.relaunched import RelaunchedBaseline, RelaunchedTrial
from tuner.comparison.turns import is_mid_round, rounds_of, whose_turn
from tuner.core.decision import Decision, Verdict
from tuner.core.front import Candidate
from tuner.storage.definition import StudyDefinition

_DRIFT, _DRIFT_ERRORS = math.log(1.1), 2


class Rounds:
    def __init__(
        self,
        study: StudyDefinition,
        baseline: RelaunchedBaseline,
        finalists: list[RelaunchedTrial],
        metric: str,
    ) -> None:
        self._study, self._baseline, self._finalists, self._metric = study, baseline, finalists, metric

    def decision(self, launches: list[int]) -> Decision:
        is_settled, winner = self.next_side() is None, self._winner
        gains = {each.trial.number: self._lead(each).gain for each in self._finalists if not each.fatal}
        is_slower = self.drift < 0 or self._baseline.always_misses_slo
        return Decision(
            launches=launches,
            verdict=self._verdict(),
            winner=winner.trial.number if winner else None,
            gains={number: gain for number, gain in gains.items() if gain},
            rounds=rounds_of(self._remaining),
            is_settled=is_settled,
            has_lost_all_finalists=bool(self._finalists) and all(map(self._is_lost, self._finalists)),
            is_machine_slower=is_settled and winner is None and is_slower,
        )

    def next_side(self) -> RelaunchedTrial | None:
        """None once it is settled."""
        baseline, finalists = self._baseline, self._remaining_finalists
        if baseline.is_in_the_running and not finalists:
            # A slower machine may have hidden a gain, and that shows in two relaunches.
            is_sure = len(baseline.measured) > 1 or baseline.disagreement <= _DRIFT
            return None if is_sure and baseline.is_measured else baseline
        has_won_at_once = len(finalists) == 1 and self._lead(finalists[0]).after_one_round
        if has_won_at_once or not baseline.is_in_the_running:
            lacking_figures = [each for each in finalists if not each.is_measured]
            return whose_turn(lacking_figures) if lacking_figures else None
        rounds = rounds_of(self._remaining)
        is_over = rounds >= MOST_ROUNDS or (rounds >= FEWEST_LAUNCHES and self._winner is not None)
        return None if is_over and self._is_between_rounds else whose_turn(self._remaining)

    @property
    def favourite(self) -> RelaunchedTrial | None:
        """The finalist that is ahead, once it could win in its next launch."""
        finalists = self._remaining_finalists
        return max(finalists, key=self._rating) if len(finalists) == 1 or rounds_of(finalists) else None

    @cached_property
    def leads_clearly(self) -> bool:
        """A finalist did in the search, or the baseline is no match at all."""
        goal, own = self._study.goal, self._baseline.found
        merits = [each.found.merit(self._metric, goal) for each in self._finalists if each.found]
        if not merits:
            return False
        if own is None or own.violation(goal):
            return True
        return max(merits) - own.merit(self._metric, goal) >= self._clear_lead

    @property
    def is_in_doubt(self) -> bool:
        """Its first round has not settled it."""
        if not (self._baseline.is_in_the_running and self._baseline.has_met_slo):
            return False
        finalists = self._remaining_finalists
        if not finalists or rounds_of(self._remaining) == 0:
            return False
        return not any(self._lead(each).after_one_round for each in finalists)

    @cached_property
    def drift(self) -> float:
        """How the baseline's relaunches stand to its trial, as a logarithm. 0 where noise explains it."""
        baseline, found, goal = self._baseline, self._baseline.found, self._study.goal
        if found is None or found.point.stretch == "typical" or len(baseline.measured) < FEWEST_LAUNCHES:
            return 0.0
        at_its_load = [each for each in baseline.confirmed if each.point.amount == found.point.amount]
        points = [point for each in at_its_load for point in each.samples]
        again = [Candidate(baseline.trial, point).merit(self._metric, goal) for point in points]
        moved = Comparison.of(again or baseline.scores(self._metric), [found.merit(self._metric, goal)])
        return moved.mean if moved and abs(moved.mean) > max(_DRIFT, _DRIFT_ERRORS * moved.error) else 0.0

    def _verdict(self) -> Verdict:
        if self._winner is None:
            return "keep_baseline" if self._baseline.has_met_slo else "nothing_works"
        if not self._baseline.is_in_the_running:
            return "rescued"
        return "unconfirmed" if self._winner.decays else "improved"  # what slows down may go on doing so

    @cached_property
    def _winner(self) -> RelaunchedTrial | None:
        """The finalist that beat the baseline or, of those that tie, the one nearest to it."""
        ready = [each for each in self._remaining_finalists if each.is_measured]
        ahead = [each for each in ready if self._baseline.is_out or self._lead(each).is_shown]
        if not ahead:
            return None
        top = max(ahead, key=lambda each: fmean(each.scores(self._metric)))

        def is_as_good(other: RelaunchedTrial) -> bool:
            gap = Comparison.of(top.scores(self._metric), other.scores(self._metric))
            return gap is None or gap.finding(BETWEEN_FINALISTS) != "better"

        changes = partial(self._study.flags.count_changes, baseline=self._baseline.trial.config)
        return min(filter(is_as_good, ahead), key=lambda each: (changes(each.trial.config), each is not top))

    def _lead(self, finalist: RelaunchedTrial) -> Lead:
        others = [each for each in self._finalists if each is not finalist]
        noise = Noise(*self._study.earlier_noise) if self._study.earlier_noise else None
        return Lead(finalist, self._baseline, self._metric, others, noise, self._clear_lead)

    @cached_property
    def _clear_lead(self) -> float:
        if self._baseline.found is None or self._study.workload.levels:
            return CLEAR_LEAD
        return clear_lead_at_the_edge(self._baseline.found, self._metric, self._study.goal)

    def _rating(self, finalist: RelaunchedTrial, rounds: int | None = None) -> float:
        """After so many rounds, or all."""
        scores = finalist.scores_with_trial(self._metric)
        merit = fmean(scores if rounds is None else scores[: rounds + 1])
        return less_its_changes(self._study.flags, merit, finalist.trial.config, self._baseline.trial.config)

    def _is_lost(self, finalist: RelaunchedTrial) -> bool:
        return finalist.is_out or (finalist.decays and finalist not in self._remaining)

    @property
    def _is_between_rounds(self) -> bool:
        """A winner may have had a launch more, for its soak."""
        if self._winner and len(self._winner.measured) < len(self._baseline.measured):
            return False
        return not is_mid_round([each for each in self._remaining if each is not self._winner])

    @property
    def _remaining(self) -> list[RelaunchedTrial]:
        if self._baseline.is_in_the_running:
            return [self._baseline, *self._remaining_finalists]
        return self._remaining_finalists

    @cached_property
    def _remaining_finalists(self) -> list[RelaunchedTrial]:
        """Each round halves them."""
        remaining = [each for each in self._finalists if not each.is_out]
        if self._is_baseline_a_fair_bar:
            remaining = [each for each in remaining if not self._lead(each).is_futile]
        rounds = 1
        while len(remaining) > 1 and rounds_of(remaining) >= rounds:
            places = math.ceil(len(self._finalists) / 2**rounds)
            ahead = sorted(remaining, key=partial(self._rating, rounds=rounds), reverse=True)[:places]
            remaining = [each for each in remaining if each in ahead or len(each.measured) > rounds]
            rounds += 1
        return remaining

    @property
    def _is_baseline_a_fair_bar(self) -> bool:
        baseline = self._baseline
        if not baseline.is_in_the_running or baseline.always_misses_slo:
            return False
        return baseline.has_met_slo or len(baseline.measured) >= FEWEST_LAUNCHES
