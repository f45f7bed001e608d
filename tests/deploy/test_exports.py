import csv
import json
import subprocess
import sys

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tests.support.into import measured
from tests.support.studies import definition, fails, judged, works
from tuner.core.launch import Launch
from tuner.deploy.exports.served import best_yaml, serve_alike
from tuner.engines.build import Build
from tuner.engines.scripts import shell_word
from tuner.report.study_files import write_exports

ECHO = "import json, os, sys; print(json.dumps([sys.argv[1:], os.environ.get('NOTE')]))"


def export(folder, *outcomes, **keys):
    study = definition(**keys).model_copy(
        update={"build": Build(command=[sys.executable, "-c", ECHO], version="1")}
    )
    launches = [
        Launch(number=n, purpose="baseline", config=study.baseline, started_at=0, outcome=outcome)
        for n, outcome in enumerate(outcomes)
    ]
    write_exports(folder, judged(study, launches, None))
    return study


def test_best_yaml_is_what_vllm_reads_on_every_version(tmp_path):
    flags = {
        "host": "0.0.0.0",
        "port": 9000,
        "enable-prefix-caching": False,
        "enforce-eager": False,
        "served-model-name": "no",
        "hf-overrides": {"a": None},
        "cc.use_inductor": False,
    }
    export(tmp_path, works(123), engine={"flags": flags, "env": {"A": "two\nlines"}})
    text = (tmp_path / "best.yaml").read_text()
    assert yaml.safe_load(text) == {
        "model": "acme/chat",
        "revision": "abc",
        "host": "0.0.0.0",
        "port": 9000,
        "no-enable-prefix-caching": True,
        "served-model-name": "no",
        "hf-overrides": '{"a": null}',
        "compilation-config.use_inductor": "false",
    }
    assert all(words in text for words in ("123 tok/s", "at 1 user", "vllm 1", "export A="))


def test_serve_sh_hands_over_every_value_untouched(tmp_path):
    nasty = "a b'; touch pwned; $(touch pwned) `touch pwned` \"\n*"
    export(
        tmp_path,
        works(),
        engine={
            "flags": {"x": nasty, "y": "-z", "api-key": "sk-1"},
            "env": {"NOTE": nasty},
            "harmless": ["x", "y", "NOTE"],
        },
    )
    assert "sk-1" not in "".join(path.read_text() for path in tmp_path.iterdir())
    run = {"cwd": tmp_path, "capture_output": True, "text": True}
    served = subprocess.run(["./serve.sh", "--port", "1"], env={"VLLM_API_KEY": "k 2"}, **run)
    words = ["acme/chat", "--x", nasty, "--y=-z", "--api-key", "k 2", "--revision", "abc", "--port", "1"]
    assert json.loads(served.stdout) == [words, nasty]
    assert not (tmp_path / "pwned").exists()
    refused = subprocess.run(["./serve.sh"], env={}, **run)
    assert refused.returncode != 0
    assert "VLLM_API_KEY" in refused.stderr


@given(st.lists(st.text(st.characters(codec="utf-8", exclude_characters="\0{")), min_size=1, max_size=5))
def test_any_text_survives_the_shell(texts):
    script = "printf '%s\\0' " + " ".join(map(shell_word, texts))
    assert subprocess.check_output(["sh", "-c", script]).decode().split("\0")[:-1] == texts


def test_a_superseded_study_moves_to_a_folder_of_its_own(tmp_path):
    old = export(tmp_path, works(1))
    export(tmp_path, fails("out_of_memory"), workload={"input_tokens": 5})
    assert (tmp_path / old.fingerprint / "best.yaml").exists()
    assert not (tmp_path / "best.yaml").exists()
    assert json.loads((tmp_path / "result.json").read_text())["verdict"] == "nothing_works"


def test_the_table_has_a_row_per_point_or_failure(tmp_path):
    export(tmp_path, works(7), fails("unknown", '=1+1, "x"'), engine={"flags": {"max-num-seqs": 8}})
    with (tmp_path / "trials.csv").open() as file:
        good, bad = csv.DictReader(file)
    assert (float(good["throughput"]), good["on_front"], good["flags.max-num-seqs"]) == (
        pytest.approx(7),
        "True",
        "8",
    )
    assert (bad["state"], bad["failure_cause"]) == ("pruned", '\'=1+1, "x"')


def test_serve_sh_reads_each_reference_before_it_sets_any_variable(tmp_path, monkeypatch):
    monkeypatch.setenv("NOTE", "x")
    monkeypatch.setenv("OTHER", "y")
    export(tmp_path, works(), engine={"flags": {"api-key": "$NOTE"}, "env": {"NOTE": "${OTHER}"}})
    served = subprocess.check_output([tmp_path / "serve.sh"], env={"NOTE": "flag", "OTHER": "variable"})
    assert json.loads(served) == [["acme/chat", "--api-key", "flag", "--revision", "abc"], "variable"]


def test_two_best_yamls_are_alike_by_their_settings_and_not_by_their_comments():
    def alike(flags, env, edit=lambda text: text):
        old, new = measured({"seed": 1}, {"VLLM_A": "1"}), measured(flags, env)
        one, other = best_yaml(old, old.best, ["Old figures."]), best_yaml(new, new.best, ["New figures."])
        return serve_alike(edit(one).encode(), old, other.encode(), new)

    assert alike({"seed": 1}, {"VLLM_A": "1"})
    assert alike({"seed": 1}, {"VLLM_A": "1"}, lambda text: yaml.safe_dump(yaml.safe_load(text)))
    assert not alike({"seed": 1}, {"VLLM_A": "2"})
    assert not alike({"seed": 2}, {"VLLM_A": "1"})
    assert not alike({"seed": 1, "tokenizer": "${SECRET}"}, {"VLLM_A": "1"})
    assert not alike({"seed": 1}, {"VLLM_A": "1"}, lambda text: text.replace("seed: 1", "seed: 3"))
