"""The command line and environment that serve a config."""

import json
from collections.abc import Mapping
from typing import Any

from tuner.core.config import Config
from tuner.core.flags import CHECKPOINT
from tuner.core.secrets import references
from tuner.engines.registry import ENGINES

HOST = "127.0.0.1"
# Left alone, the libraries under an engine report their usage, ask the hub again and listen everywhere.
_QUIET_LIBRARIES = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PYTHONUNBUFFERED": "1",
}
# A CI job's keys to its forge and its service. A spec that needs one refers to it.
_KEYS_OF_CI = (
    *("GITHUB_TOKEN", "GITLAB_TOKEN", "TUNER_TOKEN"),
    *("CI_JOB_TOKEN", "CI_REPOSITORY_URL", "CI_REGISTRY_PASSWORD"),
)


def quiet_environment(kind: str, address: str = HOST) -> dict[str, str]:
    """Keeps an engine of this kind offline, and tells it its `address`.

    The *_SOCKET_IFNAME variables in it name loopback, so a launch that spans nodes must replace them.
    """
    own = ENGINES[kind].variables
    return {**_QUIET_LIBRARIES, **own.quiet, **own.for_address(address)}


def command_groups(kind: str, command: list[str], model: str, flags: dict[str, Any]) -> list[list[str]]:
    """The program with its model, then each flag."""
    others = {name: value for name, value in flags.items() if name != CHECKPOINT}
    program = [*command, *ENGINES[kind].command_line.model_words(command, model)]
    return [program, *argument_groups(kind, others)]


def argument_groups(kind: str, flags: dict[str, Any]) -> list[list[str]]:
    """Each flag as its command-line words."""
    groups, separator = [], ENGINES[kind].command_line.list_separator
    for name, value in ENGINES[kind].flags.positive_form(flags).items():
        values = value if isinstance(value, list) and "." not in name else [value]
        words = [each if isinstance(each, str) else json.dumps(each) for each in values]
        if value is True and "." not in name:
            groups.append([f"--{name}"])
        elif words and separator:
            groups.append([f"--{name}", separator.join(words)])
        elif len(words) == 1 and words[0].startswith("-"):
            groups.append([f"--{name}={words[0]}"])  # or it would be taken for another flag
        elif words:
            groups.append([f"--{name}", *words])
    return groups


def inherited_environment(kind: str, environ: Mapping[str, str]) -> dict[str, str]:
    """Variables that change what is measured come from the config alone, so that all are recorded."""
    flags = ENGINES[kind].flags
    dropped = {name for name in environ if flags.is_tuning_variable(name) or flags.is_serving(name)}
    dropped.update(_KEYS_OF_CI)
    return {name: v for name, v in environ.items() if name not in dropped and not name.startswith("RAY_")}


def secrets_as_variables(kind: str, config: Config) -> Config:
    """With the keys that the engine also reads from a variable taken off its command line."""
    variables = {"api-key": ENGINES[kind].command_line.key_variable, "hf-token": "HF_TOKEN"}
    flags, env = dict(config.flags), dict(config.env)
    for name, value in config.flags.items():
        if variables.get(name) and isinstance(value, str) and references(value):
            env[variables[name]] = flags.pop(name)
    return Config(flags=flags, env=env)


def references_in_its_key(kind: str, flags: Mapping[str, Any], env: Mapping[str, str]) -> list[str]:
    """A trial in a Pod has a key of its own, and so needs no value for these."""
    return list(references([flags.get("api-key"), env.get(ENGINES[kind].command_line.key_variable)]))


def served_name(kind: str, flags: Mapping[str, Any], model: str) -> str:
    return _first(kind, flags.get(ENGINES[kind].flags.named_for("served_name"))) or model


def api_key(kind: str, flags: Mapping[str, Any], env: Mapping[str, str]) -> str | None:
    return _first(kind, flags.get("api-key") or env.get(ENGINES[kind].command_line.key_variable))


def _first(kind: str, value: Any) -> str | None:
    separator = ENGINES[kind].command_line.list_separator
    if isinstance(value, list):
        value = value[0] if value else None
    elif value and separator:
        value = str(value).split(separator)[0]
    return None if value is None else str(value)
