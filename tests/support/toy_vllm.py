"""As much of vLLM's Python as its resolver calls. `images.vllm_package` installs it under vLLM's names.

$TOY_VLLM names a JSON file that may hold other `defaults`, an `error` to die of, or `refuses_all`.
"""

import argparse
import json
import os
import sys
from dataclasses import dataclass, field
from pathlib import Path
from uuid import uuid4

TRAITS = json.loads(Path(os.environ["TOY_VLLM"]).read_text()) if "TOY_VLLM" in os.environ else {}
DEFAULTS = {"max_num_seqs": 256, "max_num_batched_tokens": 2048, "utilization": 0.9} | TRAITS.get(
    "defaults", {}
)
READ_AT_IMPORT = os.environ.get("VLLM_TOY_EARLY")
FlexibleArgumentParser = argparse.ArgumentParser
current_platform = argparse.Namespace()
UsageContext = argparse.Namespace(OPENAI_API_SERVER=None)
if "error" in TRAITS:
    raise ImportError(TRAITS["error"])


@dataclass
class Scheduler:
    max_num_seqs: int
    max_num_batched_tokens: int


@dataclass
class Cache:
    gpu_memory_utilization: float | None
    block_size: int

    @property
    def resolved_gpu_memory_utilization(self):
        return self.gpu_memory_utilization or DEFAULTS["utilization"]


@dataclass
class Compilation:
    mode: int = 3


@dataclass
class VllmConfig:
    scheduler_config: Scheduler
    cache_config: Cache
    compilation_config: Compilation = field(default_factory=Compilation)
    instance_id: str = field(default_factory=lambda: uuid4().hex)

    def compute_hash(self):
        return str(self.scheduler_config)


class ServeSubcommand:
    def subparser_init(self, subparsers):
        parser = subparsers.add_parser("serve")
        parser.add_argument("model_tag")
        parser.add_argument("--dtype", choices=["auto", "float32"])
        parser.add_argument("--block-size", type=int, choices=[16, 32])
        parser.add_argument("--gpu-memory-utilization", type=float)
        parser.add_argument("--enable-prefix-caching", action="store_true")
        for name in ("max-num-seqs", "max-num-batched-tokens"):
            parser.add_argument(f"--{name}", type=int)
        of_the_stand_in = ("token-ms", "take-mib", "behave", "children")
        for name in (*of_the_stand_in, "host", "port", "max-model-len", "hf-token"):
            parser.add_argument(f"--{name}")
        return parser

    def validate(self, arguments):
        pass


class AsyncEngineArgs(argparse.Namespace):
    @classmethod
    def from_cli_args(cls, arguments):
        return cls(**vars(arguments))

    def create_engine_config(self, usage):
        sequences = self.max_num_seqs or DEFAULTS["max_num_seqs"]
        tokens = self.max_num_batched_tokens or DEFAULTS["max_num_batched_tokens"]
        if self.block_size == 32 and sequences == 8:
            raise ValueError(f"blocks of 32 need more than 8 sequences, says {self.hf_token}")
        if self.behave == "looks-online":
            try:
                sys.audit("socket.getaddrinfo", "kernels.invalid", 443, 0, 0, 0)  # as a request would
            except OSError:
                raise ValueError("there are no kernels for that") from None
        if self.behave == "confuses":
            raise KeyError("a call has moved")
        if os.environ.get("VLLM_TOY_LATE") or (TRAITS.get("refuses_all") and self.max_num_seqs):
            raise ValueError("not like this")
        os.environ["VLLM_TOY_LATE"] = "1"  # as the real one leaves its mark on a process
        return VllmConfig(
            Scheduler(sequences, tokens), Cache(self.gpu_memory_utilization, self.block_size or 16)
        )
