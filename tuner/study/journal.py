"""An experiment's launches and decisions, and why it stopped."""

import time
from collections import defaultdict
from typing import Any

from tuner.core.config import Config
from tuner.core.decision import ConfirmationRecord
from tuner.core.failure import MAX_ATTEMPTS, Failure
from tuner.core.flag_table import FlagTable
from tuner.core.flags import CHECKPOINT
from tuner.core.launch import Launch, Outcome, Purpose, Stop, fault
from tuner.core.skipped import Skipped
from tuner.storage.definition import StudyDefinition
from tuner.storage.store import Store

NODES_LOST = Stop(reason="faults", message="the nodes that it needs have left the cluster")


class Journal:
    def __init__(self, flags: FlagTable) -> None:
        self._flags = flags
        self.confirmations: list[ConfirmationRecord] = []
        self.launches: list[Launch] = []
        self.skipped: list[Skipped] = []  # the first for each reason
        self.stop: Stop | None = None
        self.earlier_stop: Stop | None = None  # of the run before this one
        self.faults: dict[str, list[str]] = defaultdict(list)  # by config, the kinds since it last worked

    @property
    def trials(self) -> list[Launch]:
        return [launch for launch in self.launches if launch.is_trial]

    @property
    def is_waiting(self) -> bool:
        return any(launch.state == "running" for launch in self.launches)

    def add(self, purpose: Purpose, config: Config, **more: Any) -> Launch:
        number = len(self.launches)
        launch = Launch(number=number, purpose=purpose, config=config, started_at=time.time(), **more)
        self.launches.append(self._saved(launch))
        return launch

    def note(self, launch: Launch, **changes: object) -> Launch:
        self.launches[launch.number] = self._saved(self.launches[launch.number].model_copy(update=changes))
        return self.launches[launch.number]

    def place(self, launch: Launch, node: str) -> None:
        """Where a scheduler put it. A comparison that had to leave its node starts again on this one."""
        self.note(launch, node=node)
        for each in self.launches:
            is_compared = launch.comparison and each.comparison == launch.comparison
            if is_compared and each.outcome and each.state == "complete" and each.node != node:
                moved = fault("device_busy", f"its comparison had to move from {each.node} to {node}").failure
                self.note(each, outcome=each.outcome.model_copy(update={"failure": moved}))

    def finish(self, launch: Launch, outcome: Outcome) -> Launch:
        """Every launch ends here."""
        faults = self.faults[self._flags.identity(launch.config)]
        if (failure := outcome.failure) is None:
            faults.clear()
        elif failure.fault:
            faults.append(failure.kind)
            if faults[-MAX_ATTEMPTS:] == ["engine_crash"] * MAX_ATTEMPTS:
                why = f"That happened {MAX_ATTEMPTS} times in a row, so the config is the likely cause"
                blamed = Failure(kind=failure.kind, cause=f"{failure.cause}. {why}")
                outcome = outcome.model_copy(update={"failure": blamed})
        return self.note(launch, outcome=outcome, ended_at=time.time(), phase="")

    def keep(self, record: ConfirmationRecord) -> None:
        """In place of the one with its id."""
        self.confirmations = [*(each for each in self.confirmations if each.id != record.id), record]

    def skip(self, skipped: Skipped) -> None:
        if all(each.reason != skipped.reason for each in self.skipped):
            self.skipped.append(skipped)

    def has_lost(self, config: Config) -> bool:
        return len(self.faults[self._flags.identity(config)]) >= MAX_ATTEMPTS

    def end(self, stop: Stop) -> None:
        self.stop = self.stop or stop

    def _saved(self, launch: Launch) -> Launch:
        return launch


class StoredJournal(Journal):
    """It goes on from what the database holds, and each change is there before anything acts on it."""

    def __init__(self, study: StudyDefinition, store: Store) -> None:
        super().__init__(study.flags)
        self._store = store
        self._id, stored = store.open_study(study)
        self.launches, self.confirmations = stored.launches, list(stored.confirmations)
        self.skipped = list(stored.skipped)
        self.earlier_stop = last_stop = stored.stop
        for launch in self.launches:
            # The fingerprint covers the spec's own checkpoint, but not those that are searched.
            searched = study.alternatives.get(launch.config.flags.get(CHECKPOINT, ""))
            if launch.outcome is None:
                self.note(launch, outcome=launch.abandoned().outcome, phase="")
            elif launch.state == "pruned" and last_stop and last_stop.reason == "hopeless":
                self.note(launch, set_aside=True)
            elif searched and launch.outcome.revision not in (None, searched.revision):
                stale = fault("model_unavailable", "its checkpoint has changed since").failure
                self.note(launch, outcome=launch.outcome.model_copy(update={"failure": stale}))
        store.save_stop(self._id, None)

    def end(self, stop: Stop) -> None:
        super().end(stop)
        self._store.save_stop(self._id, self.stop)

    def keep(self, record: ConfirmationRecord) -> None:
        if record not in self.confirmations:
            self._store.save_confirmation(self._id, record)
            super().keep(record)

    def skip(self, skipped: Skipped) -> None:
        known = len(self.skipped)
        super().skip(skipped)
        if len(self.skipped) > known:
            self._store.save_skipped(self._id, known, skipped)

    def _saved(self, launch: Launch) -> Launch:
        self._store.save_launch(self._id, launch)
        return launch
