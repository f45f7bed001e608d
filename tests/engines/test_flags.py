"""Asking an engine for its flags, and fitting a spec to them."""

import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.studies import CHECKPOINT, definition, drive, judged, works
from tuner import BadInput, load_spec
from tuner.core.channel import Channel
from tuner.engines.build import Build
from tuner.engines.catalog import Option
from tuner.engines.command import argument_groups
from tuner.engines.monitor import Observation, rewritten
from tuner.engines.registry import DEFAULT_ENGINE, ENGINES
from tuner.engines.vllm.flags import VLLM_FLAGS
from tuner.execution import builds
from tuner.execution.builds import find_build
from tuner.study.experiments.study import Study

OLD_HELP = """usage: vllm serve [model_tag] [--port PORT]
options:
  --port PORT           Port number, which is not
                        --host at all.
  --max-model-len MAX_MODEL_LEN
  --max-num-seqs MAX_NUM_SEQS
  --disable-log-requests  Be quiet.
  --enable-prefix-caching, --no-enable-prefix-caching
  --served-model-name SERVED_MODEL_NAME [SERVED_MODEL_NAME ...]
  -tp, --tensor-parallel-size N
  --vendor-knob {a,b} or a name from --vendor-plugin
"""
LLAMA_HELP = """----- common params -----
-fa,   --flash-attn                     enable it
--no-mmap                               do not map
-ngl,  --gpu-layers, --n-gpu-layers N   layers
-kvo,  --kv-offload, -nkvo, --no-kv-offload
                                        --something in a description
--draft, --draft-max N                  the argument has been removed. use another
-np,   --parallel N                     slots
"""
OLD = ENGINES["vllm"].command_line.parse_help(OLD_HELP.splitlines())
NEW = {
    n: f
    for n, f in ENGINES["vllm"].command_line.known_flags.items()
    if n not in ("rope-scaling", "rope-theta") and not VLLM_FLAGS[n].removed
}
OLD_LLAMA = ENGINES["llama.cpp"].command_line.parse_help(LLAMA_HELP.splitlines())


def test_help_gives_names_aliases_and_values():
    assert len(OLD) == 8
    assert OLD["tensor-parallel-size"] == Option(aliases=["tp"])
    assert [OLD[name].values for name in ("disable-log-requests", "served-model-name", "vendor-knob")] == [
        "none",
        "many",
        "one",
    ]
    assert list(OLD_LLAMA) == ["flash-attn", "mmap", "n-gpu-layers", "kv-offload", "parallel"]
    assert OLD_LLAMA["kv-offload"] == Option(aliases=["kvo"], values="none", has_negative=True)


@given(st.lists(st.text(" -,abN[]{}.|")), st.sampled_from(["vllm", "llama.cpp"]))
def test_any_help_names_only_flags_that_are_in_it(lines, kind):
    assert all(name in " ".join(lines) for name in ENGINES[kind].command_line.parse_help(lines))


def test_an_old_baseline_is_carried_to_a_new_build_and_each_change_is_told():
    yarn = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
    flags = {"device": "gcu", "tensor-parallel": 2, "rope-scaling": yarn, "hf-overrides": {"a": 1}}
    study = definition(
        catalog=NEW,
        checkpoint=CHECKPOINT.model_copy(update={"rope_theta": 1e6}),
        engine={"flags": flags, "env": {"VLLM_ATTENTION_BACKEND": "FLASHINFER"}},
        search={"flags": {"num-scheduler-steps": [8, 16], "max-num-seq": {"low": 1, "high": 4}}},
    )
    overrides = {"a": 1, "rope_scaling": yarn | {"rope_theta": 1e6}, "max_position_embeddings": 131072}
    assert study.baseline.flags == {
        "attention-backend": "FLASHINFER",
        "tensor-parallel-size": 2,
        "hf-overrides": overrides,
    }
    assert (study.baseline.env, list(study.search.flags), len(study.notes)) == ({}, ["max-num-seqs"], 6)


def test_a_new_baseline_is_carried_to_an_old_build_whose_flags_bound_the_default_space():
    flags = {"attention-backend": "XFORMERS", "enable-log-requests": False, "vendor-knob": "a"}
    study = definition(catalog=OLD, engine={"flags": flags})
    assert study.baseline.flags == {"disable-log-requests": True, "vendor-knob": "a"}
    assert study.baseline.env == {"VLLM_ATTENTION_BACKEND": "XFORMERS"}
    assert set(study.search.flags) == {"max-num-seqs", "tensor-parallel-size"}


@pytest.mark.parametrize(
    ("catalog", "flags", "words"),
    [
        (
            ENGINES["llama.cpp"].command_line.known_flags,
            {"flash-attn": True, "c": 4096, "seed": -1},
            "--flash-attn on --ctx-size 4096 --seed -1",
        ),
        (
            ENGINES["llama.cpp"].command_line.known_flags,
            {"draft-p-min": 1, "no-host": True, "ts": [3, 1]},
            "--draft-p-min 1 --no-host --tensor-split 3,1",
        ),
        (OLD_LLAMA, {"flash-attn": "on", "mmap": False}, "--flash-attn --no-mmap"),
        (OLD_LLAMA, {"flash-attn": "off", "mmap": True}, ""),
    ],
)
def test_llama_gets_each_flag_in_the_form_that_its_build_takes(catalog, flags, words):
    baseline = definition(catalog=catalog, engine={"kind": "llama.cpp", "flags": flags}).baseline
    assert " ".join(word for group in argument_groups("llama.cpp", baseline.flags) for word in group) == words


@pytest.mark.parametrize(
    "keys", [{"engine": {"flags": {"max-num-sqes": 4}}}, {"search": {"flags": {"max-num": [4]}}}]
)
def test_a_misspelt_or_ambiguous_flag_is_refused_with_a_suggestion(keys):
    with pytest.raises(BadInput, match=r"has no flag --max-num.*Did you mean .*'max-num-seqs'"):
        definition(catalog=NEW, **keys)


def test_a_build_is_asked_once_and_a_run_refuses_before_any_launch(lab):
    (lab.folder / "help").write_text(OLD_HELP)
    spec = lab.spec(flags={"vendor-nob": "a"})
    assert "job.yaml, line" in (said := lab.tuner("run", spec, expect=2).stderr)
    assert "Did you mean 'vendor-knob'" in said
    assert find_build(Channel(lab.env), load_spec(spec).engine, {}).flags == OLD
    assert (len(lab.notes("helps")), lab.notes()) == (1, [])
    (lab.folder / "version").write_text("0.2.0")
    find_build(Channel(lab.env), load_spec(spec).engine, {})
    assert len(lab.notes("helps")) == 2


def test_a_wrapper_that_ignores_help_is_not_waited_for(lab, monkeypatch):
    monkeypatch.setattr(builds, "_IDLE_S", 0.3)
    sleeper = [sys.executable, "-S", "-c", "import time; time.sleep(600)"]
    assert (
        builds.installed_flags(
            builds.HelperRunner(Channel(lab.env)), DEFAULT_ENGINE, Build(command=sleeper, version="")
        )
        == {}
    )


def test_only_a_setting_that_the_engine_really_changed_is_reported():
    seen = Observation()
    DEFAULT_ENGINE.monitor.read_line(
        "INFO Initializing an engine with config: dtype=torch.float16, quantization=None, enforce_eager=True",
        seen,
    )
    asked = {"dtype": "half", "enforce-eager": False, "kv-cache-dtype": "auto", "max-model-len": 500}
    effective = seen.settings | {"kv-cache-dtype": "fp8", "context": 512}
    assert list(rewritten(asked, 500, effective)) == [("enforce-eager", False, True)]


def test_a_rewritten_flag_is_a_warning_of_the_result(store):
    study = definition(engine={"flags": {"block-size": 16}}, search={})
    driven = drive(
        Study(study, store), lambda _: works().model_copy(update={"effective": {"block-size": 128}})
    )
    assert (
        "ran with block-size 128 in place of the 16"
        in judged(study, driven.journal.launches, None).warnings[0]
    )
