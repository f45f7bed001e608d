"""Which values may be written down. No list of secrets is ever whole, so this lists what is not one."""

import hashlib
import re
from urllib.parse import urlsplit

from tuner.core.secrets import REFERENCE, is_secret_name

URL = re.compile(r"""[a-z][a-z0-9+]*://[^\s'"]+""", re.IGNORECASE)
_SWITCH_OR_SMALL_NUMBERS = re.compile(
    r"yes|no|on|off|auto|all|none|-?\d{1,5}(\.\d{1,4})?([-,;|]\d{1,3}(\.\d)?)*", re.IGNORECASE
)
_AMOUNT = re.compile(r"-?\d{1,13}(\.\d{1,9})?(e-?\d+)?([kmgt]i?)?(b|m?s)?", re.IGNORECASE)
# A name says what it holds by its last word.
_NAMES_AN_AMOUNT = re.compile(
    r"(^|[-_.])(\w*size|bytes|[kmg]b|timeout|interval|m?s|sec(ond)?s?|len|length|tokens|threshold|limit"
    r"|count)$|(^|[-_.])(num|max|min)[-_]",
    re.IGNORECASE,
)
_NAMES_A_CHOICE = re.compile(
    r"(^|[-_.])(backend|method|mode|level|[a-z]?type|format|policy|strategy|parser|algo|proto|role|connector"
    r"|impl|quantization|precision|version|revision|arch|arch_list|model|model[-_](id|name)|ifname|hca|ip"
    r"|host|addr|address|devices?|bind|alloc_conf|debug|subsys|verbosity|plugins)$"
    r"|^(TZ|LANG|LC_ALL|PYTHONIOENCODING|CUDA_DEVICE_ORDER|CUDA_MODULE_LOADING|NO_PROXY|[NHR]CCL_NET"
    r"|OMP_PLACES|KMP_AFFINITY|DEBIAN_FRONTEND|NVIDIA_DRIVER_CAPABILITIES|UCX_TLS)$",
    re.IGNORECASE,
)
_NAMES_A_PATH = re.compile(r"(path|dir|home|root|cache|file|folder|preload|base)$", re.IGNORECASE)
_NAMES_A_SERVER = re.compile(r"(^|[-_.])(endpoint|proxy|server|index_url|base_url)$", re.IGNORECASE)
_PATHS = re.compile(r"[/~.$][\w/.~:+@${}-]*")
_WORDS = re.compile(r"[=^]*[\w/.,:|+*${}-]+")
_PLAIN_WORDS = re.compile(
    r"([A-Z]{1,12}|[A-Z]?[a-z]{1,12}|[a-z]{1,5}\d{1,2})([-_,]([A-Za-z]{1,12}|\d{1,4}))?"
)
_LONGER_THAN_A_WORD = re.compile(r"[A-Za-z0-9]{20}")
_RANDOM_PART = re.compile(r"(?=[A-Za-z]*\d)[A-Za-z0-9]{12}")  # of a path that is really a webhook's
_LIKE_A_KEY = re.compile(r"^(hf_|sk-)|[A-Za-z0-9+/=]{20}")
# Their JSON describes the model, or how it is computed. Other flags' may hold anything, such as a login.
_JSON_OF_THE_MODEL = re.compile(
    r"(hf-overrides|rope-scaling|lora-modules|[\w-]*(kwargs|generation-config)|(attention"
    r"|compilation|eplb|kernel|[\w-]*pooler|quantization|reasoning|speculative|structured-outputs)-config)\."
)
_STORAGE_SCHEMES = ("s3", "gs", "az", "oci", "hf", "file", "ipc")
_USUAL_URL_PATH = re.compile(r"(/(v\d|traces|metrics|simple|whl|cpu|cu\d+|\d{1,2}))*/?")


def is_harmless(name: str, text: str, *, is_known: bool = False) -> bool:
    """Of a variable, a flag, or a key in a flag's JSON, such as `hf-overrides.rope_type`.

    `is_known` says that the name is that of a setting. Otherwise its last word and the value must agree.
    """
    if REFERENCE.sub("", text) == "" or text.lower() in ("0", "1", "true", "false"):
        return True
    if is_secret_name(name) or not all(map(is_harmless_url, URL.findall(text))):
        return False
    if name.endswith(("token", "key")) and _LIKE_A_KEY.search(text):  # where a model's own was expected
        return False
    if is_known or _JSON_OF_THE_MODEL.match(name) or _SWITCH_OR_SMALL_NUMBERS.fullmatch(text):
        return True
    if REFERENCE.search(text) and re.fullmatch(r"(\W|[A-Z]?[a-z]{1,15}\b)*", REFERENCE.sub("", text)):
        return True  # the user has marked its secret, as in "Bearer ${TOKEN}"
    if URL.fullmatch(text):
        return bool(_NAMES_A_SERVER.search(name) or text.startswith(_STORAGE_SCHEMES) or "${" in text)
    if _NAMES_A_PATH.search(name) and _is_a_path(text):
        return True
    if _NAMES_AN_AMOUNT.search(name) and _AMOUNT.fullmatch(text):
        return True
    is_a_choice = _NAMES_A_CHOICE.search(name) and _WORDS.fullmatch(text)
    return bool(is_a_choice) and not _LONGER_THAN_A_WORD.search(text)


def is_plain_word(text: str) -> bool:
    """Or a file's path. Any user of a host can read its command lines, so a flag may hold that much."""
    return bool(_PLAIN_WORDS.fullmatch(text)) or _is_a_path(text)


def _is_a_path(text: str) -> bool:
    return bool(_PATHS.fullmatch(text)) and not (
        _RANDOM_PART.search(text) or _LONGER_THAN_A_WORD.search(text)
    )


def is_harmless_url(text: str) -> bool:
    """A login, a query or a webhook's path is harmless only where references stand for its secrets."""
    try:
        url = urlsplit(REFERENCE.sub("$", text))
    except ValueError:
        return False
    login, has_login, _ = url.netloc.rpartition("@")
    values = [each.rpartition("=")[2] for each in re.findall(r"[^&]+", f"{url.query}&{url.fragment}")]
    values += [login.rpartition(":")[2]] if has_login else []
    path = url.path.replace("/$", "")
    has_plain_path = url.scheme in _STORAGE_SCHEMES or _USUAL_URL_PATH.fullmatch(path)
    return bool(has_plain_path) and all(value == "$" for value in values)


def hard_to_guess(name: str, value: str) -> str:
    """Tells whether a value has changed. A quick hash of a weak password could be searched for."""
    return hashlib.scrypt(value.encode(errors="replace"), salt=name.encode(), n=2**14, r=8, p=1).hex()[:8]
