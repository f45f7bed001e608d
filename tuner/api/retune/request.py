"""What a retune of one result is asked to do."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.api.retune.guards import refuse_accept_with_check
from tuner.core.errors import BadInput
from tuner.spec.loading import SpecSource
from tuner.spec.schema import Spec


@dataclass(frozen=True)
class Request:
    path: str | os.PathLike[str]
    spec: Spec | SpecSource | None = None
    overrides: Mapping[str, Any] = field(default_factory=dict)
    trials: int | str | None = None  # of the search, as is the time
    time: float | str | None = None
    check_only: bool = False
    accept: bool = False
    threshold: float = 0.05
    old_command: str | list[str] | None = None
    old_engine: Mapping[str, Any] | None = None  # overrides that name it, whatever the result says
    stored: bool = False
    out: Path | None = None
    is_of_a_fleet: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.threshold < 1:
            raise BadInput("the threshold is a share of the capacity, above 0 and below 1. Write 0.05 or 5%.")
        if self.stored and self.old_command:
            raise BadInput(
                "--stored leaves the old engine alone, so it can't be combined with --old-command."
            )
        refuse_accept_with_check(accept=self.accept, check_only=self.check_only)
