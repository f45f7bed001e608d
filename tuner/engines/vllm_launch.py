"""The command line and environment that serve a config."""

from collections.abc import Mapping
from typing import Any

from tuner.engines import vllm_flags

HOST = "127.0.0.1"
# Left alone, vLLM reports its usage, looks for an outside route and asks the hub again.
QUIET_ENVIRONMENT = {
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "VLLM_HOST_IP": HOST,
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
}


def command_groups(command: list[str], model: str, flags: dict[str, Any]) -> list[list[str]]:
    """The program with its model, then each flag."""
    # The older entry point accepts a positional model, and then ignores it.
    takes_option = any(word.endswith(".api_server") for word in command)
    return [[*command, *["--model"] * takes_option, model], *vllm_flags.argument_groups(flags)]


def trial_environment(inherited: Mapping[str, str], chosen: Mapping[str, str]) -> dict[str, str]:
    """Variables that change what is measured come from the config alone, so that all are recorded."""
    kept = {
        name: value
        for name, value in inherited.items()
        if not (name.startswith("RAY_") or vllm_flags.is_tuning_variable(name))
        and not vllm_flags.is_serving_variable(name)
    }
    return {**kept, **chosen, **QUIET_ENVIRONMENT}


def served_name(flags: Mapping[str, Any], model: str) -> str:
    return _first(flags.get("served-model-name")) or model


def api_key(flags: Mapping[str, Any], env: Mapping[str, str]) -> str | None:
    return _first(flags.get("api-key")) or env.get("VLLM_API_KEY")


def other_models(flags: Mapping[str, Any]) -> list[str]:
    """Repositories that flags name. Trials run offline, so these are fetched beforehand too."""
    speculation = flags.get("speculative-config")
    names = [
        flags.get("tokenizer"),
        flags.get("spec-model"),
        flags.get("speculative-config.model"),
        speculation.get("model") if isinstance(speculation, dict) else None,
    ]
    return [name for name in names if isinstance(name, str) and name.count("/") == 1 and "${" not in name]


def _first(value: Any) -> str | None:
    values = value if isinstance(value, list) else [value]
    return str(values[0]) if values and values[0] is not None else None
