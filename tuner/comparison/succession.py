"""Which confirmations count for a study: the stored ones that still stand, and any that is due next."""

import math
from collections.abc import Iterable, Mapping, Sequence

from tuner.comparison.confirmation import Confirmation
from tuner.comparison.finalists import EstimatedMerits, Shortlist, shortlist, with_simpler_trials
from tuner.comparison.needless_changes import without_needless
from tuner.comparison.noise import Noise, pooled_noise
from tuner.core.decision import ConfirmationRecord
from tuner.core.files import digest
from tuner.core.front import Candidate, candidates, pareto_front, preferred
from tuner.core.launch import Launch
from tuner.storage.definition import FORMAT, StoredStudy, StudyDefinition

_MOST_CONFIRMATIONS = 3


def confirmations(
    study: StudyDefinition,
    launches: Sequence[Launch],
    stored: Sequence[ConfirmationRecord],
    *,
    hurried: bool = False,
    estimated_merits: EstimatedMerits = dict,
) -> list[Confirmation]:
    """The last is the current one. The others lost all their finalists, or found the machine slower.

    `launches` are those that may be exported. One that is `hurried` begins with a single finalist. Without
    `estimated_merits`, one that has not been stored ranks its finalists as they were measured.
    """
    baseline = next((launch for launch in launches if launch.is_baseline and launch.counts), None)
    if baseline is None or not any(launch.curve for launch in launches):
        return []
    succession = _Succession(study, launches, baseline, stored, hurried, estimated_merits)
    while following := succession.following():
        succession.held.append(following)
    return succession.held


def launch_noise(studies: Iterable[StoredStudy]) -> Noise | None:
    """Pooled over every config that these studies launched more than once."""
    groups = []
    for study in studies:
        for confirmation in confirmations(study.definition, study.launches, study.confirmations):
            for side in confirmation.sides:
                if side.slowdowns:
                    continue
                if study.definition.workload.levels:  # a step between given loads is no noise of the machine
                    groups += side.scores_by_load(confirmation.metric)
                else:
                    scores = side.scores_with_trial if side.counts_its_trial else side.scores
                    groups.append(scores(confirmation.metric))
    return pooled_noise(groups)


class _Succession:
    def __init__(
        self,
        study: StudyDefinition,
        launches: Sequence[Launch],
        baseline: Launch,
        stored: Sequence[ConfirmationRecord],
        hurried: bool,
        estimated_merits: EstimatedMerits,
    ) -> None:
        self._estimated_merits = estimated_merits
        self._study, self._launches, self._baseline, self._hurried = study, launches, baseline, hurried
        self._stored = [record for record in stored if record.goal == study.goal]
        self._pool = candidates([launch for launch in launches if launch.is_trial], study.goal)
        self._trials = {candidate.launch.number for candidate in self._pool}
        self._explained = [launch.number for launch in launches if launch.simplifies is not None]
        self._estimates: dict[int, float] = {}  # of the latest shortlist
        self.held: list[Confirmation] = []

    def following(self) -> Confirmation | None:
        if not self.held:
            return self._standing(follows=None) or self._new(self._shortlist())
        last = self.held[-1]
        if not last.launches or (last.is_settled and last.winner):
            return None
        if standing := self._standing(follows=last.id):
            return standing
        if not (last.decision.has_lost_all_finalists or last.decision.is_machine_slower):
            return None
        listed = self._shortlist()
        # With no finalist left, the baseline may still need the launches that give it figures.
        has_figures = last.baseline.best is not None and not last.baseline.misses_slo
        if listed.finalists or (last.decision.has_lost_all_finalists and not has_figures):
            return self._new(listed)
        return None

    def _standing(self, follows: str | None) -> Confirmation | None:
        """A stored one whose finalists were chosen from all that the study offers now."""
        standing = [
            record
            for record in self._stored
            if record.follows == follows and record.explained == self._explained
            if set(record.finalists) <= self._trials <= set(record.chosen_from)
            if not any(record.id == each.id for each in self.held)
        ]
        return self._joined(max(standing, key=self._last_launch)) if standing else None

    def _new(self, listed: Shortlist) -> Confirmation:
        """Where the same finalists have been relaunched before, that confirmation goes on."""
        numbers = [each.launch.number for each in listed.finalists]
        whole, single = self._record(listed.metric, numbers), self._record(listed.metric, numbers[:1])
        begun = [record for record in (whole, single) if self._last_launch(record) >= 0]
        return self._joined(begun[0] if begun else single if self._hurried else whole)

    def _record(self, metric: str, finalists: list[int]) -> ConfirmationRecord:
        goal = self._study.goal
        choice = {
            "chosen_from": sorted(self._trials),
            "explained": self._explained,
            "estimates": self._estimates,
            "follows": self.held[-1].id if self.held else None,
        }
        for record in self._stored:
            if (record.metric, record.finalists) == (metric, finalists):
                return record.model_copy(update=choice)
        name = digest([goal.model_dump(), metric, finalists, FORMAT], 8)
        return ConfirmationRecord(id=name, goal=goal, metric=metric, finalists=finalists, **choice)

    def _shortlist(self) -> Shortlist:
        study, dropped = self._study, {side.trial.number for each in self.held for side in each.finalists}
        left = [candidate for candidate in self._pool if candidate.launch.number not in dropped]
        to_beat = self._baselines_point()
        for each in self.held:
            if each.decision.is_machine_slower:
                to_beat = each.baseline.best

        def by(estimates: Mapping[int, float], pool: Sequence[Candidate]) -> Shortlist:
            self._estimates = dict(estimates)
            needed = without_needless(study, pool, self._launches, estimates)
            return shortlist(study, needed, to_beat, with_simpler_trials(estimates, self._pool, study.goal))

        # Any trial shifts the estimates a little, and that alone must not upset a confirmation.
        latest = max(self._stored, key=self._last_launch, default=None)
        if latest is None or self._has_a_new_contender(by(latest.estimates, left), latest):
            listed = by(self._estimated_merits(), left)
        else:
            listed = by(latest.estimates, [each for each in left if not _is_new(each.launch, latest)])
        return listed if len(self.held) < _MOST_CONFIRMATIONS else Shortlist(listed.metric)

    def _has_a_new_contender(self, listed: Shortlist, record: ConfirmationRecord) -> bool:
        """Where there is a confirmed winner, it must have measured better than that."""
        goal = self._study.goal
        winner = self._joined(record).winner if set(record.finalists) <= self._trials else None
        bar = winner.best.merit(listed.metric, goal) if winner and winner.best else -math.inf
        new = (each for each in (listed.leader, *listed.rivals) if each and _is_new(each.launch, record))
        return any(each.merit(listed.metric, goal) > bar for each in new)

    def _joined(self, record: ConfirmationRecord) -> Confirmation:
        goal = self._study.goal
        earlier = {side.trial.number for each in self.held for side in each.finalists}
        front = pareto_front([each for each in self._pool if each.launch.number not in earlier], goal)
        found = {self._baseline.number: self._baselines_point()}
        for number in record.finalists:
            found[number] = preferred(
                [each for each in self._pool if each.launch.number == number], goal, front
            )
        return Confirmation(self._study, record, self._launches, self._baseline, found)

    def _baselines_point(self) -> Candidate | None:
        goal = self._study.goal
        return preferred(candidates([self._baseline], goal), goal, pareto_front(self._pool, goal))

    def _last_launch(self, record: ConfirmationRecord) -> int:
        own = (each for each in self._launches if each.comparison == record.id and each.state != "fail")
        return max((launch.number for launch in own), default=-1)


def _is_new(trial: Launch, record: ConfirmationRecord) -> bool:
    return trial.number not in record.chosen_from and not trial.is_explanation
