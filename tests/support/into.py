"""Files, results and comparisons for the tests of `export --into`."""

import difflib
import textwrap

import yaml

from tests.support.results import curve
from tests.support.studies import CHECKPOINT, definition, judged, point
from tuner import import_spec, load_spec
from tuner.core.config import Config
from tuner.core.launch import Launch, Outcome, Stop
from tuner.devices.names import imagined
from tuner.engines.problem import SearchSpace

HEAD = "# ours\nservices:\n  db:\n    image: postgres\n  chat:   # the model\n    image: team/vllm:7\n"
TAIL = '    ports: ["10.0.4.7:9000:8000"]   # the office only\n\n    mem_limit: 64g\n'
FOLDER = CHECKPOINT.model_copy(update={"source": "folder"})
OWN = {"max-num-seqs": 16, "enforce-eager": True, "max-model-len": 4096}
TUNED = {"max-num-seqs": 64, "max-model-len": 4096, "compilation-config": {"cudagraph_mode": "PIECEWISE"}}
COMMANDS = {
    "list": """
        command:
          - acme/chat
          - --max-num-seqs
          - "16"   # a guess
          - --enforce-eager
          - --max-model-len=4096
        """,
    "flow list": """
        command: [acme/chat, --max_num_seqs, "16", --enforce-eager, --max-model-len, "4096"]
        """,
    "flow list over lines": """
        command: [
          "--model", "acme/chat",
          "--enforce-eager",
          "--max-num-seqs", "16",   # a guess
          "--max-model-len", "4096",
        ]
        """,
    "flag and value as one item": """
        command:
          - --model acme/chat
          - --max-num-seqs 16
          - --max-model-len 4096
          - --enforce-eager
        """,
    "line": "command: acme/chat --max-num-seqs=16 --enforce-eager --max-model-len 4096",
    "quoted line": "command: 'acme/chat --enforce-eager --max-num-seqs 16 --max-model-len 4096'",
    "in quotes": 'command: "--enforce-eager --model acme/chat --max-num-seqs 16 --max-model-len 4096"',
    "folded": """
        command: >
          acme/chat
          --max-num-seqs ${SEQS:-16}
          --enforce-eager
          --max-model-len 4096
        """,
    "script": """
        entrypoint: [bash, -c]
        command:
          - |
            # vllm serve old/model --max-num-seqs 1
            vllm serve acme/chat \\
              --max-num-seqs 16 \\
              --max-model-len 4096 \\
              --enforce-eager
            echo over
        """,
    "script in a line": """
        command: bash -c "vllm serve acme/chat --max-num-seqs 16 --max-model-len 4096 --enforce-eager"
        """,
    "in the entry point": """
        entrypoint: [vllm, serve, acme/chat, --enforce-eager, --max-num-seqs, "16", --max-model-len, "4096"]
        """,
}


def service(*parts):
    return HEAD + "".join(textwrap.indent(textwrap.dedent(p).strip() + "\n", "    ") for p in parts) + TAIL


def measured(
    flags, env=None, *, baseline=OWN, own_env=None, device="H100", devices=1, checkpoint=FOLDER, **keys
):
    """A study whose best has `flags` and `env`."""
    engine = {"flags": baseline, "env": own_env or {}}
    study = definition(
        kind=imagined(device), checkpoint=checkpoint, engine=engine, search={"flags": {}}, **keys
    )
    best = Config(flags=flags, env=env or {})
    study = study.model_copy(update={"max_devices": 8, "search": SearchSpace(tries=[best])})
    launches = [
        Launch(number=0, purpose="baseline", config=study.baseline, started_at=0, outcome=curve((1, 10, 50)))
    ]
    if best != study.baseline:
        faster = Outcome(points=[point(100, 50).model_copy(update={"devices": devices})])
        launches.append(Launch(number=1, purpose="try", config=best, started_at=1, outcome=faster))
    return judged(study, launches, Stop(reason="exhausted", message=""))


def untuned(flags=None, **keys):
    return measured(flags or {}, baseline=flags or {}, **keys)


def changed_lines(before, after):
    lines = difflib.ndiff(before.splitlines(), after.splitlines())
    return [f"{line[0]} {line[2:].strip()}" for line in lines if line[0] in "+-"]


def engine_of(text):
    return load_spec(yaml.safe_load(import_spec(text))).engine
