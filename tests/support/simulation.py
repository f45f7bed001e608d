"""Whole studies through the real loop and the in-process executor, with a formula in place of the engine."""

import threading

from tests.support.studies import NoStore, definition, result_so_far
from tuner import load_spec
from tuner.devices.device import Device
from tuner.execution.device_pools import DevicePool
from tuner.execution.in_process import InProcessExecutor
from tuner.execution.nodes import Survey
from tuner.storage.workspace import Workspace
from tuner.study.experiments.study import Study
from tuner.study.loop import run_experiments
from tuner.study.plan import Downloads, Plan, Site
from tuner.study.progress import Clock, Progress
from tuner.study.scheduled import ScheduledExperiment


class FormulaExecutor(InProcessExecutor):
    def __init__(self, formula):
        super().__init__()
        self._formula = formula

    def start(self, node, work, request, reserved=None):
        return super().start(node, lambda channel: self._formula(request))


def run_study(folder, formula, **keys):
    """`formula` turns a launch's request into its outcome."""
    study = definition(confirm=True, capacity=1, **keys)
    experiment = Study(study, NoStore())
    run_experiment(folder, experiment, study, formula)
    return result_so_far(experiment)


def run_experiment(folder, experiment, study, formula):
    executor = FormulaExecutor(formula)
    [node] = executor.nodes()
    node.survey = Survey("here", [], [], [], [0], {}, {}, "")
    pool = DevicePool([Device(kind=study.device, index=0, uid="0")], 1, [], None, True)
    plan = Plan(
        load_spec({"model": "m"}),
        study,
        {node: Site(study.build, pool, Downloads(study.checkpoint))},
        {},
        None,
    )
    clock = Clock.start(None, threading.Event(), None)
    run_experiments(
        executor, [ScheduledExperiment(experiment, plan, Workspace(folder, "chat", None), clock, Progress())]
    )
