"""How vLLM is called, and asked which build it is."""

import json
import re
from pathlib import Path
from typing import Any

from tuner.engines.catalog import Catalog
from tuner.engines.command_line import CommandLine, Run, Setting

_LIST_PACKAGES = (
    "import json, re; from importlib.metadata import distributions as d; "
    "found = [(re.sub('[_.]', '-', (p.metadata['Name'] or '').lower()), p.version) for p in d()]; "
    "wanted = 'vllm.*|torch|torch-(npu|gcu)|flashinfer-python'; "
    "print(json.dumps({n: v for n, v in reversed(found) if re.fullmatch(wanted, n)}))"
)


class VllmCommandLine(CommandLine):
    program = ("vllm", "serve")
    if_missing = (
        "Do one of these:\n"
        "  - activate the environment that holds vLLM, and run tuner from there;\n"
        "  - name it in the spec: engine: {command: [/path/to/bin/vllm, serve]};\n"
        "  - let tuner build an environment: --install vllm, or engine: {install: [vllm]}.\n"
        "To try tuner without a GPU: tuner run smollm2-cpu"
    )
    is_installable = has_positional_model = abbreviates = True
    key_variable = "VLLM_API_KEY"
    help_options = ("--help=all", "--help")
    known_flags_file = Path(__file__).with_name("known_flags.txt")
    in_script = (
        r'vllm"?{SPACE}serve|python[\d.]*(?:[ ]+-u)?{SPACE}-m{SPACE}'
        r"vllm\.entrypoints\.(?:openai\.api_server|cli\.main[ ]+serve)"
    )
    in_image, in_arguments = "vllm", "--(max.model.len|tensor.parallel)"

    def options_in(self, line: str) -> str | None:
        # Its help ends in examples with that name.
        return None if line.lstrip().startswith("--json-arg") else super().options_in(line)

    def model_words(self, command: list[str], model: str) -> list[str]:
        # The older entry point accepts a positional model, and then ignores it.
        return ["--model", model] if any(word.endswith(".api_server") for word in command) else [model]

    def packages(self, command: list[str], tools: Path | None, run: Run) -> dict[str, str]:
        python = str(tools / "python") if tools else _interpreter(command)
        succeeded, lines = run([python, "-c", _LIST_PACKAGES]) if python else (False, [])
        listed = [line for line in lines if line.startswith("{")]
        return dict(json.loads(listed[-1])) if succeeded and listed else {}

    def replacement(
        self, name: str, value: Any, catalog: Catalog, rope_theta: float | None
    ) -> Setting | None:
        if name == "enable-log-requests" and "disable-log-requests" in catalog:
            note = f"--{name} is passed as its opposite, --disable-log-requests"
            return Setting("disable-log-requests", True if value is False else None, note=note)
        if name in ("rope-scaling", "rope-theta") and "hf-overrides" in catalog:
            note = f"--{name} is passed inside --hf-overrides, which replaced it"
            return Setting("hf-overrides", value and _rope_overrides(name, value, rope_theta), note=note)
        return None


def _interpreter(command: list[str]) -> str | None:
    """The Python that holds vLLM. Its package list answers at once, and `vllm --version` in ten seconds."""
    if command[1:2] == ["-m"] and command[-1] != "-m" and command[2].startswith("vllm."):
        return command[0]
    with open(command[0], "rb") as file:
        start = file.read(1024).decode(errors="replace")
    shebang = re.match(r"#!(/\S*python\S*)\n", start)
    return shebang[1] if shebang and "from vllm." in start else None


def _rope_overrides(name: str, value: Any, rope_theta: float | None) -> dict[str, Any]:
    if name == "rope-theta" or not isinstance(value, dict):
        return {name.replace("-", "_"): value}
    # Newer versions keep the base frequency here, and take the longest context from the config.
    overrides: dict[str, Any] = {"rope_scaling": ({"rope_theta": rope_theta} if rope_theta else {}) | value}
    original, factor = value.get("original_max_position_embeddings"), value.get("factor")
    if isinstance(original, int) and isinstance(factor, int | float):
        overrides["max_position_embeddings"] = int(original * factor)
    return overrides
