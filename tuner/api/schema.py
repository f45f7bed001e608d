"""The spec as a JSON Schema, for editors. It knows the keys and their forms, and `load_spec` the rest."""

from typing import Any, get_args

from tuner.core.metrics import METRICS, Preference
from tuner.core.quality_sample import Match
from tuner.core.traffic import SAMPLING, Api
from tuner.engines.registry import ENGINES
from tuner.spec.schema import Spec
from tuner.spec.workload import PRESETS

Schema = dict[str, Any]
_TEXT: Schema = {"type": "string"}
_SWITCH: Schema = {"type": "boolean"}
_AMOUNT: Schema = {"type": ["number", "string"], "pattern": "^[0-9.]"}  # 64, 8k, 90m, 1% or 200-800


def _key(description: str, *forms: Schema) -> Schema:
    return {"description": description, "anyOf": [*forms, {"type": "null"}]}


def _list(item: Schema) -> Schema:
    return {"type": "array", "items": item}


def _one_or_more(description: str, item: Schema = _TEXT) -> Schema:
    return _key(description, item, _list(item))


def _section(keys: dict[str, Schema], *required: str) -> Schema:
    needs = {"required": list(required)} if required else {}
    return {"type": "object", "additionalProperties": False, "properties": keys, **needs}


def _mapping(value: Schema) -> Schema:
    return {"type": "object", "additionalProperties": value}


_RANGE = {"low": _AMOUNT, "high": _AMOUNT}
_SPAN = _section(_RANGE | {"step": _AMOUNT, "log": _SWITCH}, "low", "high")
_DOMAINS = _mapping({"anyOf": [{"type": "array", "minItems": 1}, _SPAN]})
_LENGTH = _AMOUNT, _list(_AMOUNT), _section(_RANGE, "low", "high")
_CONTAINER = {
    "runtime": _key(
        "Default: the first of Docker, Podman and Apptainer that works here.",
        {"enum": ["docker", "podman", "apptainer", "kubernetes"]},
    ),
    "volumes": _one_or_more("HOST_PATH:PATH_INSIDE[:ro]. The model needs none."),
    "devices": _one_or_more("Cards that trials may use, and other devices that each is given."),
    "shm_size": _key("Default: 16g.", _AMOUNT),
    "ports": _one_or_more(
        "What exports publish, as in 127.0.0.1:9000:8000.", {"type": ["string", "integer"]}
    ),
    "args": _one_or_more("Other options of the runtime, such as --memory=64g."),
    "pod": _key(
        "In Kubernetes, the template of a trial's Pod.",
        _section({"metadata": {"type": "object"}, "spec": {"type": "object"}}),
    ),
    "devices_at_once": _key(
        "In Kubernetes, the most cards that trials hold together. Default: 8 cards.", _AMOUNT
    ),
}
_ENGINE = {
    "kind": _key("Default: vllm, or what the command names.", {"enum": list(ENGINES)}),
    "command": _one_or_more("The program to run. The model and flags are appended."),
    "install": _one_or_more("Requirements for a cached environment, in place of a command."),
    "image": _key("A container image, in place of an install. A command is then run inside it.", _TEXT),
    "container": _key("How that image is started.", _section(_CONTAINER)),
    "flags": _key("The baseline: what you run today.", {"$ref": "#/definitions/flags"}),
    "env": _key("The baseline's variables.", _mapping({"not": {"type": ["object", "array"]}})),
    "env_file": _one_or_more("Files of NAME=VALUE lines, for the engine and for ${NAME} references."),
    "imported_from": _key("The deployment that holds the values of the spec's references.", _TEXT),
    "harmless": _one_or_more("Variables and flags whose values hold no secret, and may be written down."),
    "pin": _one_or_more("Flags and variables that a default space must leave alone."),
    "check_flags": _key("Whether flags are checked against the engine's help.", _SWITCH),
    "startup_timeout": _key("The longest that a start may take, as in 30m.", _AMOUNT),
    "stall_timeout": _key("How long an engine may be silent and idle. Default: 2m.", _AMOUNT),
}
_SEARCH = {
    "flags": _key("Each is a list of choices or a range.", _DOMAINS),
    "env": _key("The same for variables.", _DOMAINS),
    "defaults": _key("Searches the default space too.", _SWITCH),
    "model": _one_or_more("Other checkpoints of the model."),
    "try": _one_or_more(
        "Configs to measure first, each as its changes to the baseline.",
        _section({"flags": {"$ref": "#/definitions/flags"}, "env": {"type": "object"}}),
    ),
}
_QUALITY = {
    "file": _key("Your questions: records of a prompt or messages, and an answer.", _TEXT),
    "match": _key("How a reply is held against its answer. Default: auto.", {"enum": list(get_args(Match))}),
    "max_tokens": _key("Of a reply. Default: 1024 for chat, and else 256.", _AMOUNT),
    "command": _one_or_more("Your own scorer. It is given {url} and {model}, and prints a number."),
    "timeout": _key("How long that may take. Default: 1h.", _AMOUNT),
    "max_drop": _key("In the share of right answers, against the baseline. Default: 0.01.", _AMOUNT),
    "min_agreement": _key(
        "Without a file or command: of its tokens with the baseline's. Default: 0.9.", _AMOUNT
    ),
}
_WORKLOAD = {
    "preset": _key("Fills in what is left out.", {"enum": list(PRESETS)}),
    "input_tokens": _key("A number, or a range such as 200-800.", *_LENGTH),
    "output_tokens": _key("A number, or a range.", *_LENGTH),
    "prefix_tokens": _key("How much of the input all prompts share.", _AMOUNT),
    "prompts": _key("Your own prompts or request log: JSONL, JSON, CSV, Parquet or text.", _TEXT),
    "prompt_field": _key("Its field or column.", _TEXT),
    "api": _key("Which route is measured.", {"enum": list(get_args(Api))}),
    "trace": _key("A file of arrival times, with lengths or whole requests.", _TEXT),
    "speed": _key("How many times as fast it is replayed.", {"const": "auto"}, _AMOUNT, _list(_AMOUNT)),
    "time_unit": _key("Of its timestamps, where they are plain numbers.", {"enum": ["s", "ms", "us", "ns"]}),
    "ignore_fields": _one_or_more("Fields of the file that are not to be used."),
    "sampling": _key(
        "For requests that state none.", _section({name: {"type": "number"} for name in SAMPLING})
    ),
    "turns": _key("Of a made-up session: a number, or a range.", *_LENGTH),
    "turn_tokens": _key("What each later turn adds. Default: a tenth of the input.", *_LENGTH),
    "think_time": _key("Between an answer and the next turn, as in 2s.", _AMOUNT),
    "images": _key("In each made-up chat request.", _AMOUNT),
    "image_size": _key("In pixels. Default: 512x512.", _AMOUNT, _list(_AMOUNT)),
    "inputs_per_request": _key("Texts to embed, or documents to rank. Default: 1 and 10.", _AMOUNT),
    "concurrency": _key("Users at once. Default: auto.", {"const": "auto"}, _AMOUNT, _list(_AMOUNT)),
    "request_rate": _key("Poisson arrivals a second.", {"const": "auto"}, _AMOUNT, _list(_AMOUNT)),
    "batch": _key("This many requests, sent at once.", _AMOUNT),
    "duration": _key("Per load level. Default: until the figures are steady.", _AMOUNT),
}


def spec_schema() -> Schema:
    about = {"name": _TEXT, "memory_gib": _AMOUNT, "variable": _TEXT, "count": _AMOUNT, "resource": _TEXT}
    given_out = {"anyOf": [{"required": ["variable"]}, {"required": ["resource"]}]}
    device = {"anyOf": [{"type": ["string", "integer"]}, _section(about, "name", "memory_gib") | given_out]}
    samplers = list(get_args(Spec.model_fields["sampler"].annotation))
    budget = {
        "trials": _key("Launches per study. Default: 30, or no limit if a time is given.", _AMOUNT),
        "time": _key("How long the run may take, as in 8h.", _AMOUNT),
        "stop_early": _key("Ends the search once measurements have ruled the rest out.", _SWITCH),
        "explain": _key("Spare launches for what each change is worth. Default: 3.", _AMOUNT, _SWITCH),
    }
    keys = {
        "name": _key("Names its folders. Default: the file's stem.", _TEXT),
        "model": _one_or_more("A hub id or a path, or a list of them."),
        "device": _one_or_more("auto, cpu, a vendor, a name such as H100, or a description.", device),
        "max_devices": _key("The most that one launch may use, over all its nodes.", _AMOUNT),
        "max_nodes": _key("The most that one launch may span. Default: 1.", _AMOUNT),
        "engine": _key("The engine, and the baseline.", _section(_ENGINE)),
        "search": _key(
            "What to vary. Default: chosen for the model, device and workload.", _section(_SEARCH)
        ),
        "allow_lossy": _key("Lets a default space quantize weights and the KV cache.", _SWITCH),
        "allow_publishers": _key(
            "Whose checkpoints and drafts may be taken, besides the model's own. false looks for none.",
            _TEXT,
            _list(_TEXT),
            _SWITCH,
        ),
        "quality": _key("What a config that changes numerics must show.", _TEXT, _section(_QUALITY)),
        "workload": _key("What is sent, and how much.", {"enum": list(PRESETS)}, _section(_WORKLOAD)),
        "slo": _key("A limit per metric.", _section(dict.fromkeys(METRICS, _AMOUNT))),
        "objectives": _one_or_more("The axes of the front.", {"enum": list(METRICS)}),
        "prefer": _key("Picks the best point of the front.", {"enum": list(get_args(Preference))}),
        "budget": _key("When to stop.", _section(budget)),
        "sampler": _key("Default: informed.", {"enum": samplers}),
        "confirm": _key("Whether a gain is measured again.", _SWITCH),
        "soak": _key(
            "How long the winner is held under its load, as in 10m. Default: 60s.", _AMOUNT, _SWITCH
        ),
        "output_check": _key("Whether answers are checked for garbage.", _SWITCH),
        "seed": _key("Seeds the search, the prompts and the arrivals.", {"type": "integer"}),
        "price": _key("What one device costs an hour, or that by name.", _AMOUNT, _mapping(_AMOUNT)),
    }
    # Only offered: a vendor's build has flags of its own.
    known: Schema = {name: {} for engine in ENGINES.values() for name in engine.command_line.known_flags}
    flags = {"type": "object", "properties": known}
    heading = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "A spec of tuner"}
    return heading | _section(keys, "model") | {"definitions": {"flags": flags}}
