"""The containers of Compose and Kubernetes files, each as the `docker run` that it amounts to."""

import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tuner.deploy.importing.interpolation import variables_in, with_defaults
from tuner.deploy.shell.words import expand, words_from
from tuner.spec.docker_run import COMPOSE_OPTIONS, DockerRun, Option

ConfigMaps = Mapping[str, Mapping[str, Any]]
Place = tuple[str | int, ...]
_READ = ("image", "entrypoint", "command", "args", "environment", "env", "env_file", "envFrom", "name")
_OF_NO_EFFECT = ("container_name", "tty", "stdin_open", "init", "pull_policy", "imagePullPolicy")


def config_maps(documents: Iterable[Any]) -> ConfigMaps:
    maps = (each for each in documents if at(each, "kind") == "ConfigMap")
    return {str(at(m, "metadata", "name")): m["data"] for m in maps if isinstance(m.get("data"), dict)}


def containers_in(
    data: Any, maps: ConfigMaps, place: Place = (), pod: Any = None
) -> Iterator[tuple[DockerRun, Place]]:
    """Each Compose service and Kubernetes container in a YAML document, with where it stands."""
    is_entry = isinstance(data, dict) and data.keys() & {"image", "command", "args", "entrypoint"}
    if is_entry and not isinstance(data.get("image"), dict):
        yield container_of_entry(data, maps, pod), place
    elif isinstance(data, dict | list):
        for key, inner in data.items() if isinstance(data, dict) else enumerate(data):
            if not str(key).startswith("x-"):  # Compose's templates
                yield from containers_in(inner, maps, (*place, key), data if key == "containers" else pod)


def is_kubernetes(keys: Iterable[str]) -> bool:
    return bool({"args", "env", "name"}.intersection(keys))


def at(data: Any, *keys: str) -> Any:
    for key in keys:
        data = data.get(key) if isinstance(data, dict) else None
    return data


def container_of_entry(entry: dict[str, Any], maps: ConfigMaps, pod: Any) -> DockerRun:
    found = DockerRun(expand(str(entry.get("image") or ""), {}))
    found.defaults_taken = [] if is_kubernetes(entry) else variables_in(str(entry), with_default=True)
    imports = listed(entry.get("envFrom"))
    sources = [str(at(each, "configMapRef", "name") or at(each, "secretRef", "name")) for each in imports]
    env = {name: str(value) for source in sources for name, value in maps.get(source, {}).items()}
    env |= _environment(entry.get("environment") or entry.get("env"), maps)
    for name, value in env.items():
        found.set_variable(name, value)
    words = [re.sub(r"\$\((\w+)\)", lambda m: env.get(m[1], m[0]), word) for word in _command_words(entry)]
    found.arguments = [word.replace("$$", "$").replace("\0", "$") for word in words]
    found.env_files = [str(at(item, "path") or item) for item in listed(entry.get("env_file"))]
    found.files = dict(_files_from(maps, entry, pod))
    found.env_files += [source for source in sources if source not in maps]
    for key, value in entry.items():
        options = _pod_options(key, value, pod) if is_kubernetes(entry) else _compose_options(key, value)
        given = [(option, text and expand(text, {})) for option, text in options]
        found.add(each for each in given if each[0].startswith("-"))
        found.unused += [name for name, _ in given if not name.startswith("-")]
        found.unused += [key] * (not given and key not in (*_READ, *_OF_NO_EFFECT) and value != "false")
    return found


def _files_from(maps: ConfigMaps, entry: dict[str, Any], pod: Any) -> Iterator[tuple[str, str]]:
    sources = {at(each, "name"): at(each, "configMap", "name") for each in listed(at(pod, "volumes"))}
    for mount in listed(entry.get("volumeMounts")):
        target, only = str(at(mount, "mountPath")).rstrip("/"), at(mount, "subPath")
        for name, text in maps.get(str(sources.get(at(mount, "name"))), {}).items():
            yield from [(target if only else f"{target}/{name}", str(text))] * (only in (None, name))


def _compose_options(key: str, value: Any) -> Iterator[Option]:
    """One without a dash names something that is left out."""
    if key == "ulimits" and isinstance(value, dict):
        for name, limit in value.items():
            both = f"{limit.get('soft')}:{limit.get('hard')}" if isinstance(limit, dict) else limit
            yield "--ulimit", f"{name}={both}"
    elif key == "privileged":
        yield from [("--privileged", None)] * (str(value).lower() == "true")
    elif key in COMPOSE_OPTIONS or key == "shm_size":
        yield from ((COMPOSE_OPTIONS.get(key, "--shm-size"), str(item)) for item in listed(value))
    elif key == "volumes":
        yield from map(_compose_volume, listed(value))
    elif key == "devices":
        yield from (("--device", str(at(item, "source") or item)) for item in listed(value))
    elif key == "ports":
        yield from (("--publish", _compose_port(item)) for item in listed(value))
    elif key == "gpus":
        yield from map(_compose_gpus, listed(value))
    elif key == "deploy":
        limits, cards = at(value, "resources", "limits"), at(value, "resources", "reservations", "devices")
        yield from ((f"--{name}", str(limit)) for name in ("memory", "cpus") if (limit := at(limits, name)))
        yield from map(_compose_gpus, listed(cards))


def _compose_volume(item: Any) -> Option:
    if isinstance(item, dict):
        parts = (item.get("source"), item.get("target"), "ro" * (item.get("read_only") == "true"))
        item = ":".join(map(str, filter(None, parts)))
    # Compose puts its project's name before a volume's, and that name is not in the file.
    is_a_path = re.match(r"[/.~$].*:", str(item))
    return ("--volume", str(item)) if is_a_path else (f"the volume {item}", None)


def _compose_port(item: Any) -> str:
    if not isinstance(item, dict):
        return str(item)
    host = f"[{ip}]" if ":" in (ip := str(item.get("host_ip") or "")) else ip
    return ":".join(
        [*filter(None, [host]), str(item.get("published") or ""), str(item.get("target"))]
    ).lstrip(":")


def _compose_gpus(item: Any) -> Option:
    ids = [str(each).rpartition("=")[2] for each in listed(at(item, "device_ids"))]
    return "--gpus", f"device={','.join(ids)}" if ids else str(at(item, "count") or "all")


def _pod_options(key: str, value: Any, pod: Any) -> Iterator[Option]:
    if key == "resources":
        for name, limit in limits.items() if isinstance(limits := at(value, "limits"), dict) else ():
            if "/" in name and not name.startswith("rdma"):
                yield "--gpus", str(limit)
            elif name == "memory":
                yield "--memory", str(limit).lower().removesuffix("i")
            elif name == "cpu":
                yield "--cpus", re.sub(r"^(\d+)m$", lambda found: f"{int(found[1]) / 1000:g}", str(limit))
    elif key == "securityContext" and at(value, "privileged") == "true":
        yield "--privileged", None
    elif key == "volumeMounts":
        volumes = {at(each, "name"): each for each in listed(at(pod, "volumes"))}
        for mount in listed(value):
            volume, target = volumes.get(at(mount, "name")), at(mount, "mountPath")
            if source := at(volume, "hostPath", "path"):
                source = "/".join(filter(None, (source, at(mount, "subPath"))))
                yield "--volume", f"{source}:{target}{':ro' * (at(mount, 'readOnly') == 'true')}"
            elif target == "/dev/shm":
                yield "--shm-size", at(volume, "emptyDir", "sizeLimit") or "16g"
            else:
                yield f"the volume at {target}", None


def _command_words(entry: dict[str, Any]) -> list[str]:
    """An escaped dollar sign becomes NUL, so that it is not expanded."""
    words: list[str] = []
    for part in (entry.get(key) for key in ("entrypoint", "command", "args")):
        if isinstance(part, str):
            is_script = words and re.fullmatch(r"-\w*c", words[-1]) and not re.match(r"\s*['\"]", part)
            words += [part] if is_script else _split(part.replace("$$", "\0"))
        else:
            for item in map(str, listed(part)):
                # People write a flag and its value as one item.
                words += _split(item) if re.match(r"--?[\w.-]+ ", item) else [item]
    if is_kubernetes(entry):  # which leaves ${NAME} as it is
        return words
    return [with_defaults(word).replace("$$", "\0") for word in words]


def _split(text: str) -> list[str]:
    """A line break ends no command here, but one inside quotes stays."""
    words, at = [], 0
    text = (
        text if "\n" in text.strip() else re.sub(r"(?<=\s)#(?=\s)", "'#'", text)
    )  # which is no comment there
    while at < len(text):
        found = list(words_from(text, at, {}))
        words += [word.text for word in found]
        at = text.find("\n", found[-1].end if found else at) + 1 or len(text)
    return words


def listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]


def _environment(entries: Any, maps: ConfigMaps) -> dict[str, str]:
    if isinstance(entries, dict):
        entries = [name if value is None else f"{name}={value}" for name, value in entries.items()]
    env: dict[str, str] = {}
    for entry in listed(entries):
        if isinstance(entry, dict):  # without a value, it comes from a secret
            source, key = (str(at(entry, "valueFrom", "configMapKeyRef", part)) for part in ("name", "key"))
            value = entry.get("value") or maps.get(source, {}).get(key)
            entry = f"{entry.get('name')}={value}" if value else str(entry.get("name"))
        unescaped = "$".join(expand(part, {}) for part in str(entry).split("$$"))
        name, equals, value = unescaped.partition("=")
        env[name] = value if equals else f"${{{name}}}"
    return env
