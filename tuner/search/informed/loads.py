"""At which loads a config is worth measuring, by the forecast. It is for loads of users."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tuner.core.config import Config
from tuner.core.front import Candidate
from tuner.core.goal import Goal
from tuner.core.metrics import cost
from tuner.search.informed.encoding import Array
from tuner.search.informed.forecast import Forecast

_LEAST_MOVE, _LEAST_CHANCE, _NEAR_A_LIMIT = 0.03, 0.25, -0.2


class Placement(NamedTuple):
    loads: list[float]  # at which it may move the front
    edge: float | None  # the most that it is expected to hold within the SLO


def place(forecast: Forecast, config: Config, front: Sequence[Candidate]) -> Placement:
    goal, loads = forecast.problem.study.goal, forecast.loads
    curves = {name: logs[0] for name, logs in forecast.curves([config], forecast.inputs([config])[0]).items()}
    excess = _excess(curves, goal)
    moves = (excess <= _LEAST_MOVE) & ~_is_matched(curves, goal, front)
    is_worth = moves[:, 1:].mean(axis=1) >= _LEAST_CHANCE
    # Its best load tells how it ranks. The next one up is a check on the forecast.
    leading = cost(goal.leading_metric, 1) * curves.get(goal.leading_metric, -curves["throughput"])[:, 0]
    best = int(np.argmin(leading + 1e3 * np.maximum(excess[:, 0], 0)))
    if goal.prefer == "latency":
        is_worth[[0, best]] = True
    else:
        is_worth[best : best + 2] = True
    if best and excess[best, 0] > _NEAR_A_LIMIT:
        is_worth[best - 1] = True
    return Placement(loads[is_worth].tolist(), _edge(loads, excess[:, 0]))


def _excess(curves: dict[str, Array], goal: Goal) -> Array:
    """Over its tightest limit, as a logarithm, by load and draw."""
    over = (
        cost(name, 1) * (curves[name] - np.log(limit)) for name, limit in goal.slo.items() if name in curves
    )
    return np.max([np.full_like(curves["throughput"], -1.0), *over], axis=0)


def _is_matched(curves: dict[str, Array], goal: Goal, front: Sequence[Candidate]) -> Array:
    """Whether a point of the front is as good, or nearly, in every objective. By load and draw."""
    names = [name for name in goal.objectives if name in curves]
    is_matched = np.zeros_like(curves["throughput"], bool)
    if not names:
        return is_matched
    for rival in front:
        leads = [-cost(name, 1) * curves[name] - rival.merit(name, goal) for name in names]
        is_matched |= np.max(leads, axis=0) <= _LEAST_MOVE
    return is_matched


def _edge(loads: Array, excess: Array) -> float | None:
    beyond = int(np.argmax(excess > 0))
    if beyond == 0:  # every load is within the SLO, or the lightest is not
        return None
    around = slice(beyond - 1, beyond + 1)
    return float(np.exp(np.interp(0, excess[around], np.log(loads[around]))))
