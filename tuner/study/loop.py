"""The one loop. It drives every experiment of a command on one executor."""

from collections.abc import Sequence

from tuner.core.launch import fault
from tuner.execution.executor import Executor
from tuner.study.launcher import Launcher
from tuner.study.scheduled import ScheduledExperiment
from tuner.study.time_budget import reserved_seconds


def run_experiments(executor: Executor, scheduled: Sequence[ScheduledExperiment]) -> None:
    launcher = Launcher(executor, scheduled)
    try:
        while unfinished := [each for each in scheduled if each.journal.is_waiting or not each.journal.stop]:
            for each in unfinished:
                if stop := each.clock.stop():
                    each.end(stop)
                    for launch in launcher.cancel(each):
                        each.tell(launch, fault("unknown", f"cut short ({stop.reason})"))
            _fill_free_devices(launcher, unfinished)
            for each, launch, outcome in launcher.poll():
                each.tell(launch, outcome)
    finally:
        launcher.cancel()


def _fill_free_devices(launcher: Launcher, scheduled: Sequence[ScheduledExperiment]) -> None:
    """Whichever has had the least device time goes first, so that all get their share of a night."""
    awaited = set()
    for each in sorted(scheduled, key=lambda each: (each.waiting is None, each.device_seconds)):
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
