"""The one loop. It drives every experiment of a command on one executor."""

from collections.abc import Sequence

from tuner.core.errors import TunerError
from tuner.core.launch import Outcome, Stop, fault
from tuner.execution.executor import Executor
from tuner.study.launcher import Launcher
from tuner.study.scheduled import ScheduledExperiment
from tuner.study.time_budget import reserved_seconds


def run_experiments(
    executor: Executor, scheduled: Sequence[ScheduledExperiment], *, keeps_going: bool = False
) -> dict[ScheduledExperiment, TunerError]:
    """With `keeps_going`, an error that a launch meets ends only its own experiment, and is returned."""
    launcher, errors = Launcher(executor, scheduled), {}
    try:
        while unfinished := [each for each in scheduled if each.journal.is_waiting or not each.journal.stop]:
            for each in unfinished:
                if stop := each.clock.stop():
                    _cut_short(launcher, each, stop)
            _fill_free_devices(launcher, unfinished)
            for each, launch, outcome in launcher.poll():
                if isinstance(outcome, Outcome):
                    each.tell(launch, outcome)
                elif keeps_going:
                    errors[each] = outcome
                    _cut_short(launcher, each, Stop(reason="faults", message=outcome.cause))
                    each.tell(launch, fault("unknown", outcome.cause))
                else:
                    raise outcome
    finally:
        launcher.cancel()
    return errors


def _cut_short(launcher: Launcher, experiment: ScheduledExperiment, stop: Stop) -> None:
    experiment.end(stop)
    for launch in launcher.cancel(experiment):
        experiment.tell(launch, fault("unknown", f"cut short ({stop.reason})"))


def _fill_free_devices(launcher: Launcher, scheduled: Sequence[ScheduledExperiment]) -> None:
    awaited = set()
    for each in sorted(scheduled, key=lambda each: (each.waiting is None, each.place_in_line)):
        kind = each.plan.definition.device.identity
        while not each.journal.stop and kind not in awaited and launcher.has_room_for(each.plan):
            launch = each.ask(_reserved_seconds(each, scheduled))
            if launch is None or not launcher.start(each, launch):
                break
        if each.waiting:  # narrow trials must not keep taking the devices that a wide one is waiting for
            awaited.add(kind)


def _reserved_seconds(asking: ScheduledExperiment, scheduled: Sequence[ScheduledExperiment]) -> float:
    """For the confirmations that are still to come on its devices."""
    if not asking.clock.budget_s:
        return 0
    kind = asking.plan.definition.device.identity
    studies = [
        (each.plan.definition, each.journal.launches)
        for each in scheduled
        if each.plan.definition.device.identity == kind and not each.journal.stop
    ]
    return reserved_seconds(studies, asking.clock.budget_s)
