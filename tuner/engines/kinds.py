"""What each engine calls the things that the tuner needs of all."""

from dataclasses import dataclass

VLLM, LLAMA = "vllm", "llama.cpp"


@dataclass(frozen=True)
class EngineKind:
    program: tuple[str, ...]
    help_options: tuple[str, ...]  # the first that lists the flags counts
    name_flag: str
    context_flag: str
    batch_flag: str
    key_variable: str


KINDS = {
    VLLM: EngineKind(
        program=("vllm", "serve"),
        help_options=("--help=all", "--help"),
        name_flag="served-model-name",
        context_flag="max-model-len",
        batch_flag="max-num-seqs",
        key_variable="VLLM_API_KEY",
    ),
    LLAMA: EngineKind(
        program=("llama-server",),
        help_options=("--help",),
        name_flag="alias",
        context_flag="ctx-size",
        batch_flag="parallel",
        key_variable="LLAMA_API_KEY",
    ),
}
