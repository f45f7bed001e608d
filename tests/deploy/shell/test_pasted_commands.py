"""Commands as people paste them: in prose, damaged, or inside other files."""

import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from tuner import BadInput, import_spec, load_spec
from tuner.deploy.importing.reading import launches_in
from tuner.deploy.shell.words import words_from

MODEL, FLAGS = "acme/chat", {"tensor-parallel-size": 2, "max-model-len": 8192, "enforce-eager": True}
ARGUMENTS = "-tp 2 --max-model-len 8192 --enforce-eager"


def imported(text, pick=1):
    return load_spec(yaml.safe_load(import_spec(text, pick=pick)))


@pytest.mark.parametrize(
    "text",
    [
        f"vllm serve acme/chat {ARGUMENTS}",
        "vllm serve --tensor-parallel=2 --max_model_len 8K --enforce-eager 'acme/chat'",
        "vllm serve acme/chat \\\r\n  -tp 2 \\  # two\r\n\r\n  # --dtype half \\\r\n  --max-model-len "
        "8192\\\r\n --enforce-eager",
        "vllm serve acme/chat \\   -tp 2 \\   --max-model-len 8192 \\   --enforce-eager",
        "vllm serve acme/chat -tp 2\n   --max-model-len 8192\n   --enforce-eager\nThat's all.",
        f"(env) root@box:/srv# nohup vllm serve acme/chat {ARGUMENTS} > log 2>&1 &",
        f"# vllm serve acme/chat {ARGUMENTS}",
        f"# vllm serve old/one --port 1\n$ vllm serve acme/chat {ARGUMENTS} | tee log  # --port 1",
        f"Use vllm serve to start it. I ran `vllm serve acme/chat {ARGUMENTS}` and it's slow.",
        f"I ran vllm serve acme/chat {ARGUMENTS} and it didn't work",
        "Then vllm serve acme/chat --enforce-eager -tp 2 --max-model-len 8192. It's slow.",
        f"\u547d\u4ee4\uff1avllm serve acme/chat {ARGUMENTS}\u62a5\u9519 --port 1",
        "vllm serve \u201cacme/chat\u201d \u2013tensor-parallel-size 2 \u2014max-model-len\u00a08192 "
        "--enforce-eager",
        'M=acme/chat; TP=2\nMORE="--max-model-len ${LEN:-8192} --enforce-eager"\n'
        'vllm serve "$M" -tp $TP $MORE "$@"',
        "ARGS=(\n  -tp 2  # wide\n  --max-model-len 8192\n)\n"
        'exec vllm serve acme/chat "${ARGS[@]}" --enforce-eager',
        f"vllm serve acme/chat --max-model-len 1 --no-enforce-eager {ARGUMENTS}",
        "docker run -d --rm --gpus all -v /a:/b -p8000:8000 --ipc=host vllm/vllm-openai:v1 --model "
        f"acme/chat {ARGUMENTS}",
        "sudo docker run -it --device /dev/davinci0 vendor/image bash -c 'cd /x && vllm serve acme/chat "
        f"{ARGUMENTS}'",
        f"docker run --entrypoint vllm vendor/image serve acme/chat {ARGUMENTS}",
        "services:\n  db:\n    image: postgres\n  llm:\n    image: vllm/vllm-openai\n    command: >\n      "
        f"--model acme/chat\n      {ARGUMENTS}\n",
        "Ours:\n```yaml\nservices:\n  a:\n    image: x\n"
        f'    command: bash -c "vllm serve ${{M:-acme/chat}} {ARGUMENTS}"\n```\nIt\'s slow.',
        "services:\n  a:\n    image: x\n    entrypoint: [sh, -c]\n    command: |\n      vllm serve "
        f"acme/chat \\\n        {ARGUMENTS}\n",
        "kind: Service\n---\nkind: Pod\nspec:\n  containers:\n  - name: a\n    image: vllm/vllm-openai\n"
        "    args: [--model, acme/chat, -tp, 2, '--max-model-len 8192', --enforce-eager]\n",
        "containers:\n- name: a\n  image: x\n  command: [/bin/sh, -c]\n  args: ['vllm serve acme/chat "
        f"{ARGUMENTS}']\n",
        f"[Service]\nExecStart=vllm serve acme/chat \\\n  {ARGUMENTS}\nRestart=always",
        f"[program:llm]\ncommand=vllm serve acme/chat {ARGUMENTS}",
        f'CMD="vllm serve acme/chat {ARGUMENTS}"\neval $CMD',
        'FROM vllm/vllm-openai\nCMD ["acme/chat", "-tp", "2", "--max-model-len", "8192", "--enforce-eager"]',
        "# tuned\nmodel: acme/chat\ntensor_parallel_size: 2\nmax-model-len: 8192\nenforce-eager: true",
    ],
)
def test_one_command_in_many_guises(text):
    spec = imported(text)
    assert spec.model == [MODEL]
    assert spec.engine.flags == FLAGS
    assert spec.engine.env == {}
    assert len(launches_in(text)) == 1


@pytest.mark.parametrize(
    "text",
    [
        "export A=1 B='x y'\nNOT=exported\nvllm serve a/b",
        "B='x y'\nexport B\nexport C=3\nunset C\nsudo env A=1 nohup vllm serve a/b &",
        'A=1 \\\nB="x y" \\\ntaskset -c 0-3 vllm serve a/b',
        "A=1\ndocker run -e A --env=B='x y' vllm/vllm-openai a/b",
        "services:\n  a:\n    image: vllm\n    command: a/b\n    environment: [A=1, B=x y]",
        'ExecStart=vllm serve a/b\nEnvironment=A=1 "B=x y"',
        'FROM x\nENV A 1\nENV B="x y"\nENTRYPOINT ["vllm", "serve"]\nCMD ["a/b"]',
        "image: vllm\nargs: [$(M)/b]\nenvFrom: [{configMapRef: {name: c}}]\n---\n"
        "kind: ConfigMap\nmetadata: {name: c}\ndata: {A: '1', B: x y, M: a}",
        "image: vllm\nargs: [$(M)/b]\nenv: [{name: A, value: '1'}, {name: B, value: x y}, "
        "{name: M, value: a}]",
    ],
)
def test_a_command_gets_the_variables_that_it_would_have(text):
    [launch] = launches_in(text)
    assert launch.model == "a/b"
    assert launch.env | {"M": "a"} == {"A": "1", "B": "x y", "M": "a"}
    assert imported(text).engine.env["B"] == "${B}"


def test_a_pasted_variable_is_cut_or_replaced_as_bash_would():
    text = "M=a/b E=\nThen (as root) vllm serve $M --served-model-name ${M##*/} --seed ${E:-7}"
    assert imported(text).engine.flags == {"served-model-name": "b", "seed": 7}


def test_values_keep_their_meaning():
    flags = imported(
        """vllm serve a/b --rope-scaling '{"factor": 4.0}' -cc.use_inductor=false -O3 --seed -1 """
        """--served-model-name 007 no --limit-mm-per-prompt {"image": 1} """
        "--no-enable-prefix-caching --knob 5"
    ).engine.flags
    assert flags == {
        "rope-scaling": {"factor": 4.0},
        "compilation-config.use_inductor": False,
        "optimization-level": 3,
        "seed": -1,
        "served-model-name": ["007", "no"],
        "limit-mm-per-prompt": {"image": 1},
        "enable-prefix-caching": False,
        "knob": 5,
    }


def test_llama_server():
    engine = imported(
        "./bin/llama-server -m q.gguf -ngl 99 -c 8192 -fa -nkvo --no-mmap -ts 3,1 --temp 0.6"
    ).engine
    assert engine.kind == "llama.cpp"
    assert engine.command == ["./bin/llama-server"]
    assert engine.flags == {
        "n-gpu-layers": 99,
        "ctx-size": 8192,
        "flash-attn": "on",
        "kv-offload": False,
        "mmap": False,
        "tensor-split": "3,1",
        "temp": 0.6,
    }
    spec = imported("llama-server -hf a/b-GGUF:Q8_0 -np 1")
    assert spec.model == ["a/b-GGUF:Q8_0"]
    assert spec.engine.kind == "llama.cpp"
    assert spec.workload.concurrency == [1]
    spec = imported('FROM registry.example/ggml-org/llama.cpp:server\nCMD ["-m", "q.gguf"]')
    assert spec.engine.kind == "llama.cpp"
    spec = imported("docker run registry.example/ggml-org/llama.cpp:server -hf a/b-GGUF:Q8_0")
    assert spec.model == ["a/b-GGUF:Q8_0"]
    assert spec.engine.kind == "llama.cpp"


MANUAL = """
python3 -m vllm_utils.benchmark_test --perf --model [path of Big]\\
 --tokenizer=[path of Big] --input-len=80 --output-len=20 --device gcu --num-prompts=1 --backend vllm
python3 -m vllm.entrypoints.openai.api_server --model=[path of Big] --max-num-seqs 1
python3 -m vllm_utils.benchmark_serving --model x --num-prompts 32 --random-input-len 1000
  --random-output-len 700 --ignore_eos
vllm bench serve --dataset-name sharegpt --dataset-path own.json --request-rate 4 --num-prompts 500
"""


def test_benchmarks_give_the_workload():
    offline, served, again = (imported(MANUAL, pick) for pick in (1, 2, 3))
    assert offline.model == ["[path of Big]"]
    assert offline.engine.flags == {"device": "gcu"}
    assert str(offline.workload) == "80 tokens in and 20 out"
    assert served.engine.command[0] == "python3"
    assert served.workload.concurrency == [32]
    assert served.workload.input_tokens == 1000
    assert again.engine.flags == {"max-num-seqs": 1}
    assert again.workload.request_rate == [4]
    assert again.workload.prompts == "own.json"
    assert "Replace the placeholder in: model" in import_spec(MANUAL)


def test_exports_add_up_unless_they_are_restated():
    text = (
        "export A=1 B=1 C=1 OLD=1\nvllm serve a/b\nexport D=1\nvllm serve a/b\nexport A=2 B=2 C=2\nvllm "
        "serve a/b"
    )
    assert ["".join(sorted(imported(text, pick).engine.env)) for pick in (2, 3)] == ["ABCDOLD", "ABC"]


def test_nothing_is_executed_no_secret_is_shown_and_what_is_left_out_is_named(lab):
    (lab.folder / "more.yaml").write_text("max-num-seqs: 1\nport: 1")
    (lab.folder / "run.sh").write_text(
        "export HF_TOKEN=hf_abcdef N=$(touch pwned)\n"
        "vllm serve a/b --api-key sk-123456 -tp $WIDTH --port 2 --config more.yaml "
        "--distributed-executor-backend ray\n"
        "llama-server -m other.gguf"
    )
    ran = lab.tuner("import", "run.sh")
    (lab.folder / "out.yaml").write_text(ran.stdout)
    spec = load_spec(lab.folder / "out.yaml")
    assert spec.engine.flags == {"max-num-seqs": 1, "port": 2, "api-key": "${VLLM_API_KEY}"}
    assert spec.engine.env == {"HF_TOKEN": "${HF_TOKEN}"}
    assert spec.workload.concurrency == [1]
    assert all(
        f"# {name} is left out" in ran.stdout
        for name in ("N", "--tensor-parallel-size", "--distributed-executor-backend")
    )
    assert "2  line 3: llama.cpp other.gguf" in ran.stderr
    assert not [secret for secret in ("hf_abcdef", "sk-123456") if secret in ran.stdout + ran.stderr]
    assert not (lab.folder / "pwned").exists()
    with (lab.folder / "run.sh").open() as piped:
        assert "other.gguf" in lab.tuner("import", "-", "--pick", "2", stdin=piped).stdout


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("", "is empty"),
        ("Run vllm serve to start the server.", "holds no launch command"),
        ("ERROR 01-02 03:04:05 it broke", "tuner diagnose"),
        ("model: a/b\nengine: {flags: {port: 1}}", "a spec already"),
        ("services:\n  a:\n    image: vllm\n   command: [a/b\n", r"line \d: not valid YAML"),
        ("services:\n  a:\n\timage: vllm\n    command: a/b --enforce-eager\n", "line 3: .*not tabs"),
        ("services:\n  a:\n    image: vllm\n    command:\n      - a/b\n\t- --seed=1\n", "line 6: .*not tabs"),
        ("servingEngineSpec:\n\tmodelSpec:\n\t\t- modelURL: a/b\n", "not tabs"),
    ],
)
def test_what_is_no_command_gets_a_reason(text, words):
    with pytest.raises(BadInput, match=words):
        import_spec(text)


@given(st.lists(st.text(st.characters(codec="utf-8"), min_size=1), min_size=1, max_size=5))
def test_quoted_words_come_back_as_they_were(words):
    text = " ".join("'" + word.replace("'", "'\\''") + "'" for word in words)
    assert [word.text for word in words_from(text, 0, {})] == shlex.split(text)


PIECES = [
    *"'\"\\\n#${}[]=-`( ;",
    "vllm serve ",
    "a/b ",
    "--port ",
    "-tp ",
    "export A=",
    "docker run ",
    "image: vllm\n",
    "args: ",
    "1 ",
    "llama-server ",
    "-m ",
]


@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.sampled_from(["", "vllm serve a/b "]))
def test_any_text_gives_a_spec_that_loads_or_a_clear_error(text, start):
    try:
        written = import_spec(start + text)
    except BadInput:
        return
    assert load_spec(yaml.safe_load(written)).model


def test_repeated_flags_add_up_where_the_engine_adds_them_and_goodput_is_an_slo():
    assert imported("llama-server -m a.gguf -ot a=CPU -ot b=CPU").engine.flags == {
        "override-tensor": "a=CPU,b=CPU"
    }
    assert "--port is given more than once" in import_spec("vllm serve a/b --port 1 --port 2")
    assert imported("vllm bench serve --model a/b --goodput ttft:900 e2el:5000").slo == {
        "ttft_p95_ms": 900,
        "e2e_p95_ms": 5000,
    }


def test_a_workload_can_be_appended_to_any_imported_container():
    text = import_spec("services:\n  a:\n    image: vllm\n    command: a/b --max-num-seqs 1")
    assert "workload" not in yaml.safe_load(text)


@pytest.mark.parametrize(
    ("image", "words"),
    [
        ("ggml-org/llama.cpp:full", '"--server", "-m", "q.gguf"'),
        ("ggml-org/llama.cpp:light-cuda", '"-m", "q.gguf"'),
        ("acme/llama-cpp-python:latest", '"python3", "-m", "llama_cpp.server", "--model", "q.gguf"'),
    ],
)
def test_a_dockerfile_starts_llama_server_only_from_a_server_image(image, words):
    with pytest.raises(BadInput, match="holds no launch command"):
        import_spec(f"FROM {image}\nCMD [{words}]")
    server = 'FROM --platform=linux/amd64 ggml-org/llama.cpp:server-cuda\nCMD ["-m", "q.gguf"]'
    assert imported(server).engine.kind == "llama.cpp"


@pytest.mark.parametrize(
    ("kind", "command", "variable"),
    [("vllm", "vllm serve a/b", "VLLM_API_KEY"), ("llama.cpp", "llama-server -m q.gguf", "LLAMA_API_KEY")],
)
def test_a_key_is_referred_to_by_its_own_engines_variable(kind, command, variable):
    written = load_spec({"model": "a/b", "engine": {"kind": kind, "flags": {"api-key": "word"}}})
    for spec in (written, imported(f"{command} --api-key word")):
        assert spec.engine.flags == {"api-key": f"${{{variable}}}"}


def test_one_engines_flags_mean_nothing_to_another():
    assert imported("vllm serve a/b --hf-file q.gguf").engine.flags.keys() == {"hf-file"}
    assert imported("llama-server --hf-repo a/b --hf-file q.gguf").model == ["a/b:q.gguf"]
    [llama] = launches_in("llama-server -m q.gguf -c 4096 --quantization awq --config c.yaml")
    assert llama.summary == "line 1: llama.cpp q.gguf, ctx-size 4096"
    assert llama.flags["config"] == "c.yaml"
