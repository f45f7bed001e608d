"""The search as an experiment: the baseline, then trials until the budget or the space runs out."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from optuna.samplers import BaseSampler

from tuner.core.config import Config
from tuner.core.flags import CHECKPOINT
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.launch import Answer, Launch, Outcome, Purpose, Stop
from tuner.core.units import duration_text
from tuner.engines.monitor import CONTEXT
from tuner.execution.assignment import Assignment
from tuner.load.caveats import SHORT_OUTPUT
from tuner.load.curve import COARSE, FINE
from tuner.load.length import PATIENCE_IN_A_TRIAL_S
from tuner.quality.reference import (
    expected_answers,
    exposed_by,
    has_real_weights,
    probe_tokens,
    reference_launch,
)
from tuner.search.history import RulesOut
from tuner.search.proposer import Proposal, Proposer
from tuner.search.rescue import hopeless_failure
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition
from tuner.storage.store import Store
from tuner.study.durations import trial_seconds
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.journal import Journal
from tuner.workload.plan import load_search

# These come before any time for confirmation, or there would be nothing to confirm.
_FEWEST_TRIALS = 2
_SPENT = Stop(reason="trials", message="the budget of trials is used up")
_UNFINISHED = Stop(reason="time", message="explaining does not go on with the search")


class _NextTrial(NamedTuple):
    purpose: Purpose
    proposal: Proposal


class SearchExperiment(Experiment[Stop | None]):
    def __init__(
        self,
        study: StudyDefinition,
        space: Space,
        journal: Journal,
        store: Store,
        sampler: BaseSampler,
        rules_out: RulesOut,
    ) -> None:
        self._study, self._space, self.journal = study, space, journal
        self._proposer = Proposer(study, space, sampler, rules_out, store.optuna, journal.trials)
        self._end = _ending_of(journal) if study.is_explaining else None
        self._has_nothing_new = False  # to propose, until a running launch ends

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        if self._end or self._must_wait():
            return None
        upcoming = self._next_trial()
        if isinstance(upcoming, Stop):
            self._run_out(upcoming)
            return None
        if upcoming.purpose == "try":  # whatever the budget and the failures say
            return self._begin(*upcoming)
        if hopeless := self._hopeless(out_of_tries=False):
            self.journal.end(hopeless)
            return None
        if self._is_time_to_confirm(remaining):
            needed = duration_text(trial_seconds(self.journal.launches) + remaining.reserved_s)
            self._end = Stop(reason="time", message=f"another trial and a confirmation would need {needed}")
            return None
        return self._begin(*upcoming)

    def assignment(self, launch: Launch) -> Assignment:
        return _assignment(self._study, launch, self._space.allowed(self.journal.trials), self._proposer)

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        """The journal is written first, since Optuna can be rebuilt from it."""
        self._has_nothing_new = False
        finished = self.journal.finish(launch, outcome)
        if finished is reference_launch(self._study.flags, self.journal.trials):
            for earlier, failure in exposed_by(self._study.flags, finished, self.journal.trials):
                assert earlier.outcome is not None
                self.journal.note(earlier, outcome=earlier.outcome.model_copy(update={"failure": failure}))
        self.update_optuna()
        return finished

    def verdict(self) -> Stop | None:
        """Why it ended, once it has."""
        return self._end

    def begin(self, purpose: Purpose, config: Config, reason: str, simplifies: int | None = None) -> Launch:
        """A trial that another experiment has chosen."""
        return self._begin(purpose, Proposal(config, reason), simplifies)

    def trials_left(self, remaining: RemainingBudget) -> float:
        """By the budget, one after another."""
        left = (self._study.budget.trial_limit or math.inf) - self._trials_used()
        length_s = trial_seconds(self.journal.launches)
        return min(left, (remaining.seconds - remaining.reserved_s) / length_s) if length_s else left

    def estimated_merits(self) -> dict[int, float]:
        """A trial that explains is rated against the one that it was made from.

        It leaves the other ratings alone, or the leader could change halfway through the explanation.
        """
        trials = self._space.allowed(self.journal.trials)
        searched = [each for each in trials if not each.is_explanation]
        merits = self._proposer.estimated_merits(searched)
        by_all = self._proposer.estimated_merits(trials) if searched != trials else {}
        for each in trials:
            if each.is_explanation and each.number in by_all and each.simplifies in merits.keys() & by_all:
                merits[each.number] = merits[each.simplifies] + by_all[each.number] - by_all[each.simplifies]
        return merits

    def update_optuna(self) -> None:
        """For whoever has changed a trial's outcome in the journal."""
        self._proposer.follow(self.journal.trials)

    def _must_wait(self) -> bool:
        """Until something works, each launch decides the next."""
        has_worked = any(launch.curve for launch in self.journal.launches)
        return self.journal.is_waiting and (self._has_nothing_new or not has_worked)

    def _next_trial(self) -> _NextTrial | Stop:
        owed = self._owed()
        if owed and owed.purpose == "try":
            return owed
        if self._trials_used() >= (self._study.budget.trial_limit or math.inf):
            # A larger budget would not continue a search that has nothing left to try.
            return _SPENT if owed else self._proposer.exhaustion(self.journal.trials) or _SPENT
        if owed:
            return owed
        proposal = self._proposer.propose(self.journal.trials)
        return proposal if isinstance(proposal, Stop) else _NextTrial("search", proposal)

    def _owed(self) -> _NextTrial | None:
        """The baseline, the configs that the user asked for, and then any launch that was lost to a fault."""
        space, identity = self._space, self._study.flags.identity
        tried = {identity(launch.config) for launch in self.journal.launches if launch.counts}
        if identity(space.baseline) not in tried:
            return _NextTrial("baseline", Proposal(space.baseline, "it is what runs today"))
        for config in self._study.search.tries:
            is_owed = identity(config) not in tried and space.has_room_for(config)
            if is_owed and not space.screen.skips(config, is_users_own=True):
                return _NextTrial("try", Proposal(config, "you asked for it"))
        lost = [trial.config for trial in self.journal.trials if not trial.counts and not trial.set_aside]
        for config in lost:
            if identity(config) not in tried and space.contains(config) and space.has_room_for(config):
                return _NextTrial("retry", Proposal(config, "the machine, not the config, failed its launch"))
        return None

    def _trials_used(self) -> int:
        return sum(launch.counts for launch in self.journal.launches)

    def _run_out(self, stop: Stop) -> None:
        if hopeless := self._hopeless(out_of_tries=True):
            self.journal.end(hopeless)
        elif self.journal.is_waiting:  # what is running may yet give a reason to go on
            self._has_nothing_new = True
        else:
            self._end = stop

    def _hopeless(self, *, out_of_tries: bool) -> Stop | None:
        culprit = hopeless_failure(self.journal.launches, self._space, out_of_tries=out_of_tries)
        if culprit is None:
            return None
        return Stop(reason="hopeless", message=_why_hopeless(culprit), trial=culprit.number)

    def _is_time_to_confirm(self, remaining: RemainingBudget) -> bool:
        # With nothing to save time for, a last trial may as well start: it might end in time.
        if not remaining.reserved_s or self._trials_used() < _FEWEST_TRIALS:
            return False
        return remaining.seconds - remaining.reserved_s <= trial_seconds(self.journal.launches)

    def _begin(self, purpose: Purpose, proposal: Proposal, simplifies: int | None = None) -> Launch:
        launch = self.journal.add(purpose, proposal.config, reason=proposal.reason, simplifies=simplifies)
        self._proposer.launched(proposal, launch)
        self.update_optuna()
        return launch


def _assignment(
    study: StudyDefinition, launch: Launch, trials: Sequence[Launch], proposer: Proposer
) -> Assignment:
    goal, is_baseline = study.goal, launch.is_baseline
    front = pareto_front(candidates(trials, goal), goal)
    busiest = preferred(front, goal.model_copy(update={"prefer": "throughput"}))
    is_in_full = is_baseline or launch.is_users_try
    placed = None if is_in_full else proposer.placement(launch.config, front)
    spared = [load for load in study.workload.levels if placed and load.amount not in placed.loads]
    start = busiest.point.amount if busiest else None
    if placed and placed.edge:
        start = placed.edge
    most_throughput = busiest.point.metrics["throughput"] if busiest else 0
    search = load_search(
        study.workload,
        study.traffic,
        goal.slo,
        start,
        FINE if is_baseline else COARSE,
        with_single_user=not placed or 1 in placed.loads,
        to_beat=most_throughput if study.confirm else None,
    )
    checks = study.output_check and has_real_weights(study.baseline)
    return Assignment(
        levels=[load for load in study.workload.levels if load not in spared],
        spared=spared,
        search=None if study.workload.levels else search,
        goal=goal,
        rivals=[] if is_in_full else [candidate.point for candidate in front],
        is_brief=study.confirm,
        patience_s=PATIENCE_IN_A_TRIAL_S,
        least_context=_context_to_keep(study, launch.config, trials),
        needs_whole_answers=_baseline_writes_whole_answers(trials),
        asks_probes=checks,
        reference=_answers_to_match(study, launch.config, trials) if checks else [],
        probe_tokens=probe_tokens(study),
    )


def _answers_to_match(study: StudyDefinition, config: Config, trials: Sequence[Launch]) -> list[Answer]:
    # A new engine may garble every config, so only a baseline that matched the old answers takes over.
    reference = reference_launch(study.flags, trials)
    baseline_has_matched = reference is not None and reference.is_baseline
    if study.predecessor and study.predecessor.answers and not baseline_has_matched:
        return study.predecessor.answers
    return expected_answers(study.flags, config, trials)


def _context_to_keep(study: StudyDefinition, config: Config, trials: Sequence[Launch]) -> int:
    """0 where the config states its context, or the spec has asked for another one."""
    deciding = (study.engine.flags.named_for("context"), CHECKPOINT)
    is_changed = any(config.flags.get(name) != study.baseline.flags.get(name) for name in deciding)
    if is_changed or study.engine.space.context(config.flags):
        return 0
    own = (each.outcome for each in trials if each.is_baseline and each.curve)
    return next((int(outcome.effective.get(CONTEXT, 0)) for outcome in own if outcome), 0)


def _baseline_writes_whole_answers(trials: Sequence[Launch]) -> bool:
    own = [point for each in trials if each.is_baseline for point in each.curve]
    return bool(own) and not any(SHORT_OUTPUT in point.caveats for point in own)


def _ending_of(journal: Journal) -> Stop:
    stop = journal.earlier_stop
    return stop if stop and stop.reason in ("trials", "time", "exhausted", "converged") else _UNFINISHED


def _why_hopeless(culprit: Launch) -> str:
    failure = culprit.failure
    assert failure is not None
    why = "nothing in the search space avoids this" if failure.flags_can_help else "no flag can mend this"
    return f"{why}: {failure.kind}: {failure.cause}"
