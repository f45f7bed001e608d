"""The whole command, on real Ray and the stand-in server."""

import json
import os
import pty
import subprocess
import sys

import pytest
import yaml
from optuna.trial import TrialState

import tuner
from tests.support.dashboard import dashboard_trials
from tests.support.lab import STAND_IN, Lab, make_model, wait_until

SECRETS = ("sk-literal-key", "hf_referenced_token")


@pytest.fixture(scope="module")
def tuned(tmp_path_factory):
    lab = Lab(tmp_path_factory.mktemp("tuned")).on_ray()
    lab.env |= {"MY_HF": SECRETS[1], "VLLM_FROM_SHELL": "1", "RAY_ADDRESS": "127.0.0.1:1"}
    lab.env.pop("OMP_NUM_THREADS", None)
    flags = {"max-num-seqs": 1, "oom-above": 50, "token-ms": 20, "port": 9000, "host": "0.0.0.0"}
    spec = lab.spec(
        flags=flags | {"api-key": SECRETS[0], "note": "$(touch pwned); x", "children": "some"},
        engine={"env": {"HF_TOKEN": "${MY_HF}"}},
        search={"max_num_seqs": [1, 2, 4, 64]},
    )
    lab.ran = lab.tuner("run", spec)
    return lab


@pytest.mark.xdist_group("tuned")
class TestAFinishedStudy:
    def test_finds_the_best_config_and_ends_with_the_space(self, tuned):
        result = tuned.result()
        assert sorted(int(launch["flags"]["max-num-seqs"]) for launch in tuned.notes()) == [1, 2, 4, 64]
        assert (result["format"], result["verdict"], result["stop"]["reason"]) == (
            2,
            "unconfirmed",
            "exhausted",
        )
        assert (result["best"]["flags"]["max-num-seqs"], result["best"]["concurrency"]) == (4, 4)
        assert result["best"] in result["front"]
        assert result["gain"]["ratio"] > 2

    def test_prunes_the_oom_in_optuna(self, tuned):
        [study] = tuned.optuna_studies()
        [pruned] = study.get_trials(states=[TrialState.PRUNED])
        assert pruned.params == {"max-num-seqs": 64}
        assert pruned.user_attrs["failure"]["cause"].startswith("torch.OutOfMemoryError")

    def test_opens_in_optuna_dashboard(self, tuned):
        states = dashboard_trials(f"sqlite:///{tuned.folder}/trials/job/study.db")
        assert sorted(states) == ["Complete"] * 3 + ["Pruned"]

    def test_shows_progress_and_the_answer(self, tuned):
        assert all(words in tuned.ran.stderr for words in ("trial 0: measuring", "best so far", "left"))
        assert "\x1b" not in tuned.ran.stderr
        assert all(words in tuned.ran.stdout for words in ("Verdict:", "x on throughput", "serve.sh"))
        assert "The front" in tuned.tuner("status").stdout

    def test_launches_on_loopback_in_the_users_own_environment(self, tuned):
        launch = tuned.notes()[0]
        env = launch["env"]
        assert (launch["flags"]["host"], launch["flags"]["note"]) == ("127.0.0.1", "$(touch pwned); x")
        assert (env["HOME"], env["HF_HUB_OFFLINE"], env["HF_TOKEN"]) == (os.environ["HOME"], "1", SECRETS[1])
        assert not [name for name in env if name.startswith("RAY_") or name == "OMP_NUM_THREADS"]
        assert launch["nice"] <= os.nice(0)

    def test_exports_the_users_port_and_the_shells_variables(self, tuned):
        best = yaml.safe_load((tuned.reports() / "best.yaml").read_text())
        assert (best["host"], best["port"], best["max-num-seqs"]) == ("0.0.0.0", 9000, 4)
        assert "  VLLM_FROM_SHELL=1" in (tuned.reports() / "serve.sh").read_text()

    def test_writes_no_secret(self, tuned):
        files = [p for name in ("trials", "reports") for p in (tuned.folder / name).rglob("*") if p.is_file()]
        written = (
            b"".join(path.read_bytes() for path in files) + (tuned.ran.stdout + tuned.ran.stderr).encode()
        )
        assert b"non-default args" in written
        assert not [secret for secret in SECRETS if secret.encode() in written]

    def test_leaves_no_process(self, tuned):
        wait_until(lambda: not tuned.processes(), 15)

    def test_is_read_and_exported_again_by_the_api(self, tuned):
        before = (tuned.reports() / "best.yaml").read_text()
        (tuned.reports() / "best.yaml").unlink()
        [result] = tuner.export("job", out=tuned.folder)
        assert (tuned.reports() / "best.yaml").read_text() == before
        assert result.model_dump(mode="json") == tuned.result()
        with pytest.raises(tuner.BadInput, match="There are: job"):
            tuner.status("jbo", out=tuned.folder)


def test_studies_that_cannot_work_stop_early_and_do_not_stop_the_others(lab):
    space = {"a": [1, 2, 3], "b": [1, 2, 3]}
    specs = [
        lab.spec("library", flags={"behave": "no-library"}, search=space),
        lab.spec("kernel", flags={"behave": "unsupported"}, search=space),
        lab.spec(
            "models", model=[str(lab.folder / "absent"), str(lab.model), str(make_model(lab.folder / "b"))]
        ),
        lab.spec("rescue", flags={"max-num-seqs": 64, "oom-above": 8}, search={"max-num-seqs": [8, 32]}),
        lab.spec("port", flags={"behave": "port-taken-once"}),
    ]
    out = lab.tuner("run", *specs, expect=3).stdout
    assert (lab.states("library"), lab.states("kernel")) == (["pruned"], ["pruned"] * 3)
    assert lab.states("port") == ["fail", "complete"]
    assert lab.result("rescue")["verdict"] == "rescued"
    assert sorted(path.name for path in (lab.folder / "reports/models").iterdir()) == ["b--cpu", "tiny--cpu"]
    assert "absent can't be read" in out
    command = lab.result("library")["reproduce"]
    assert out.strip().startswith("7 results: 3 nothing works, 3 keep the baseline, 1 rescued")
    assert command in lab.tuner("status", "library").stdout
    again = subprocess.run(command, shell=True, env=lab.env, capture_output=True, text=True)
    assert "libcudart.so.12" in again.stdout


def test_a_larger_budget_continues_and_a_new_engine_starts_afresh(lab):
    spec = lab.spec(search={"a": [1, 2, 3, 4]}, budget={"trials": 2})
    lab.tuner("run", spec)
    lab.tuner("run", spec, "--trials", "3")
    old = lab.result()
    assert len(lab.notes()) == len(old["trials"]) == 3
    (lab.folder / "version").write_text("0.2.0")
    assert "a change in the engine's build" in lab.tuner("run", spec, "--trials", "1", expect=5).stderr
    assert (lab.result()["engine"]["version"], lab.states()) == ("0.2.0", ["complete"])
    assert json.loads((lab.reports() / old["fingerprint"] / "result.json").read_text()) == old
    assert sorted(len(study.trials) for study in lab.optuna_studies()) == [1, 3]


def test_a_model_alone_is_enough_and_a_terminal_gets_a_live_view(lab):
    program = lab.folder / "vllm"
    program.write_text(f'#!/bin/sh\nexec {" ".join(STAND_IN[:-1])} "$@"\n')
    program.chmod(0o755)
    lab.env |= {"PATH": f"{lab.folder}:{lab.env['PATH']}", "TERM": "xterm", "CUDA_VISIBLE_DEVICES": ""}
    screen, terminal = pty.openpty()
    shown = []

    def watch():
        with open(screen, "rb", buffering=0) as file, pytest.raises(OSError, match="Input/output"):
            while True:
                shown.append(file.read(4096))

    quick = ["--set", "workload.duration=1.2s", "--set", "workload.concurrency=2", "--set", "confirm=no"]
    run = lab.fork("run", "--model", lab.model, "--trials", "2", *quick, stderr=terminal)
    os.close(terminal)
    watch()  # until the run closes the terminal
    assert run.wait() == 0
    assert lab.notes()[1]["env"]["VLLM_CPU_NUM_OF_RESERVED_CPU"] == "0"
    assert b"\x1b[36m  trial 1: measuring 2 users" in b"".join(shown)


def test_a_gain_is_confirmed_in_turns_and_what_dies_or_babbles_is_dropped(lab):
    (lab.folder / "own.jsonl").write_text(
        "".join(json.dumps({"prompt": f"say {n}"}) + "\n" for n in range(99))
    )
    workload = {"prompts": "own.jsonl", "output_tokens": 4, "concurrency": 2, "duration": 0.5}
    slow = {"token-ms": 150, "max-model-len": 300}
    specs = [
        lab.spec(
            flags=slow,
            search={"token-ms": [8], "kv-cache-dtype": [None, "broken"]},
            budget={"explain": 0},
            workload=workload,
            confirm=True,
        ),
        lab.spec(
            "frail",
            flags=slow,
            search={"token-ms": [8], "oom-beyond": [100]},
            budget={"explain": 0},
            workload=workload,
            confirm=True,
        ),
    ]
    out = lab.tuner("run", *specs).stdout
    result = lab.result()
    turns = [launch["confirms"] for launch in result["confirmations"]]
    assert turns == [0, result["best"]["trial"]] * (len(turns) // 2) != []
    assert (result["verdict"], result["best"]["confirmed"]) == ("improved", True)
    assert 1 < result["gain"]["interval"][0] < result["gain"]["ratio"]
    assert [trial["failure"]["kind"] for trial in result["trials"] if trial["failure"]] == ["bad_output"]
    assert len(lab.optuna_studies()[0].trials) == 3
    assert f"{result['gain']['ratio']:.2f}x" in out
    assert "launches each" in (lab.reports() / "best.yaml").read_text()
    assert lab.result("frail")["verdict"] == "keep_baseline"
    dropped = "Trial 1 was dropped: launched again, it failed with out_of_memory"
    assert (dropped in out, dropped in lab.tuner("status").stdout) == (False, True)


@pytest.mark.slow
def test_the_python_api_runs_twice_and_leaves_the_process_as_it_was(lab):
    script = (
        "import os, ray, tuner; before = dict(os.environ)\n"
        "for trials in (1, 2):\n"
        "    [result] = tuner.run(tuner.load_spec('job.yaml', {'budget.trials': trials}))\n"
        "print(len(result.trials), result.exit_status, os.environ['HOME'] == before['HOME'])"
    )
    lab.on_ray().spec(search={"a": [1, 2]})
    assert lab.tuner("-c", script, command=[sys.executable]).stdout == "2 0 True\n"


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["run"], "give a spec or --model"),
        (["run", "smolm2-cpu"], "Did you mean 'smollm2-cpu'"),
        (["run", "job.yaml", "--time", "soon"], "on the command line: budget.time"),
        (["run", "--model", "acme/chat"], "no `vllm` on PATH"),
        (["run", "job.yaml", "--set", "engine.env.A=${UNSET_NAME}"], "UNSET_NAME}, which is not set"),
        (["run", "job.yaml", "--storage", "mysql://me:pw@host/db"], "expected postgresql://"),
        (["run", "job.yaml", "--out", "job.yaml"], "can't write to"),
        (["run", "job.yaml", "--max-model-len", "4"], "--set engine.flags.max-model-len=VALUE"),
        (["run", "job.yml"], "Did you mean 'job.yaml'"),
        (["status"], "no studies"),
    ],
)
def test_bad_input_exits_2_before_anything_launches(lab, arguments, words):
    lab.spec()
    lab.env["PATH"] = "/nowhere"
    assert words in lab.tuner(*arguments, expect=2).stderr
    assert not lab.notes()


def test_help_imports_nothing_heavy():
    script = "import sys, tuner.__main__; print({'ray', 'optuna', 'httpx'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
