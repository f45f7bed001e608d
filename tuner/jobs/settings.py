"""What the operator configures."""

import os
import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, ValidationInfo

from tuner.core import secrets, units
from tuner.core.errors import suggestion
from tuner.core.record import Record
from tuner.core.time_of_day import Window
from tuner.engines.registry import DEFAULT_ENGINE
from tuner.engines.specs import checked_keys, engine_section
from tuner.spec.container import ContainerSection
from tuner.spec.device_choice import DescribedDevice, read_devices
from tuner.spec.document import Document, Location, read_document
from tuner.spec.loading import first_problem
from tuner.spec.paths import anchor_engine
from tuner.spec.schema import EngineSection
from tuner.spec.section import Count, Seconds, Section
from tuner.spec.settings import Misplaced, read_mapping
from tuner.spec.values import Names


class OfferedEngine(Record):
    kind: str = DEFAULT_ENGINE.name
    command: list[str] | None = None  # with neither, it is the kind's own program on PATH
    install: list[str] | None = None
    image: str | None = None
    container: ContainerSection = ContainerSection()

    @property
    def overrides(self) -> dict[str, Any]:
        """Of a container, a submission keeps only the ports that its exports publish."""
        source = {"engine.install": self.install} if self.install else {"engine.command": self.command}
        keys = [key for key in ContainerSection.model_fields if key != "ports"] if self.image else []
        container = {f"engine.container.{key}": getattr(self.container, key) for key in keys}
        return {"engine.kind": self.kind, "engine.image": self.image, **container, **source}

    def additions_in(self, asked: ContainerSection) -> Iterator[Location]:
        """Where a submission's container has what this one's lacks."""
        for key, value in asked.model_dump(exclude={"ports", "pod"}, exclude_defaults=True).items():
            own = getattr(self.container, key)
            if not (set(value) <= set(own) if isinstance(own, list) else value == own):
                yield (key,)
        yield from (("pod", *place) for place in asked.template.additions_to(self.container.template))

    @property
    def as_in_a_spec(self) -> EngineSection:
        """With its secrets concealed, as a result.json that was made with it names it."""
        return checked_keys(self.overrides).engine


def _engine_section(given: dict[str, Any]) -> EngineSection:
    try:
        return engine_section(given)
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
        raise Misplaced(problem["loc"], str(problem.get("ctx", {}).get("error") or problem["msg"])) from None


def _engine(folder: Path, name: str, raw: Any) -> tuple[str, OfferedEngine]:
    if isinstance(raw, OfferedEngine):
        return name, raw
    given = {"command": raw} if isinstance(raw, str | list) else raw or {}
    for key in given:
        if key not in OfferedEngine.model_fields:
            raise Misplaced((key,), f"unknown key. {suggestion(key, OfferedEngine.model_fields)}")
    engine = _engine_section(given)
    anchor_engine(engine, folder)  # jobs run in folders of their own
    return name, OfferedEngine(**{key: getattr(engine, key) for key in OfferedEngine.model_fields})


def _engines(raw: Any, info: ValidationInfo) -> dict[str, OfferedEngine]:
    if not raw:
        raise ValueError(f"is empty. Name one, or leave it out for the {DEFAULT_ENGINE.name} on PATH.")
    return read_mapping(raw, partial(_engine, info.context or Path()))


def _described(raw: Any) -> list[str | DescribedDevice]:
    devices = read_devices(raw) if raw else []
    if any(isinstance(device, str) for device in devices):
        raise ValueError("lists descriptions of devices that can't be detected. The others need no entry.")
    return devices


def _window(raw: Any) -> str:
    Window.read(str(raw))
    return str(raw)


def _retries(raw: Any) -> int:
    return units.count(raw) if units.number(raw) else 0


_AnyNames = Annotated[Names | None, BeforeValidator(lambda raw: None if raw == [] else raw)]


class AllowedConfig(Record):
    flags: dict[str, Any] = {}
    env: dict[str, str] = {}


def _config(raw: Any) -> AllowedConfig:
    """Read as a spec's, so that both spell each flag and value alike."""
    if isinstance(raw, AllowedConfig):
        return raw
    if not isinstance(raw, dict) or raw.keys() - {"kind", "flags", "env"}:
        raise ValueError("expected `flags` and `env`, as under a spec's engine.")
    engine = _engine_section(raw)
    return AllowedConfig(flags=engine.flags, env=engine.env)


class Allow(Section):
    """These add to the defaults. Names may hold `*`."""

    flags: _AnyNames = None
    env: _AnyNames = None
    secrets: _AnyNames = None
    paths: _AnyNames = None
    models: list[str] = ["*"]  # hub ids; this one replaces its default
    quality_commands: _AnyNames = None  # whole commands
    # Any flags and variables, at these values alone.
    values: Annotated[AllowedConfig, BeforeValidator(_config)] = AllowedConfig()

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given | {"models": [given["models"]]} if isinstance(given.get("models"), str) else given


class Settings(Section):
    engines: Annotated[dict[str, OfferedEngine], BeforeValidator(_engines)] = {
        DEFAULT_ENGINE.name: OfferedEngine()
    }
    devices: Annotated[list[DescribedDevice], BeforeValidator(_described)] = []
    allow: Allow = Allow()
    window: Annotated[str, BeforeValidator(_window)] | None = None
    jobs_at_once: Count = 1
    queue_limit: Count = 100
    file_limit_mb: Count = 2000  # of each that is sent with a job
    retries: Annotated[int, BeforeValidator(_retries)] = 6
    webhook: str | None = None
    keep_jobs: Seconds | None = None  # after they have ended

    @property
    def runs_only_pods(self) -> bool:
        """Then a job's models and devices are the cluster's, and never this machine's."""
        return all(engine.container.is_pod for engine in self.engines.values())


def load_settings(path: Path | None, window: str | None = None) -> Settings:
    document = read_document(path) if path else Document("the settings")
    data = {} if document.data is None else document.data
    if window is not None and isinstance(data, dict):
        data["window"] = window
        document.overridden.add(("window",))
    folder = path.parent if path else Path()
    try:
        settings = Settings.model_validate(data, context=folder)
    except ValidationError as error:
        raise first_problem(error, document) from None
    roots = [os.path.realpath(folder / os.path.expanduser(root)) for root in settings.allow.paths or ()]
    missing = [root for root in roots if not os.path.exists(root)]
    if missing and not any(engine.image for engine in settings.engines.values()):  # which may have it inside
        raise document.error(("allow", "paths"), f"there is no {missing[0]}.")
    settings.allow = settings.allow.model_copy(update={"paths": roots or None})
    settings.webhook = settings.webhook and _webhook(settings.webhook, document)
    return settings


def _webhook(typed: str, document: Document) -> str:
    if unset := [name for name in secrets.references(typed) if name not in os.environ]:
        raise document.error(("webhook",), f"refers to ${{{unset[0]}}}, which is not set. Export it first.")
    url: str = secrets.resolve(typed, os.environ)
    if not re.fullmatch(r"https?://[^\s/]\S*", url):
        raise document.error(("webhook",), "expected a URL that starts with http:// or https://.")
    return url
