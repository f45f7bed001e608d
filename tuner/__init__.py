"""Finds the vLLM flags that serve a model best. The names in `__all__` are the whole public API."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner.errors import BadInput, MachineFault, TunerError
from tuner.version import __version__

if TYPE_CHECKING:
    from tuner.api import export, report, retune, run, status
    from tuner.diagnosis.whole_log import diagnose
    from tuner.importing.writing import import_spec
    from tuner.load.bench import bench
    from tuner.planning.plan import plan
    from tuner.results.formats import export_point
    from tuner.results.loading import load_result
    from tuner.results.result import Result
    from tuner.retuning.outcome import Retuning
    from tuner.spec.loading import load_spec
    from tuner.spec.schema import Spec

__all__ = [
    "BadInput",
    "MachineFault",
    "Result",
    "Retuning",
    "Spec",
    "TunerError",
    "__version__",
    "bench",
    "diagnose",
    "export",
    "export_point",
    "import_spec",
    "load_result",
    "load_spec",
    "plan",
    "report",
    "retune",
    "run",
    "status",
]

# Imported on first use, so that `tuner --help` and workers don't pay for Optuna and pandas.
_HOMES = {
    "Result": "tuner.results.result",
    "Retuning": "tuner.retuning.outcome",
    "Spec": "tuner.spec.schema",
    "bench": "tuner.load.bench",
    "diagnose": "tuner.diagnosis.whole_log",
    "export": "tuner.api",
    "export_point": "tuner.results.formats",
    "import_spec": "tuner.importing.writing",
    "load_result": "tuner.results.loading",
    "load_spec": "tuner.spec.loading",
    "plan": "tuner.planning.plan",
    "report": "tuner.api",
    "retune": "tuner.api",
    "run": "tuner.api",
    "status": "tuner.api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
