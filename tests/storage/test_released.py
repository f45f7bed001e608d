"""What the first release (8feb523) promised still holds. Additions pass; a removal or a change fails.

That release computed the literals here and wrote tests/stored/released/, in which only paths and the node's
name were replaced. Neither is ever written again: where a test fails, mend the code.
"""

import csv
import inspect
import json
import os
import re
import shutil
import sys
from typing import get_args

import pytest
import typer
import yaml

import tuner
import tuner.__main__
from tests.support.lab import make_model
from tests.support.released import (
    RELEASED,
    STORED,
    WRITTEN_TODAY,
    column,
    fingerprint_then,
    lost,
    released,
    restore,
    studies_in,
)
from tests.support.service import Service, closed_window
from tests.support.studies import CHECKPOINT, GPU, definition
from tuner.api.retune.successor import successor_of
from tuner.engines.catalog import Option
from tuner.jobs.records import Submission
from tuner.results.reading import content_of
from tuner.results.table import trials_csv

# Conditions. A study whose spec now gives other conditions than it did would start again from nothing.


def vllm(flags=None, env=None, **keys):
    return {"engine": {"flags": flags or {}, "env": env or {}}, **keys}


def llama(flags=None, env=None, **keys):
    return {"engine": {"kind": "llama.cpp", "flags": flags or {}, "env": env or {}}, **keys}


def kind(**changes):
    return {"kind": GPU.model_copy(update=changes)}


CPU = {"vendor": "cpu", "name": "AMD EPYC", "cores": 8}
YARN = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 32768}
NEW = {
    name: Option() for name in ("attention-backend", "hf-overrides", "kv-cache-memory-bytes", "max-num-seqs")
}
LLAMA = {
    "ctx-size": Option(aliases=["c"]),
    "flash-attn": Option(takes_on_off=True),
    "spec-draft-n-max": Option(),
}
STUDIES = {
    "bare": ("b61ae342a4f6", {}),
    "defaults": (
        "b61ae342a4f6",
        vllm({"tp": 1, "dtype": "auto", "enforce-eager": False, "cpu-offload-gb": 0}),
    ),
    "serving": ("b61ae342a4f6", vllm({"host": "0.0.0.0", "port": 9000}, {"CUDA_VISIBLE_DEVICES": "1"})),
    "goal and search": ("b61ae342a4f6", {"slo": {"ttft_p95_ms": 500}, "search": {}, "seed": 3}),
    "removed flags": ("b61ae342a4f6", vllm({"swap-space": 4, "disable-log-requests": True}, catalog=NEW)),
    "short names": ("37c79e8ecb37", vllm({"tp": 2, "pp": 2, "q": "awq", "ep": True, "O": 3})),
    "spellings": ("e5c3ea826720", vllm({"--max_num_seqs": "64", "max-model-len": "8K", "swap-space": 4.0})),
    "fraction": ("b3a6d50a897e", vllm({"gpu-memory-utilization": 0.9, "max-num-batched-tokens": "8k"})),
    "negation": ("aa607e8c4e95", vllm({"no-enable-prefix-caching": True})),
    "switch off": ("aa607e8c4e95", vllm({"enable-prefix-caching": "off"})),
    "mapping": ("f8c24ba02f2b", vllm({"cc": {"level": 3, "cudagraph_capture_sizes": [1, 8]}})),
    "JSON text": (
        "f8c24ba02f2b",
        vllm({"compilation-config": '{"cudagraph_capture_sizes":[1,8],"level":3}'}),
    ),
    "dotted and list": ("5ad549588270", vllm({"cc.level": 3, "served-model-name": ["chat", "caf\xe9"]})),
    "variables": ("19ade5f92308", vllm(env={"VLLM_USE_V1": 1, "OMP_NUM_THREADS": "8"})),
    "reference": ("ae4b20611738", vllm({"kv-cache-dtype": "${KV_DTYPE}"})),
    "secret references": ("d8f4a06a0672", vllm({"api-key": "${CHAT_KEY}"}, {"HF_TOKEN": "${CHAT_KEY}"})),
    "literal secrets": ("06315733ee9d", vllm({"api-key": "word"}, {"HF_TOKEN": "word"})),
    "backend variable": ("ad8dfaba0759", vllm(env={"VLLM_ATTENTION_BACKEND": "FLASHINFER"}, catalog=NEW)),
    "backend flag, old": (
        "96b2ae7dee1e",
        vllm({"attention-backend": "FLASHINFER"}, catalog={"dtype": Option()}),
    ),
    "rope": ("3a26c43b0aa2", vllm({"rope-scaling": YARN, "rope-theta": 1e6}, catalog=NEW)),
    "rope, model's theta": (
        "03f783d63402",
        vllm(
            {"rope-scaling": YARN}, catalog=NEW, checkpoint=CHECKPOINT.model_copy(update={"rope_theta": 5e5})
        ),
    ),
    "renamed and cut": ("5c59ecbd3077", vllm({"kv-cache-memory": 2**30, "max-num-s": 8}, catalog=NEW)),
    "llama.cpp": ("f5a278cf4e89", llama()),
    "llama.cpp defaults": ("f5a278cf4e89", llama({"batch-size": 2048, "ctk": "f16", "mlock": False})),
    "llama.cpp short": (
        "7a19da3a0515",
        llama({"ngl": 99, "np": 2, "fa": "on", "ctv": "q8_0", "no-mmap": True}),
    ),
    "llama.cpp variables": (
        "66efd66f6c7a",
        llama(env={"LLAMA_ARG_CTX_SIZE": "8192", "LLAMA_ARG_N_PARALLEL": "2"}),
    ),
    "llama.cpp translated": ("0155de0a1110", llama({"c": 8192, "fa": True, "draft-max": 8}, catalog=LLAMA)),
    "chat": ("a956c93de55b", {"workload": "chat"}),
    "code": ("7088ea9317e5", {"workload": "code"}),
    "rag": ("684c2decb95c", {"workload": "rag"}),
    "long-context": ("cf78ebfee1fe", {"workload": "long-context"}),
    "batch": ("fc63eb7ad765", {"workload": "batch"}),
    "users": (
        "fc106fbc2db7",
        {"workload": {"input_tokens": "200-800", "concurrency": [8, 1], "duration": "1m"}},
    ),
    "rates": (
        "ce12d638a616",
        {"workload": {"prefix_tokens": 64, "input_tokens": 99, "request_rate": [0.5, 2]}},
    ),
    "chat API": ("67c88826990c", {"workload": {"api": "chat", "output_tokens": 16}}),
    "short context": ("d72dc0dfac1c", vllm({"max-model-len": 512})),
    "CPU": ("389fef81716c", kind(**CPU)),
    "CPU without bfloat16": ("b793cda747f9", kind(**CPU, native_bfloat16=False)),
    "Ascend": ("e4fb420f2b28", kind(vendor="ascend", name="Ascend 910B", memory_gib=63.6)),
    "model and version": ("eb5c4df43d4e", {"model": "acme/code", "version": "0.11.0+cpu"}),
}


@pytest.mark.parametrize(("fingerprint", "keys"), STUDIES.values(), ids=STUDIES)
def test_a_study_keeps_its_conditions(monkeypatch, fingerprint, keys):
    monkeypatch.setenv("KV_DTYPE", "fp8")
    monkeypatch.setenv("CHAT_KEY", os.urandom(8).hex())
    assert fingerprint_then(definition(**keys)) == fingerprint


def test_a_study_of_own_prompts_keeps_its_conditions(tmp_path):
    (tmp_path / "prompts.jsonl").write_text('{"text": "Hello"}\n')
    study = definition(workload={"prompts": str(tmp_path / "prompts.jsonl"), "prompt_field": "text"})
    assert fingerprint_then(study.model_copy(update={"prompts_digest": "0123456789ab"})) == "f07f4516f7d9"


def test_a_retune_of_the_same_result_is_the_same_study(tmp_path):
    """Its conditions hold a digest of the whole result, which no new key of Result may change."""
    [(stored, *_)] = studies_in(restore("released/retune", tmp_path))
    result, spec = tuner.load_result(RELEASED / "run"), tuner.load_spec(RELEASED / "chat.yaml")
    written = content_of(RELEASED / "run")
    successor, _ = successor_of(result, written, result.best, spec, stored, stored.baseline, stored.budget)
    assert stored.fingerprint == "d796e00724af"
    assert successor.conditions_unlike(stored) == []


# Stored files


@pytest.mark.parametrize("name", ["run", "retune", "vllm", "llama.cpp"])
def test_a_result_opens_whole(name):
    result = tuner.load_result(RELEASED / name)
    assert not lost(json.loads(result.model_dump_json()), released(f"{name}/result.json"))


def test_a_retunes_summary_opens_whole():
    stored = released("retune/retune.json")
    assert not lost(json.loads(tuner.Retuning.model_validate(stored).model_dump_json()), stored)


@pytest.mark.parametrize("name", ["run", "retune"])
def test_a_database_gives_the_result_that_it_gave(tmp_path, name):
    restore(f"released/{name}", tmp_path)
    [result] = tuner.status(out=tmp_path)
    stored = released(f"{name}/result.json") | WRITTEN_TODAY
    assert not lost(json.loads(result.model_dump_json()), stored)


def test_the_submissions_of_a_queue_open_whole(tmp_path):
    queue = shutil.copy(STORED / "format-1" / "queue.db", tmp_path)
    stored = column(queue, "SELECT submission FROM tuner_jobs")
    assert not lost(
        [json.loads(Submission.model_validate(each).model_dump_json()) for each in stored], stored
    )


def test_a_finished_study_resumes_and_launches_nothing(lab):
    repository = lab.folder / "hub" / "models--acme--chat"
    (make_model(repository / "snapshots" / "abc") / "tokenizer.json").write_text("{}")
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text("abc")
    flags = ["host", "port", "served-model-name", "token-ms", "max-model-len", "api-key", "swap-space"]
    lab.build("vllm", version="1.0.0", flags=[*flags, "tensor-parallel-size", "max-num-seqs"])
    # Such variables of the shell would join the baseline, or hide the device.
    ambient = ("OMP_", "LD_PRELOAD", "PYTORCH_", "TASK_QUEUE_", "HCCL_", "GGML_", "LLAMA_ARG_", "MLU_")
    lab.env = {name: value for name, value in lab.env.items() if not name.startswith(ambient)}
    lab.env |= {"HF_HUB_CACHE": str(repository.parent), "HF_HUB_OFFLINE": "1", "CHAT_KEY": "another-key"}
    lab.env["PATH"] = f"{lab.folder}{os.pathsep}{lab.env['PATH']}"
    restore("released/run", lab.folder)
    lab.tuner("run", shutil.copy(RELEASED / "chat.yaml", lab.folder))
    stored = released("run/result.json") | WRITTEN_TODAY
    stored["engine"]["command"][0] = str(lab.folder / "vllm")
    assert (lab.result("chat")["fingerprint"], stored["verdict"]) == ("0cc0308a75e6", "improved")
    assert not lost(lab.result("chat"), stored)
    assert lab.notes("launches") == []
    files = {path.name for path in lab.reports("chat", "acme_chat--MLU370").iterdir()}
    assert files >= {"best.yaml", "serve.sh", "trials.csv", "report.html", "result.json"}


# Exports


def exports(result):
    """What each does where no variable moves the hub's cache, without its comments or an image's home."""
    script = tuner.export_point(result, "shell").splitlines()
    compose = re.sub(r":/\w+/\.cache/", ":HOME/.cache/", tuner.export_point(result, "compose"))
    compose = re.sub(r"\$\{HF_HOME:-(.*?)}", r"\1", compose)
    return {
        "yaml": yaml.safe_load(tuner.export_point(result)),
        "yaml for latency": yaml.safe_load(tuner.export_point(result, prefer="latency")),
        "shell": [line for line in script if line and not re.match("#(?!!)", line)],
        "compose": yaml.safe_load(compose),
        "kubernetes": yaml.safe_load(tuner.export_point(result, "kubernetes")),
    }


@pytest.mark.parametrize("name", ["run", "vllm", "llama.cpp"])
def test_a_result_is_exported_as_it_was(name):
    result, stored = tuner.load_result(RELEASED / name), released(f"{name}/exports.yaml")
    found = exports(result)
    if name == "llama.cpp":  # it listens on loopback by default, and the release published it everywhere
        stored["compose"]["services"]["llama"]["ports"] = ["127.0.0.1:8080:8080"]
    if name == "run":  # the release gave it no way to a gated model
        assert found["kubernetes"]["env"].pop()["name"] == "HF_TOKEN"
    assert not lost(found, stored)
    assert found["yaml"] == stored["yaml"]  # a key more is a flag more
    tables = (trials_csv(result), (RELEASED / name / "trials.csv").read_text())
    assert not lost(*(list(csv.DictReader(table.splitlines())) for table in tables))


# The Python API


def parameters(function):
    found, required = {}, []
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        if (
            each.default is each.empty
            and each.kind is not each.VAR_KEYWORD
            and not (place and each.kind is each.VAR_POSITIONAL)
        ):
            required.append(each.name)
        default = "" if callable(each.default) else f" = {each.default!r}"
        found[each.name] = each.kind.name + f" {place}" * (each.kind < each.KEYWORD_ONLY) + default
    return {"parameters": found, "required": required}


def fields(annotation):
    if hasattr(annotation, "model_fields"):
        return {name: fields(field.annotation) for name, field in annotation.model_fields.items()}
    return {name: inner for each in get_args(annotation) for name, inner in fields(each).items()}


def described(value):
    if inspect.isfunction(inspect.unwrap(value)):
        return parameters(value)
    if not inspect.isclass(value):
        return type(value).__name__
    if issubclass(value, Exception):
        return {"exit_status": value.exit_status, "is a TunerError": issubclass(value, tuner.TunerError)}
    properties = inspect.getmembers(value, lambda member: isinstance(member, property))
    return fields(value) | {name: {} for name, _ in properties if not name.startswith(("_", "model_"))}


def python_api():
    usual = tuner.load_spec({"model": "acme/chat", "search": {}}).model_dump(mode="json")
    return {"names": {name: described(getattr(tuner, name)) for name in tuner.__all__}, "usual spec": usual}


def test_the_python_api_keeps_its_names_parameters_and_attributes():
    assert not lost(python_api(), released("python.yaml"))


def test_no_module_hides_a_public_name(lab):
    """Importing a module `tuner.export` would put it in the place of the function."""
    script = """
import importlib, pkgutil, tuner
for module in pkgutil.walk_packages(tuner.__path__, "tuner."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
print(*(name for name in tuner.__all__ if not callable(getattr(tuner, name))))
"""
    assert lab.tuner("-c", script, command=[sys.executable]).stdout.split() == ["__version__"]


def test_report_is_both_a_function_and_a_package(tmp_path):
    import tuner.report.terminal as terminal  # this form looks up each name in turn

    assert tuner.report.terminal is terminal
    result = shutil.copy(RELEASED / "run" / "result.json", tmp_path)
    assert tuner.report(str(result), out=tmp_path) == [tmp_path / "report.html"]


# The command line


def root_command():
    return typer.main.get_command(tuner.__main__.app)


def usage(command):
    def traits(each):
        takes = "nothing" if getattr(each, "is_flag", False) else "a value"
        takes = "values" if each.multiple or each.nargs != 1 else takes
        return f"takes {takes}, default {each.default}" + f", or ${each.envvar}" * bool(each.envvar)

    arguments = [each for each in command.params if each.param_type_name == "argument"]
    options = [each for each in command.params if each not in arguments]
    return {
        "arguments": {place: traits(each) for place, each in enumerate(arguments)},
        "options": {name: traits(each) for each in options for name in (*each.opts, *each.secondary_opts)},
        "required": sum(each.required for each in command.params),
        "commands": {name: usage(inner) for name, inner in getattr(command, "commands", {}).items()},
    }


def test_the_command_line_keeps_its_commands_and_options():
    stored = released("commands.yaml")
    for name in ("plan", "retune", "submit"):  # they now take several
        stored["commands"][name]["arguments"][0] = "takes values, default None"
    assert not lost(usage(root_command()), stored)


# The service


def routes(document):
    """An OpenAPI document without its prose and the names of its classes."""

    def shape(node):
        if isinstance(node, list):
            return [shape(each) for each in node]
        if not isinstance(node, dict):
            return node
        if "$ref" in node:
            return shape(document["components"]["schemas"][node["$ref"].rpartition("/")[2]])
        if "enum" in node:
            node = node | {"enum": dict.fromkeys(node["enum"])}
        prose = [key for key in ("title", "description", "summary") if isinstance(node.get(key), str)]
        return {
            key: dict.fromkeys(value) if key == "required" and isinstance(value, list) else shape(value)
            for key, value in node.items()
            if key not in prose
        }

    def route(operation):
        taken = {f"{each['in']} {each['name']}": shape(each) for each in operation.get("parameters", [])}
        return {
            "parameters": taken,
            "required": sorted(name for name, each in taken.items() if each["required"]),
            "body": shape(operation.get("requestBody", {})),
            "security": operation.get("security"),
            # FastAPI describes 422 itself.
            "responses": {
                code: shape(each) for code, each in operation["responses"].items() if code != "422"
            },
        }

    paths = document["paths"].items()
    return {f"{method} {path}": route(each) for path, methods in paths for method, each in methods.items()}


def test_the_service_keeps_its_routes_parameters_and_fields(lab):
    service = Service(lab, window=closed_window())
    document = service.http.get("/openapi.json").json()
    pages = [service.http.get(page).status_code for page in ("/", "/docs")]
    service.stop()
    assert not lost(routes(document), routes(released("openapi.json")))
    assert pages == [200, 200]
