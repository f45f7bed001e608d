"""Answers questions about a vLLM from inside its own Python, which is given this file's text to run.

It uses the standard library alone, of Python 3.8 and later. Its answer is its last line of JSON.
"""

from __future__ import annotations

import argparse
import importlib
import json
import os
import re
import shutil
import sys
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import Any, NoReturn

# Where these have lived, newest first.
_PARSER_CLASS = ("vllm.utils.argparse_utils", "vllm.utils")
_SERVER_FLAGS = ("vllm.entrypoints.launchers.cli_args", "vllm.entrypoints.openai.cli_args")


def packages() -> dict[str, str]:
    found = [(re.sub("[_.]", "-", (p.metadata["Name"] or "").lower()), p.version) for p in distributions()]
    wanted = "vllm.*|torch|torch-(npu|gcu)|flashinfer-python"
    return {name: version for name, version in reversed(found) if re.fullmatch(wanted, name)}


def flashinfer_has_kernels() -> bool:
    """They come ready in a package, or are compiled on first use."""
    toolkit = os.environ.get("CUDA_HOME") or os.environ.get("CUDA_PATH")
    nvcc = f"{toolkit}/bin/nvcc" if toolkit else shutil.which("nvcc") or "/usr/local/cuda/bin/nvcc"
    path = os.pathsep.join([os.path.dirname(sys.executable), os.environ.get("PATH", "")])
    return bool(find_spec("flashinfer_cubin") or (shutil.which(nvcc) and shutil.which("ninja", path=path)))


def refusals(settings: list[list[str]]) -> list[str | None]:
    def refuse(message: str) -> NoReturn:
        raise argparse.ArgumentTypeError(message)

    parser = _first("make_arg_parser", _SERVER_FLAGS)(_first("FlexibleArgumentParser", _PARSER_CLASS)())
    parser.error = refuse
    found: list[str | None] = []
    for words in settings:
        try:
            _check_names(parser.parse_args(words))
            found.append(None)
        except Exception as error:  # noqa: BLE001 - a flag's type may raise anything
            found.append(" ".join(str(error).split())[:600])
    return found


def _check_names(parsed: argparse.Namespace) -> None:
    """The parser takes any word for these."""
    method = getattr(parsed, "quantization", None) or ""
    if method.startswith("fp8_per"):  # a vendor's plugin adds its own methods only later
        known = importlib.import_module("vllm.model_executor.layers.quantization").QUANTIZATION_METHODS
        if method not in known:
            raise ValueError(f"it has no quantization method {method}")
    if backend := getattr(parsed, "attention_backend", None):
        importlib.import_module("vllm.config").AttentionConfig(backend=backend)


def _first(name: str, modules: tuple[str, ...]) -> Any:
    for module in modules[:-1]:
        try:
            return getattr(importlib.import_module(module), name)
        except (ImportError, AttributeError):
            continue
    return getattr(importlib.import_module(modules[-1]), name)


if __name__ == "__main__":
    sys.path = [folder for folder in sys.path if folder]  # an image may start in a checkout named vllm
    print("\n" + json.dumps({"answer": globals()[sys.argv[1]](*json.loads(sys.argv[2]))}))
