"""What is remembered of vLLM's releases, and what follows from it where no engine answers."""

import json

import pytest

import tuner
from tests.support import shapes
from tests.support.estimates import H100, checkpoint, estimate
from tests.support.levers import CROWD, FEW, study_of
from tests.support.studies import NoStore, definition, drive, point, result_so_far, works
from tuner.api.retune.changes import changed_defaults
from tuner.api.retune.successor import successor_of
from tuner.core.config import Config
from tuner.core.failure import Failure
from tuner.core.launch import Outcome
from tuner.deploy.exports.served import ServedConfig
from tuner.devices.names import imagined
from tuner.engines.build import Build
from tuner.engines.monitor import Observation
from tuner.engines.registry import DEFAULT_ENGINE
from tuner.engines.specs import load_spec
from tuner.engines.translation import Translator
from tuner.engines.vllm.resolver import remembered
from tuner.search.informed.advisor import Advisor
from tuner.search.space import Space
from tuner.storage.definition import StoredStudy
from tuner.study.experiments.study import Study
from tuner.study.preparation.asking import defaults_of
from tuner.study.preparation.definition import users_config
from tuner.study.stored import with_earlier_levers

SHARE = "gpu-memory-utilization"
PREFILL = "compilation-config.max_prefill_cudagraph_capture_tokens"
HELP = """\
  --enable-prefix-caching, --disable-prefix-caching
                        Whether to. (default: None)
  --gpu-memory-utilization GPU_MEMORY_UTILIZATION
                        The share, which was 0.5 (default: 0.5) once.
                        (default:
                        0.85)
"""


@pytest.mark.parametrize(
    ("version", "device", "release", "share", "block", "tokens"),
    [
        ("0.8.5+das.opt1", "H100", "0.10.2", 0.9, 16, 8192),
        ("0.33.0", "L40S", "0.32.0", 0.92, 16, 2048),
        ("0.34.1.dev3", "H200", "0.34.0", 1.0, 64, 8192),
        ("", "B200", "0.36.0", 1.0, 64, 16384),
        ("0.36.0", "910B", "0.36.0", 0.92, 128, 2048),
    ],
)
def test_a_release_holds_until_the_next(version, device, release, share, block, tokens):
    found = remembered(version, imagined(device))
    values = [found.of(name) for name in (SHARE, "block-size", "max-num-batched-tokens")]
    assert (found.release, *values, found.is_outdated) == (release, share, block, tokens, False)


def test_a_version_that_is_newer_than_all_takes_the_newest_and_says_so(lab):
    [study] = tuner.plan({"model": str(lab.model), "engine": {"install": ["vllm==0.99.0"]}}, device="H100")
    assert (study["defaults"]["source"], study["defaults"]["values"][SHARE]) == ("remembered", 1.0)
    assert any("the newest that is known. 0.99.0 may differ" in note for note in study["notes"])


def test_the_help_outranks_what_is_remembered():
    build = Build(
        command=["x"], version="fork", flags=DEFAULT_ENGINE.command_line.parse_help(HELP.splitlines())
    )
    found = defaults_of(build, H100, None)
    assert (found.source, found.of(SHARE), found.of("enable-prefix-caching")) == ("help", 0.85, True)


def test_a_switch_that_is_turned_off_with_disable_is_not_lost():
    translator = Translator(DEFAULT_ENGINE, DEFAULT_ENGINE.command_line.parse_help(HELP.splitlines()))
    for typed, value in (("enable-prefix-caching", False), ("disable-prefix-caching", True)):
        meant = translator.flag(typed, value)
        assert (meant.name, meant.value) == ("enable-prefix-caching", False)
    spec = tuner.import_spec("vllm serve acme/chat --disable-prefix-caching --enable-prefill-hold")
    assert "no-enable-prefix-caching: true" in spec and "Did you mean" not in spec


def test_the_cache_takes_what_is_left_since_0_34():
    old, new = (estimate(shapes.QWEN3_32B, {}, version=version) for version in ("0.32.0", "0.36.0"))
    assert 8 < old.kv_gib < 10 and old.warnings
    assert 13.5 < new.kv_gib < 15 and (new.fits, new.warnings) == (True, [])
    by_estimate = estimate(shapes.QWEN3_32B, {"enable-extensible-kv-cache": False}, version="0.36.0")
    assert by_estimate.kv_gib == old.kv_gib
    assert estimate(shapes.QWEN3_32B, {"num-gpu-blocks-override": 1000}, version="0.36.0").kv_tokens == 64_000


def test_the_sampler_knows_that_any_share_is_less_than_the_default():
    own = {"tensor-parallel-size": 8}
    keys = {
        "engine": {"flags": own},
        "search": {"flags": {SHARE: [None, 0.85, 0.9, 0.95], "x": list(range(9))}},
    }
    study = definition(
        kind=H100, checkpoint=checkpoint(shapes.QWEN3_235B), capacity=8, version="0.36.0", **keys
    )
    found = study.engine.memory.estimate(study, study.baseline)
    logged = {"kv_cache_tokens": found.kv_tokens, "memory": {"kv_gib": found.kv_gib}}
    done = drive(Study(study, NoStore()), lambda _: Outcome(points=[point(100)], **logged), launches=1)
    forecast = Advisor(study, Space(study), []).look(done.journal.trials, seed=0)
    configs = [Config(flags=own | {SHARE: share} if share else own) for share in (None, 0.95, 0.85)]
    chance, tokens = forecast.memory.judge(configs)
    assert chance[0] > 0.99 and chance[2] < 0.01 and tokens[1] < 0.9 * tokens[0]


def test_what_a_launch_logged_outranks_what_was_said_beforehand():
    seen = Observation()
    for line in (
        "Available KV cache memory: 9.5 GiB",
        "[utils.py:487]   attention |   94 | FLASH_ATTN        | model.layers.[0-93].self_attn.attn",
        "[utils.py:487]   linear    |  188 | CutlassFP8 [w=fp8] | model.layers.[0-93].self_attn.{qkv,o}_proj",
        "[utils.py:487]   linear    |    1 | unquantized        | lm_head",
        "Memory after warmup: 15.1 GiB free, 0.2 GiB committed; 3500 KV cache blocks (13.7 GiB) fit within",
        "Disabling the extensible KV cache: the driver has no VMM.",
    ):
        DEFAULT_ENGINE.monitor.read_line(line, seen)
    assert seen.memory == {"kv_gib": 13.7}
    assert (seen.settings["attention kernels"], seen.settings["linear kernels"]) == (
        "FLASH_ATTN",
        "CutlassFP8 unquantized",
    )
    study = study_of(version="0.36.0")
    ran = works().model_copy(update={"effective": seen.settings})
    trials = drive(Study(study, NoStore()), lambda _: ran, launches=1).journal.trials
    [budget] = Advisor(study, Space(study), []).look(trials, seed=0).problem.terms.of([Config()])["budget"]
    assert budget == pytest.approx(0.92 * study.device.memory_gib)


def test_the_space_is_built_around_each_releases_defaults():
    old, new = (study_of(workload=CROWD, version=version).search.flags for version in ("0.32.0", "0.36.0"))
    assert (SHARE in old, SHARE in new) == (True, False)
    assert (old["max-cudagraph-capture-size"], PREFILL in old) == ([None, 1024, 2048], False)
    assert (new[PREFILL], "max-cudagraph-capture-size" in new) == ([None, 1024, 2048], False)
    assert 8192 not in new["max-num-batched-tokens"]
    on_b200 = study_of(device="B200", workload=CROWD, version="0.36.0").search.flags
    assert not on_b200.keys() & {PREFILL, "max-cudagraph-capture-size"}
    assert on_b200["attention-backend"] == [None, "FLASH_ATTN", "TRITON_ATTN"]


@pytest.mark.parametrize(
    ("name", "where", "elsewhere"),
    [
        ("cache-aware-admission-window", {"workload": CROWD | {"turns": 4}}, {"workload": CROWD}),
        ("block-size", {"workload": CROWD | {"turns": 4}}, {"version": "0.32.0"}),
        ("enable-prefill-hold", {"config": shapes.QWEN3_30B, "count": 8}, {"version": "0.35.0"}),
        ("enable-dbo", {"workload": CROWD, "count": 8}, {"version": "0.32.0"}),
        ("async-scheduling-depth", {"workload": FEW}, {"workload": CROWD}),
        ("pp-microbatch-min-tokens", {"config": shapes.QWEN25_72B, "count": 8}, {"config": shapes.LLAMA_8B}),
        ("prefill-schedule-interval", {"slo": {"tpot_p95_ms": 20}}, {"slo": {"itl_p99_ms": 20}}),
        ("mamba-prefill-backend", {"config": shapes.QWEN36_35B, "device": "B200"}, {"device": "H100"}),
        ("monokernel", {"config": shapes.LLAMA_8B | {"model_type": "kimi_k3"}}, {"workload": CROWD}),
    ],
)
def test_a_lever_of_0_36_is_searched_where_it_can_pay(name, where, elsewhere):
    where = {"version": "0.36.0"} | where
    assert name in study_of(**where).search.flags
    assert name not in study_of(**where | elsewhere).search.flags


@pytest.mark.parametrize(
    ("settings", "dropped"),
    [
        ({"quantization": "fp8_per_tensor", "moe-backend": "deep_gemm"}, "moe-backend"),
        ({"quantization": "fp8_per_tensor", "moe-backend": "flashinfer_cutlass"}, "moe-backend"),
        ({"quantization": "fp8_per_tensor", "linear-backend": "deep_gemm"}, "linear-backend"),
        (
            {
                "tensor-parallel-size": 8,
                "decode-context-parallel-size": 2,
                "attention-backend": "TRITON_ATTN",
            },
            "attention-backend",
        ),
        ({"data-parallel-size": 8, "api-server-count": 4}, "api-server-count"),
        ({"enable-prefill-hold": True}, "enable-prefill-hold"),
    ],
)
def test_a_pair_that_is_known_to_fail_or_do_nothing_is_never_made(settings, dropped):
    study = study_of(shapes.QWEN3_235B, count=8, workload=CROWD, allow_lossy=True, version="0.36.0")
    assert all(value in study.search.flags[name] for name, value in settings.items())
    assert Space(study).config(settings).flags.keys() == settings.keys() - {dropped}


@pytest.mark.parametrize("sampler", ["informed", "tpe"])
def test_a_retune_names_the_new_default_and_first_drops_the_flag_that_holds_it_back(sampler):
    keys = {"kind": H100, "sampler": sampler, "search": {"flags": {SHARE: [0.9], "x": [None, 1, 2]}}}
    old = drive(
        Study(definition(version="0.32.0", **keys), NoStore()),
        lambda flags: works(100 + 50 * (SHARE in flags) - flags.get("x", 0)),
    )
    result, now = result_so_far(old), definition(version="0.36.0", **keys)
    assert result.best.flags == {SHARE: 0.9}
    since = changed_defaults(result, now, None)
    assert {"what": SHARE, "old": "0.92", "new": "1.0"} in since.model_dump()["changes"]
    assert {"what": "numa-bind", "old": "false", "new": "unset"} in since.model_dump()["changes"]
    assert not changed_defaults(result, definition(version="unknown-7faadece", **keys), None).changes
    spec = load_spec(now.spec)
    successor, prior = successor_of(result, {}, result.best, spec, now, result.best.config, spec.budget)
    done = drive(Study(successor, NoStore(), [prior]), lambda _: works(), launches=2)
    assert [each.config.flags for each in done.journal.trials] == [{SHARE: 0.9}, {}]


def test_a_measured_value_stays_in_a_default_space_that_no_longer_offers_it():
    now = study_of(workload=CROWD, version="0.36.0")
    then = study_of(workload=CROWD, version="0.36.0", defaults=remembered("0.32.0", now.device))
    config = Config(flags={SHARE: 0.95, "max-num-batched-tokens": 8192})
    then.search.flags["max-num-batched-tokens"].append(8192)
    study = Study(then, NoStore())
    study.journal.finish(study.journal.add("search", config), works())
    study.journal.finish(
        study.journal.add("search", Config(flags={SHARE: 0.85})),
        Outcome(failure=Failure(kind="unknown", cause="")),
    )
    stored = [StoredStudy(then, None, study.journal.launches)]
    assert not Space(now).contains(config)
    resumed = with_earlier_levers(now, stored)
    assert Space(resumed).contains(config) and resumed.search.flags[SHARE] == [None, 0.95]


@pytest.mark.parametrize(
    ("version", "flags", "binds"),
    [("0.36.0", {}, True), ("0.36.0", {"numa-bind": False}, False), ("0.32.0", {}, False)],
)
def test_a_trial_leaves_numa_to_a_vllm_that_binds_by_itself(version, flags, binds):
    study = study_of(version=version)
    assert study.engine.space.binds_numa_nodes(study, Config(flags=flags)) == binds


def test_development_mode_reaches_no_trial_and_no_export():
    mode = {"VLLM_SERVER_DEV_MODE": "1"}
    assert users_config(load_spec({"model": "m"}), mode, {}).env == {}
    study = definition(engine={"env": mode}, search={})
    result = result_so_far(drive(Study(study, NoStore()), lambda _: works()))
    assert study.baseline.env == {} and "is left out of trials and exports" in result.warnings[0]
    # As an earlier release stored it.
    assert ServedConfig(result, Config(env=mode)).config.env == {}


def test_a_share_that_leaves_room_for_others_is_never_taken_away():
    for version in ("0.32.0", "0.36.0"):
        study = study_of(version=version, engine={"flags": {SHARE: 0.4}})
        assert SHARE not in study.search.flags and not study.engine.space.to_drop(study, study.baseline)


def test_a_default_that_the_baseline_has_shifted_is_no_repeat():
    study = study_of(workload=CROWD, version="0.36.0", engine={"flags": {"performance-mode": "throughput"}})
    assert 8192 in study.search.flags["max-num-batched-tokens"]


@pytest.fixture
def planned(tmp_path):
    def plan(**engine):
        (tmp_path / "config.json").write_text(json.dumps(shapes.QWEN3_32B))
        return tuner.plan({"model": str(tmp_path), "engine": engine}, device="H100")[0]

    return plan


@pytest.mark.parametrize(
    ("requirement", "release"),
    [
        ("vllm[audio]==0.29.0", "0.28.0"),
        ("vllm~=0.32.0", "0.32.0"),
        ("vllm>=0.20,<0.34", "0.32.0"),
        ("vllm>=0.20", "0.36.0"),
    ],
)
def test_a_plan_is_for_the_newest_release_that_a_requirement_allows(planned, requirement, release):
    assert planned(install=[requirement])["defaults"]["release"] == release


def test_a_plan_for_a_pinned_release_knows_which_flags_it_lacks(planned):
    study = planned(install=["vllm==0.36.0"], flags={"swap-space": 4, "mamba-cache-mode": "align"})
    assert "swap-space" not in study["searched"]["flags"] and not study["fixed"]["flags"]
    assert sum("is left out, since this build lacks it" in each for each in study["warnings"]) == 2
    older = planned(install=["vllm==0.32.0"], flags={"async-scheduling-depth": 3})
    assert any("vllm 0.32.0 has no flag --async-scheduling-depth" in each for each in older["warnings"])


def test_a_plan_counts_a_size_behind_a_reference_and_the_search_leaves_it(planned, monkeypatch):
    monkeypatch.setenv("SHARE", "0.6")
    study = planned(flags={SHARE: "${SHARE}"})
    assert study["fits"] is False and SHARE not in study["searched"]["flags"]
    assert "Raise that, or use more devices" in study["warnings"][0]


def test_a_suggestion_keeps_the_meaning_of_a_switch(planned):
    said = " ".join(planned(flags={"disable-async-scheduling": True})["warnings"])
    assert "Did you mean 'async-scheduling: false'?" in said
