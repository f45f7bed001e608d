"""The base of each part of a spec: it knows its keys, and where a stray one belongs."""

from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationInfo, model_validator

from tuner.core import units
from tuner.core.errors import suggestion
from tuner.core.flag_table import FlagTable
from tuner.spec.engine_rules import flags_in
from tuner.spec.settings import read_mapping

Count = Annotated[int, BeforeValidator(units.count)]
Seconds = Annotated[float, BeforeValidator(units.seconds)]


class Section(BaseModel):
    model_config = ConfigDict(
        extra="forbid", serialize_by_alias=True, hide_input_in_errors=True, protected_namespaces=()
    )

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, raw: Any, info: ValidationInfo) -> Any:
        def read(typed: str, value: Any) -> tuple[str, Any]:
            if typed not in cls._keys():
                raise ValueError(
                    f"unknown key. {cls._where_it_belongs(typed, flags_in(info) or FlagTable())}"
                )
            return typed, value

        if isinstance(raw, cls):
            return raw
        entries = read_mapping(cls._expand(raw), read)
        # A key with nothing after it is as good as left out.
        return cls._with_defaults({key: value for key, value in entries.items() if value is not None})

    @classmethod
    def _keys(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def _expand(cls, raw: Any) -> Any:
        """The mapping that a shorthand stands for."""
        return raw

    @classmethod
    def _with_defaults(cls, given: dict[str, Any]) -> dict[str, Any]:
        return given

    @classmethod
    def _where_it_belongs(cls, typed: str, flags: FlagTable) -> str:
        key = typed.replace("-", "_")
        if key not in cls._keys():
            package = cls.__module__.rpartition(".")[0]
            others = (other for other in Section.__subclasses__() if other.__module__.startswith(package))
            if holder := next((other for other in others if key in other._keys()), None):
                home = holder.__name__.lower().removesuffix("section")
                is_top = home in ("spec", "settings")
                return "It belongs at the top level." if is_top else f"It belongs under '{home}'."
            flag = flags[typed.lstrip("-").replace("_", "-")]
            if (flag.is_tunable or flag.is_numeric) and not flag.name.isupper():
                return f"A flag belongs under '{'search' if cls.__name__ == 'Search' else 'engine'}.flags'."
        return suggestion(typed, cls._keys())
