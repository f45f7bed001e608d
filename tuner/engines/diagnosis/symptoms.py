"""What the errors mean that any engine may print: those of the machine, of drivers and of libraries.

The first match decides. An engine adds its own in its `LogPatterns`, and may adapt those named here.
"""

import re
from dataclasses import dataclass, replace

from tuner.core.failure import FailureKind

CORRECT_THE_FLAG = "Correct the flag that it names."
OTHER_KERNEL = "Choose another dtype, quantization or backend for this device and model."
BUG = "This is a bug in the engine or its kernels; another backend or eager mode may avoid it."


@dataclass(frozen=True)
class Symptom:
    kind: FailureKind
    pattern: re.Pattern[str]
    advice: str  # may name the pattern's groups in braces
    flags_can_help: bool = True
    fault: bool = False
    # Healthy logs use these words too, so they count only in a line that is an error.
    vague: bool = False

    def adapted(self, advice: str, *more_patterns: str) -> "Symptom":
        """For one engine: with advice that names its own flags, and with its own words for the error."""
        pattern = re.compile("|".join([self.pattern.pattern, *more_patterns]), re.IGNORECASE)
        return replace(self, advice=advice, pattern=pattern)


def symptom(kind: FailureKind, advice: str, *patterns: str, **traits: bool) -> Symptom:
    return Symptom(kind, re.compile("|".join(patterns), re.IGNORECASE), advice, **traits)


DEVICE_BUSY = symptom(
    "device_busy",
    "Free the device's memory.",
    r"devices?(\(s\))? (is/are|is|are) busy or unavailable|the device is (used|occupied) by",
    r"device acquire failed",
)
OUT_OF_MEMORY = symptom(
    "out_of_memory",
    "Give the KV cache less memory, or use smaller batches; or add devices.",
    r"out of memory|OutOfMemory|out_of_(device_)?memory|(CU|HIP)BLAS_STATUS_ALLOC_FAILED",
    r"\b(EL0004|EI0007)\b|failed to cuda (c|m)alloc|not enough gpu memory",
)
BROKEN_INSTALLATION = symptom(
    "environment",
    "Repair the engine's installation: it must match this machine's driver and libraries, and a "
    "container must be given the devices.",
    r"error while loading shared libraries|version .(GLIBCX?X?|CXXABI)_[\d.]+' not found",
    r"(lib(cuda|cudart|torch|c10|numa|nccl|gomp|amdhip64)|libstdc\+\+)[\w.]*: cannot open shared object",
    r"no module named '(torch|transformers)(\._\w+)?'",
    r"unsupported display driver|nvidia driver on your system is too old|found no nvidia driver",
    r"driver version is insufficient|driver/library version mismatch|could not select device driver",
    r"forward compatibility was attempted|error 802: system not yet initialized",
    r"failed to infer device type|not found in VENDOR_DEVICE_MAP|no (cuda|hip) gpus are available",
    r"no (cuda|rocm)-capable device is detected|cuda (unknown error|driver initialization failed)",
    r"torch not compiled with cuda|\w+-server: (command )?not found|exec format error",
    r"local rank 0 is out of bounds",
    flags_can_help=False,
)
NO_WRITE_ACCESS = symptom(
    "environment",
    "Give the engine's user write access there, or point HOME and HF_HOME at a folder that has it.",
    r"(Permission|OS)Error: \[Errno (13|30)\]",
    flags_can_help=False,
)
FORKED = symptom(
    "environment",
    "Have the engine spawn its workers, and start the engine from behind a `__main__` guard.",
    r"cannot re-initialize \w+ in forked subprocess|finished its bootstrapping phase",
)
NO_COMPILER = symptom(
    "environment",
    "Install the compiler or header that is missing (Python.h is in python3-dev), or avoid compiling.",
    r"fatal error: [\w./]+: no such file|InvalidCxxCompiler|failed to find c compiler",
    r"could not find nvcc|(nvcc|gcc|g\+\+|ninja|hipcc): (command )?not found|nvcc fatal",
    r"/bin/ld: cannot find|unsupported \.version",
)
BAD_ARGUMENT = symptom(
    "invalid_flags",
    "Correct or remove the flag. The engine's --help lists this version's.",
    r"error: (unrecognized arguments|argument |ambiguous option|the following arguments)",
)
TOO_FEW_DEVICES = symptom(
    "invalid_flags",
    "Lower the tensor, pipeline or data parallel size, or make more devices visible.",
    r"invalid device ordinal|local rank \d+ is out of bounds",
)
REMOTE_CODE = symptom(
    "model_unavailable",
    "The model needs its authors' own code, which the engine must be told to trust.",
    r"contains custom code which must be executed|tokenizer class \w+ does not exist",
    r"requires you to execute the (configuration|tokenizer|modeling) file",
)
UNKNOWN_MODEL = symptom(
    "model_unavailable",
    "This version of the engine does not know the model. Upgrade it.",
    r"transformers does not recognize this architecture",
    r"unknown (model architecture|pre-tokenizer type|gguf model_type)",
    flags_can_help=False,
)
BROKEN_LINK = symptom(
    "communication",
    "Check the links between the devices, or try fewer devices.",
    r"gloo connectFullMesh failed|collective operation timeout|\b[nhre]ccl (error|function error)",
    r"Dist(Network|Store|Backend)Error|nccl(System|Internal|Remote|UnhandledCuda)Error|\bEI000[26]\b",
    r"\bEJ000\d\b|\[HcclSocket\]\[Listen\]|wait socket establish timeout",
    r"client socket has timed out|unable to find (interface|address) for",
)
REFUSED_SETTING = symptom(
    "invalid_flags",
    CORRECT_THE_FLAG,
    r"^(?=.*--[a-z]{2}).*(must be|cannot be|not divisible|requires)",
    vague=True,
)

MEMORY = (
    DEVICE_BUSY,
    symptom(
        "host_out_of_memory",
        "NCCL has too little shared memory. Enlarge /dev/shm: --shm-size or --ipc=host for Docker, and an "
        "emptyDir of medium Memory for Kubernetes.",
        r"error while (creating|attaching to) shared memory segment|failed to extend /dev/shm/nccl",
    ),
    symptom(
        "host_out_of_memory",
        "Free host memory or enlarge /dev/shm (docker: --shm-size), or keep less on the host.",
        r"shared memory segment.{0,200}no space left|unable to (write to file|allocate shared memory)",
        r"(insufficient|not enough) (space in /dev/shm|shared memory)|too large swap space",
        r"killed due to (memory pressure|the node running low on memory)",
        r"\bOOMKilled\b(?!\W+false)|out of memory: kill(ed)? process|oom-kill",
        r"defaultcpuallocator: (can't allocate|not enough) memory",
        r"\bMemoryError\b|std::bad_alloc|cannot allocate memory|bus error\b|\bSIGBUS\b",
    ),
    OUT_OF_MEMORY,
)
MACHINE = (
    symptom(
        "communication",
        "Another process has the port. End it, or choose another port.",
        r"address already in use|EADDRINUSE|couldn't bind http server socket",
        fault=True,
    ),
    symptom(
        "environment",
        "Free some disk space on the node.",
        r"no space left on device|disk quota exceeded",
        flags_can_help=False,
        fault=True,
    ),
    symptom(
        "environment",
        "Source ascend-toolkit/set_env.sh and nnal/atb/set_env.sh under /usr/local/Ascend, and in a "
        "container mount the driver.",
        r"lib(atb|ascend\w*|hccl|dcmi)\.so[\w.]*: cannot open shared object",
        flags_can_help=False,
    ),
    symptom(
        "environment",
        "Correct the variable that lists the visible devices.",
        r"inconsistent gpu visibility env vars|must be configured in ascending order",
        flags_can_help=False,
    ),
    BROKEN_INSTALLATION,
    symptom(
        "environment",
        "The engine's kernels were compiled for a newer CUDA than the driver has. Upgrade the driver, "
        "install cuda-compat, or use the engine's build for an older CUDA.",
        r"ptx was compiled with an unsupported toolchain|cudaErrorUnsupportedPtxVersion",
    ),
    NO_WRITE_ACCESS,
    FORKED,
    symptom(
        "environment",
        "The container's user has no name. Set USER, or TORCHINDUCTOR_CACHE_DIR and HOME.",
        r"getpwuid\(\): uid not found",
    ),
    symptom(
        "environment",
        "Raise the limits on open files and processes (ulimit -n and -u, or the container's).",
        r"too many open files|can't start new thread|pthread_create failed|thread creation failed",
    ),
    NO_COMPILER,
)
FLAGS = (
    BAD_ARGUMENT,
    TOO_FEW_DEVICES,
)
MODELS = (
    REMOTE_CODE,
    symptom(
        "model_unavailable",
        "gpt-oss downloads its vocabulary as it starts. Without a network, put o200k_base.tiktoken and "
        "cl100k_base.tiktoken in a folder, and name that in TIKTOKEN_ENCODINGS_BASE.",
        r"error downloading or loading vocab file",
        flags_can_help=False,
    ),
    symptom(
        "model_unavailable",
        "Correct the path of the LoRA adapter.",
        r"failed to (load|apply) lora adapter|(lora|adapter)\w*:.{0,200}failed to load|no adapter found for",
    ),
    UNKNOWN_MODEL,
    symptom(
        "model_unavailable",
        "Check the model's name, files and access. Behind a firewall, set HF_ENDPOINT or give a folder.",
        r"invalid repository id|is not a local folder and is not a valid model|repo id must (be in|use)",
        r"cannot find any model weights|does not appear to have a file named|could not detect config format",
        r"no supported config format|CAS service error",
        r"(GatedRepo|RepositoryNotFound|RevisionNotFound|LocalEntryNotFound|Safetensor)Error",
        r"trying to access a gated repo|couldn't connect to '\S+' to load|can't load the configuration of",
        r"weights were not initialized from checkpoint|error while deserializing header",
        r"value error, (expecting value: line|unterminated string)",
        flags_can_help=False,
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
        "unsupported",
        OTHER_KERNEL,
        r"only supported on gpus with|is not valid for this configuration|no valid \w+ (\w+ )?backend found",
        r"out of resource: shared memory|not implemented for (DT_|')",
        r"type fp8e4nv not supported|is not supported for the current gpu",
        r"quantization is currently not supported|is not supported with quantization",
        r"failed to find a kernel that can implement",
    ),
)
CRASHES = (
    BROKEN_LINK,
    symptom(
        "environment",
        "The engine was probably built for a processor with other instructions. Use a build for this one.",
        r"(?<!an )illegal instruction|\bSIGILL\b",
    ),
    symptom(
        "engine_crash",
        BUG,
        r"illegal memory access|device-side assert|GGML_ASSERT|(core|aicpu) (execution timed out|exception)",
        r"segmentation fault|fatal python error|illegal instruction|memory access fault by gpu",
        r"\b(cuda|hip|rocm) error(:| /)|misaligned address|CUBLAS_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)",
        r"nans detected in logits|segfault encountered",
    ),
    symptom(
        "timeout",
        "Something ended it before it was ready. On Kubernetes that is usually a probe: allow it more time.",
        r"^KeyboardInterrupt: terminated",
    ),
)
VAGUE = (
    symptom(
        "environment",
        "Install what is missing in the engine's environment, or avoid the feature that needs it.",
        r"\b(ModuleNotFound|Import)Error\b|cannot open shared object file|undefined symbol",
        r"could not load this library|not in lib\w+\.so|lib\w+\.so\S* ?not found",
        r"command not found|no such file or directory: '(ninja|gcc|g\+\+|nvcc|cc)'",
        vague=True,
    ),
    REFUSED_SETTING,
    symptom(
        "unsupported",
        OTHER_KERNEL,
        r"only support(s|ed)?\b|not (yet |currently )?supported|not implemented for|\bNotImplementedError\b",
        r"(does not|doesn't) support|\bunsupported\b(?! operand| format string)",
        vague=True,
    ),
    symptom(
        "communication",
        "One of the engine's processes lost another. Look for the first that failed.",
        r"connection (closed|reset) by peer|ray.{0,40}(cluster|gcs|actor).{0,60}(connect|died|unavailable)",
        vague=True,
    ),
)
COMMON_SYMPTOMS = (*MEMORY, *MACHINE, *FLAGS, *MODELS, *KERNELS, *CRASHES, *VAGUE)
