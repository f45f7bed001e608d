"""Carries one setting over to the build that is installed: its name for it, or none if it is gone."""

from dataclasses import dataclass
from typing import Any

from tuner.engines.catalog import Catalog, Flag, long_name, nearest
from tuner.engines.kinds import LLAMA, VLLM
from tuner.spec.document import Bare
from tuner.spec.settings import flag_value

# Each with why nothing is lost by leaving it out.
REMOVED = {
    "calculate-kv-scales": "scales come from the checkpoint",
    "cuda-graph-sizes": "it chooses the sizes, unless compilation-config lists them",
    "device": "it finds the device by itself",
    "disable-async-output-proc": "that code is gone",
    "disable-frontend-multiprocessing": "that code is gone",
    "disable-log-requests": "requests are not logged unless asked for",
    "enable-bf16x3-router-gemm": "that switch is gone",
    "enable-reasoning": "reasoning-parser alone turns it on",
    "guided-decoding-backend": "it chooses the backend, unless structured-outputs-config names one",
    "max-seq-len-to-capture": "graphs cover every length",
    "multi-step-stream-outputs": "multi-step scheduling is gone",
    "num-lookahead-slots": "that code is gone",
    "num-scheduler-steps": "multi-step scheduling is gone; async-scheduling takes its place",
    "override-attention-dtype": "that switch is gone",
    "preemption-mode": "a preempted request is always computed again",
    "scheduler-delay-factor": "that code is gone",
    "swap-space": "a preempted request is always computed again",
    "use-v2-block-manager": "there is only one block manager",
}
# Either may be the one that a build knows.
_SAME = (
    ("draft-max", "spec-draft-n-max"),
    ("draft-min", "spec-draft-n-min"),
    ("draft", "spec-draft-n-max"),
    ("kv-cache-memory", "kv-cache-memory-bytes"),
)
# llama.cpp reads each flag from a variable too. These are the ones that the tuner must see.
_LLAMA_VARIABLES = {
    "N_PARALLEL": "parallel",
    "BATCH": "batch-size",
    "UBATCH": "ubatch-size",
    **{
        name: name.lower().replace("_", "-")
        for name in ("CTX_SIZE", "N_GPU_LAYERS", "N_CPU_MOE", "THREADS", "ALIAS")
    },
    **{
        name: name.lower().replace("_", "-")
        for name in ("CACHE_TYPE_K", "CACHE_TYPE_V", "TENSOR_SPLIT", "SPLIT_MODE")
    },
}
_BACKEND_FLAG, _BACKEND_VARIABLE = "attention-backend", "VLLM_ATTENTION_BACKEND"


class UnknownFlag(ValueError):
    pass


@dataclass(frozen=True)
class Setting:
    name: str
    value: Any  # None leaves it out
    is_variable: bool = False
    note: str = ""  # what the user is to be told


@dataclass(frozen=True)
class Translator:
    kind: str
    catalog: Catalog  # empty where the engine did not list its flags, and then nothing changes
    rope_theta: float | None = None

    def variable(self, name: str, value: Any) -> Setting:
        if name == _BACKEND_VARIABLE and _BACKEND_FLAG in self.catalog:
            return Setting(
                _BACKEND_FLAG, value, note=f"{name} is passed as --{_BACKEND_FLAG}, which replaced it"
            )
        if (
            self.kind == LLAMA
            and (flag := _LLAMA_VARIABLES.get(name.removeprefix("LLAMA_ARG_")))
            and "LLAMA_ARG_" in name
        ):
            meant = self.flag(flag, None if value is None else flag_value(flag, Bare(value)))
            return Setting(
                meant.name, meant.value, note=f"{name} is passed as --{meant.name}, which it stands for"
            )
        return Setting(name, value, is_variable=True)

    def flag(self, typed: str, value: Any) -> Setting:
        head, dot, keys = typed.partition(".")
        if not self.catalog:
            return Setting(typed, value)
        if head not in self.catalog and (replaced := self._replaced(typed, value)):
            return replaced
        name = long_name(head, self.catalog, abbreviates=self.kind == VLLM) or self._other_name(head)
        if name is None:
            raise UnknownFlag(f"has no flag --{head}. {nearest(head, self.catalog)}".rstrip())
        if dot:
            return Setting(f"{name}.{keys}", value)
        meant = _in_its_form(value, self.catalog[name])
        note = (
            f"--{typed} is passed as --{name}"
            if name != typed and typed not in self.catalog[name].aliases
            else ""
        )
        if value is not None and meant is not None and type(meant) is not type(value):
            note = (
                f"--{typed} is passed as --{name}{'' if meant is True else f' {meant}'}, as this build "
                "wants it"
            )
        return Setting(name, meant, note=note)

    def _other_name(self, name: str) -> str | None:
        others = (other for pair in _SAME if name in pair for other in pair)
        return next((other for other in others if other in self.catalog), None)

    def _replaced(self, name: str, value: Any) -> Setting | None:
        if self.kind == LLAMA:
            return None
        if name in REMOVED:
            return Setting(
                name, None, note=f"--{name} is left out, since this build lacks it: {REMOVED[name]}"
            )
        if name == _BACKEND_FLAG:
            note = f"--{name} is passed as {_BACKEND_VARIABLE}, since this build is older than the flag"
            return Setting(_BACKEND_VARIABLE, value, is_variable=True, note=note)
        if name == "enable-log-requests" and "disable-log-requests" in self.catalog:
            note = f"--{name} is passed as its opposite, --disable-log-requests"
            return Setting("disable-log-requests", True if value is False else None, note=note)
        if name in ("rope-scaling", "rope-theta") and "hf-overrides" in self.catalog:
            note = f"--{name} is passed inside --hf-overrides, which replaced it"
            return Setting("hf-overrides", value and self._rope_overrides(name, value), note=note)
        return None

    def _rope_overrides(self, name: str, value: Any) -> dict[str, Any]:
        if name == "rope-theta" or not isinstance(value, dict):
            return {name.replace("-", "_"): value}
        # Newer versions keep the base frequency in this mapping, and take the longest context from the
        # config.
        overrides: dict[str, Any] = {
            "rope_scaling": ({"rope_theta": self.rope_theta} if self.rope_theta else {}) | value
        }
        original, factor = value.get("original_max_position_embeddings"), value.get("factor")
        if isinstance(original, int) and isinstance(factor, int | float):
            overrides["max_position_embeddings"] = int(original * factor)
        return overrides


def _in_its_form(value: Any, flag: Flag) -> Any:
    if isinstance(value, bool) and flag.takes_on_off:
        return "on" if value else "off"
    if flag.values != "none":
        return value
    value = {"on": True, "off": False, "auto": None}.get(value, value) if isinstance(value, str) else value
    # A switch that has only one form is the other way by default.
    is_default = (value is True and not flag.has_positive) or (value is False and not flag.has_negative)
    return None if is_default else value
