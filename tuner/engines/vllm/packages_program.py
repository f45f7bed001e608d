"""Says what is installed beside a vLLM, without importing it. Its own Python is given this text to run.

It uses the standard library alone, of Python 3.8 and later. Its answer is its last line of JSON.
"""

from __future__ import annotations

import json
import os
import re
import shutil
import sys
from importlib.metadata import distributions
from importlib.util import find_spec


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


if __name__ == "__main__":
    sys.path = [folder for folder in sys.path if folder]  # an image may start in a checkout named vllm
    print("\n" + json.dumps({"answer": globals()[sys.argv[1]]()}))
