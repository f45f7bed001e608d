"""A `Spec` that a program constructs itself is used as if it had been loaded."""

import json
import sys

import pytest

import tuner
from tuner.engines.specs import as_loaded

SECRET = "hf_literal_secret"


@pytest.mark.parametrize(
    "keys",
    [
        {"engine": {"flags": {"tp": 2, "max_num_seqs": "1K", "no-enable-prefix-caching": "yes"}}},
        {
            "engine": {
                "flags": {"revision": "012e345", "served-model-name": "007", "chat-template": "{{ x }}"}
            }
        },
        {"engine": {"flags": {"api-key": SECRET}, "env": {"HF_TOKEN": SECRET}, "pin": ["tp"]}},
        {"engine": {"command": "llama-server", "flags": {"c": 4096}}},
        {"search": {"flags": {"tp": {"low": 1, "high": "2"}, "revision": ["012e345", "main"]}}},
        {"search": {"try": [{"flags": {"tp": 2, "revision": "012e345", "dtype": None}}]}},
        {"workload": "chat", "slo": {"ttft_p95_ms": "2s"}, "prefer": "context", "budget": {"time": "8h"}},
    ],
)
def test_it_means_what_a_loaded_one_does(keys):
    constructed = as_loaded(tuner.Spec(model="acme/chat", **keys))
    loaded = tuner.load_spec({"model": "acme/chat", **keys})
    assert constructed.model_dump() == loaded.model_dump()
    assert constructed.origin.literals == loaded.origin.literals


def test_its_flags_are_checked_by_its_engine():
    spec = tuner.Spec(model="acme/chat", engine={"flags": {"gpu-memory-utilization": 90}})
    with pytest.raises(tuner.BadInput, match=r"such as 0\.9"):
        tuner.plan(spec)


PROGRAM = """
import json, sys, tuner, yaml

keys = yaml.safe_load(open("job.yaml"))
spec = tuner.Spec(name="job", **keys)
planned, checked = tuner.plan(spec), tuner.doctor(spec)
[result] = tuner.run(spec)
retuned = tuner.retune(result.folder, spec=spec, check=True, stored=True, threshold=0.9)
print(json.dumps({"plan": planned, "doctor": checked, "retune": retuned.model_dump(mode="json")}))
"""


def test_it_is_planned_checked_run_and_retuned_with_its_secrets_concealed(lab):
    lab.spec(flags={"tp": 1, "token_ms": "5", "api-key": SECRET}, engine={"env": {"HF_TOKEN": SECRET}})
    said = lab.tuner("-c", PROGRAM, command=[sys.executable])
    assert json.loads(said.stdout)["doctor"]["problems"] == []
    assert lab.result()["spec"]["engine"]["flags"] == {
        "tensor-parallel-size": 1,
        "token-ms": 5,
        "api-key": "${VLLM_API_KEY}",
    }
    launches = lab.notes()
    assert len(launches) > 1
    assert {launch["flags"]["api-key"] for launch in launches} == {SECRET}
    written = [path for name in ("reports", "trials") for path in (lab.folder / name).rglob("*")]
    assert not [path for path in written if path.is_file() and SECRET.encode() in path.read_bytes()]
    assert SECRET not in said.stdout + said.stderr
