"""The `device` of a spec: names of devices, or descriptions of ones that the tuner can't detect."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ValidationError, model_validator

from tuner.core import units
from tuner.spec.section import Count, Section
from tuner.spec.settings import Misplaced, env_name

_EXAMPLE = "{name: MLU370, memory_gib: 24, variable: MLU_VISIBLE_DEVICES, count: 8}"


def _size(raw: Any) -> float:
    if not 0 < (size := units.number(raw)) < 100_000:
        raise ValueError("expected the GiB of one device, such as 24.")
    return size


class DescribedDevice(Section):
    name: str
    memory_gib: Annotated[float, BeforeValidator(_size)]
    variable: Annotated[str, BeforeValidator(lambda raw: env_name(str(raw)))] | None = None
    count: Count | None = None
    resource: str = "GPU"  # of Ray, or of a Kubernetes device plugin

    @property
    def is_of_a_plugin(self) -> bool:
        return "/" in self.resource

    @model_validator(mode="after")
    def _can_be_given_out(self) -> "DescribedDevice":
        if not (self.variable or self.is_of_a_plugin):
            in_a_pod = "In Kubernetes it needs its 'resource' instead, such as nvidia.com/gpu."
            raise ValueError(f"a described device needs 'variable', as in {_EXAMPLE}. {in_a_pod}")
        return self


def read_devices(raw: Any) -> list[str | DescribedDevice]:
    items = raw if isinstance(raw, list) else [raw]
    if not items:
        raise ValueError("expected a name or a list of names, but found an empty list.")
    devices: dict[str, str | DescribedDevice] = {}
    for index, item in enumerate(items):
        place = (index,) if isinstance(raw, list) else ()
        device = _described(item, place) if isinstance(item, dict | DescribedDevice) else _named(item, place)
        name = device if isinstance(device, str) else device.name
        if name in devices:
            raise Misplaced(place, f"'{name}' is listed twice. Remove one.")
        devices[name] = device
    return list(devices.values())


def _named(item: Any, place: tuple[int, ...]) -> str:
    if isinstance(item, list | None) or not str(item).strip():
        raise Misplaced(place, f"expected a name, such as H100, but found {units.describe(item)}.")
    return str(item).strip()


def _described(item: Any, place: tuple[int, ...]) -> DescribedDevice:
    try:
        return DescribedDevice.model_validate(item)
    except ValidationError as error:
        problem = error.errors(include_url=False)[0]
    if problem["type"] == "missing":
        raise Misplaced(place, f"a described device needs '{problem['loc'][0]}', as in {_EXAMPLE}.")
    cause = problem.get("ctx", {}).get("error")
    inside = cause.location if isinstance(cause, Misplaced) else ()
    raise Misplaced((*place, *problem["loc"], *inside), str(cause or problem["msg"]))
