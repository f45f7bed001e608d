"""A third engine, added and tuned in one file."""

import re
from pathlib import Path

import pytest
import yaml

import tuner
from tests.support.lab import STAND_IN
from tuner.core.config import Config
from tuner.core.flag_table import FlagTable
from tuner.core.flags import Flag
from tuner.engines.command_line import CommandLine
from tuner.engines.engine import Engine
from tuner.engines.registry import ENGINES


class ToyCommandLine(CommandLine):
    program = ("toy-server",)


class Toy(Engine):
    name = "toy"
    command_line = ToyCommandLine()
    flags = FlagTable(
        Flag("served-model-name", role="served_name"),
        # vLLM has flags of these names too, with other values, defaults and short forms.
        Flag("dtype", takes="integer", default=16, short=("d",)),
        Flag("quantization", takes="switch", default=False, quantizes="weights", lossless_values=(False,)),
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
    monkeypatch.setitem(ENGINES, "toy", Toy())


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


def test_its_dtype_and_quantization_are_its_own(toy, lab):
    assert tuner.load_spec(spec(lab, d="8", quantization=True)).engine.flags == {
        "dtype": 8,
        "quantization": True,
    }
    with pytest.raises(tuner.BadInput, match="dtype: expected a whole number"):
        tuner.load_spec(spec(lab, dtype="float16"))
    with pytest.raises(tuner.BadInput, match="quantization: expected true or false"):
        tuner.load_spec(spec(lab, quantization="awq"))
    vllm = tuner.load_spec({"model": "m", "engine": {"flags": {"dtype": "float16", "q": "awq"}}})
    assert vllm.engine.flags == {"dtype": "float16", "quantization": "awq"}


def test_its_default_of_a_flag_is_its_own(toy):
    def is_default(kind, dtype):
        return not ENGINES[kind].flags.changes(Config(flags={"dtype": dtype}), Config())

    assert is_default("toy", 16)
    assert not is_default("toy", "auto")
    assert is_default("vllm", "auto")


@pytest.mark.parametrize(("kind", "name"), [("vllm", "tensor-parallel-size"), ("llama.cpp", "tp")])
def test_a_short_name_is_that_of_the_specs_own_engine(kind, name):
    assert tuner.load_spec({"model": "m", "engine": {"kind": kind, "flags": {"tp": 2}}}).engine.flags == {
        name: 2
    }


def test_only_the_registry_names_the_second_engine():
    package = Path(tuner.__file__).parent
    sources = (path for path in package.rglob("*.py") if "llamacpp" not in path.parts)
    naming = [p.name for p in sources if re.search(r"llama[-_.]?(cpp|server|arg|api)", p.read_text(), re.I)]
    assert naming == ["registry.py"]
