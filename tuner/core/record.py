"""The base of all that is stored, or sent to a worker."""

from pydantic import BaseModel, ConfigDict


class Record(BaseModel):
    model_config = ConfigDict(
        frozen=True, protected_namespaces=(), validate_by_name=True, serialize_by_alias=True
    )
