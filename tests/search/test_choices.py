"""Searching over checkpoints, contexts and llama.cpp's slots, on simulated launches."""

import pytest
import yaml

from tests.support.studies import CHECKPOINT, definition, drive, fails, judged, point, works
from tuner import BadInput, load_spec
from tuner.core.launch import Outcome
from tuner.engines.catalog import Option
from tuner.report.study_files import write_exports
from tuner.search.space import Space
from tuner.study.experiments.study import Study

OTHERS = {"acme/awq": CHECKPOINT.model_copy(update={"revision": "def", "path": "/awq"})}
SEARCH = {"model": ["acme/awq"], "flags": {"x": [1, 2, 3, 4]}}
LONG = CHECKPOINT.model_copy(update={"context": 32768})


def finished(store, study, engine):
    driven = drive(Study(study, store), engine)
    return judged(study, driven.journal.launches, driven.journal.stop)


def test_another_checkpoint_is_exported_with_its_own_revision_and_marked_lossy(store, tmp_path):
    study = definition(
        others=OTHERS, search=SEARCH, engine={"flags": {"quantization": "fp8", "revision": "v1"}}
    )
    result = finished(store, study, lambda flags: works(300 if "model" in flags else 100))
    write_exports(tmp_path, result)
    best = yaml.safe_load((tmp_path / "best.yaml").read_text())
    assert best["model"] == "acme/awq"
    assert best["revision"] == "def"
    assert "quantization" not in best
    assert "serve acme/awq" in (tmp_path / "serve.sh").read_text()
    assert "model" not in result.best_lossless.flags


def test_a_study_is_hopeless_only_once_every_checkpoint_is(store):
    missing = fails("model_unavailable", flags_can_help=False)
    study = definition(others=OTHERS, search=SEARCH)
    result = finished(store, study, lambda flags: works() if "model" in flags else missing)
    assert result.verdict == "rescued"
    assert result.trials[1].state == "complete"
    result = finished(store, definition(others=OTHERS, search=SEARCH, name="other"), lambda flags: missing)
    assert result.stop.reason == "hopeless"
    assert len(result.trials) == 2


def test_measurements_of_a_checkpoint_that_was_replaced_are_made_again(store):
    search = {"model": ["acme/awq"]}
    finished(
        store,
        definition(others=OTHERS, search=search),
        lambda _: works().model_copy(update={"revision": "def"}),
    )
    again = finished(store, definition(others={"acme/awq": CHECKPOINT}, search=search), lambda _: works())
    assert [trial.state for trial in again.trials] == ["complete", "fail", "complete"]


def test_checkpoints_belong_to_one_model():
    with pytest.raises(BadInput, match="checkpoints of one model"):
        load_spec({"model": ["a", "b"], "search": SEARCH})


def test_the_context_is_searched_only_where_the_spec_asks_for_it():
    def lengths(**keys):
        study = definition(checkpoint=LONG, engine={"flags": {"max-model-len": 4096}}, **keys)
        return study.search.flags.get("max-model-len")

    assert lengths() is None
    assert lengths(prefer="context") == [4096, 2048, 8192, 16384, 32768]
    assert lengths(slo={"context": "10k"}) == [4096, 10000]


@pytest.mark.parametrize(
    ("keys", "best"), [({"prefer": "context"}, 16384), ({"slo": {"context": 8000}}, 8192), ({}, 4096)]
)
def test_the_context_is_an_objective_or_a_limit(store, keys, best):
    def engine(flags):
        length = flags["max-model-len"]
        return (
            Outcome(points=[point(1e6 / length, context=length)])
            if length < 20000
            else fails("kv_cache_too_small")
        )

    search = {"flags": {"max-model-len": [8192, 16384, 32768]}}
    own = {"flags": {"max-model-len": 4096}}
    study = definition(engine=own, search=search, objectives=["throughput", "context"], **keys)
    assert finished(store, study, engine).best.metrics["context"] == best


@pytest.mark.parametrize(
    ("catalog", "flags"),
    [
        ({}, {"ctx-size": 10000, "kv-unified": True}),
        ({"parallel": Option(), "ctx-size": Option()}, {"ctx-size": 32768}),
    ],
)
def test_more_slots_never_shorten_a_request(catalog, flags):
    engine = {"kind": "llama.cpp", "flags": {"ctx-size": 4096}}
    space = Space(definition(catalog=catalog, engine=engine, search={"flags": {"parallel": [8]}}))
    config = space.config({"parallel": 8})
    assert config.flags == {"parallel": 8, **flags}
    assert space.contains(config)


@pytest.mark.parametrize(
    ("flags", "devices"), [({}, 4), ({"split-mode": "none"}, 1), ({"tensor-split": "3,1"}, 2)]
)
def test_llama_gets_the_devices_that_it_would_use(flags, devices):
    study = definition(engine={"command": "/opt/llama-server", "flags": flags})
    assert study.devices_for(study.baseline) == devices


def test_a_llama_variable_counts_as_its_flag():
    study = definition(
        engine={"kind": "llama.cpp", "env": {"LLAMA_ARG_CTX_SIZE": 2048}}, search={"flags": {"parallel": [2]}}
    )
    assert Space(study).config({"parallel": 2}).flags == {"ctx-size": 2500, "parallel": 2, "kv-unified": True}


def test_a_context_goal_that_the_space_cannot_serve_is_said():
    assert (
        "the longest in the space is 32,768" in definition(checkpoint=LONG, slo={"context": "64K"}).notes[0]
    )
    assert (
        "max-model-len is not searched" in definition(prefer="context", search={"flags": {"x": [1]}}).notes[0]
    )
