"""`engine.container`: how the container of `engine.image` is started."""

import math
import os
import re
import shlex
from collections import deque
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BeforeValidator, Field, model_validator

from tuner.core import secrets, units
from tuner.core.files import GIB
from tuner.spec.concealer import Concealer
from tuner.spec.pod import PodTemplate, read_pod
from tuner.spec.section import Count, Section
from tuner.spec.settings import Misplaced

# All of docker run's other options take a value.
DOCKER_SWITCH = re.compile(
    r"-[ditPq]+|--(detach|interactive|tty|rm|privileged|init|read-only|publish-all|quiet|replace"
    r"|oom-kill-disable|no-healthcheck|sig-proxy|disable-content-trust)"
)
_BELONG_ELSEWHERE = {
    "-e|--env|--env-file": "Put variables under engine.env.",
    "-v|--volume|--mount|-B|--bind": "Put it under engine.container.volumes.",
    "-p|--publish|-P|--publish-all": "Put it under engine.container.ports.",
    "--device|--gpus": "List devices under engine.container.devices. A trial gets only its own cards.",
    "--shm-size": "Write it as engine.container.shm_size.",
    "--entrypoint": "Name the program under engine.command.",
    "-[dit]+|--(detach|interactive|tty|rm|name|restart|cidfile|pull|sig-proxy|log-driver)": (
        "Remove it: the tuner starts, watches and removes the container itself."
    ),
}
_IN_A_POD = {
    "volumes": "Put them under pod.spec.volumes, and mount them in its container.",
    "devices": "Each trial asks the cluster for its own cards.",
    "shm_size": "Mount an emptyDir with `medium: Memory` at /dev/shm.",
    "ports": "A Pod publishes none.",
    "args": "Write what they say under pod.spec.",
}
KUBERNETES = "kubernetes"
SHARED_MEMORY = "16g"  # only what is used of it counts
_IMAGE = re.compile(r"[\w/.~$][^\s'\"]*")


class Volume(NamedTuple):
    source: str  # a path of the host, or the name of a volume
    target: str
    options: str = ""

    @classmethod
    def read(cls, text: str) -> "Volume":
        source, target, options = [*text.split(":", 2), "", ""][:3]
        return cls(source, target or source, options)

    def __str__(self) -> str:
        return ":".join(filter(None, self))


def _texts(raw: Any) -> list[str]:
    items = raw if isinstance(raw, list) else [raw]
    for index, item in enumerate(items):
        if isinstance(item, dict | list | None) or not str(item).strip() or not str(item).isprintable():
            raise Misplaced((index,), f"expected text as in `docker run`, but found {units.describe(item)}.")
        if secret := next(filter(secrets.is_secret_name, secrets.references(item)), None):
            raise Misplaced((index,), f"would put ${{{secret}}} on a command line. Put it under engine.env.")
    return [str(item).strip() for item in items]


def read_image(raw: Any) -> str:
    if not _IMAGE.fullmatch(name := _texts([raw])[0]):
        raise ValueError("expected an image's name alone, such as vllm/vllm-openai:v0.32.0.")
    return name


def _volumes(raw: Any) -> list[str]:
    for index, text in enumerate(texts := _texts(raw)):
        if not Volume.read(text).target.startswith(("/", "$")) or text.startswith((":", "-")):
            raise Misplaced((index,), "expected HOST_PATH:PATH_INSIDE, such as /data/models:/models:ro.")
    return texts


def _size(raw: Any) -> str:
    if not re.fullmatch(r"\d+(\.\d+)?([kmgt]i?)?b?|\$\{\w+\}", size := _texts([raw])[0], re.IGNORECASE):
        raise ValueError(f"expected a size such as 16g, but found {units.describe(raw)}.")
    return size if "$" in size else size.lower().replace("i", "")


def _arguments(raw: Any) -> list[str]:
    words = [word for text in _texts(raw) for word in (shlex.split(text) if text[0] == "-" else [text])]
    for option, value in options_in(words):
        advice = (said for names, said in _BELONG_ELSEWHERE.items() if re.fullmatch(names, option))
        if said := next(advice, None):
            raise ValueError(f"can't hold {option}. {said}")
        if option in ("--network", "--net") and value != "host":
            raise ValueError(f"can't hold {option}: a trial is always on the host's network.")
        if Concealer().command(value or "") != (value or ""):
            raise ValueError(f"would put a secret on a command line, in {option}. Put it under engine.env.")
        if not option.startswith("-"):
            raise ValueError("holds a word that is neither an option nor its value.")
    return words


def options_in(words: list[str]) -> Iterator[tuple[str, str | None]]:
    """Each option of a container's runtime, with its value."""
    rest = deque(words)
    while rest:
        word = rest.popleft()
        option, equals, value = word.partition("=")
        is_switch = DOCKER_SWITCH.fullmatch(option) or not rest or rest[0].startswith("--")
        if re.fullmatch(r"-[evpmuwB].+", word):
            yield word[:2], word[2:].removeprefix("=")
        elif equals:
            yield option, value
        else:
            yield option, None if is_switch else rest.popleft()


def _is_unset(value: Any) -> bool:
    return value is None


Texts = Annotated[list[str], BeforeValidator(_texts)]


class ContainerSection(Section):
    runtime: Literal["docker", "podman", "apptainer", "kubernetes"] | None = None
    volumes: Annotated[list[str], BeforeValidator(_volumes)] = []
    # Cards among these limit which ones trials may use. The others are passed to every trial.
    devices: Texts = []
    shm_size: Annotated[str, BeforeValidator(_size)] | None = None
    ports: Texts | None = None  # that exports publish; a trial listens on loopback
    args: Annotated[list[str], BeforeValidator(_arguments)] = []
    # These two are for Kubernetes.
    pod: Annotated[dict[str, Any], BeforeValidator(read_pod)] | None = Field(None, exclude_if=_is_unset)
    devices_at_once: Count | None = Field(None, exclude_if=_is_unset)

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return {"runtime": KUBERNETES} | given if "pod" in given else given

    @model_validator(mode="after")
    def _suits_its_runtime(self) -> "ContainerSection":
        for key, advice in _IN_A_POD.items():
            if self.is_pod and getattr(self, key):
                raise Misplaced((key,), f"is not for Kubernetes. {advice}")
        for key in ("pod", "devices_at_once"):
            if not self.is_pod and getattr(self, key):
                advice = "Set runtime: kubernetes, or import your file again with --runtime docker."
                raise Misplaced((key,), f"is for Kubernetes. {advice}")
        return self

    @property
    def is_pod(self) -> bool:
        return self.runtime == KUBERNETES

    @property
    def template(self) -> PodTemplate:
        return PodTemplate(self.pod or {})

    @property
    def shm_gib(self) -> float:
        """Without bound where it has the host's."""
        size = units.number_in((self.shm_size or SHARED_MEMORY).upper().removesuffix("B")) or 0
        return math.inf if self.option("--ipc") == "host" else size / GIB

    def option(self, *names: str) -> str | None:
        """The last value that `args` give it, which for a switch is "true"."""
        values = [value or "true" for option, value in options_in(self.args) if option in names]
        return values[-1] if values else None

    def args_without(self, *names: str) -> list[str]:
        kept = ((option, value) for option, value in options_in(self.args) if option not in names)
        return [option if value is None else f"{option}={value}" for option, value in kept]

    @property
    def is_privileged(self) -> bool:
        return self.option("--privileged") == "true"

    def path_inside(self, path: str) -> str | None:
        """Where its volumes show a path of the host."""
        return _moved(path, [(each.source, each.target) for each in map(Volume.read, self.volumes)])

    def as_seen_inside(self, path: str) -> str:
        """For a path that the user gave, which may be the host's or already the container's."""
        return path if self.path_outside(path) else self.path_inside(path) or path

    def path_outside(self, path: str) -> str | None:
        """Which path of the host its volumes show there."""
        return _moved(path, [(each.target, each.source) for each in map(Volume.read, self.volumes)])


def _moved(path: str, moves: list[tuple[str, str]]) -> str | None:
    fitting = [(old, new) for old, new in moves if PurePosixPath(path).is_relative_to(old)]
    old, new = max(fitting, key=lambda move: len(move[0]), default=("", ""))
    is_a_path = new.startswith(("/", ".", "~", "$"))
    return os.path.join(new, *PurePosixPath(path).relative_to(old).parts) if is_a_path else None
