"""The search as an experiment: the baseline, then trials until the budget or the space runs out."""

import math
import random
from collections.abc import Callable, Sequence

from tuner.core.config import Config
from tuner.core.flags import CHECKPOINT
from tuner.core.front import candidates, pareto_front, preferred
from tuner.core.launch import Launch, Outcome, Purpose, Stop
from tuner.engines.monitor import CONTEXT
from tuner.execution.assignment import Assignment
from tuner.load.caveats import SHORT_OUTPUT
from tuner.load.curve import COARSE, FINE
from tuner.quality.reference import (
    expected_answers,
    exposed_by,
    has_real_weights,
    probe_tokens,
    reference_launch,
)
from tuner.search.optuna_study import OptunaStudy
from tuner.search.proposer import Proposal, Proposer
from tuner.search.rescue import hopeless_failure
from tuner.search.space import Parameters, Space
from tuner.storage.definition import StoredStudy, StudyDefinition
from tuner.storage.store import Store
from tuner.study.durations import trial_seconds
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.journal import Journal
from tuner.workload.plan import load_search

# These come before any time for confirmation, or there would be nothing to confirm.
_FEWEST_TRIALS = 2
_EXHAUSTED = Stop(reason="exhausted", message="every config in the space has been tried")
_UNFINISHED = Stop(reason="time", message="explaining does not go on with the search")
_REASONS = {"baseline": "it is what runs today", "retry": "the machine, not the config, failed its launch"}
_REASONS |= {"try": "you asked for it"}


class Search(Experiment[Stop | None]):
    def __init__(
        self,
        study: StudyDefinition,
        space: Space,
        journal: Journal,
        store: Store,
        earlier: Sequence[StoredStudy],
        is_ruled_out: Callable[[Config], bool],
    ) -> None:
        self._is_ruled_out = is_ruled_out
        self._study, self._space, self.journal = study, space, journal
        self._proposer = Proposer(study, space, earlier)
        self._optuna = OptunaStudy(store.optuna, study, space, journal.trials)
        self._end = _ending_of(journal) if study.is_explaining else None
        self._has_nothing_new = False  # to propose, until a running launch ends

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        launches, is_waiting = self.journal.launches, self.journal.is_waiting
        # Until something works, each launch decides the next.
        if self._end or (is_waiting and (self._has_nothing_new or not any(each.curve for each in launches))):
            return None
        tried = {self._study.flags.identity(launch.config) for launch in launches if launch.counts}
        used = sum(launch.counts for launch in launches)
        is_spent = used >= (self._study.budget.trial_limit or math.inf)
        owed = self._owed(tried)
        if owed and owed[0] == "try":  # whatever the budget and the sampler say
            return self.begin(*owed, _REASONS["try"])
        owed = None if is_spent else owed
        proposal = None if is_spent or owed else self._propose(tried)
        # With nothing to save time for, a last trial may as well start: it might end in time.
        is_late = remaining.reserved_s and remaining.seconds - remaining.reserved_s <= trial_seconds(launches)
        if culprit := hopeless_failure(launches, self._space, out_of_tries=not (owed or proposal)):
            self.journal.end(Stop(reason="hopeless", message=_why_hopeless(culprit), trial=culprit.number))
        elif is_late and used >= _FEWEST_TRIALS and (owed or isinstance(proposal, Proposal)):
            self._end = Stop(reason="time", message="the rest of the time budget went to confirmation")
        elif owed:
            return self.begin(*owed, _REASONS[owed[0]])
        elif isinstance(proposal, Proposal):
            return self._begin_proposed(proposal)
        elif is_waiting:
            self._has_nothing_new = True
        elif is_spent:
            self._end = Stop(reason="trials", message="the budget of trials is used up")
        else:
            self._end = proposal or _EXHAUSTED
        return None

    def assignment(self, launch: Launch) -> Assignment:
        return _assignment(self._study, launch, self._space.allowed(self.journal.trials), self._proposer)

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        """The journal is written first, since Optuna can be rebuilt from it."""
        self._has_nothing_new = False
        finished = self.journal.finish(launch, outcome)
        self._optuna.tell(finished)
        if finished is reference_launch(self._study.flags, self.journal.trials):
            for earlier, failure in exposed_by(self._study.flags, finished, self.journal.trials):
                assert earlier.outcome is not None
                self.journal.note(earlier, outcome=earlier.outcome.model_copy(update={"failure": failure}))
        return finished

    def verdict(self) -> Stop | None:
        """Why it ended, once it has."""
        return self._end

    def _owed(self, tried: set[str]) -> tuple[Purpose, Config] | None:
        """The baseline, the configs that the user asked for, and then any launch that was lost to a fault."""
        if self._study.flags.identity(self._space.baseline) not in tried:
            return "baseline", self._space.baseline
        asked = (each for each in self._study.search.tries if self._study.flags.identity(each) not in tried)
        if config := next(filter(self._space.has_room_for, asked), None):
            return "try", config
        lost = (launch.config for launch in self.journal.trials if not launch.counts and not launch.set_aside)
        possible = (c for c in lost if self._space.contains(c) and self._space.has_room_for(c))
        config = next((c for c in possible if self._study.flags.identity(c) not in tried), None)
        return ("retry", config) if config else None

    def _propose(self, tried: set[str]) -> Proposal | Stop | None:
        def accepts(parameters: Parameters) -> bool:
            config = self._space.config(parameters)
            is_new = self._study.flags.identity(config) not in tried
            return is_new and self._space.is_launchable(config) and not self._is_ruled_out(config)

        trials = self.journal.trials
        return self._proposer.propose(trials, accepts, random.Random(f"{self._study.seed}/{len(trials)}"))

    def _begin_proposed(self, proposal: Proposal) -> Launch:
        if isinstance(proposal.source, dict):
            return self.begin("search", self._space.config(proposal.source), proposal.reason)
        parameters = self._optuna.ask(len(self.journal.launches), proposal.source)
        return self.journal.add("search", self._space.config(parameters), reason=proposal.reason)

    def begin(self, purpose: Purpose, config: Config, reason: str, simplifies: int | None = None) -> Launch:
        """A trial that the sampler did not choose."""
        self._optuna.ask_for(len(self.journal.launches), self._space.parameters(config))
        return self.journal.add(purpose, config, reason=reason, simplifies=simplifies)


def _assignment(
    study: StudyDefinition, launch: Launch, trials: Sequence[Launch], proposer: Proposer
) -> Assignment:
    goal, is_baseline = study.goal, launch.is_baseline
    front = pareto_front(candidates(trials, goal), goal)
    busiest = preferred(front, goal.model_copy(update={"prefer": "throughput"}))
    is_in_full = is_baseline or launch.is_users_try
    placed = None if is_in_full else proposer.placement(launch.config, front)
    spared = [load for load in study.workload.levels if placed and load.amount not in placed.loads]
    start = (placed and placed.edge) or (busiest.point.amount if busiest else None)
    search = load_search(
        study.workload,
        study.traffic,
        goal.slo,
        start,
        FINE if is_baseline else COARSE,
        with_single_user=not placed or 1 in placed.loads,
        to_beat=(busiest.point.metrics["throughput"] if busiest else 0) if study.confirm else None,
    )
    reference = reference_launch(study.flags, trials)
    checks = study.output_check and has_real_weights(study.baseline)
    expected = expected_answers(study.flags, launch.config, trials) if checks else []
    # A new engine may garble every config, so only a baseline that matched the old answers takes over.
    if checks and study.predecessor and not (reference and reference.is_baseline):
        expected = study.predecessor.answers or expected
    return Assignment(
        levels=[load for load in study.workload.levels if load not in spared],
        spared=spared,
        search=None if study.workload.levels else search,
        goal=goal,
        rivals=[] if is_in_full else [candidate.point for candidate in front],
        is_brief=study.confirm,
        least_context=_context_to_keep(study, launch.config, trials),
        needs_whole_answers=_baseline_writes_whole_answers(trials),
        asks_probes=checks,
        reference=expected,
        probe_tokens=probe_tokens(study),
    )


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
