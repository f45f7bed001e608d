"""The newest wheel of vLLM's makers, as if on H100s and B200s. These tests fail when vLLM moves.

$TUNER_TEST_SPECS may name a folder of more cases, each a folder with a spec.yaml beside a config.json.
"""

import json
import os
import random
from contextlib import closing
from pathlib import Path

import pytest

from scripts.remember_vllm import defaults_on
from tests.support import shapes
from tests.support.dummy_model import QWEN3_8B
from tests.support.imagined_cards import ImaginedHost, environment_with, install
from tests.support.levers import CROWD
from tests.support.studies import NoStore, drive, works
from tuner.core.config import Config
from tuner.core.json_keys import nested
from tuner.engines.command import argument_groups
from tuner.engines.specs import load_spec
from tuner.engines.vllm.resolver import RELEASES, on_card
from tuner.search.screen import are_twins
from tuner.study.experiments.study import Study

pytestmark = [pytest.mark.real, pytest.mark.long]
MOE = shapes.QWEN3_235B_FOR_VLLM
OWN = {
    "dense": (QWEN3_8B, {"workload": CROWD | {"turns": 4}, "slo": {"tpot_p95_ms": 50}}),
    "experts": (MOE, {"workload": CROWD, "engine": {"flags": {"tensor-parallel-size": 8}}}),
}
MORE = (
    sorted(Path(os.environ["TUNER_TEST_SPECS"]).glob("*/spec.yaml"))
    if "TUNER_TEST_SPECS" in os.environ
    else []
)
TRIALS = 6


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    return install("vllm", tmp_path_factory.mktemp("newest") / "engine")


@pytest.fixture(scope="module", params=["H100", "B200"])
def host(request, program, tmp_path_factory):
    with closing(ImaginedHost(program, request.param, tmp_path_factory.mktemp(request.param))) as made:
        yield made


def test_what_is_remembered_is_what_it_says(host):
    version = host.build.version
    refresh = f"vLLM has moved. Run `python -m scripts.remember_vllm {version}`, and read what changed."
    assert (RELEASES / f"{version}.json").exists(), refresh
    assert defaults_on(host) == on_card(version, host.card), refresh


@pytest.mark.parametrize("case", [*OWN, *MORE], ids=lambda case: case if case in OWN else case.parent.name)
def test_it_takes_every_value_of_a_default_space_and_every_config_that_is_proposed(host, case, tmp_path):
    if case in OWN:
        config, keys = OWN[case]
        (tmp_path / "config.json").write_text(json.dumps(config))
        case = {"model": str(tmp_path), "allow_lossy": True, **keys}
    study, answers = host.study(load_spec(case, {"confirm": False, "budget": {"trials": TRIALS}}))
    mend = "Mend the lever in tuner/engines/vllm/levers/."
    assert study.defaults.source == "engine", study.defaults.why_no_answer
    if case in MORE and (why := answers.reply(study.baseline).refusal):
        pytest.skip(f"it is for another vendor's build: {why}")
    values = [nested({name: value}) for name, choices in study.search.flags.items() for value in choices]
    settings = [words for each in values for words in argument_groups("vllm", each)]
    assert [
        (words, why) for words, why in zip(settings, answers.refusals(settings), strict=True) if why
    ] == [], mend

    noise = random.Random(0)
    study = study.model_copy(update={"gate": None})
    done = drive(Study(study, NoStore(), answers=answers), lambda _: works(noise.uniform(90, 110)))
    baseline, *proposed = (each.config for each in done.journal.trials)
    print(*(f"skipped {each.config.settings}: {each.reason}" for each in done.journal.skipped), sep="\n")
    print("kernels:", answers.kernels(baseline))
    assert proposed and answers.refusal(baseline) is None
    # The levers' own rules keep the space clean, since they are all that there is where no engine answers.
    assert [each.refusal for each in done.journal.skipped if each.refusal] == [], mend
    for number, config in enumerate(proposed):
        assert answers.refusal(config) is None
        assert answers.resolution(config) or config.env != baseline.env, answers.reply(config).error
        assert not any(are_twins(config, other, answers) for other in (baseline, *proposed[:number]))


@pytest.fixture
def answers(host, tmp_path):
    (tmp_path / "config.json").write_text(json.dumps(MOE))
    return host.study(load_spec({"model": str(tmp_path), "search": {}}))[1]


def config(**flags):
    return Config(
        flags={"tensor-parallel-size": 8} | {name.replace("_", "-"): v for name, v in flags.items()}
    )


def test_it_says_which_pairs_fail_and_which_do_nothing(answers):
    assert answers.refusal(config()) is None
    assert "must be greater than or equal to" in answers.refusal(
        config(max_num_batched_tokens=16, max_num_seqs=64)
    )
    usual = answers.resolution(config()).settings["max-num-batched-tokens"]
    assert are_twins(config(), config(max_num_batched_tokens=usual), answers)
    assert not are_twins(config(), config(max_num_batched_tokens=usual // 2), answers)
    assert not are_twins(config(), config(api_server_count=2), answers)
    assert not are_twins(config(), config(attention_backend="TRITON_ATTN"), answers)
    keys = [
        answers.resolution(each).compile_key
        for each in (config(), config(gpu_memory_utilization=0.9), config(max_num_seqs=8))
    ]
    assert keys[0] == keys[1] != keys[2]


def test_it_says_which_kernels_fail_unless_that_depends_on_the_network(host, answers):
    without_dcp = config(decode_context_parallel_size=2, attention_backend="TRITON_ATTN")
    if host.card == "B200":  # vLLM first asks whether it can download FlashInfer's kernels
        assert answers.kernels(config()) is None
        assert answers.refusal(without_dcp) is None
        return
    assert "DCP not supported" in answers.refusal(without_dcp)
    assert answers.refusal(config(quantization="fp8_per_tensor", moe_backend="deep_gemm"))
    usual = answers.kernels(config())["attention-backend"]
    assert are_twins(config(), config(attention_backend=usual), answers)


def test_a_plan_follows_a_default_that_is_edited_in_the_installed_copy(program, lab):
    (lab.model / "config.json").write_text(json.dumps(QWEN3_8B))
    (lab.model / "model.safetensors").unlink()
    lab.env |= environment_with("H100", program, lab.folder / "cards")

    def planned():
        spec = lab.folder / "job.yaml"
        spec.write_text(json.dumps({"model": str(lab.model), "workload": CROWD}))
        [study] = json.loads(lab.tuner("plan", spec, "--json").stdout)["studies"]
        return study["kv_gib"], study["searched"]["flags"].get("gpu-memory-utilization")

    whole, searched = planned()
    assert searched is None
    [source] = program.parents[1].glob("lib/*/site-packages/vllm/config/cache.py")
    text = source.read_text()
    source.unlink()  # it is a link into uv's cache
    source.write_text(f"{text}\nCacheConfig.resolved_gpu_memory_utilization = property(lambda _: 0.85)\n")
    try:
        smaller, searched = planned()
    finally:
        source.write_text(text)
    assert searched == [None, 0.9, 0.95] and smaller == pytest.approx(whole - 0.15 * 79.6 + 1, abs=0.2)
