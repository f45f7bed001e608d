"""The file of flags that an engine's `--config` names."""

import json
from typing import Any

from tuner.deploy.deployment import Deployment
from tuner.engines.registry import ENGINES
from tuner.spec.document import parse_document


def config_flags(data: Any) -> dict[str, Any]:
    flags = {}
    for key, value in data.items() if isinstance(data, dict) else ():
        head, dot, json_keys = key.partition(".")
        if value is not None:
            flags[head.lstrip("-").replace("_", "-") + dot + json_keys] = value
    return flags


def merge_config_file(deployment: Deployment) -> None:
    """The flags of its command outrank the file's."""
    config_flag = ENGINES[deployment.kind].command_line.config_flag
    name = deployment.flags.get(config_flag)
    if name is None:
        return
    own = {flag: value for flag, value in deployment.flags.items() if flag != config_flag}
    text = deployment.config or deployment.files.read(str(name))
    from_file = config_flags(parse_document(text, str(name)).data) if text else {}
    if not from_file:
        deployment.notes.append(f"{name} was not found. Copy its entries into engine.flags.")
        deployment.lacks_settings = True
    model = from_file.pop("model", None)
    if model and not deployment.model:
        deployment.model = str(model)
    deployment.flags = from_file | own


def config_entry(name: str, value: Any) -> Any:
    """The engine reads every entry as a command-line word, so only plain values can stay as they are."""
    if isinstance(value, dict) or ("." in name and not isinstance(value, str)):
        return json.dumps(value)
    if isinstance(value, list):
        return [each if isinstance(each, str) else json.dumps(each) for each in value]
    return value
