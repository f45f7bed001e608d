"""Makes a spec's paths absolute, so that they mean the same on a worker and in an export."""

import os
from pathlib import Path

from tuner.spec.container import Volume
from tuner.spec.schema import EngineSection, Spec


def anchor_paths(spec: Spec, folder: Path) -> None:
    spec.model = [_anchored(model, folder) for model in spec.model]
    if spec.search:
        spec.search.model = [_anchored(model, folder) for model in spec.search.model]
    if file := spec.workload.file:
        spec.workload = spec.workload.with_file(_anchored(file, folder))
    if file := spec.quality.file:
        spec.quality = spec.quality.model_copy(update={"file": _anchored(file, folder)})
    spec.origin.folder = os.path.abspath(folder)
    anchor_engine(spec.engine, folder)


def anchor_engine(engine: EngineSection, folder: Path) -> None:
    engine.env_file = [_anchored(file, folder) for file in engine.env_file]
    engine.imported_from = engine.imported_from and _anchored(engine.imported_from, folder)
    if engine.image:
        engine.image = _anchored(engine.image, folder) if engine.image.endswith(".sif") else engine.image
        volumes = (Volume.read(text) for text in engine.container.volumes)
        anchored = [str(each._replace(source=_host_path(each.source, folder))) for each in volumes]
        engine.container = engine.container.model_copy(update={"volumes": anchored})
    elif engine.command:
        engine.command = [_anchored(w, folder) if "/" in w or "." in w else w for w in engine.command]
    if engine.install:
        engine.install = [_anchored(w, folder) if "/" in w or ".whl" in w else w for w in engine.install]
    for name, value in engine.flags.items():
        if isinstance(value, str) and value.startswith(("./", "../", "~/")):
            engine.flags[name] = _anchored(value, folder)


def _host_path(source: str, folder: Path) -> str:
    """As in Compose, a source that is a bare word names a volume."""
    return _anchored(source, folder) if source.startswith((".", "~")) else source


def _anchored(text: str, folder: Path) -> str:
    places = (base / os.path.expanduser(text) for base in (folder, Path()))
    return next((os.path.abspath(place) for place in places if os.path.exists(place)), text)
