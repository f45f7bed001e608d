"""From a Compose file and its .env to a tuned Compose file: the engine gets each value, and no file does."""

import json
import random
import string

import pytest
import yaml

import tuner
from tests.support.lab import STAND_IN
from tuner import BadInput, load_spec
from tuner.api.references import referenced_values
from tuner.spec.env_files import dotenv_in

WORKLOAD = {"input_tokens": 8, "output_tokens": 4, "concurrency": 1, "duration": 0.15}
FAMILIES = ["", "VLLM_", "NCCL_", "HF_", "OTEL_", "CUDA_"]
ENDINGS = ["", "", "_URL", "_ID", "_HEADERS", "_KEYS", "_SIZE", "_ENDPOINT"]
SHAPES = [
    "{}",
    "Authorization=Bearer {}",
    "https://{}@host/1",
    "https://hooks.example/services/{}",
    "a,{}",
    "/{}",
]
URLS = [
    "http://{}@host",
    "http://me:{}@host:1",
    "http://host/v1?api_key={}",
    "http://host/{}",
    "http://host#{}",
]


class Secrets:
    def __init__(self, seed):
        self.rng, self.made = random.Random(seed), []

    def value(self, shapes=SHAPES):
        alphabet = self.rng.choice(
            [string.ascii_lowercase, string.digits, string.ascii_letters + string.digits]
        )
        self.made.append("".join(self.rng.choices(alphabet, k=self.rng.randint(14, 40))))
        return self.rng.choice(shapes).format(self.made[-1])

    def variables(self, count, families=FAMILIES):
        words = ("".join(self.rng.choices(string.ascii_uppercase, k=7)) for _ in range(count))
        return {self.rng.choice(families) + word + self.rng.choice(ENDINGS): self.value() for word in words}

    def found_in(self, content):
        return [each for each in self.made if each.encode() in content]


def as_lines(variables):
    return "".join(f"{name}={value}\n" for name, value in variables.items())


@pytest.mark.parametrize("seed", range(50))
def test_no_random_value_is_in_a_loaded_spec(tmp_path, seed):
    secrets = Secrets(seed)
    (tmp_path / ".env").write_text(as_lines(secrets.variables(10)))
    flags = {"otlp-traces-endpoint": secrets.value(URLS), "vendor-thing": secrets.value(URLS)}
    flags["kv-transfer-config"] = {"kv_role": "kv_both", "kv_connector_extra_config": secrets.variables(3)}
    engine = {"env_file": str(tmp_path / ".env"), "env": secrets.variables(10), "flags": flags}
    spec = load_spec({"model": "m", "engine": engine})
    assert not secrets.found_in(spec.model_dump_json().encode())
    assert (len(spec.engine.env), spec.engine.flags["kv-transfer-config"]["kv_role"]) == (20, "kv_both")


@pytest.mark.parametrize("seed", range(3))
def test_no_random_value_is_in_anything_written(lab, seed):
    secrets = Secrets(seed)
    key, url = secrets.value(["{}"]), secrets.value(URLS)
    in_file, in_compose = secrets.variables(8) | {"VLLM_API_KEY": key}, secrets.variables(4)
    in_spec = secrets.variables(4, ["", "OTEL_"])
    (lab.folder / ".env").write_text(as_lines(in_file | {"TRACES": f"'{url}'"}))
    command = (
        f"vllm serve {lab.model} --token-ms 30 --api-key ${{VLLM_API_KEY}} --otlp-traces-endpoint ${{TRACES}}"
    )
    chat = {"command": command, "env_file": ".env", "environment": in_compose}
    (lab.folder / "compose.yaml").write_text(
        before := yaml.safe_dump({"services": {"chat": chat}}, width=999)
    )
    imported = lab.tuner("import", "compose.yaml").stdout
    assert "_2" not in imported
    spec = yaml.safe_load(imported) | {"workload": WORKLOAD, "device": "cpu", "confirm": False}
    # This engine prints all of its variables, as some do when they crash.
    spec["engine"]["command"] = ["sh", "-c", 'case "$*" in *--port*) env;; esac; exec "$@"', "sh", *STAND_IN]
    spec["engine"]["env"] |= in_spec
    spec["search"] = {"flags": {"token-ms": [2]}}
    (lab.folder / "job.yaml").write_text(yaml.safe_dump(spec))

    done = [lab.tuner(*words) for words in (["plan", "job.yaml"], ["run", "job.yaml"], ["status", "--json"])]
    done += [lab.tuner("export", "job", "--format", form) for form in ("compose", "kubernetes", "shell")]
    launch = lab.notes()[-1]
    assert launch["env"].items() >= (in_file | in_compose | in_spec).items()
    assert launch["flags"]["api-key"] == key
    files = [
        path for name in ("reports", "trials") for path in (lab.folder / name).rglob("*") if path.is_file()
    ]
    printed = imported + "".join(each.stdout + each.stderr for each in done)
    assert {path.name for path in files} >= {"result.json", "serve.sh", "report.html", "study.db"}
    assert not secrets.found_in(printed.encode())
    assert not {path.name: found for path in files if (found := secrets.found_in(path.read_bytes()))}
    after = lab.tuner("export", "job", "--into", "compose.yaml").stdout
    assert after == before.replace("--token-ms 30", "--token-ms 2")


def test_a_retune_reads_the_file_or_else_the_environment(lab):
    (lab.folder / ".env").write_text("HOOK=first-value\nVLLM_USE_V1=1\n")
    lab.tuner("run", lab.spec(engine={"env_file": ".env"}))
    check = ("retune", lab.reports(), "--check", "--stored", "--threshold", "90%")
    (lab.folder / ".env").write_text("HOOK=second-value\nVLLM_NEW=1\n")
    said = lab.tuner(*check).stdout
    env = lab.notes()[-1]["env"]
    assert (env["HOOK"], env["VLLM_NEW"], "VLLM_USE_V1" in env) == ("second-value", "1", False)
    assert "VLLM_NEW" in said and "second-value" not in said
    (lab.folder / ".env").unlink()
    assert "${HOOK}, which is not set. Export it first, or set it in" in lab.tuner(*check, expect=2).stderr
    lab.env["HOOK"] = "third-value"
    lab.tuner(*check)
    assert lab.notes()[-1]["env"].items() >= {"HOOK": "third-value", "VLLM_USE_V1": "1"}.items()


def test_a_file_is_found_beside_its_spec_and_env_outranks_it(tmp_path):
    (tmp_path / "a.env").write_bytes("\ufeffexport A=1\r\nB='2'  # ours\r\n\r\nC=3\r\n".encode())
    (tmp_path / "b.env").write_text("C=4")
    (spec := tmp_path / "s.yaml").write_text("model: m\nengine: {env_file: [a.env, b.env], env: {A: 0}}")
    assert load_spec(spec).engine.env == {"A": "0", "B": "2", "C": "4"}


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (None, "env_file: there is no file .env"),
        ("A=1\n\nB s3cr3t\n", r"\.env, line 3: expected NAME=VALUE\.$"),
    ],
)
def test_a_missing_or_broken_file_is_refused(tmp_path, text, said):
    if text:
        (tmp_path / ".env").write_text(text)
    (spec := tmp_path / "s.yaml").write_text("model: m\nengine: {env_file: .env}")
    with pytest.raises(BadInput, match=said):
        tuner.load_spec(spec)


def test_a_scripts_secrets_are_read_from_it_by_a_run(lab):
    script = f"#!/bin/sh\nexport HOOK=hook-value\nvllm serve {lab.model} --api-key key-value --seed $SEED\n"
    (lab.folder / "start.sh").write_text(script)
    imported = lab.tuner("import", "start.sh").stdout
    assert "A run reads these from start.sh, since they may be secret: VLLM_API_KEY, HOOK." in imported
    assert "Export these before a run, since they are not written here: SEED." in imported
    (lab.folder / "job.yaml").write_text(imported)
    lab.env["SEED"] = "1"
    assignments = {"engine.command": STAND_IN, "workload": WORKLOAD, "search": {}, "confirm": False}
    lab.tuner("run", "job.yaml", *(f"--set={key}={json.dumps(value)}" for key, value in assignments.items()))
    [launch] = lab.notes()
    assert (launch["env"]["HOOK"], launch["flags"]["api-key"]) == ("hook-value", "key-value")


def test_a_files_values_are_expanded_as_compose_does(tmp_path):
    text = "BASE=/data\nHF_HOME=$BASE/hf\nA_MODE=${NOT_SET:-fast}\nB='$BASE'\nC=pa$$s$word\n"
    (tmp_path / ".env").write_text(text)
    spec = load_spec({"model": "m", "engine": {"env_file": str(tmp_path / ".env")}})
    assert (spec.engine.env["HF_HOME"], spec.engine.env["A_MODE"]) == ("/data/hf", "fast")
    assert spec.origin.literals == {"B": "$BASE", "C": "pa$s$word"}


def test_a_services_own_variables_outrank_its_file_and_no_word_of_that_is_copied(lab):
    (lab.folder / ".env").write_text("HF_TOKEN=of-the-file\nADMIN=correct-horse\n")
    chat = {
        "command": "vllm serve a/b --admin ${ADMIN}",
        "env_file": ".env",
        "environment": ["HF_TOKEN=its-own"],
    }
    (lab.folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"chat": chat}}))
    (lab.folder / "job.yaml").write_text(imported := lab.tuner("import", "compose.yaml").stdout)
    assert "horse" not in imported
    assert referenced_values(load_spec(lab.folder / "job.yaml")) == {
        "HF_TOKEN": "its-own",
        "ADMIN": "correct-horse",
    }


def imported_values(lab, services, *options):
    (lab.folder / "compose.yaml").write_text(yaml.safe_dump({"services": services}))
    (lab.folder / "job.yaml").write_text(lab.tuner("import", "compose.yaml", *options).stdout)
    return referenced_values(load_spec(lab.folder / "job.yaml"))


def test_an_escaped_dollar_reaches_the_engine_as_one(lab, monkeypatch):
    monkeypatch.setenv("END", "z")
    env = {"VLLM_API_KEY": "ab$$cd", "HASH": "$$2b$$12$$x02abc", "MY_TOKEN": "x02abc${END}"}
    found = imported_values(lab, {"chat": {"command": "vllm serve a/b", "environment": env}})
    assert found == {"VLLM_API_KEY": "ab$cd", "HASH": "$2b$12$x02abc", "MY_TOKEN": "x02abcz"}


def test_another_services_secrets_are_never_taken(lab):
    services = {name: {"command": f"vllm serve {name}/m --api-key key-of-{name}"} for name in "ab"}
    assert imported_values(lab, services, "--pick", "2") == {"VLLM_API_KEY": "key-of-b"}
    (lab.folder / "compose.yaml").write_text(yaml.safe_dump({"services": {"a": services["a"]}}))
    with pytest.raises(BadInput, match=r"VLLM_API_KEY}, which is not set"):
        referenced_values(load_spec(lab.folder / "job.yaml"))


def test_the_env_beside_a_compose_file_is_read_like_any_other_but_may_hold_bad_lines(tmp_path):
    (tmp_path / ".env").write_text("ORG=acme\nnot a variable\nMODEL=$ORG/chat\nNAME='${ORG}'\nEMPTY=\n")
    assert dotenv_in(tmp_path) == {"ORG": "acme", "MODEL": "acme/chat", "NAME": "${ORG}"}
