"""How long launches take, and where the time went, from those that have ended."""

from collections.abc import Callable, Sequence
from statistics import fmean

from tuner.core.config import Config
from tuner.core.launch import Launch
from tuner.engines.problem import TuningProblem
from tuner.results.result import DeviceTime


def device_time(launches: Sequence[Launch], devices_for: Callable[[Config], int]) -> DeviceTime:
    spent = dict.fromkeys(DeviceTime.model_fields, 0.0)
    for launch in launches:
        if launch.outcome and launch.ended_at:
            starting, loaded = launch.outcome.startup_s or 0, launch.outcome.load_s or 0
            held = max(launch.ended_at - launch.started_at, starting + loaded)
            working = (
                {"startup_s": starting, "load_s": loaded}
                if launch.is_trial
                else {"confirmation_s": starting + loaded}
            )
            for name, seconds in (working | {"idle_s": held - starting - loaded, "total_s": held}).items():
                spent[name] += seconds * devices_for(launch.config)
    return DeviceTime(**{name: round(seconds, 1) for name, seconds in spent.items()})


def trial_seconds(launches: Sequence[Launch]) -> float:
    return _mean_length([launch for launch in launches if launch.is_trial])


def confirmation_seconds(definition: TuningProblem, launches: Sequence[Launch]) -> float:
    """Until one has run: a start, and a trial's load or, of fixed levels, half of it."""
    if measured := _mean_length([launch for launch in launches if launch.is_confirmation]):
        return measured
    loads = [each.outcome.load_s for each in launches if each.outcome and each.outcome.load_s and each.curve]
    spared = fmean(loads) / 2 if loads and len(definition.workload.levels) > 1 else 0
    return trial_seconds(launches) - spared


def _mean_length(launches: Sequence[Launch]) -> float:
    lengths = [e.ended_at - e.started_at for e in launches if e.ended_at and e.state == "complete"]
    return fmean(lengths) if lengths else 0.0
