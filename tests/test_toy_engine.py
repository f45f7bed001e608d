"""A third engine, added and tuned in one file."""

import re
from pathlib import Path

import pytest
import yaml

import tuner
from tests.support.lab import STAND_IN
from tuner.core.flag_table import FlagTable
from tuner.core.flags import Flag
from tuner.engines import registry
from tuner.engines.command_line import CommandLine
from tuner.engines.engine import Engine


class ToyCommandLine(CommandLine):
    program = ("toy-server",)


class Toy(Engine):
    name = "toy"
    command_line = ToyCommandLine()
    flags = FlagTable(
        Flag("served-model-name", role="served_name"),
        Flag(
            "token-ms",
            short=("tm",),
            takes="count",
            choices=lambda study: [1] if study.device.is_cpu else [],
            changes_numerics=True,
        ),
    )


@pytest.fixture
def toy(monkeypatch):
    monkeypatch.setattr(registry.FLAGS, "_flags", dict(registry.FLAGS._flags))
    yield registry.register(Toy())
    del registry.ENGINES["toy"]


def spec(lab, **flags):
    engine = {"kind": "toy", "command": STAND_IN, "flags": flags}
    workload = {"input_tokens": 8, "output_tokens": 4, "concurrency": 1, "duration": 0.2}
    return {"model": str(lab.model), "device": "cpu", "engine": engine, "workload": workload}


def test_it_is_planned_tuned_and_exported(toy, lab, monkeypatch):
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    assert tuner.plan(spec(lab, tm=50))[0]["searched"]["flags"] == {"token-ms": [50, 1]}
    [result] = tuner.run(spec(lab, tm=50), out=lab.folder)
    assert (result.verdict, result.best.flags, result.engine["kind"]) == ("improved", {"token-ms": 1}, "toy")
    assert result.output_sample.answers
    container = yaml.safe_load(tuner.export_point(result, "kubernetes"))
    assert (container["command"], container["args"][2:4]) == (["toy-server"], ["--token-ms", "1"])


def test_its_flag_record_checks_a_spec(toy, lab):
    with pytest.raises(tuner.BadInput, match="tm: expected a whole number"):
        tuner.load_spec(spec(lab, tm=0.5))


def test_no_name_means_two_things():
    with pytest.raises(ValueError, match="two records are named max-num-seqs"):
        registry.FLAGS.add(FlagTable(Flag("max-num-seqs")))


def test_only_the_registry_names_the_second_engine():
    package = Path(tuner.__file__).parent
    sources = (path for path in package.rglob("*.py") if "llamacpp" not in path.parts)
    naming = [p.name for p in sources if re.search(r"llama[-_.]?(cpp|server|arg|api)", p.read_text(), re.I)]
    assert naming == ["registry.py"]
