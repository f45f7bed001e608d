"""A confirmation launches the finalists and the baseline again, in turns, until the difference is clear."""

from collections.abc import Mapping, Sequence
from functools import cached_property

from tuner.comparison.policies import MOST_ROUNDS
from tuner.comparison.relaunched import RelaunchedBaseline, RelaunchedTrial
from tuner.comparison.rounds import Rounds
from tuner.core.decision import ConfirmationRecord, Decision
from tuner.core.front import Candidate
from tuner.core.launch import Launch
from tuner.storage.definition import StudyDefinition


class Confirmation:
    """A record, joined with the launches that carry its id."""

    def __init__(
        self,
        study: StudyDefinition,
        record: ConfirmationRecord,
        launches: Sequence[Launch],
        baseline: Launch,
        found: Mapping[int, Candidate | None],
    ) -> None:
        """`baseline` is its trial, and `found` has the point that the search preferred of each side."""
        self._study, self._record, self.id, self.metric = study, record, record.id, record.metric
        self.launches = [each for each in launches if each.comparison == record.id and each.state != "fail"]
        trials = {launch.number: launch for launch in launches}
        self.baseline = RelaunchedBaseline(
            self._relaunches(baseline.number),
            baseline,
            found[baseline.number],
            study.goal,
            _history_of(baseline, launches),
        )
        self.finalists = [
            RelaunchedTrial(self._relaunches(number), trials[number], found[number], study.goal)
            for number in record.finalists
        ]
        self.sides = [self.baseline, *self.finalists]
        self.rounds = Rounds(study, self.baseline, self.finalists, record.metric)

    @cached_property
    def decision(self) -> Decision:
        """The stored one, unless a launch has ended since."""
        ended = [launch.number for launch in self.launches if launch.outcome]
        stored = self._record.decision
        return stored if stored and stored.launches == ended else self.rounds.decision(ended)

    @property
    def record(self) -> ConfirmationRecord:
        """As it is to be stored now."""
        return self._record.model_copy(update={"decision": self.decision})

    @property
    def is_settled(self) -> bool:
        return bool(self.launches) and self.decision.is_settled

    @property
    def winner(self) -> RelaunchedTrial | None:
        return next((each for each in self.finalists if each.trial.number == self.decision.winner), None)

    @property
    def favourite(self) -> RelaunchedTrial | None:
        return self.winner if self.decision.is_settled else self.rounds.favourite

    @property
    def soaks(self) -> bool:
        return self._record.soaks

    def next_side(self) -> RelaunchedTrial | None:
        """Whose turn it is or, once it is settled, the answer if that is still owed a soak."""
        if not self.decision.is_settled:
            return self.rounds.next_side()
        answer = self.winner
        if answer is None and self.baseline.is_in_the_running and self.baseline.has_met_slo:
            answer = self.baseline
        if answer and self.owes_a_soak(answer) and len(answer.measured) <= MOST_ROUNDS:
            return answer
        return None

    def owes_a_soak(self, side: RelaunchedTrial) -> bool:
        longest_s = max((soak.asked_s for soak in side.soaks), default=0)
        return self.soaks and longest_s < self._study.soak_s

    def _relaunches(self, trial: int) -> list[Launch]:
        return [launch for launch in self.launches if launch.confirms == trial]


def _history_of(baseline: Launch, launches: Sequence[Launch]) -> list[Launch]:
    own = (each for each in launches if baseline.number in (each.number, each.confirms))
    measured = [each for each in own if each.curve and not each.is_explanation]
    # What it did on a trace's typical stretch says nothing of the peak, on which it is relaunched.
    return [each for each in measured if each.curve[0].stretch == measured[-1].curve[0].stretch]
