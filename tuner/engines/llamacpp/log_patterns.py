"""What llama-server's errors mean, and the lines that mark a start's progress in its log."""

from tuner.engines.diagnosis.log_patterns import LogPatterns
from tuner.engines.diagnosis.model_symptoms import DAMAGED_FILES, OTHER_TENSORS
from tuner.engines.diagnosis.symptom import symptom
from tuner.engines.diagnosis.symptoms import COMMON_SYMPTOMS, CORRECT_THE_FLAG

_SYMPTOMS = (
    symptom(
        "kv_cache_too_small",
        "Raise ctx-size, or lower parallel.",
        r"context size has been exceeded|failed to find (a memory slot|free space in the kv cache)",
        vague=True,
    ),
    symptom(
        "host_out_of_memory",
        "Free host memory, or lower ctx-size.",
        r"ggml_aligned_malloc: insufficient memory|cpu_buffer_type_alloc_buffer: failed",
        r"(failed|unable) to allocate cpu\w* buffer",
    ),
    symptom(
        "out_of_memory",
        "Lower n-gpu-layers, ctx-size or ubatch-size, or keep MoE experts on the host (n-cpu-moe).",
        r"(ggml_\w+|alloc_tensor_range|llama_\w+):.{0,120}(out of memory|OutOfDeviceMemory)",
        r"(failed|unable) to allocate (\w+ buffer|buffer for kv cache|compute (\w+ )?buffers)",
    ),
    symptom(
        "invalid_flags",
        "Correct or remove the flag. `llama-server --help` lists this version's.",
        r"error: (invalid|unknown) argument:|error while handling (argument|environment variable)",
    ),
    symptom(
        "model_unavailable",
        "Correct the model's path. The file must be readable where the engine runs.",
        r"failed to open gguf file",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        "The file is not in the GGUF format. Download or convert the model as GGUF.",
        r"invalid magic characters",
        flags_can_help=False,
    ),
    symptom("model_unavailable", DAMAGED_FILES, r"data is not within the file bounds", flags_can_help=False),
    symptom(
        "model_unavailable",
        OTHER_TENSORS,
        r"error loading model: (missing tensor|check_tensor_dims|done_getting_tensors)",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        "",
        r"gguf_init_from_file\w*: (bad|failed|invalid)|llama_model_loader: failed to load model from",
        flags_can_help=False,
    ),
    symptom("invalid_flags", CORRECT_THE_FLAG, r"n_seq_max must be|cache quantization requires flash_attn"),
)

LLAMA_LOG = LogPatterns(
    symptoms=(*_SYMPTOMS, *COMMON_SYMPTOMS),
    last_words=(r"exiting due to (model loading|HTTP server) error",),
    banner=(r"^build(_info)?: b?\d",),
    ready=(r"server is listening on",),
    serving=(r"all slots are idle",),
    stopping=(r"cleaning up before exit",),
)
