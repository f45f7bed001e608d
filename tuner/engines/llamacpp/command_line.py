"""How llama-server is called, and asked which build it is."""

import re
from pathlib import Path
from typing import Any

from tuner.engines.catalog import Option, read_entry
from tuner.engines.command_line import CommandLine, Run

# Its help starts descriptions here, unless the options reach further.
_DESCRIPTION_COLUMN = 40


class LlamaCommandLine(CommandLine):
    program = ("llama-server",)
    if_missing = "Name it: engine: {command: [/path/to/llama-server]}."
    loads_gguf = True
    key_variable = "LLAMA_API_KEY"
    model_variable = "LLAMA_ARG_MODEL"
    summary_flags = ("ctx-size",)
    default_host = "127.0.0.1"
    list_separator = ","
    known_flags_file = Path(__file__).with_name("known_flags.txt")
    in_command = r"""llama[-_.]?(server|cpp)(\W*$|['"],| )"""
    in_script = r'llama-server(?:\.exe)?"?'
    in_image = r"llama[.-]?cpp"
    in_server_image = r"llama[.-]?cpp:server"  # `full` and `light` start other programs

    def options_in(self, line: str) -> str | None:
        if not re.match(r"--?[A-Za-z]", line) or "has been removed" in line:
            return None
        has_description = line[_DESCRIPTION_COLUMN - 2 : _DESCRIPTION_COLUMN] == "  "
        return line[:_DESCRIPTION_COLUMN].rstrip() if has_description else line

    def read_options(self, head: str) -> tuple[str, Option] | None:
        # It lists the name that its older builds know last.
        return read_entry(head, name_index=-1, takes_one_value=True)

    def take_model(self, flags: dict[str, Any]) -> str | None:
        file, repository = flags.pop("hf-file", None), flags.pop("hf-repo", None)
        named = super().take_model(flags)
        if repository:
            return f"{repository}:{file}" if file else str(repository)
        return named

    def packages(self, command: list[str], python: str | None, run: Run) -> dict[str, str]:
        """One version is built for CUDA, ROCm, Vulkan or the CPU alone."""
        succeeded, lines = run([*command, "--list-devices"])
        names = re.findall(r"^ +([A-Za-z]+)\d*: .*\([1-9]\d* MiB", "\n".join(lines), re.MULTILINE)
        is_listed = succeeded and any("Available devices" in line for line in lines)
        return {"backend": "+".join(sorted(set(names))) or "cpu"} if is_listed else {}

    def version_in(self, succeeded: bool, lines: list[str]) -> str | None:
        found = re.search(r"^version: (\d+) \((\w+)\)", "\n".join(lines), re.MULTILINE)
        return super().version_in(succeeded, lines) or (f"b{found[1]}-{found[2]}" if found else None)
