"""vLLM's benchmark programs, and the workload that a command of one describes."""

import re
from dataclasses import replace
from typing import Any

from tuner.core.units import number_in
from tuner.deploy.deployment import Deployment
from tuner.engines.catalog import Option
from tuner.engines.registry import DEFAULT_ENGINE

CLIENTS = r"vllm[ ]+bench[ ]+serve|(?:vllm_utils\.)?benchmark_serving(?:\.py)?"
OFFLINE = (
    r"vllm[ ]+bench[ ]+(?:latency|throughput)|vllm_utils\.benchmark_test|benchmark_(?:latency|throughput)\.py"
)
_VALUES = (
    *("num-prompts", "max-concurrency", "request-rate", "dataset-name", "dataset-path", "dataset", "backend"),
    *("input-len", "output-len", "random-input-len", "random-output-len", "random-prefix-len", "batch-size"),
    *("sharegpt-output-len", "demo", "endpoint", "output-json", "num-iters", "num-iters-warmup"),
)
_SWITCHES = ("perf", "ignore-eos", "strict-in-out-len", "keep-special-tokens", "save-result")
FLAGS = {
    **dict.fromkeys(_VALUES, Option()),
    **dict.fromkeys(_SWITCHES, Option(values="none")),
    "goodput": Option(values="many"),
}
# More prompts than this, sent at once, are a batch and not users.
_MOST_USERS = 256


def as_benchmark(launch: Deployment, *, is_client: bool) -> Deployment:
    """An offline benchmark starts its own engine, so its other flags are the baseline."""
    flags = {} if is_client else launch.flags
    engine_flags = {
        name: value
        for name, value in flags.items()
        if is_vllm_flag(name) and name not in FLAGS and (name, value) != ("tokenizer", launch.model)
    }
    workload, slo = _workload(launch.flags), _slo(launch.flags)
    return replace(launch, flags=engine_flags, workload=workload, slo=slo, is_client=is_client)


def is_vllm_flag(name: str) -> bool:
    return name.removeprefix("no-").partition(".")[0] in DEFAULT_ENGINE.command_line.known_flags


def _figure(flags: dict[str, Any], *names: str) -> float | None:
    """That of the first of these flags that has one above 0."""
    for name in names:
        number = number_in(str(flags.get(name)))
        if number and number > 0:
            return number
    return None


def _workload(flags: dict[str, Any]) -> dict[str, Any]:
    workload: dict[str, Any] = {}
    prompts = flags.get("dataset-path") or flags.get("dataset")
    if prompts and flags.get("dataset-name") != "random":
        workload["prompts"] = prompts
    elif length := _figure(flags, "random-input-len", "input-len"):
        prefix = _figure(flags, "random-prefix-len") or 0
        workload |= {"input_tokens": length + prefix, "prefix_tokens": prefix}
    workload["output_tokens"] = _figure(flags, "random-output-len", "output-len", "sharegpt-output-len")
    if "chat" in f"{flags.get('backend')} {flags.get('endpoint')}":
        workload["api"] = "chat"
    count = _figure(flags, "batch-size", "num-prompts")
    if users := _figure(flags, "max-concurrency"):
        workload["concurrency"] = users
    elif rate := _figure(flags, "request-rate"):
        workload["request_rate"] = rate
    elif count:
        workload["concurrency" if count <= _MOST_USERS else "batch"] = count
    return {key: value for key, value in workload.items() if value}


def _slo(flags: dict[str, Any]) -> dict[str, Any]:
    limits = re.findall(r"(ttft|tpot|e2e)l?:([\d.]+)", str(flags.get("goodput")))
    return {f"{name}_p95_ms": number_in(limit) for name, limit in limits}


def with_clients_attached(found: list[Deployment]) -> list[Deployment]:
    """A client gives its workload to the server before it. A second client makes a second entry."""
    launches: list[Deployment] = []
    for launch in found:
        server = launches[-1] if launches and launch.is_client else None
        if server is None:
            launches.append(launch)
        elif server.workload:
            launches.append(replace(server, line=launch.line, workload=launch.workload, slo=launch.slo))
        else:
            server.workload, server.slo = launch.workload, launch.slo
    return launches
