"""`tuner publish`: a retune's summary as one comment, and its accepted configs as a change to review."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from tuner.api.export import export_point
from tuner.api.results import load_result
from tuner.core.errors import DONE, BadInput, MachineFault, TunerError
from tuner.core.files import Folder, safe_name
from tuner.core.own_files import is_edited
from tuner.deploy.into.export_into import MEASURED_IMAGE, SeveralContainers, UsersFile
from tuner.forges.forge import Forge
from tuner.forges.git import Checkout
from tuner.forges.registry import forge_of
from tuner.report.publishing import comment_text, proposal_text
from tuner.report.study_files import files_in
from tuner.results.fleet import Fleet, FleetRow, read_fleet
from tuner.results.reading import result_file, result_in

_TITLE = "Take the retuned configs"


class _Deployment(NamedTuple):
    path: Path
    container: str | None


@dataclass
class Published:
    proposal_url: str | None = None
    has_commented: bool = False
    files: list[str] = field(default_factory=list)  # that the proposal holds
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    exit_status: int = DONE

    def fail(self, about: object, error: TunerError) -> None:
        self.errors.append(f"{about}: {error}")
        self.exit_status = max(self.exit_status, error.exit_status)


def publish(saved: Folder, *, into: Iterable[tuple[Folder, Folder]] = (), name: str = "retune") -> Published:
    """`saved` is from `retune --save`, and `into` pairs a result with a deployment file that serves it.

    Jobs of different `name` each keep a comment and a branch of their own.
    """
    if not re.fullmatch(r"\w+([ .-]\w+)*", name, re.ASCII):
        raise BadInput("--name: expected a few plain words, such as h100.")
    forge, published = forge_of(os.environ), Published()
    has_ended = os.path.isfile(saved) and os.path.getsize(saved) > 0
    fleet = read_fleet(saved) if has_ended else None
    if fleet is None:
        published.fail(saved, MachineFault("the retune did not get to its verdicts."))
    try:
        _propose(forge, fleet, list(into), name, published)
    except TunerError as error:  # the verdicts are still worth a comment
        published.fail("No change is proposed", error)
    if forge.request:
        marker = f"<!-- tuner: {name} -->"
        earlier = next((number for number, text in forge.own_comments() if text.startswith(marker)), None)
        remarks = [*published.errors, *published.notes]
        text = comment_text(fleet, published.proposal_url, remarks, forge.job_url)
        forge.write_comment(earlier, f"{marker}\n{text}")
        published.has_commented = True
    return published


def _propose(
    forge: Forge, fleet: Fleet | None, into: Sequence[tuple[Folder, Folder]], name: str, published: Published
) -> None:
    checkout, branch = Checkout(), f"tuner/{safe_name(name)}/{forge.branch}"
    contents = _all_new_contents(fleet, into, checkout, published) if fleet else {}
    earlier = forge.proposal_from(branch)
    if fleet and (commit := checkout.commit(contents, _TITLE)):
        checkout.push(commit, branch, forge.remote)
        text = proposal_text(fleet, [*published.errors, *published.notes], forge.job_url)
        published.proposal_url = forge.write_proposal(earlier, branch, _TITLE, text).url
        published.files = [os.path.relpath(path) for path in contents]
    elif earlier:  # its configs are of an earlier commit, and no longer stand
        forge.close_proposal(earlier)


def _all_new_contents(
    fleet: Fleet, into: Sequence[tuple[Folder, Folder]], checkout: Checkout, published: Published
) -> dict[Path, bytes]:
    if not any(os.path.exists(row.path) for row in fleet.results):
        raise BadInput("none of its results is here. Run this in the folder that the retune ran in.")
    deployments = _by_result(into, fleet, checkout)
    contents: dict[Path, bytes] = {}
    for row in filter(_is_worth_proposing, fleet.results):
        try:
            own = deployments[Path(row.path).resolve()]
            contents |= _new_contents(row, own, contents, checkout, published.notes)
        except TunerError as error:
            published.fail(row.path, error)
    return contents


def _is_worth_proposing(row: FleetRow) -> bool:
    """New figures alone are not, or each proposal that is merged would bring the next."""
    found = row.retuning
    if row.exit_status or not (row.exported_to and found and found.search):
        return False
    return bool(found.changes or found.accepted or found.search.best_yaml_changed)


def _by_result(
    into: Sequence[tuple[Folder, Folder]], fleet: Fleet, checkout: Checkout
) -> dict[Path, list[_Deployment]]:
    found: dict[Path, list[_Deployment]] = {Path(row.path).resolve(): [] for row in fleet.results}
    for result, typed in into:
        file, _, container = (typed, "", "") if os.path.exists(typed) else os.fspath(typed).partition("#")
        if (own := found.get(result_file(result).resolve())) is None:
            raise BadInput(f"--into: {result} is not among the results that were retuned.")
        if not checkout.has(Path(file)):
            raise BadInput(f"--into: {file} is not a file of this repository.")
        own.append(_Deployment(Path(file), container or None))
    return found


def _new_contents(
    row: FleetRow,
    deployments: list[_Deployment],
    so_far: Mapping[Path, bytes],
    checkout: Checkout,
    notes: list[str],
) -> dict[Path, bytes]:
    """All of one result's or none, since a result.json must stand for what is deployed."""
    if not checkout.has(Path(row.path)):
        raise BadInput("it is not a file of this repository, so nothing can replace it.")
    result, contents = load_result(Path(row.exported_to or "")), dict(_exports_of(row, checkout))
    before = result_in(checkout.content_of(Path(row.path)), row.path).device
    if before.kind.identity != result.device.kind.identity:
        raise BadInput(f"it is of {before}, and was retuned on {result.device}. Commit such a move yourself.")
    for path, container in deployments:
        file = UsersFile.at(path)
        if edited := {**so_far, **contents}.get(path.resolve()):  # one file may start several servers
            file = file._replace(text=edited.decode())
        said: list[str] = []
        try:
            text = export_point(
                result, into=file, service=container, image=MEASURED_IMAGE, on_note=said.append
            )
        except SeveralContainers as error:
            raise BadInput(error.cause, "Name one, as in RESULT=FILE#NAME.") from None
        notes += [line for note in said if (line := f"{path}: {note}") not in notes]
        if text != file.text:
            contents[path.resolve()] = text.encode()
    return contents


def _exports_of(row: FleetRow, checkout: Checkout) -> Iterator[tuple[Path, bytes]]:
    """Only those that the repository keeps beside the result."""
    for file in files_in(Path(row.exported_to or "")):
        place = Path(row.path) if file.name == "result.json" else Path(row.path).with_name(file.name)
        if not checkout.has(place):
            continue
        if file.suffix == ".sh" and is_edited(checkout.content_of(place).decode(errors="replace")):
            raise BadInput(f"{place.name} was edited by hand, and a new one would lose that.", "Restore it.")
        yield place.resolve(), file.read_bytes()
