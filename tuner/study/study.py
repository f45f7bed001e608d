"""One study: what to launch next, what came of it, and when to stop. It knows nothing of processes."""

import math
import random
import time
from collections import Counter
from collections.abc import Sequence
from typing import Any

from tuner.analysis.contest import Side, contests
from tuner.analysis.pacing import RESERVED_LAUNCHES, confirmation_seconds, trial_seconds
from tuner.analysis.precision import exposed_by, reference_launch
from tuner.analysis.significance import MOST_LAUNCHES
from tuner.core.flags import CHECKPOINT
from tuner.core.records import Config, Launch, Outcome, Purpose, Stop, fault
from tuner.engines.registry import FLAGS
from tuner.load.assignment import Assignment
from tuner.search.definition import Definition, StoredStudy
from tuner.search.optuna_study import OptunaStudy
from tuner.search.proposing import Proposal, Proposer
from tuner.search.rescue import hopeless_failure
from tuner.search.space import Parameters, Space
from tuner.storage.store import Store
from tuner.study import assignments

MAX_ATTEMPTS = 3
# These come before any time for confirmation, or there would be nothing to confirm.
_FEWEST_TRIALS = 3
_OWED = {"baseline": "it is what runs today", "retry": "its launch was lost to a fault"}
_NODES_LOST = Stop(reason="faults", message="the nodes that it needs have left the cluster")


class Study:
    def __init__(self, definition: Definition, store: Store, earlier: Sequence[StoredStudy] = ()) -> None:
        """`earlier` studies steer its search."""
        self.definition = definition
        self.stop: Stop | None = None
        self._search_end: Stop | None = None
        self._has_nothing_new = False  # to propose, until a running launch ends
        self._space = Space(definition)
        self._proposer = Proposer(definition, self._space, earlier)
        self._store = store
        self._faults: Counter[str] = Counter()
        self._id, last_stop, self.launches = store.open_study(
            definition.name, definition.fingerprint, definition
        )
        self._recover(last_stop)
        self._optuna = OptunaStudy(store.optuna, definition, self._space, self._trials)

    @property
    def _trials(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.is_trial]

    @property
    def used(self) -> int:
        """Trials of the budget that are spent or running."""
        return sum(launch.counts for launch in self.launches)

    @property
    def reserve_s(self) -> float:
        """The time that its confirmation is still expected to need."""
        if self.stop or not self.definition.confirm:
            return 0.0
        return RESERVED_LAUNCHES * confirmation_seconds(self.definition, self.launches)

    def propose(self, seconds_left: float = math.inf, reserved_s: float = 0.0) -> Launch | None:
        """The next launch. None: wait for the running ones, or see `stop`.

        The search leaves `reserved_s` of the time to the confirmations of all the run's studies.
        """
        running = any(launch.state == "running" for launch in self.launches)
        if not self.stop and not self._search_end:
            launch = self._propose_trial(running, has_time=self._has_time(seconds_left, reserved_s))
            if launch:
                return launch
        # Confirmations take turns, with nothing of the study beside them.
        return (
            self._propose_confirmation(seconds_left)
            if self._search_end and not (self.stop or running)
            else None
        )

    def assignment(self, launch: Launch) -> Assignment:
        allowed = self._space.allowed(self.launches)
        if launch.is_trial:
            return assignments.for_trial(self.definition, launch, allowed)
        contest = contests(self.definition, allowed)[-1]
        sides = {side.trial.number: side for side in (contest.baseline, *contest.finalists)}
        return assignments.for_confirmation(self.definition, contest, sides[launch.confirms or 0])

    def _has_time(self, seconds_left: float, reserved_s: float) -> bool:
        """With nothing to save time for, a last trial may as well start: it might end in time."""
        if not reserved_s or self.used < _FEWEST_TRIALS:
            return True
        return seconds_left - reserved_s > trial_seconds(self.launches)

    def _propose_confirmation(self, seconds_left: float) -> Launch | None:
        assert self._search_end is not None
        needed_s = confirmation_seconds(self.definition, self.launches)
        hurried = seconds_left < 3 * MOST_LAUNCHES * needed_s
        held = contests(self.definition, self._space.allowed(self.launches), hurried=hurried)
        side = held[-1].next_side() if held and self.definition.confirm else None
        if side is None or (side is held[-1].baseline and not held[-1].finalists and not _meets_slo(side)):
            self.end(self._search_end)
        elif not self._space.has_room_for(side.trial.config):
            self.end(_NODES_LOST)
        elif seconds_left < needed_s:
            self.end(Stop(reason="time", message="the time budget has no room for another launch"))
        else:
            return self._record(
                "confirmation", side.trial.config, confirms=side.trial.number, contest=held[-1].id
            )
        return None

    def _propose_trial(self, running: bool, *, has_time: bool) -> Launch | None:
        # Until something works, each launch decides the next.
        if running and not any(launch.state == "complete" for launch in self.launches):
            return None
        if self._has_nothing_new:
            return None
        limit, number = self.definition.budget.trial_limit, len(self._trials)
        rng = random.Random(f"{self.definition.seed}/{number}")
        tried = {FLAGS.identity(launch.config) for launch in self.launches if launch.counts}

        def accepts(parameters: Parameters) -> bool:
            config = self._space.config(parameters)
            return self._space.is_launchable(config) and FLAGS.identity(config) not in tried

        spent = limit is not None and self.used >= limit
        owed = None if spent else self._owed(tried)
        proposal = None if spent or owed else self._proposer.propose(self._trials, accepts, rng)
        out_of_tries = owed is None and proposal is None
        if culprit := hopeless_failure(self.launches, self._space, out_of_tries=out_of_tries):
            self.end(Stop(reason="hopeless", message=_why_hopeless(culprit), trial=culprit.number))
        elif not has_time and (owed or isinstance(proposal, Proposal)):
            self._search_end = Stop(reason="time", message="the rest of the time budget went to confirmation")
        elif owed:
            return self._begin(*owed, _OWED[owed[0]])
        elif isinstance(proposal, Proposal):
            return self._search(proposal)
        elif running:
            self._has_nothing_new = True
        elif spent:
            self._search_end = Stop(reason="trials", message="the budget of trials is used up")
        else:
            self._search_end = proposal or Stop(
                reason="exhausted", message="every config in the space has been tried"
            )
        return None

    def note(self, launch: Launch, **changes: object) -> Launch:
        updated = self.launches[launch.number].model_copy(update=changes)
        self._store.save_launch(self._id, updated)
        self.launches[launch.number] = updated
        return updated

    def finish(self, launch: Launch, outcome: Outcome) -> Launch:
        """Every launch ends here. The record is written first, since Optuna can be rebuilt from it."""
        self._has_nothing_new = False
        if change := self._engine_change(outcome):
            outcome = fault("environment", change)
            self.end(Stop(reason="faults", message=f"{change}. Run again to start a study of the new one"))
        finished = self.note(launch, outcome=outcome, ended_at=time.time(), phase="")
        if finished.is_trial:
            self._optuna.tell(finished)
        if finished is reference_launch(self._trials):
            self._prune_garbage(finished)
        if finished.state == "fail" and finished.failure:
            self._faults[FLAGS.identity(launch.config)] += 1
            if self._faults[FLAGS.identity(launch.config)] >= MAX_ATTEMPTS:
                message = f"one config was lost {MAX_ATTEMPTS} times, through no fault of its own"
                self.end(Stop(reason="faults", message=f"{message}: {finished.failure.cause}"))
        return finished

    def on_node_lost(self, widest: int) -> None:
        """`widest` is how many devices the largest node that is left has."""
        self._space.widest = min(self._space.widest, widest)
        self._faults.clear()
        if not self._space.has_room_for(self._space.baseline):
            self.end(_NODES_LOST)

    def end(self, stop: Stop) -> None:
        if self.stop is None:
            self.stop = stop
            self._store.save_stop(self._id, stop)

    def _prune_garbage(self, reference: Launch) -> None:
        for launch, failure in exposed_by(reference, self._trials):
            assert launch.outcome is not None
            self.note(launch, outcome=launch.outcome.model_copy(update={"failure": failure}))

    def _recover(self, last_stop: Stop | None) -> None:
        for launch in self.launches:
            if launch.state == "running":
                self.note(launch, outcome=launch.abandoned().outcome, phase="")
            elif launch.state == "pruned" and last_stop and last_stop.reason == "hopeless":
                self.note(launch, set_aside=True)
            elif launch.outcome and self._is_of_a_replaced_checkpoint(launch.config, launch.outcome):
                stale = fault("model_unavailable", "its checkpoint has changed since").failure
                self.note(launch, outcome=launch.outcome.model_copy(update={"failure": stale}))
        self._store.save_stop(self._id, None)

    def _is_of_a_replaced_checkpoint(self, config: Config, outcome: Outcome) -> bool:
        """The fingerprint covers the spec's own checkpoint, but not those that are searched."""
        now = self.definition.alternatives.get(config.flags.get(CHECKPOINT, ""))
        return now is not None and outcome.revision not in (None, now.revision)

    def _owed(self, tried: set[str]) -> tuple[Purpose, Config] | None:
        """The baseline, and then any launch that was lost to a fault."""
        if FLAGS.identity(self._space.baseline) not in tried:
            return "baseline", self._space.baseline
        lost = (launch.config for launch in self._trials if not launch.counts and not launch.set_aside)
        possible = (c for c in lost if self._space.contains(c) and self._space.has_room_for(c))
        config = next((c for c in possible if FLAGS.identity(c) not in tried), None)
        return ("retry", config) if config else None

    def _search(self, proposal: Proposal) -> Launch:
        if isinstance(proposal.source, dict):
            return self._begin("search", self._space.config(proposal.source), proposal.reason)
        parameters = self._optuna.ask(len(self.launches), proposal.source)
        return self._record("search", self._space.config(parameters), reason=proposal.reason)

    def _begin(self, purpose: Purpose, config: Config, reason: str) -> Launch:
        self._optuna.ask_for(len(self.launches), self._space.parameters(config))
        return self._record(purpose, config, reason=reason)

    def _record(self, purpose: Purpose, config: Config, **more: Any) -> Launch:
        launch = Launch(
            number=len(self.launches), purpose=purpose, config=config, started_at=time.time(), **more
        )
        self._store.save_launch(self._id, launch)
        self.launches.append(launch)
        return launch

    def _engine_change(self, outcome: Outcome) -> str | None:
        """Someone may upgrade the engine under a running study."""
        earlier = (launch.outcome.served_version for launch in self.launches if launch.outcome)
        first = next(filter(None, earlier), None)
        if first and outcome.served_version and outcome.served_version != first:
            return f"the engine changed from {first} to {outcome.served_version} during the study"
        return None


def _why_hopeless(culprit: Launch) -> str:
    failure = culprit.failure
    assert failure is not None
    why = "nothing in the search space avoids this" if failure.flags_can_help else "no flag can mend this"
    return f"{why}: {failure.kind}: {failure.cause}"


def _meets_slo(side: Side) -> bool:
    return side.found is not None and not side.found.violation(side.goal)
