"""The likely kind of an error that no symptom names, from its wording or from where it was raised.

A guess steers the search. It has no advice, since advice that may not fit is worse than none.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from tuner.core.failure import FailureKind


class Hint(NamedTuple):
    kind: FailureKind
    pattern: re.Pattern[str]


def hint(kind: FailureKind, *patterns: str) -> Hint:
    return Hint(kind, re.compile("|".join(patterns), re.IGNORECASE))


REFUSAL = r"(Value|Assertion|Type|Runtime|Validation|Argument\w*)Error"
_SETTING = r"(--[a-z]|\b[a-z]+_[a-z_]+\b|(?-i:\b[A-Z]+_[A-Z]))"  # a flag, a field or a variable

# Matched against the last frame of the traceback, and then the error.
WHILE_LOADING = hint(
    "model_unavailable",
    r"/(model_loader|transformers_utils|tokenizers|huggingface_hub|safetensors|gguf)/\S+ line",
    r"/transformers/(\S*/)?(tokeniz|configuration|processing|dynamic_module)",
    r" in (_?load_(\w+_)?weights?|\w*weight_loader\w*|_load_(module|param|w\d+))\n",
)
IN_LIBRARIES = (
    hint("environment", r"/transformers(_utils)?/.*\n[\w.]*(Attribute|Type)Error"),
    hint(
        "unsupported",
        r"/(aiter|flashinfer|deep_gemm|deep_ep|\w*flash_attn|flash_mla|xformers|triton_kernels)/"
        r".*\n(Assertion|Value)Error",
    ),
)
COMMON_PLACES = (*IN_LIBRARIES, WHILE_LOADING, hint("environment", r"/site-packages/.* in <module>\n"))
# Wherever these are raised, a setting was refused.
_WRONG_SETTING = hint(
    "invalid_flags",
    r"^(Value|Key)Error: .?(invalid|unknown) [\w -]{0,40}(parser|backend|method|mode|format|dtype|policy"
    r"|strategy|task|runner)\b",
    r"^ValueError: invalid [a-z]+_[a-z_]+=|extra.config|ArgumentTypeError",
)
_BY_WORDING = (
    hint(
        "model_unavailable",
        r"KeyError: .*\.(weight|bias|qweight|qzeros|scales?|g_idx|\w*weight_?\w*|\w+_scale\w*)\b",
        r"no module or parameter named|size mismatch for|attempted to load weight",
        r"unexpected (weight|key)s?\b",
        r"missing (keys|weights)|loaded_weight|start \(\d+\) \+ length \(\d+\) exceeds dimension size",
        r"(OS|FileNotFound|JSONDecode|Value)Error.*(config\.json|tokenizer|\.safetensors|\.gguf"
        r"|(?<!cuda )(?<!nccl )checkpoint|preprocessor)",
        r"huggingface\.co|modelscope\.cn|hf-mirror|\b(40[134]|429) client error|HFValidationError",
        r"untagged enum|sentencepiece",
        r"(can't|cannot|failed to|unable to|could not) load (the )?(tokenizer|model|image|feature)",
        r"PytorchStreamReader|invalid load key|expecting value: line 1",
        r"unrecognized (model|configuration class)|no model architectures|rope_(scaling|type)",
        r"UnpicklingError",
    ),
    hint(
        "environment",
        r"AttributeError: (module|partially initialized|'_OpNamespace'|property|type object)",
        r"AttributeError: .*(Tokenizer\w*|Config|Processor)['`]? (object )?has no attribute",
        r"TypeError: .*(unexpected keyword argument|required (positional|keyword-only) argument"
        r"|positional arguments? but)",
        r"already (used by a transformers config|registered)|operator \S+ does not exist",
        r"numpy\.dtype size changed",
        r"\bversions? .{0,80}(not match|mismatch|incompatible|is required)",
        r"(requires?|needs|please (install|upgrade)) .{0,60}((?<!capability )>=|==|package|library"
        r"|installed)",
        r"int\(\) with base 10: '(MIG|GPU)-|NVMLError|CUDA_HOME|amdsmi|SyntaxError",
        r"'type' object is not subscriptable|operand type\(s\) for \|",
        r"driver (version|initiali|error)|aclInit",
        r"(can ?not|failed to|unable to) (import|(load|find) .{0,40}(librar|\.so))",
        r"pip install|(is|are) not installed|CalledProcessError|ninja.{0,40}(failed|stopped)",
        r"error building extension",
    ),
    hint(
        "unsupported",
        r"is not available",
        r"(compute|device) capability|no compiled \w+|\bsm_?\d{2,3}\b|only available (on|for|in|with)",
        r"no (valid|suitable|compatible|supported) ",
        r"(no|not|can ?not|could not|failed to) (find )?.{0,60}\b(kernel|backend)s? (support|found"
        r"|available|for|that)",
        r"requires? .{0,30}\b(cuda|rocm|nvidia|amd|hopper|blackwell|ampere|gpus?)\b|no longer supported",
    ),
    hint(
        "timeout",
        r"TimeoutError|timed out|no available shared memory broadcast block|did not .{0,60}within \d",
    ),
    hint(
        "communication",
        r"\b(ZMQ|Connection\w*|BrokenPipe|gai)Error|\b(gloo|nvshmem|mooncake|nixl|ucx|rdma|tcpstore|rendezvous)|\bibv_",
        r"placement group|no available node types|current node has no|unique ip address|\bray\.exceptions",
        r"cannot assign requested address|peer access",
    ),
    hint(
        "invalid_flags",
        r"\b(use|set|pass|with) ['`]?(--[a-z]|(?-i:[A-Z]+_[A-Z_]+=))",
        r"is disabled but|can only be (used|set)",
        r"mutually exclusive|(cannot|can't|not) be (used|combined|set|enabled|specified)",
        r"(in|not )compatible with",
        rf"^(?=.*{_SETTING})(?!.*(tensor|\.shape|\.size\())(\w*\.)*{REFUSAL}: .*"
        r"\b(must|should|requires?|invalid|unknown|expected|only|exceeds?|please (set|use|specify|increase"
        r"|decrease|reduce)|cannot|divisible|provided)\b",
        r"^(Value|Assertion|Runtime)Error: .*(tensor.parallel|world.size|divisible|speculative|lora.rank"
        r"|chat.template)",
        r"^(Value|Key)Error: .?(invalid|unknown) [\w -]{0,40}type",
    ),
    hint(
        "engine_crash",
        r"\b(cublas|cudnn|cutlass|triton|acl\w*|npu function|hipblas\w*) ?(error|failed)",
        r"call aclnn\w+ failed",
        r"values to unpack|UnspecConstraint|ConstraintViolation|graph compile failed",
        r"(is|was) (not|already) initialized|error internal|internal (assert|error)",
        r"torch\._(dynamo|inductor)|(Inductor|Compilation|BackendCompilerFailed)(Error)?:",
        r"PassManager::run failed",
        r"shapes? .{0,80}(invalid for input|cannot be multiplied)|size of tensor a",
        r"expected .{0,60}(same device|dtype|scalar type)",
        r"^(Type|Attribute|Index|Name|UnboundLocal|ZeroDivision|Recursion|Overflow)Error: ",
    ),
)


def guess(error: str, frame: str, places: Iterable[Hint]) -> FailureKind | None:
    if _WRONG_SETTING.pattern.search(error):
        return _WRONG_SETTING.kind
    # Debian's name for the folder of packages.
    raised = f"{frame.replace('/dist-packages/', '/site-packages/')}\n{error}"
    for place in places:
        if place.pattern.search(raised):
            return place.kind
    return next((each.kind for each in _BY_WORDING if each.pattern.search(error)), None)
