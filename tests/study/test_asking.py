"""A study asks an installed engine about its configs. The engine here is `toy_vllm`."""

import json
import sys

import pytest

from tests.support.images import vllm_package

PAIR = {"block-size": [None, 32], "max-num-seqs": [None, 8]}  # which the toy refuses together


@pytest.fixture
def engine(lab):
    """Its keys in a spec. `lab.traits` are those of the toy."""
    for name, text in vllm_package(python=sys.executable).items():
        path = lab.folder / "engine" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        path.chmod(0o755)
    lab.traits = lambda **traits: (lab.folder / "toy.json").write_text(json.dumps(traits))
    lab.traits()
    lab.env |= {"PYTHONPATH": str(lab.folder / "engine" / "lib"), "TOY_VLLM": str(lab.folder / "toy.json")}
    return {"command": [str(lab.folder / "engine" / "bin" / "vllm"), "serve"]}


def launched(lab):
    names = ("block-size", "max-num-seqs", "max-num-batched-tokens")
    return [{name: each["flags"][name] for name in names if name in each["flags"]} for each in lab.notes()]


def test_a_bad_value_is_an_error_in_a_spec_and_is_left_out_of_a_default_space(lab, engine):
    said = lab.tuner("run", lab.spec(engine=engine, search={"dtype": ["float32", "int3"]}), expect=2).stderr
    assert "search.flags.dtype: vllm 0.1.0 refuses it: argument --dtype: invalid choice: 'int3'" in said
    assert not lab.notes()
    options = ("--set", "search.defaults=true", "--trials", "1")
    said = lab.tuner("run", lab.spec(engine=engine), *options, expect=5).stderr
    assert "--block-size 64 is not searched" in said and "--block-size 32" not in said


@pytest.mark.parametrize("executor", ["in-process", pytest.param("ray", marks=pytest.mark.slow)])
def test_a_refused_pair_and_a_twin_cost_no_launch_and_are_named(lab, engine, executor):
    if executor == "ray":
        lab.on_ray()
    lab.env["HF_TOKEN"] = "hf_0123456789abcdefSECRET"
    search = PAIR | {"max-num-batched-tokens": [None, 2048]}
    lab.tuner("run", lab.spec(engine=engine, search=search, flags={"hf-token": "${HF_TOKEN}"}))
    assert sorted(launched(lab), key=str) == [{"block-size": "32"}, {"max-num-seqs": "8"}, {}]
    result = lab.result()
    assert (result["stop"]["reason"], result["defaults"]["source"]) == ("exhausted", "engine")
    said = " ".join(result["warnings"])
    assert "was not launched, since the engine refuses it: blocks of 32 need more than 8 sequences" in said
    assert "max-num-batched-tokens=2048 was not launched" in said
    assert "SECRET" not in json.dumps(result) and not lab.processes()
    [stored] = json.loads(lab.tuner("status", "job", "--json").stdout)
    assert stored["skipped"] == result["skipped"]


def test_a_users_own_config_is_skipped_only_where_it_is_refused_or_a_repeat(lab, engine):
    tries = ["block-size=32 max-num-seqs=8", "max-num-seqs=256", "block-size=32 max-num-seqs=256"]
    lab.tuner("run", lab.spec(engine=engine), *(word for each in tries for word in ("--try", each)))
    assert launched(lab) == [{}, {"block-size": "32", "max-num-seqs": "256"}]
    assert [each["same_as"] for each in lab.result()["skipped"]] == [None, 0]


def test_what_the_engine_can_not_tell_is_launched(lab, engine):
    """An error that is no refusal, one for want of the network, and a variable that was read at import."""
    spec = lab.spec(engine=engine)
    tries = [
        "behave=confuses",
        "behave=looks-online",
        "VLLM_TOY_EARLY=1 block-size=32 max-num-seqs=8",
        "VLLM_TOY_LATE=1",
    ]
    lab.tuner("run", spec, *(word for each in tries for word in ("--try", each)))
    assert len(lab.notes()) == 4
    assert [each["config"]["env"] for each in lab.result()["skipped"]] == [{"VLLM_TOY_LATE": "1"}]


def test_an_engine_that_refuses_what_has_served_is_not_believed(lab, engine):
    lab.traits(refuses_all=True)
    spec = lab.spec(engine=engine, flags={"max-num-seqs": 4}, search={"max-num-seqs": [4, 16]})
    assert "launched unchecked: it refuses trial 0, which has served" in lab.tuner("run", spec).stderr
    assert launched(lab) == [{"max-num-seqs": "4"}, {"max-num-seqs": "16"}]


def test_an_engine_that_gives_no_answer_is_said_to_and_everything_is_launched(lab, engine):
    lab.traits(error="no module named torch_npu")
    lab.tuner("run", lab.spec(engine=engine, search=PAIR, sampler="random"))
    assert len(lab.notes()) == 4
    [warning] = [each for each in lab.result()["warnings"] if "defaults" in each]
    assert "gave no answer about its configs (ImportError: no module named torch_npu)" in warning
    assert "as remembered of vllm 0.10.2" in warning


def test_the_plan_and_its_space_follow_the_engines_defaults(lab, engine):
    spec = lab.spec(engine=engine, workload={"input_tokens": 1000, "output_tokens": 4, "concurrency": 64})

    def planned():
        [study] = json.loads(lab.tuner("plan", spec, "--set", "search.defaults=true", "--json").stdout)[
            "studies"
        ]
        assert "The defaults are those that vllm 0.1.0 itself gave." in study["notes"]
        return study["searched"]["flags"]["max-num-batched-tokens"]

    assert planned() == [None, 512, 1024, 4096, 8192]
    lab.traits(defaults={"max_num_batched_tokens": 4096})
    assert planned() == [None, 512, 1024, 8192]
    assert not lab.notes() and not lab.processes()


def test_a_plan_says_that_the_engine_refuses_the_baseline(lab, engine):
    said = lab.tuner("plan", lab.spec(engine=engine, flags={"block-size": 32, "max-num-seqs": 8})).stdout
    assert "the baseline won't start" in said and "the first fault: blocks of 32" in said


def test_a_retune_names_the_defaults_that_changed(lab, engine):
    lab.with_exact_figures().tuner("run", lab.spec(engine=engine))
    check = ("retune", lab.reports() / "result.json", "--check", "--threshold", "50%")
    assert "None has changed for this model and device." in lab.tuner(*check).stdout
    lab.traits(defaults={"utilization": 1.0})
    assert "gpu-memory-utilization: 0.9 to 1.0" in lab.tuner(*check).stdout


def test_a_plan_translates_flags_as_a_run_does(lab, engine):
    said = lab.tuner("plan", lab.spec(engine=engine, flags={"swap-space": 4})).stdout
    assert "--swap-space is left out" in said and "won't start" not in said
