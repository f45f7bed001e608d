"""`${NAME}` references, which stand for whatever may not be written down.

A value that is not known to be harmless is swapped for a reference as the spec is read, so only the
launch itself and the engine's log ever hold it. The log is redacted where it is stored or quoted.
"""

import json
import re
from collections.abc import Callable, Mapping
from typing import Any

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
REDACTED = "[redacted]"
_SECRET_NAME = re.compile(
    r"((^|[-_.])(token|keys?|pass|pwd?|authorization)|(^|_)pin|(secret|apikey|passphrase|passw(or)?d|credential)s?)$",
    re.IGNORECASE,
)
# Here a token is a piece of text and a key names a field, unless the name or the value says otherwise.
_MODEL_SETTING = re.compile(
    r"(^|[-_.])(bos|eos|pad|unk|per)[-_]token$"
    r"|(hf-overrides|generation-config|pooler-config|processor-kwargs|template-kwargs)\..*[-_](token|key)$"
)
_CREDENTIAL_NAME = re.compile(
    r"(^|[-_.])(api|access|auth|bearer|secret|private|refresh|session|client|service|account|license"
    r"|signing|encryption|hf|hub|huggingface|modelscope|github|aws|wandb)[-_](token|key)$",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(r"(?P<before>://(?:[^/\s:@]*:)?)[^/\s]+(?=@)")  # or a token in the user's place


def is_secret_name(name: str) -> bool:
    """Whether the name says so. Any other value may be a secret too, unless `harmless` knows better.

    A key inside a flag's JSON is named by its path, as in `hf-overrides.eos_token`.
    """
    is_of_the_model = _MODEL_SETTING.search(name) and not _CREDENTIAL_NAME.search(name)
    return name != "PWD" and not is_of_the_model and _SECRET_NAME.search(name) is not None


def map_strings(value: Any, change: Callable[[list[str], str], str], *keys: str) -> Any:
    """A JSON value with `change(the keys that lead to it, text)` applied to each string in it."""
    if isinstance(value, str):
        return change(list(keys), value)
    if isinstance(value, dict):
        return {name: map_strings(item, change, *keys, name) for name, item in value.items()}
    if isinstance(value, list):
        return [map_strings(item, change, *keys) for item in value]
    return value


def references(value: Any) -> list[str]:
    return list(dict.fromkeys(REFERENCE.findall(json.dumps(value))))


def resolve(value: Any, values: Mapping[str, str]) -> Any:
    return map_strings(value, lambda _, text: REFERENCE.sub(lambda match: values[match[1]], text))


def without_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(lambda match: match["before"] + REDACTED, text)
