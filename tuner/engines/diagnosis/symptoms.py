"""What the errors mean that any engine may print: those of the machine, of drivers and of libraries.

The first match decides. An engine adds its own in its `LogPatterns`, and may adapt those named here.
"""

from tuner.engines.diagnosis.model_symptoms import KERNELS, MODELS, OTHER_DEVICE, VERSIONS
from tuner.engines.diagnosis.symptom import symptom

CORRECT_THE_FLAG = "Correct the flag that it names."

OUT_OF_MEMORY = symptom(
    "out_of_memory",
    "If the weights were still loading, add devices or use a smaller checkpoint. If not, give the KV cache "
    "less memory, or use smaller batches.",
    r"out of memory|OutOfMemory|out_of_(device_)?memory|(CU|HIP)BLAS_STATUS_ALLOC_FAILED",
    r"\b(EL0004|EI0007)\b|failed to cuda (c|m)alloc|not enough gpu memory",
)
BROKEN_INSTALLATION = symptom(
    "environment",
    "The engine, or a library that it needs, is missing or was built for another system. Install a build "
    "for this machine, or use the engine's image.",
    r"error while loading shared libraries|version .(GLIBCX?X?|CXXABI)_[\d.]+' not found",
    r"(lib(cudart|torch|c10|numa|nccl|gomp|amdhip64)|libstdc\+\+)[\w.]*: cannot open shared object",
    r"no module named '(torch|transformers)(\._\w+)?'",
    r"torch not compiled with cuda|\w+-server: (command )?not found|exec format error",
    flags_can_help=False,
)
NO_DEVICE = symptom(
    "environment",
    "The engine finds no device that it can use. Check that the vendor's tool (such as nvidia-smi) lists "
    "one where the engine runs, that a container is given it, and that this build is for it.",
    r"libcuda\.so[\w.]*: cannot open shared object|found no nvidia driver|could not select device driver",
    r"failed to infer device type|not found in VENDOR_DEVICE_MAP|no (cuda|hip) gpus are available",
    r"no (cuda|rocm)-capable device is detected|cuda (unknown error|driver initialization failed)",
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
    r"could not find nvcc|(nvcc|gcc|g\+\+|ninja|hipcc): (command )?not found",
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
REFUSED_SETTING = symptom(
    "invalid_flags",
    CORRECT_THE_FLAG,
    r"^(?=.*--[a-z]{2}).*(must be|cannot be|not divisible|requires)",
    vague=True,
)

MEMORY = (
    symptom(
        "device_busy",
        "Another process holds the device for itself. End it, or use another device.",
        r"devices?(\(s\))? (is/are|is|are) busy or unavailable|the device is (used|occupied) by",
        r"device acquire failed",
    ),
    symptom(
        "host_out_of_memory",
        "There is too little shared memory. Enlarge /dev/shm: --shm-size or --ipc=host for Docker, and an "
        "emptyDir of medium Memory for Kubernetes.",
        r"error while (creating|attaching to) shared memory segment|failed to extend /dev/shm/nccl",
        r"shared memory segment.{0,200}no space left",
        r"unable to (write to file </torch_|allocate shared memory)",
        r"(insufficient|not enough) (space in /dev/shm|shared memory)",
    ),
    symptom(
        "host_out_of_memory",
        "A mapped file could not be read or grown. Check that /dev/shm has room (--shm-size for Docker), and "
        "that the model's files are whole.",
        r"bus error\b|\bSIGBUS\b",
    ),
    symptom(
        "host_out_of_memory",
        "Free host memory or raise the container's limit, or keep less on the host.",
        r"too large swap space",
        r"killed due to (memory pressure|the node running low on memory)",
        r"\bOOMKilled\b(?!\W+false)|out of memory: kill(ed)? process|oom-kill",
        r"defaultcpuallocator: (can't allocate|not enough) memory",
        r"\bMemoryError\b|std::bad_alloc|cannot allocate memory(?! in static tls)",
    ),
    OUT_OF_MEMORY,
)
MACHINE = (
    symptom(
        "environment",
        "The device reports a hardware fault. `nvidia-smi -q` and the Xid lines in `dmesg` say which.",
        r"uncorrectable (ecc|nvlink) error|cudaError(ECC|Nvlink)Uncorrectable|gpu is lost|fallen off the bus",
        fault=True,
    ),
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
    symptom(
        "environment",
        "The driver is too old for this build. Upgrade it, or use the engine's build for an older CUDA.",
        r"nvidia driver on your system is too old|driver version is insufficient",
        flags_can_help=False,
    ),
    symptom(
        "environment",
        "The driver's library is not that of its kernel module. Reboot after a driver upgrade, and keep an "
        "image's cuda-compat folder off the library path.",
        r"unsupported display driver|driver/library version mismatch|forward compatibility was attempted",
        flags_can_help=False,
    ),
    symptom(
        "environment",
        "Start nvidia-fabricmanager on the host, in the same version as the driver.",
        r"error 802: system not yet initialized",
        flags_can_help=False,
    ),
    NO_DEVICE,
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
    symptom(
        "environment",
        "The CUDA toolkit is too old for this GPU or this code. Name a newer one in CUDA_HOME.",
        r"nvcc fatal *: unsupported gpu architecture|unsupported \.version",
    ),
    NO_COMPILER,
    symptom(
        "environment",
        "Install the library that the linker names, or add its folder to LIBRARY_PATH.",
        r"/bin/ld: cannot find",
    ),
    symptom("environment", "", r"nvcc fatal"),
)
FLAGS = (
    BAD_ARGUMENT,
    TOO_FEW_DEVICES,
)
CRASHES = (
    symptom(
        "communication",
        "The ranks can't reach each other. Check their addresses, and name the network interface in "
        "GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME.",
        r"gloo connectFullMesh failed|unable to find (interface|address) for",
    ),
    symptom(
        "communication",
        "A rank did not answer in time. Read the other ranks' logs for one that failed or is stuck.",
        r"collective operation timeout|wait socket establish timeout|client socket has timed out",
    ),
    symptom(
        "communication",
        "NCCL gives its reason only when asked: run again with NCCL_DEBUG=INFO.",
        r"\b[nr]ccl (error|function error)|nccl(System|Internal|Remote|UnhandledCuda)Error",
    ),
    symptom(
        "communication",
        "",
        r"\b[he]ccl (error|function error)|Dist(Network|Store|Backend)Error|\bEI000[26]\b|\bEJ000\d\b",
        r"\[HcclSocket\]\[Listen\]",
    ),
    symptom(
        "environment",
        "The engine uses instructions that this processor lacks. Use a build for this one.",
        r"(?<!an )(?<!error: )illegal instruction|\bSIGILL\b",
    ),
    symptom(
        "engine_crash",
        "A kernel crashed, perhaps before the call that reports it. CUDA_LAUNCH_BLOCKING=1 in eager mode "
        "shows which.",
        r"cuda error.{0,200}(illegal (memory access|instruction)|device-side assert|misaligned address)",
    ),
    symptom(
        "engine_crash",
        "",
        r"illegal memory access|device-side assert|GGML_ASSERT|(core|aicpu) (execution timed out|exception)",
        r"segmentation fault|fatal python error|illegal instruction|memory access fault by gpu",
        r"\b(cuda|hip|rocm|musa|gpu) (runtime |driver )?error(:| /| \(| \d| at | in )|\bGPUassert:",
        r"misaligned address|CUBLAS_STATUS_(EXECUTION_FAILED|INTERNAL_ERROR)",
        r"nans detected in logits|segfault encountered",
    ),
    symptom(
        "timeout",
        "It was sent SIGTERM before it was ready. If a Kubernetes probe did that, allow it more time.",
        r"^KeyboardInterrupt: terminated",
    ),
)
VAGUE = (
    *VERSIONS,
    symptom(
        "environment",
        "Install what is missing in the engine's environment, or avoid the feature that needs it.",
        r"\bModuleNotFoundError\b|cannot open shared object file|lib\w+\.so\S* ?not found",
        r"\bImportError\b.{0,300}\b(install\w*|requires|needs|no module named)\b",
        r"command not found|no such file or directory: '(ninja|gcc|g\+\+|nvcc|cc)'",
        vague=True,
    ),
    symptom("environment", "", r"\bImportError\b|could not load this library|not in lib\w+\.so", vague=True),
    OTHER_DEVICE,
    REFUSED_SETTING,
    symptom(
        "unsupported",
        "",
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
