"""What a retune of several results found."""

import os
from pathlib import Path

from pydantic import Field, ValidationError, computed_field

from tuner.core.errors import BadInput, TunerError, worst_exit_status
from tuner.core.files import Folder
from tuner.core.record import Record
from tuner.core.text import decoded
from tuner.results.result import Result
from tuner.results.retuning import Retuning

FORMAT = 1


class FleetRow(Record):
    """It has a `retuning`, or else an `error`."""

    path: str  # of the result.json that was given
    model: str | None = None
    device: str | None = None
    retuning: Retuning | None = None
    error: str | None = None
    exit_status: int
    exported_to: str | None = None  # the folder of the files that are to replace the result's

    @classmethod
    def of(cls, path: Folder, result: Result | None, ending: Retuning | TunerError) -> "FleetRow":
        row = cls(path=os.fspath(path), exit_status=ending.exit_status)
        if isinstance(ending, TunerError):
            about = {"model": result.model, "device": str(result.device)} if result else {}
            return row.model_copy(update=about | {"error": str(ending)})
        search, about = ending.search, {"model": ending.model, "device": ending.device}
        folder = search.folder if search and search.exported else None
        return row.model_copy(update=about | {"retuning": ending, "exported_to": folder})


class Fleet(Record):
    format: int = FORMAT
    results: list[FleetRow] = Field(min_length=1)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def exit_status(self) -> int:
        return worst_exit_status(each.exit_status for each in self.results)


def read_fleet(path: Folder) -> Fleet:
    try:
        found = Fleet.model_validate_json(decoded(Path(path).read_bytes(), os.fspath(path)))
    except OSError as error:
        raise BadInput(f"can't read {path}: {error.strerror}.") from None
    except ValidationError:
        raise BadInput(f"{path} is not a file that `tuner retune --save` wrote to its end.") from None
    if found.format > FORMAT:
        raise BadInput(f"{path} has format {found.format}, and this tuner reads up to {FORMAT}. Upgrade it.")
    return found
