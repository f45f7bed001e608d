"""The sections of a result that say what was tuned: its engine, device, workload and spec."""

from collections.abc import ItemsView, KeysView
from typing import Any

from pydantic import (
    BaseModel,
    SerializerFunctionWrapHandler,
    ValidatorFunctionWrapHandler,
    model_serializer,
    model_validator,
)

from tuner.core.config import Config
from tuner.core.record import Record
from tuner.core.secrets import map_strings
from tuner.devices.device import DeviceKind
from tuner.engines.build import Build
from tuner.engines.scripts import home_expanded, home_relative
from tuner.spec.schema import SOAK_S, Budget
from tuner.spec.workload import Workload


class ResultSection(BaseModel):
    """Its attributes are typed. By key, it gives what result.json holds.

    It is empty, and false, in the result of a study that never got as far as finding it out.
    """

    @classmethod
    def _from_json(cls, written: dict[str, Any]) -> dict[str, Any]:
        return written

    def _to_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        return fields

    @model_validator(mode="wrap")
    @classmethod
    def _read(cls, raw: Any, validate: ValidatorFunctionWrapHandler) -> Any:
        if not isinstance(raw, dict):
            return validate(raw)
        return validate(cls._from_json(raw)) if raw else cls.model_construct()

    @model_serializer(mode="wrap")
    def _write(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return self._to_json(serialize(self)) if self else {}

    def __bool__(self) -> bool:
        return bool(self.model_fields_set)

    def __getitem__(self, key: str) -> Any:
        return self.model_dump(mode="json")[key]

    def __contains__(self, key: str) -> bool:
        return key in self.model_dump(mode="json")

    def get(self, key: str, default: Any = None) -> Any:
        return self.model_dump(mode="json").get(key, default)

    def keys(self) -> KeysView[str]:
        return self.model_dump(mode="json").keys()

    def items(self) -> ItemsView[str, Any]:
        return self.model_dump(mode="json").items()


class EngineUsed(ResultSection, Build):
    """Its paths are written relative to the home folder, so that a committed result suits another user."""

    @classmethod
    def _from_json(cls, written: dict[str, Any]) -> dict[str, Any]:
        return dict(map_strings(written, lambda _, text: home_expanded(text)))

    def _to_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        return dict(map_strings(fields, lambda _, text: home_relative(text)))


class DeviceUsed(ResultSection, DeviceKind):
    driver: str | None = None

    @property
    def kind(self) -> DeviceKind:
        return DeviceKind.model_validate(self.model_dump(exclude={"driver"}))


class WorkloadUsed(ResultSection, Workload):
    def _to_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in fields.items() if value is not None}


class SpecUsed(ResultSection, Record):
    """The keys of the spec that matter once its study has run. A retune loads all of `written` again."""

    written: dict[str, Any] = {}
    engine: Config = Config()  # the baseline as the spec spells it
    max_devices: int | None = None
    max_nodes: int | None = None
    allow_lossy: bool = False
    budget: Budget = Budget()
    confirm: bool = True
    soak: float = SOAK_S
    seed: int = 0
    price: float | dict[str, float] | None = None

    @classmethod
    def _from_json(cls, written: dict[str, Any]) -> dict[str, Any]:
        return written | {"written": written}

    def _to_json(self, fields: dict[str, Any]) -> dict[str, Any]:
        return dict(fields["written"])

    def with_keys(self, changed: dict[str, Any]) -> "SpecUsed":
        return SpecUsed.model_validate(self.written | changed)
