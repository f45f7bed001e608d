"""What a container runs, from `docker run`, Compose or Kubernetes."""

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from tuner.commands.importing.words import Word, expand, words_from
from tuner.engines.registry import ENGINES

# All of docker run's other options take a value.
_DOCKER_SWITCH = re.compile(
    r"-[ditPq]+|--(detach|interactive|tty|rm|privileged|init|read-only|publish-all|quiet|replace"
    r"|oom-kill-disable|no-healthcheck|sig-proxy|disable-content-trust)"
)


@dataclass
class Container:
    image: str = ""
    words: list[str] = field(default_factory=list)
    env: dict[str, str] = field(default_factory=dict)
    mounts: list[str] = field(default_factory=list)
    env_files: list[str] = field(default_factory=list)

    @property
    def usual_program(self) -> str | None:
        """What its image's entry point is, by the image's name or else the flags."""
        first = self.words[0] if self.words else "-"
        is_argument = first.startswith(("-", "serve")) or re.search(r"[/\[<$]", first)
        if first.endswith(("sh", ".py")) or not is_argument:
            return None
        known = [engine.command_line for engine in reversed(ENGINES.values())]
        by_image = (each for each in known if re.search(each.in_image, self.image, re.IGNORECASE))
        by_flags = (each for each in known if any(re.match(each.in_arguments, word) for word in self.words))
        if not (found := next(by_image, None) or next(by_flags, None)):
            return None
        return " ".join(found.program) + " --model ''" * (found.model_variable in self.env and not self.words)

    def notes(self, model: str | None) -> list[str]:
        notes = [f"It runs in the image {self.image}, so run the tuner inside that."] if self.image else []
        for outside, inside in (mount.split(":")[:2] for mount in self.mounts if ":" in mount):
            inside = inside.rstrip("/")
            if model and f"{model}/".startswith(f"{inside}/"):
                notes.append(f"Outside the container, the model is {outside}{model.removeprefix(inside)}.")
        return notes + [f"Add the variables of {name} to engine.env." for name in self.env_files]


def read_docker_run(words: Iterator[Word], start: int, variables: Mapping[str, str]) -> tuple[Container, int]:
    container, end = Container(), start
    for word in words:
        end = word.end
        if container.image or not word.is_flag:
            container.words += [word.text] if container.image else []
            container.image = container.image or word.text
            continue
        option, equals, value = word.text.partition("=")
        if re.fullmatch(r"-[evp].+", option):
            option, value = word.text[:2], word.text[2:]
        elif not equals and not _DOCKER_SWITCH.fullmatch(option):
            value, end, *_ = next(words, Word("", end))
        if option in ("-e", "--env"):
            container.env |= _variable(value, variables)
        elif option == "--entrypoint":
            container.words += value.split()
        elif option in ("-v", "--volume", "--env-file"):
            (container.env_files if option == "--env-file" else container.mounts).append(value)
    return container, end


ConfigMaps = Mapping[str, Mapping[str, Any]]
Place = tuple[str | int, ...]


def config_maps(documents: Iterable[Any]) -> ConfigMaps:
    maps = (each for each in documents if _at(each, "kind") == "ConfigMap")
    return {str(_at(m, "metadata", "name")): m["data"] for m in maps if isinstance(m.get("data"), dict)}


def containers_in(data: Any, maps: ConfigMaps, place: Place = ()) -> Iterator[tuple[Container, Place]]:
    """Each Compose service and Kubernetes container in a YAML document, with where it stands."""
    is_entry = isinstance(data, dict) and data.keys() & {"image", "command", "args", "entrypoint"}
    if is_entry and not isinstance(data.get("image"), dict):
        yield _container(data, maps), place
    elif isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            if not str(key).startswith("x-"):  # Compose's templates
                yield from containers_in(inner, maps, (*place, key))


def _at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def _container(entry: dict[str, Any], maps: ConfigMaps) -> Container:
    imports = _listed(entry.get("envFrom"))
    sources = [str(_at(each, "configMapRef", "name") or _at(each, "secretRef", "name")) for each in imports]
    env = {name: str(value) for source in sources for name, value in maps.get(source, {}).items()}
    env |= _environment(entry.get("environment") or entry.get("env"), maps)
    words = [re.sub(r"\$\((\w+)\)", lambda m: env.get(m[1], m[0]), word) for word in _command_words(entry)]
    words = [word.replace("\0", "$").replace("$$", "$") for word in words]
    mounts = [item for item in _listed(entry.get("volumes")) if isinstance(item, str)]
    env_files = [item for item in _listed(entry.get("env_file")) if isinstance(item, str)]
    env_files += [source for source in sources if source not in maps]
    return Container(expand(str(entry.get("image") or ""), {}), words, env, mounts, env_files)


def _command_words(entry: dict[str, Any]) -> list[str]:
    """An escaped dollar sign becomes NUL, so that it is not expanded."""
    words: list[str] = []
    for part in (entry.get(key) for key in ("entrypoint", "command", "args")):
        if isinstance(part, str):
            is_script = words and re.fullmatch(r"-\w*c", words[-1]) and not re.match(r"\s*['\"]", part)
            words += [part] if is_script else _split(part.replace("$$", "\0"))
        else:
            for item in map(str, _listed(part)):
                # People write a flag and its value as one item.
                words += _split(item) if re.match(r"--?[\w.-]+ ", item) else [item]
    if entry.keys() & {"args", "env", "name"}:  # Kubernetes, which leaves ${NAME} as it is
        return words
    return [word if "\n" in word or " " in word else expand(word.replace("$$", "\0"), {}) for word in words]


def _split(text: str) -> list[str]:
    """A line break ends no command here, but one inside quotes stays."""
    words, at = [], 0
    while at < len(text):
        found = list(words_from(text, at, {}))
        words += [word.text for word in found]
        at = text.find("\n", found[-1].end if found else at) + 1 or len(text)
    return words


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _environment(entries: Any, maps: ConfigMaps) -> dict[str, str]:
    if isinstance(entries, dict):
        entries = [name if value is None else f"{name}={value}" for name, value in entries.items()]
    env: dict[str, str] = {}
    for entry in _listed(entries):
        if isinstance(entry, dict):  # without a value, it comes from a secret
            source, key = (str(_at(entry, "valueFrom", "configMapKeyRef", part)) for part in ("name", "key"))
            value = entry.get("value") or maps.get(source, {}).get(key)
            entry = f"{entry.get('name')}={value}" if value else str(entry.get("name"))
        env |= _variable(expand(str(entry), {}), {})
    return env


def _variable(assignment: str, variables: Mapping[str, str]) -> dict[str, str]:
    name, equals, value = assignment.partition("=")
    return {name: value if equals else variables.get(name, f"${{{name}}}")}
