"""What a retune takes over from a result, and how it tells of it."""

import json
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.support.results import HOSTILE, curve, result_of, searched
from tests.support.studies import CHECKPOINT, GPU, definition, drive, fails, judged, works
from tuner import BadInput, Retuning, load_spec
from tuner.api.retune.changes import changes_since
from tuner.api.retune.successor import (
    successor_of,
    with_edits,
)
from tuner.api.stored_spec import old_engines, old_spec, stored_spec, wanted_spec
from tuner.core.config import Config
from tuner.report import retune
from tuner.report.study_files import is_held_back
from tuner.results.result import Origin
from tuner.results.retuning import CheckLaunch
from tuner.results.sections import SpecUsed
from tuner.spec.loading import shipped_specs
from tuner.study.experiments.study import Study


@pytest.mark.parametrize("name", shipped_specs())
def test_a_stored_spec_reads_back_the_same(name):
    spec = load_spec(name)
    stored = json.loads(spec.model_dump_json(exclude_defaults=True))
    assert load_spec(stored).model_dump() == spec.model_dump()


def test_each_change_is_named():
    result = searched(3)
    now = definition(
        version="2.0",
        kind=GPU.model_copy(update={"name": "NVIDIA H200"}),
        checkpoint=CHECKPOINT.model_copy(update={"revision": "def"}),
        workload={"input_tokens": 50},
    ).model_copy(update={"driver": "580"})
    assert [(c.what, c.old, c.new) for c in changes_since(result, result.best, now)] == [
        ("engine version", "1.0", "2.0"),
        ("driver", "none", "580"),
        ("device", "NVIDIA H100 (80 GiB)", "NVIDIA H200 (80 GiB)"),
        ("model revision", "abc", "def"),
        ("workload.input_tokens", "1000", "50"),
        ("slo.e2e_p95_ms", "6000.0", "none"),
    ]


def test_the_old_engine_is_pinned_to_the_version_that_was_measured():
    result = searched(1, engine={"install": ["vllm", "extra>1"]})
    result = result.model_copy(
        update={"engine": result.engine.model_copy(update={"packages": {"vllm": "1.0"}})}
    )
    old = old_spec(result, stored_spec(result), "abc", *old_engines(result, None, None)).engine
    assert (old.install, old.flags["revision"]) == (["vllm==1.0", "extra>1"], "abc")


def test_an_engine_without_a_flag_for_it_is_not_given_the_old_revision():
    result = searched(1, engine={"kind": "llama.cpp"})
    with pytest.raises(BadInput, match=r"llama\.cpp has no flag for an earlier revision"):
        old_spec(result, stored_spec(result), "abc", {})


def test_a_newer_spec_is_narrowed_to_the_result():
    spec = wanted_spec(searched(1), {"model": ["other/one", "acme/chat"], "name": "renamed"}, {})
    assert (spec.model, spec.name) == (["acme/chat"], "chat")


def test_the_users_edits_outrank_what_was_tuned():
    tuned = Config(flags={"length": 8, "seqs": 64, "gone": 1, "batch": 9})
    before = Config(flags={"length": 8, "seqs": 4, "gone": 1, "eager": True})
    after = Config(flags={"length": 16, "seqs": 4, "eager": True})
    edited = with_edits(tuned, before, after, ["eager"])
    assert edited.flags == {"length": 16, "seqs": 64, "batch": 9, "eager": True}


@pytest.mark.parametrize("sampler", ["informed", "random"])
def test_the_search_goes_on_from_the_old_front_and_offers_none_of_its_figures(store, sampler):
    keys = {
        "search": {"flags": {"backend": list("abcdefghij"), "kv-cache-dtype": [None, "fp8"]}},
        "sampler": sampler,
    }
    fp8 = {"kv-cache-dtype": "fp8"}
    trials = [({}, curve((1, 100, 100))), ({"backend": "b"} | fp8, curve((1, 300, 90)))]
    trials += [
        ({"backend": "g"} | fp8, curve((1, 280, 40))),
        ({"backend": "c"}, fails("unsupported", "backend c")),
    ]
    result, now = result_of(definition(**keys), trials), definition(version="1.1", **keys)
    budget = now.budget.model_copy(update={"trials": 3})
    successor, earlier = successor_of(
        result, {}, result.best, stored_spec(result), now, result.best.config, budget
    )
    study = drive(Study(successor, store, [earlier]), lambda flags: works(50))
    backends = [launch.config.flags.get("backend") for launch in study.journal.launches]
    assert (backends[0], "g" in backends, "c" in backends) == ("b", True, False)
    found = judged(successor, study.journal.launches, study.journal.stop)
    assert ({point.metrics["throughput"] for point in found.front}, found.trials[0].lossy) == ({50}, True)


def retuning(text):
    change = {"what": text, "old": text, "new": text}
    named = dict.fromkeys(("reason", "name", "model", "device"), text)
    return Retuning(
        **named, verdict="broken", basis="stored", threshold=0.05, loads=[], changes=[change], notes=[text]
    )


@given(st.text() | st.text("<>[]()*_`#&!|\\-+=1. a:/w") | st.just(HOSTILE))
def test_any_text_stays_text_in_markdown_and_xml(text):
    found = retuning(f"{text}x")
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(retune.markdown(found))
    plain = MarkdownIt("commonmark").parse(retune.markdown(retuning("x")))
    assert [token.type for token in tokens] == [token.type for token in plain]
    assert {child.type for token in tokens for child in token.children or ()} == {"text"}
    said = "".join(c if c.isprintable() else " " for c in found.reason)
    assert "".join(child.content for child in tokens[4].children).replace("@\u200d", "@") == said.strip()
    assert ElementTree.fromstring(retune.junit(found)).find(".//failure").get("message") == said


@pytest.mark.parametrize(
    ("check", "accept", "changes", "is_exported"),
    [
        ("unchanged", False, {"verdict": "keep_baseline"}, True),
        ("unchanged", False, {"verdict": "unfinished"}, False),
        ("inconclusive", False, {}, False),
        ("inconclusive", True, {}, True),
        ("unchanged", False, {"verdict": "rescued"}, False),
        ("unchanged", True, {"verdict": "unconfirmed"}, False),
        ("unchanged", False, {"verdict": "unconfirmed", "spec": SpecUsed(confirm=False)}, True),
        (None, False, {"verdict": "rescued"}, True),  # of an earlier release
    ],
)
def test_only_a_settled_config_replaces_the_committed_one_after_a_pass(check, accept, changes, is_exported):
    origin = Origin(fingerprint="f", engine_version="1", check=check, accept=accept)
    result = searched(1, confirm=True).model_copy(update={"retuned_from": origin} | changes)
    assert is_held_back(result) != is_exported


def test_a_failed_launchs_log_is_named_with_the_output_folder():
    failure = fails("engine_crash").failure
    launch = CheckLaunch(side="new", state="pruned", failure=failure, log="trials/chat/1.log")
    found = retuning("x").model_copy(update={"launches": [launch], "out": "elsewhere"})
    assert "see elsewhere/trials/chat/1.log" in retune.plain_text(found)
