"""The quality gate on a real llama-server, and n-gram speculation on real vLLM."""

import subprocess
from pathlib import Path

import pytest
import yaml

from tests.support.real_vllm import FLAGS, MODEL, tuned
from tests.support.traffic import write_lines

pytestmark = [pytest.mark.real, pytest.mark.long]
PAIRS = """France:Paris Italy:Rome Spain:Madrid Japan:Tokyo Egypt:Cairo Peru:Lima Greece:Athens Cuba:Havana
Kenya:Nairobi Norway:Oslo Poland:Warsaw Austria:Vienna Ireland:Dublin Portugal:Lisbon Iran:Tehran
Finland:Helsinki Hungary:Budapest Thailand:Bangkok Chile:Santiago Sweden:Stockholm"""
CAPITALS = dict(pair.split(":") for pair in PAIRS.split())
QUESTIONS = [
    *({"prompt": f"The capital of {name} is", "answer": city} for name, city in CAPITALS.items()),
    *({"prompt": f"{city} is the capital of", "answer": name} for name, city in CAPITALS.items()),
    *({"prompt": f"1 + 1 = 2\n{a} + {b} =", "answer": a + b} for a in range(2, 7) for b in range(2, 8)),
]


@pytest.mark.parametrize("has_file", [False, True])
def test_the_gate_passes_8_bits_and_refuses_2(lab, llama, has_file):
    server, whole, eight_bits = llama
    two_bits = str(lab.folder / "smol-Q2_K.gguf")
    quantize = [Path(server).with_name("llama-quantize"), whole, two_bits, "Q2_K"]
    subprocess.run(quantize, check=True, capture_output=True)
    questions = [each | {"stop": ["\n"]} for each in QUESTIONS]
    spec = {
        "model": whole,
        "engine": {"command": [server], "flags": {"ctx-size": 2048}},
        "search": {"model": [eight_bits, two_bits]},
        "workload": {"input_tokens": 8, "output_tokens": 8, "concurrency": 1, "duration": "2s"},
        # One of these 70 questions is 1.4%, which is over the default max_drop.
        "quality": {"file": write_lines(lab.folder / "q.jsonl", questions), "max_tokens": 3, "max_drop": 0.05}
        if has_file
        else {},
        "confirm": False,
    }
    (lab.folder / "job.yaml").write_text(yaml.safe_dump(spec))
    print(lab.tuner("run", "job.yaml").stdout)
    trials = {trial["flags"].get("model"): trial for trial in lab.result()["trials"]}
    assert (trials[eight_bits]["state"], trials[eight_bits]["quality"][0]["passed"]) == ("complete", True)
    assert (trials[two_bits]["failure"]["kind"], bool(trials[two_bits]["points"])) == ("low_quality", True)


def test_ngram_speculation_is_searched_on_prompts_that_repeat(lab, vllm):
    def ledger(number):
        entries = " ".join(f"Box {n} holds {n + number} apples and is on the top shelf." for n in range(1, 5))
        return f"{entries}\n{entries}\nBox 1 holds"

    prompts = write_lines(
        lab.folder / "own.jsonl", [{"prompt": ledger(n), "output_tokens": 48} for n in range(20)]
    )
    limits = ["max-num-seqs", "max-num-batched-tokens", "block-size", "enable-prefix-caching"]
    pins = [*FLAGS, *limits, "VLLM_CPU_NUM_OF_RESERVED_CPU", "VLLM_ENABLE_V1_MULTIPROCESSING"]
    result = tuned(lab, MODEL, FLAGS, {"prompts": prompts, "concurrency": 1, "duration": "12s"}, pin=pins)
    baseline, *others = result["trials"]
    assert {trial["flags"]["speculative-config"]["num_speculative_tokens"] for trial in others} == {2, 5}
    assert baseline["points"][0]["acceptance_rate"] is None
    assert all(
        trial["points"][0]["acceptance_rate"] > 0.5 and trial["quality"][0]["passed"] for trial in others
    )
