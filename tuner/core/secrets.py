"""Keeps secrets out of everything that is written.

A literal secret in a spec is swapped for a `${NAME}` reference as the spec is read, so only the
launch itself and the engine's log ever hold a value. The log is parsed as it is, and redacted where
it is stored or quoted.
"""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

REFERENCE = re.compile(r"\$\{([A-Za-z_][A-Za-z0-9_]*)\}")
REDACTED = "[redacted]"
_SECRET_NAME = re.compile(
    r"(^|[-_.])(token|secret|key|apikey|password|passwd|pass|pwd|credentials?|authorization)$", re.IGNORECASE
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
_CREDENTIAL_VALUE = re.compile(r"^(hf_|sk-)|[A-Za-z0-9+/=]{20}")
_URL_PASSWORD = re.compile(r"(?P<before>://[^/\s:@]*:)(?P<password>[^/\s]+)(?=@)")
_CUT_URL_PASSWORD = re.compile(r"(?P<before>://[^/\s:@\[]*:)(?!\d+\W*$)[^/\s@]+$")
_SHORTEST_CUT = 300  # no error or log line is cut to less
# Shorter values, such as a device count given by reference, would blank out half of a log.
_SHORTEST_GUESSED_SECRET = 8
_ASSIGNMENT = re.compile(
    r"(?P<before>(?:--(?P<flag>[\w-]*(?:key|token|secret|password)) +|(?P<name>\w[\w-]*)=)[\"']?)"
    r"(?P<value>[^\s,\"'$=-][^\s,\"'=]*=*)(?![^\s,\"'])"
)


def is_secret_name(name: str) -> bool:
    """A key inside a flag's JSON is named by its path, as in `hf-overrides.eos_token`."""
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


def conceal(value: Any, literals: dict[str, str], taken: Collection[str] = ()) -> Any:
    """`value` with references in place of its literal secrets, which are added to `literals`."""

    def reference_to(secret: str, key: str) -> str:
        stem = "VLLM_API_KEY" if key == "api-key" else re.sub(r"\W", "_", key).upper()
        name, count = stem, 1
        while name in taken or literals.setdefault(name, secret) != secret:
            count += 1
            name = f"{stem}_{count}"
        return f"${{{name}}}"

    def change(keys: list[str], text: str) -> str:
        if not text or REFERENCE.search(text):
            return text
        key = keys[-1] if keys else ""
        is_suspect = _SECRET_NAME.search(key) and _CREDENTIAL_VALUE.search(text)
        if key != "PWD" and (is_suspect or is_secret_name(".".join(keys))):
            unbraced = re.fullmatch(r"\$([A-Z_][A-Z0-9_]*)", text)
            return f"${{{unbraced[1]}}}" if unbraced else reference_to(text, key)
        return _URL_PASSWORD.sub(lambda m: m["before"] + reference_to(m["password"], f"{key}_password"), text)

    return map_strings(value, change)


def conceal_in_command(command: str, literals: dict[str, str], taken: Collection[str] = ()) -> str:
    """As `conceal`, for each NAME=VALUE and --name VALUE of a shell command."""

    def concealed(found: re.Match[str]) -> str:
        name = found["flag"] or found["name"]
        return f"{found['before']}{conceal({name: found['value']}, literals, taken)[name]}"

    return str(conceal(_ASSIGNMENT.sub(concealed, command), literals, taken))


class Redactor:
    """Blanks out the values of references, and whatever in an environment is named like a secret."""

    def __init__(self, referenced: Mapping[str, str], environ: Mapping[str, str]) -> None:
        long = {v for v in (*referenced.values(), *environ.values()) if len(v) >= _SHORTEST_GUESSED_SECRET}
        secrets = {value for name, value in referenced.items() if is_secret_name(name) or value in long}
        secrets |= {value for name, value in environ.items() if is_secret_name(name) and value in long}
        self._spellings = sorted(_spellings(secrets), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        may_be_cut = len(text) >= _SHORTEST_CUT
        for spelling in self._spellings:
            text = text.replace(spelling, REDACTED)
        if may_be_cut:  # a cause that was cut short can end in the first part of a secret
            parts = (s[:length] for s in self._spellings for length in range(2, len(s)))
            if part := max(filter(text.endswith, parts), key=len, default=""):
                text = text.removesuffix(part) + REDACTED
            text = _CUT_URL_PASSWORD.sub(rf"\g<before>{REDACTED}", text)
        return without_passwords(text) if "://" in text else text


def _spellings(secrets: Iterable[str]) -> set[str]:
    # Engines log their arguments through repr() and JSON, and a log is redacted line by line.
    forms = ((s, repr(s)[1:-1], json.dumps(s)[1:-1], *s.splitlines()) for s in secrets)
    return {form for spellings in forms for form in spellings if form.strip()}
