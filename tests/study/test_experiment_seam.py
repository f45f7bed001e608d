"""The loop drives any experiment, and only an experiment tests a launch's purpose."""

import ast
from pathlib import Path

import tuner
from tests.support.simulation import run_experiment
from tests.support.studies import definition, works
from tuner.core.config import Config
from tuner.core.launch import Stop
from tuner.execution.assignment import Assignment
from tuner.study.experiment import UNLIMITED, Experiment
from tuner.study.journal import Journal


class Doubling(Experiment):
    """It doubles a flag for as long as that pays."""

    def __init__(self, study):
        self.journal, self._goal = Journal(study.flags), study.goal

    def ask(self, remaining=UNLIMITED):
        if self.journal.is_waiting:
            return None
        rates = self._rates()
        if len(rates) > 1 and rates[-1] <= rates[-2]:
            self.journal.end(Stop(reason="converged", message="it has its verdict"))
            return None
        return self.journal.add("search", Config(flags={"x": 2 ** len(rates)}))

    def assignment(self, launch):
        return Assignment(self._goal)

    def verdict(self):
        return 2 ** self._rates().index(max(self._rates()))

    def _rates(self):
        return [launch.curve[0].metrics["throughput"] for launch in self.journal.launches]


def test_the_loop_drives_an_experiment_that_it_has_never_seen(tmp_path):
    study = definition(capacity=1)
    experiment = Doubling(study)
    run_experiment(tmp_path, experiment, study, lambda request: works(min(request.config.flags["x"], 8)))
    assert experiment.verdict() == 8
    assert len(experiment.journal.launches) == 5


def test_only_the_record_of_a_launch_and_the_experiments_test_its_purpose():
    package, testing = Path(tuner.__file__).parent, set()
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Compare) and getattr(node.left, "attr", "") == "purpose":
                testing.add(path.relative_to(package))
    assert {path for path in testing if not path.is_relative_to("study/experiments")} == {
        Path("core/launch.py")
    }
