"""Takes the leader's changes away one at a time, to see what each is worth and to drop those that do nothing.

It comes between the search and the confirmation, so that what is confirmed is what will be exported. Like
that, it keeps no state of its own.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

from tuner.comparison.changes import Attribution, preferred_load
from tuner.comparison.needless_changes import does_as_well, with_repeats, without_changes
from tuner.comparison.policies import WORTHWHILE
from tuner.comparison.succession import confirmations
from tuner.core.config import Config
from tuner.core.flags import Flag
from tuner.core.front import candidates, preferred
from tuner.core.launch import Launch, Outcome
from tuner.execution.assignment import Assignment
from tuner.search.space import Space
from tuner.storage.definition import StudyDefinition
from tuner.study.durations import trial_seconds
from tuner.study.experiment import UNLIMITED, Experiment, RemainingBudget
from tuner.study.experiments.quality_gate import exportable
from tuner.study.experiments.search import SearchExperiment
from tuner.study.journal import Journal

_LEAST_LEAD = math.log(1.1)  # a smaller one can't be divided among its changes
_MOST_LAUNCHES_OF_A_CONFIG = 3
_SEARCHED_FOR_EACH = 5  # trials, for each that the search gives up
Begin = Callable[[], Launch]


class Explanation(Experiment[None]):
    def __init__(
        self,
        study: StudyDefinition,
        space: Space,
        journal: Journal,
        search: SearchExperiment,
        is_ruled_out: Callable[[Config], bool],
    ) -> None:
        self._study, self._space, self.journal = study, space, journal
        self._search, self._is_ruled_out = search, is_ruled_out

    def ask(self, remaining: RemainingBudget = UNLIMITED) -> Launch | None:
        while found := self._leader():
            if tied := self._as_good_and_measured(*found):  # which may make it the leader
                self.journal.note(tied, simplifies=_root_of(found[0]))
            else:
                begin = self._next(*found) if self._may_launch(remaining) else None
                return begin() if begin else None
        return None

    @property
    def has_more_to_measure(self) -> bool:
        found = self._leader()
        return bool(found and self._next(*found))

    def takes_the_next_trial(self, remaining: RemainingBudget) -> bool:
        """A search seldom leaves any over, so the last few are for this. A short one needs them all."""
        study, spare = self._study, self._study.budget.explain
        # Its launches come one after another, so in a time budget each displaces a whole round of trials.
        side_by_side = max(1, study.max_devices // study.devices_for(study.baseline))
        displaced = spare * side_by_side if remaining.seconds < math.inf else spare
        if self._search.verdict() or len(self.journal.trials) < _SEARCHED_FOR_EACH * displaced:
            return False
        is_near_the_end = self._search.trials_left(remaining) < spare + 1
        return is_near_the_end and self._may_launch(remaining) and self.has_more_to_measure

    def assignment(self, launch: Launch) -> Assignment:
        """The load at which the leader was best, and lower ones if that breaks the SLO."""
        assert launch.simplifies is not None
        study, root = self._study, self.journal.launches[launch.simplifies]
        load = preferred_load(root, study.goal) or root.curve[-1].load
        lower = [each for each in study.workload.levels if each.amount < load.amount]
        return replace(
            self._search.assignment(launch),
            levels=[load],
            spared=lower,
            search=None,
            backs_off=not study.workload.levels,
            rivals=[],
        )

    def tell(self, launch: Launch, outcome: Outcome) -> Launch:
        return self._search.tell(launch, outcome) if launch.is_trial else self.journal.finish(launch, outcome)

    def verdict(self) -> None:
        """It stands in the result's `changes`."""

    def _leader(self) -> tuple[Launch, Attribution] | None:
        study, launches = self._study, self.journal.launches
        if not (study.is_explaining or (study.confirm and study.budget.explain)):
            return None
        allowed = exportable(study, launches, self._space.allowed(launches))
        held = confirmations(
            study, allowed, self.journal.confirmations, estimated_merits=self._search.estimated_merits
        )
        if not held:
            return None
        current = held[-1]
        side = current.winner if current.is_settled else next(iter(current.finalists), None)
        if side is None or side.found is None:
            return None
        # A confirmation that has begun is not upset unasked.
        if not study.is_explaining and (
            current.launches or self._lead_of(side.trial, current.metric) < _LEAST_LEAD
        ):
            return None
        return side.trial, Attribution(
            study, allowed, self.journal.confirmations, side.trial.config, current.metric
        )

    def _lead_of(self, leader: Launch, metric: str) -> float:
        """As a logarithm. It is infinite where the baseline fails, or misses the SLO."""
        goal, baseline = self._study.goal, [each for each in self.journal.trials if each.is_baseline]
        new, old = preferred(candidates([leader], goal), goal), preferred(candidates(baseline, goal), goal)
        if new is None or old is None or old.violation(goal):
            return math.inf
        return new.merit(metric, goal) - old.merit(metric, goal)

    def _may_launch(self, remaining: RemainingBudget) -> bool:
        study, launches = self._study, self.journal.launches
        launch_s, reserved_s = trial_seconds(launches), remaining.reserved_s
        if study.is_explaining:  # a simpler config inherits a lead that is known, so one round confirms it
            reserved_s = min(reserved_s, 2 * launch_s + study.soak_s)
        has_time = remaining.seconds - reserved_s > launch_s
        spent = sum(each.is_explanation and each.state != "fail" for each in launches)
        is_spare = sum(each.counts for each in launches) < (study.budget.trial_limit or math.inf)
        return has_time and (study.is_explaining or (is_spare and spent < study.budget.explain))

    def _simpler(self, leader: Launch, known: Attribution) -> Iterator[tuple[Config, list[str]]]:
        """The configs worth knowing, the most telling first, each with the changes that it lacks."""
        names = sorted(known.settings, key=lambda name: _likely_effect(self._study.flags[name]), reverse=True)
        pairs = {name: known.pair(name) for name in names}
        pairs = {name: pair for name, pair in pairs.items() if known.is_on_best(pair)}
        judged = {name: known.judged(pairs.get(name)) for name in names}
        others = [name for name in names if judged[name][0] not in ("gain", "needed")]
        explained = sum(found.mean for finding, found in judged.values() if found and finding == "gain")
        lead = self._lead_of(leader, known.metric)
        removals = [[name] for name in others]
        if lead == math.inf or lead - explained < _LEAST_LEAD:
            # Some account for the whole lead, so one launch may show that the rest do nothing.
            removals.insert(0, others)
        for gone in removals:
            if 0 < len(gone) < len(names):
                yield without_changes(self._study, leader.config, gone), gone

    def _as_good_and_measured(self, leader: Launch, known: Attribution) -> Launch | None:
        """A simpler config that the search has measured already, and that does as well."""
        launches, root = self.journal.launches, self.journal.launches[_root_of(leader)]
        trials = (known.trial_of(config) for config, _ in self._simpler(leader, known))
        unmarked = (each for each in trials if each and each.simplifies is None and each.curve)
        return next((each for each in unmarked if does_as_well(each, root, launches, self._study.goal)), None)

    def _next(self, leader: Launch, known: Attribution) -> Begin | None:
        return self._new_trial(leader, known) or self._repeat(leader, known)

    def _new_trial(self, leader: Launch, known: Attribution) -> Begin | None:
        for config, gone in self._simpler(leader, known):
            if self._is_possible(config):
                reason = f"it is trial {leader.number} without {' and '.join(gone)}"
                return partial(self._search.begin, "explanation", config, reason, simplifies=_root_of(leader))
        return None

    def _repeat(self, leader: Launch, known: Attribution) -> Begin | None:
        for name in known.settings if len(known.settings) > 1 else ():
            config = without_changes(self._study, leader.config, [name])
            trial = self._to_repeat(leader, known.trial_of(config), known, name)
            if trial and self._space.has_room_for(trial.config):
                return partial(
                    self.journal.add,
                    "explanation",
                    trial.config,
                    confirms=trial.number,
                    simplifies=_root_of(leader),
                    reason=f"it shows what {name} is worth",
                )
        return None

    def _to_repeat(
        self, leader: Launch, without: Launch | None, known: Attribution, name: str
    ) -> Launch | None:
        """On request, each side is launched twice, and again while the difference is in doubt."""
        pair = known.pair(name)
        finding, found = known.judged(pair)
        if without is None or finding == "needed":
            return None
        if not known.is_on_best(pair):  # the search measured it at other loads
            return without if len(with_repeats(without, self.journal.launches)) < 2 else None
        if not self._study.is_explaining:
            return None
        is_in_doubt = finding == "unknown" or (
            found is not None and WORTHWHILE / 2 < abs(found.mean) < 2 * WORTHWHILE
        )
        counts = [(len(with_repeats(each, self.journal.launches)), each) for each in (leader, without)]
        count, fewer = min(counts, key=lambda each: each[0])
        return fewer if count < (_MOST_LAUNCHES_OF_A_CONFIG if is_in_doubt else 2) else None

    def _is_possible(self, config: Config) -> bool:
        identity = self._study.flags.identity
        if any(each.counts and identity(each.config) == identity(config) for each in self.journal.launches):
            return False
        return (
            self._space.contains(config)
            and self._space.is_launchable(config)
            and not self._is_ruled_out(config)
        )


def _root_of(leader: Launch) -> int:
    """The trial that the search found."""
    return leader.number if leader.simplifies is None else leader.simplifies


def _likely_effect(flag: Flag) -> float:
    return flag.is_limit + flag.multiplies_devices + abs(flag.prior.crowded) + flag.prior.spread
