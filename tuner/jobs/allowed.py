"""What a submission may set by default: what changes speed and memory, but loads no code or file."""

from tuner.engines.registry import ENGINES

_RECORDS = [flag for engine in ENGINES.values() for flag in engine.flags]
_ALLOWED = [f for f in _RECORDS if f.is_tunable or f.is_submittable or f.submittable_keys]

_KEYS = {flag.name: flag.submittable_keys.split() for flag in _ALLOWED if not flag.name.isupper()}
FLAGS = tuple(path for name, keys in _KEYS.items() for path in (name, *(f"{name}.{key}" for key in keys)))
# These take more than a word, as this pattern allows.
NAMING_FLAGS = {
    **{flag.name: r"\w[^\x00-\x1f{}]*" for flag in _RECORDS if flag.role == "served_name"},
    "host": r"[\w.:][\w.:-]*",
    "revision": r"\w+([./-]\w+)*",
}
VARIABLES = (
    *dict.fromkeys(flag.name for flag in _ALLOWED if flag.name.isupper()),
    *("*_VISIBLE_DEVICES", "PYTORCH_*ALLOC_CONF"),
    *("NCCL_IB_DISABLE", "NCCL_P2P_DISABLE"),
    # Other vendors' builds.
    *("HCCL_OP_EXPANSION_MODE", "TASK_QUEUE_ENABLE", "TORCHGCU_INDUCTOR_ENABLE"),
    *(pattern for engine in ENGINES.values() for pattern in engine.variables.submittable),
)
# These take a reference to a secret, and nothing else.
SECRET_SETTINGS = (
    *("api-key", "hf-token", "HF_TOKEN", "MODELSCOPE_API_TOKEN"),
    *(engine.command_line.key_variable for engine in ENGINES.values()),
)
