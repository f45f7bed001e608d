"""How vLLM is called, and asked which build it is."""

import json
import re
from pathlib import Path
from typing import Any

from tuner.engines.build import Build
from tuner.engines.catalog import Catalog
from tuner.engines.command_line import CommandLine, Run, Setting

_PACKAGES_PROGRAM = Path(__file__).with_name("packages_program.py")


class VllmCommandLine(CommandLine):
    program = ("vllm", "serve")
    if_missing = (
        "Do one of these:\n"
        "  - activate the environment that holds vLLM, and run tuner from there;\n"
        "  - name the image that you deploy: --image vllm/vllm-openai:TAG, or engine: {image: ...};\n"
        "  - name it in the spec: engine: {command: [/path/to/bin/vllm, serve]};\n"
        "  - let tuner build an environment: --install vllm, or engine: {install: [vllm]}.\n"
        "To try tuner without a GPU: tuner run smollm2-cpu"
    )
    is_installable = True
    has_positional_model = True
    config_flag = "config"
    summary_flags = ("tensor-parallel-size", "max-model-len", "quantization")
    abbreviates = True
    key_variable = "VLLM_API_KEY"
    startup_limit = ("VLLM_ENGINE_READY_TIMEOUT_S", 600)  # for the engines of a data-parallel launch
    help_options = ("--help=all", "--help")
    known_flags_file = Path(__file__).with_name("known_flags.txt")
    in_script = (
        r'vllm"?{SPACE}serve|python[\d.]*(?:[ ]+-u)?{SPACE}-m{SPACE}'
        r"vllm\.entrypoints\.(?:openai\.api_server|cli\.main[ ]+serve)"
    )
    in_image = in_server_image = "vllm"
    in_arguments = "--(max.(model.len|num.[sb])|tensor.parallel|gpu.memory.u|enforce.eager)|-tp$"

    def options_in(self, line: str) -> str | None:
        # Its help ends in examples with that name.
        return None if line.lstrip().startswith("--json-arg") else super().options_in(line)

    def model_words(self, command: list[str], model: str) -> list[str]:
        # The older entry point accepts a positional model, and then ignores it.
        return ["--model", model] if any(word.endswith(".api_server") for word in command) else [model]

    def interpreter(self, command: list[str], in_image: Run | None) -> str | None:
        """Its package list answers at once, and `vllm --version` in ten seconds."""
        if command[1:2] == ["-m"] and command[-1] != "-m" and command[2].startswith("vllm."):
            return command[0]
        if in_image:  # whose entry point may be a script around the `vllm` on its PATH
            script = command[0] if Path(command[0]).name == "vllm" else "vllm"
            start = "\n".join(in_image(["sh", "-c", 'head -n 12 "$(command -v "$0")"', script])[1])
        else:
            with open(command[0], "rb") as file:
                start = file.read(1024).decode(errors="replace")
        shebang = re.search(r"^#!(/\S*python\S*)\n", start, re.MULTILINE)
        return shebang[1] if shebang and "from vllm." in start else None

    def packages(self, command: list[str], python: str | None, run: Run) -> dict[str, str]:
        return dict(_inquire(python, run, "packages") or {})

    def unusable(self, build: Build, run: Run) -> list[str]:
        name = "flashinfer-python"
        if name in build.packages and not _inquire(build.python, run, "flashinfer_has_kernels"):
            return [name]
        return []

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


def _inquire(python: str | None, run: Run, question: str) -> Any:
    """None where it gives no answer."""
    lines = run([python, "-c", _PACKAGES_PROGRAM.read_text(), question])[1] if python else []
    answers = [line for line in lines if line.startswith('{"answer": ')]
    return json.loads(answers[-1])["answer"] if answers else None


def _rope_overrides(name: str, value: Any, rope_theta: float | None) -> dict[str, Any]:
    if name == "rope-theta" or not isinstance(value, dict):
        return {name.replace("-", "_"): value}
    # Newer versions keep the base frequency here, and take the longest context from the config.
    overrides: dict[str, Any] = {"rope_scaling": ({"rope_theta": rope_theta} if rope_theta else {}) | value}
    original, factor = value.get("original_max_position_embeddings"), value.get("factor")
    if isinstance(original, int) and isinstance(factor, int | float):
        overrides["max_position_embeddings"] = int(original * factor)
    return overrides
