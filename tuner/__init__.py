"""Finds the vLLM flags that serve a model best. The names in `__all__` are the whole public API."""

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from tuner.core.errors import BadInput, MachineFault, TunerError
from tuner.core.version import __version__
from tuner.spec import engine_rules

if TYPE_CHECKING:
    from tuner.analysis.result import Result
    from tuner.analysis.retuning import Retuning
    from tuner.api import export, report, retune, run, status
    from tuner.commands.bench import bench
    from tuner.commands.diagnose import diagnose
    from tuner.commands.importing.writing import import_spec
    from tuner.commands.plan.plan import plan
    from tuner.exports.formats import export_point
    from tuner.exports.loading import load_result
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
    "Result": "tuner.analysis.result",
    "Retuning": "tuner.analysis.retuning",
    "Spec": "tuner.spec.schema",
    "bench": "tuner.commands.bench",
    "diagnose": "tuner.commands.diagnose",
    "export": "tuner.api",
    "export_point": "tuner.exports.formats",
    "import_spec": "tuner.commands.importing.writing",
    "load_result": "tuner.exports.loading",
    "load_spec": "tuner.spec.loading",
    "plan": "tuner.commands.plan.plan",
    "report": "tuner.api",
    "retune": "tuner.api",
    "run": "tuner.api",
    "status": "tuner.api",
}

engine_rules.get = cache(lambda: import_module("tuner.engines.spec_rules"))


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
