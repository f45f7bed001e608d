"""One study: what to launch next, what came of it, and when to stop. It knows nothing of processes."""

import random
import time
from collections import Counter
from collections.abc import Callable

from tuner.engines.vllm_flags import identity
from tuner.records import Config, Launch, Outcome, Purpose, Stop, fault
from tuner.results.store import Store
from tuner.search.definition import Definition
from tuner.search.front import candidates, preferred
from tuner.search.optuna_study import OptunaStudy
from tuner.search.rescue import hopeless_failure, rescue
from tuner.search.sampler import FreshSampler
from tuner.search.space import Parameters, Space

MAX_ATTEMPTS = 3


class Study:
    def __init__(self, definition: Definition, store: Store) -> None:
        self.definition = definition
        self.stop: Stop | None = None
        self._space = Space(definition)
        self._store = store
        self._faults: Counter[str] = Counter()
        self._id, last_stop, self.launches = store.open_study(definition)
        self._recover(last_stop)
        self._optuna = OptunaStudy(store.optuna, definition, self._space, self.launches)

    @property
    def used(self) -> int:
        """Trials of the budget that are spent or running."""
        return sum(launch.counts for launch in self.launches)

    def propose(self) -> Launch | None:
        """The next launch. None: wait for the running ones, or see `stop`."""
        running = any(launch.state == "running" for launch in self.launches)
        started = any(launch.state == "complete" for launch in self.launches)
        # Until something works, each launch decides the next.
        if self.stop or (running and not started):
            return None
        limit, number = self.definition.budget.trial_limit, len(self.launches)
        rng = random.Random(f"{self.definition.seed}/{number}")
        tried = {identity(launch.config) for launch in self.launches if launch.counts}

        def accepts(parameters: Parameters) -> bool:
            config = self._space.config(parameters)
            return self._space.is_launchable(config) and identity(config) not in tried

        spent = limit is not None and self.used >= limit
        owed = None if spent else self._owed(tried)
        anything = None if spent or owed else self._space.find(accepts, rng)
        out_of_tries = owed is None and anything is None
        if culprit := hopeless_failure(self.launches, self._space, out_of_tries=out_of_tries):
            self.end(Stop(reason="hopeless", message=_why_hopeless(culprit), trial=culprit.number))
        elif owed:
            return self._begin(owed[0], owed[1])
        elif anything is not None:
            return self._search(anything, accepts, rng)
        elif not running and spent:
            self.end(Stop(reason="trials", message="the budget of trials is used up"))
        elif not running:
            self.end(Stop(reason="exhausted", message="every config in the space has been tried"))
        return None

    def note(self, launch: Launch, **changes: object) -> Launch:
        updated = self.launches[launch.number].model_copy(update=changes)
        self._store.save_launch(self._id, updated)
        self.launches[launch.number] = updated
        return updated

    def finish(self, launch: Launch, outcome: Outcome) -> Launch:
        """Every launch ends here. The record is written first, since Optuna can be rebuilt from it."""
        if change := self._engine_change(outcome):
            outcome = fault("environment", change)
            self.end(Stop(reason="faults", message=f"{change}. Run again to start a study of the new one"))
        finished = self.note(launch, outcome=outcome, ended_at=time.time(), phase="")
        self._optuna.tell(finished)
        if finished.state == "fail" and finished.failure:
            self._faults[identity(launch.config)] += 1
            if self._faults[identity(launch.config)] >= MAX_ATTEMPTS:
                message = f"one config was lost {MAX_ATTEMPTS} times, through no fault of its own"
                self.end(Stop(reason="faults", message=f"{message}: {finished.failure.cause}"))
        return finished

    def end(self, stop: Stop) -> None:
        if self.stop is None:
            self.stop = stop
            self._store.save_stop(self._id, stop)

    def _recover(self, last_stop: Stop | None) -> None:
        for launch in self.launches:
            if launch.state == "running":
                self.note(launch, outcome=launch.abandoned().outcome, phase="")
            elif launch.state == "pruned" and last_stop and last_stop.reason == "hopeless":
                self.note(launch, set_aside=True)
        self._store.save_stop(self._id, None)

    def _owed(self, tried: set[str]) -> tuple[Purpose, Config] | None:
        """The baseline, and then any launch that was lost to a fault."""
        if identity(self._space.baseline) not in tried:
            return "baseline", self._space.baseline
        lost = (launch.config for launch in self.launches if not launch.counts and not launch.set_aside)
        config = next((c for c in lost if identity(c) not in tried and self._space.contains(c)), None)
        return ("retry", config) if config else None

    def _search(
        self, anything: Parameters, accepts: Callable[[Parameters], bool], rng: random.Random
    ) -> Launch:
        allowed = [launch for launch in self.launches if self._space.contains(launch.config)]
        best = preferred(candidates(allowed, self.definition.goal), self.definition.goal)
        failed = [launch for launch in self.launches if launch.state == "pruned"]
        if best is None and failed:
            return self._begin(
                "search", self._space.config(rescue(self._space, failed, anything, accepts, rng))
            )
        known = [self._space.parameters(launch.config) for launch in self.launches if launch.counts]
        for guess in self.definition.search.first_guesses:
            parameters = self._space.parameters(best.launch.config if best else self._space.baseline) | guess
            if accepts(parameters) and not any(guess.items() <= other.items() for other in known):
                return self._begin("search", self._space.config(parameters))
        sampler = FreshSampler(self._space, accepts, anything, rng.getrandbits(32))
        return self._record("search", self._space.config(self._optuna.ask(len(self.launches), sampler)))

    def _begin(self, purpose: Purpose, config: Config) -> Launch:
        self._optuna.ask_for(len(self.launches), self._space.parameters(config))
        return self._record(purpose, config)

    def _record(self, purpose: Purpose, config: Config) -> Launch:
        launch = Launch(number=len(self.launches), purpose=purpose, config=config, started_at=time.time())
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
