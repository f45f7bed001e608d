"""What the errors mean that any engine may print about a model: its files, kernels and libraries."""

from tuner.engines.diagnosis.symptom import symptom

OTHER_TENSORS = (
    "The checkpoint's tensors are not those that this version of the engine expects for the model. Use a "
    "version that knows this model and its quantization, or a checkpoint that was exported for this one."
)
DAMAGED_FILES = "A file of the model is missing, cut short or damaged. Download it again."
_ARCHITECTURE = (
    r"gfx\d+|sm[_ ]?\d{2,3}|(compute|device|cuda) capability|hopper|blackwell|ampere|ada lovelace|[cr]dna ?\d"
    r"|mi\d{3}|(nvidia|amd) gpus?"
)

REMOTE_CODE = symptom(
    "model_unavailable",
    "The model needs its authors' own code, which the engine must be told to trust.",
    r"contains custom code which must be executed",
    r"requires you to execute the (configuration|tokenizer|modeling) file",
)
UNKNOWN_MODEL = symptom(
    "model_unavailable",
    "This version of the engine does not know the model. Upgrade it.",
    r"transformers does not recognize this architecture",
    r"unknown (model architecture|pre-tokenizer type|gguf model_type)",
    flags_can_help=False,
)
OTHER_DEVICE = symptom(
    "unsupported",
    "This kernel or feature is for another kind of GPU. Turn it off, or choose a backend that supports "
    "this one.",
    rf"\b(requires?|needs|only (\w+ ){{0,2}}(on|for|with)|only supports?)\b.{{0,50}}\b({_ARCHITECTURE})",
    rf"\b(not supported|unsupported|not available) (on|for) .{{0,30}}\b({_ARCHITECTURE})",
    vague=True,
)

MODELS = (
    REMOTE_CODE,
    symptom(
        "model_unavailable",
        "The installed transformers lacks this tokenizer. Install a version that has it, or trust the "
        "model's own code if it comes with some.",
        r"tokenizer class \w+ does not exist",
    ),
    symptom(
        "model_unavailable",
        "gpt-oss downloads its vocabulary as it starts. Without a network, put o200k_base.tiktoken and "
        "cl100k_base.tiktoken in a folder, and name that in TIKTOKEN_ENCODINGS_BASE.",
        r"error downloading or loading vocab file",
        flags_can_help=False,
    ),
    symptom("model_unavailable", "Correct the path of the LoRA adapter.", r"no adapter found for"),
    symptom(
        "model_unavailable",
        "",
        r"failed to (load|apply) lora adapter|(lora|adapter)\w*:.{0,200}failed to load",
    ),
    UNKNOWN_MODEL,
    symptom(
        "model_unavailable",
        "The model is gated. Accept its terms on the hub, and set HF_TOKEN to a token of that account.",
        r"GatedRepoError|trying to access a gated repo",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        "The model is not in the cache, and the hub is out of reach or HF_HUB_OFFLINE is set. Behind a "
        "firewall, set HF_ENDPOINT or give a folder.",
        r"LocalEntryNotFoundError|couldn't connect to '\S+' to load|CAS service error",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        "Check the model's name and revision. A folder must exist where the engine runs, and a private "
        "repository needs HF_TOKEN.",
        r"invalid repository id|is not a local folder and is not a valid model|repo id must (be in|use)",
        r"(Repository|Revision)NotFoundError|can't load the configuration of",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        "Name the folder or repository that holds the model's config and weights, in a format that the "
        "engine reads.",
        r"cannot find any (safetensors )?model weights|does not appear to have a file named",
        r"could not detect config format|no supported config format",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        DAMAGED_FILES,
        r"error while deserializing header|weight files referenced in index but missing",
        r"value error, (expecting value: line|unterminated string)",
        flags_can_help=False,
    ),
    symptom("model_unavailable", "", r"SafetensorError", flags_can_help=False),
    symptom(
        "model_unavailable",
        OTHER_TENSORS,
        r"weights were not initialized from checkpoint",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        OTHER_TENSORS,
        r"no module or parameter named|(missing|unexpected) key\(s\) in state",
        r"^KeyError: .[\w.]+\.(\w*weight\w*|bias|qzeros|scales?|g_idx|\w+_scale\w*).$",
        vague=True,
        is_guess=True,  # the tensors may be a draft's, or depend on quantization or pipeline stages
    ),
)
KERNELS = (
    symptom(
        "unsupported",
        "A kernel of this build lacks this model's shape; memory is not the cause. Try another quantization "
        "or checkpoint, or a newer build from the vendor.",
        r"not adapted to the current size",
    ),
    symptom(
        "unsupported",
        "This build has no kernels for this GPU's architecture. Use a wheel or an image that was built for "
        "its compute capability, or build with it in TORCH_CUDA_ARCH_LIST (PYTORCH_ROCM_ARCH on AMD).",
        r"no kernel image is available|invalid device function|hipErrorNoBinaryForGpu",
    ),
    symptom(
        "unsupported", "This GPU has no bfloat16. Use float16.", r"bfloat16 is only supported on gpus with"
    ),
    symptom(
        "unsupported",
        "Choose another backend, or change the setting that its reason names.",
        r"is not valid for this configuration|no valid (\w+ ){1,3}backend found",
        r"failed to find a kernel that can implement",
    ),
    symptom(
        "unsupported",
        "Use a dtype or quantization that this device supports.",
        r"type fp8e4nv not supported|is not supported for the current gpu|not implemented for (DT_|')",
        r"quantization is currently not supported|is not supported with quantization",
    ),
    symptom(
        "unsupported",
        "A Triton kernel needs more on-chip memory than this GPU has; free memory is not the cause. Choose "
        "another backend for it.",
        r"out of resource: shared memory",
    ),
    symptom("unsupported", "", r"only supported on gpus with"),
)
VERSIONS = (
    symptom(
        "environment",
        "The code that reads this model was written for another version of transformers. Install the version "
        "that this release of the engine was built with, or upgrade the engine.",
        r"is a per-layer attribute|already used by a transformers config",
        r"\bStrictDataclass\w*ValidationError",
        r"Config' object has no attribute '(rope_(theta|parameters|scaling)|(pad|bos|eos)_token_id)'",
        r"cannot import name \S+ from 'transformers|no module named 'transformers\.",
        r"(module 'transformers[\w.]*'|\wTokenizer(Fast)?'?|TokenizersBackend'?) (object )?has no attribute",
        vague=True,
    ),
    symptom(
        "environment",
        "The engine's packages don't fit each other. Install the versions that it pins, or use its image.",
        r"undefined symbol|cannot import name(?!.*partially initialized)|numpy\.dtype size changed",
        r"operator torchvision::\w+ does not exist",
        vague=True,
    ),
)
