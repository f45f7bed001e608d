"""`tuner retune`, of one result or of a fleet."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from threading import Event
from typing import Any, overload

from tuner.api.opening import Context
from tuner.api.results import load_result, result_files
from tuner.api.retune.request import Request
from tuner.api.retune.together import retune_one, retune_together
from tuner.api.stored_spec import engine_overrides
from tuner.core.errors import BadInput, TunerError
from tuner.core.files import Folder
from tuner.core.time_of_day import Until
from tuner.devices.names import is_called
from tuner.engines.specs import as_loaded
from tuner.results.fleet import Fleet, FleetRow
from tuner.results.result import Result
from tuner.results.retuning import Retuning
from tuner.spec.loading import SpecSource
from tuner.spec.schema import Spec
from tuner.study.progress import Progress

Images = str | Mapping[str, str] | None  # one for all, or one for each kind of device


@overload
def retune(result: Folder, **options: Any) -> Retuning: ...
@overload
def retune(result: list[Any] | tuple[Folder, ...], **options: Any) -> Fleet: ...
def retune(  # type: ignore[misc]
    result: Folder | Sequence[Folder],
    *,
    install: str | list[str] | None = None,
    command: str | list[str] | None = None,
    image: Images = None,
    spec: Spec | SpecSource | None = None,
    overrides: Mapping[str, Any] | None = None,
    check: bool = False,
    accept: bool = False,
    threshold: float = 0.05,
    old_command: str | list[str] | None = None,
    stored: bool = False,
    trials: int | str | None = None,
    time: float | str | None = None,
    out: Folder | None = None,
    storage: str | None = None,
    ray_address: str | None = None,
    stop: Event | None = None,
    until: Until = None,
    progress: Progress | None = None,
) -> Retuning | Fleet:
    """Checks the config of a result.json after a change and, unless `check`, searches again.

    Where that config does not pass, nothing is replaced, unless `accept` makes the new figures the reference.
    A list of results, or of folders that hold them, gives a `Fleet`.
    """
    for each in image.values() if isinstance(image, Mapping) else [image]:
        engine_overrides(install, command, each)  # a mistake in these is no one result's
    for_all = Request(
        path="",
        spec=spec,
        trials=trials,
        time=time,
        check_only=check,
        accept=accept,
        threshold=threshold,
        old_command=old_command,
        stored=stored,
        out=None if out is None else Path(out),
    )

    def request_for(path: Folder, found: Result) -> Request:
        engine = engine_overrides(install, command, _image_for(found, image))
        return replace(for_all, path=path, overrides=engine | dict(overrides or {}))

    context = Context.of(storage, ray_address, until, stop, progress)
    if isinstance(result, str) or not isinstance(result, Sequence):
        return retune_one(request_for(result, load_result(result)), context)

    rows: dict[Path, FleetRow] = {}
    asked: dict[Path, tuple[Request, Result]] = {}
    files = result_files(result, without=for_all.out)
    for file in files:
        found = None
        try:
            found = load_result(file)
            request = replace(request_for(file, found), is_of_a_fleet=True)
            _require_its_own_spec(request, found)
            _require_its_own_folder(request, asked)
            asked[file] = request, found
        except TunerError as error:
            rows[file] = FleetRow.of(file, found, error)
    for file, ending in zip(asked, retune_together(list(asked.values()), context), strict=True):
        rows[file] = FleetRow.of(file, asked[file][1], ending)
    return Fleet(results=[rows[file] for file in files])


def _image_for(result: Result, image: Images) -> str | None:
    if not isinstance(image, Mapping):
        return image
    fitting = {name for device, name in image.items() if is_called(result.device.kind, device)}
    if len(fitting) != 1:
        raise BadInput(f"--image names {'several images' if fitting else 'no image'} for {result.device}.")
    return fitting.pop()


def _require_its_own_spec(request: Request, result: Result) -> None:
    """Alone, a result may move to another model. A whole fleet must not."""
    if request.is_of_a_fleet and request.spec is not None and as_loaded(request.spec).name != result.name:
        raise BadInput(f"it is a result of '{result.name}', and --spec names another spec.")


def _require_its_own_folder(request: Request, others: Iterable[Path]) -> None:
    folder = Path(request.path).parent.resolve()
    if not (request.check_only or request.out) and any(each.parent.resolve() == folder for each in others):
        problem = "another result lies in its folder, and both would export their files there."
        raise BadInput(problem, "Give each a folder of its own, or use --out.")
