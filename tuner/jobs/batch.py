"""Several specs or results as jobs of one service. One that is refused or fails stops no other."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tuner.api.results import is_a_fleet, is_result_file, load_result, result_files
from tuner.core.errors import DONE, BadInput, Interrupted, TunerError, worst_exit_status
from tuner.core.files import digest
from tuner.jobs.client import ServiceClient, require_a_plain_key
from tuner.jobs.records import Job
from tuner.results.fleet import Fleet, FleetRow
from tuner.results.reading import result_file
from tuner.results.result import Result
from tuner.results.retuning import Retuning


@dataclass
class Submitted:
    source: str
    job: Job | None = None
    is_new: bool = True
    error: TunerError | None = None
    results: list[Result] = field(default_factory=list)
    retunings: list[Retuning] = field(default_factory=list)

    @property
    def exit_status(self) -> int:
        return self.error.exit_status if self.error else (self.job and self.job.exit_status) or DONE

    def as_row(self) -> FleetRow:
        """Of a retune that has ended."""
        path = result_file(self.source)
        # A job that died in its search has left the summary of its check.
        if self.retunings and self.retunings[0].exit_status == self.exit_status:
            return FleetRow.of(path, None, self.retunings[0])
        why = str(self.error) if self.error else self.job.headline if self.job else ""
        model = self.job.models[0] if self.job else None
        return FleetRow(path=str(path), model=model, error=why, exit_status=self.exit_status)


class Batch:
    def __init__(self, client: ServiceClient, typed: Sequence[str]) -> None:
        """A folder stands for the results in it."""
        of_results = [each for each in typed if Path(each).is_dir() or is_result_file(each)]
        if of_results and len(of_results) < len(typed):
            raise BadInput("these are specs and results. Submit the two kinds apart.")
        self._client, self.is_of_retunes = client, bool(of_results)
        self.is_several = is_a_fleet(typed) if of_results else len(typed) > 1
        sources = [str(file) for file in result_files(typed)] if of_results and self.is_several else typed
        self.members = [Submitted(source) for source in dict.fromkeys(sources)]

    @property
    def exit_status(self) -> int:
        return worst_exit_status(each.exit_status for each in self.members)

    def submit(self, sets: list[str], key: str | None, **options: Any) -> None:
        require_a_plain_key(key)
        options["keep_device"] = self.is_of_retunes and self.is_several
        for each in self.members:
            own_key = f"{key} {digest(each.source)}" if key and self.is_several else key
            try:
                each.job, each.is_new = self._client.submit(each.source, sets, own_key, **options)
            except TunerError as error:
                each.error = error

    def wait(self, out: Path) -> None:
        """Two jobs for one study would replace each other's files, so the later gets a folder of its own."""
        seen = set()
        for each in self.members:
            if each.job is None:
                continue
            device = str(load_result(each.source).device) if self.is_of_retunes else ""
            study = (each.job.name, *each.job.models, device)
            folder = out / "jobs" / each.job.id if study in seen else out
            seen.add(study)
            try:
                each.job, each.results, each.retunings = self._client.wait_for(each.job, folder, each.source)
            except Interrupted:
                raise
            except TunerError as error:
                each.error = error

    def as_fleet(self) -> Fleet:
        return Fleet(results=[each.as_row() for each in self.members])
