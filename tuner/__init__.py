"""Finds the vLLM flags that serve a model best. The names in `__all__` are the whole public API."""

from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING, Any

from tuner.core.errors import BadInput, MachineFault, TunerError
from tuner.core.version import __version__

if TYPE_CHECKING:
    from tuner.api.bench import bench as bench
    from tuner.api.capture import capture as capture
    from tuner.api.compare import compare as compare
    from tuner.api.diagnose import diagnose as diagnose
    from tuner.api.doctor.doctor import doctor as doctor
    from tuner.api.drift import drift as drift
    from tuner.api.explain import explain as explain
    from tuner.api.export import export as export
    from tuner.api.export import export_point as export_point
    from tuner.api.import_spec import import_spec as import_spec
    from tuner.api.plan.plan import plan as plan
    from tuner.api.publish import publish as publish
    from tuner.api.report import report as report
    from tuner.api.results import load_result as load_result
    from tuner.api.retune.retune import retune as retune
    from tuner.api.run import run as run
    from tuner.api.size.size import size as size
    from tuner.api.status import status as status
    from tuner.engines.specs import load_spec as load_spec
    from tuner.production.drift import Drift as Drift
    from tuner.production.drift import FleetDrift as FleetDrift
    from tuner.production.observed import Traffic as Traffic
    from tuner.results.fleet import Fleet as Fleet
    from tuner.results.result import Result as Result
    from tuner.results.retuning import Retuning as Retuning
    from tuner.spec.schema import Spec as Spec
    from tuner.study.progress import Progress as Progress

# Each is imported on first use, so that `tuner --help` and workers don't pay for Optuna and Ray.
_HOMES = {
    "bench": "api.bench",
    "capture": "api.capture",
    "compare": "api.compare",
    "diagnose": "api.diagnose",
    "doctor": "api.doctor.doctor",
    "drift": "api.drift",
    "explain": "api.explain",
    "export": "api.export",
    "export_point": "api.export",
    "import_spec": "api.import_spec",
    "load_result": "api.results",
    "load_spec": "engines.specs",
    "plan": "api.plan.plan",
    "publish": "api.publish",
    "report": "api.report",
    "retune": "api.retune.retune",
    "run": "api.run",
    "size": "api.size.size",
    "status": "api.status",
    "Drift": "production.drift",
    "Fleet": "results.fleet",
    "FleetDrift": "production.drift",
    "Progress": "study.progress",
    "Result": "results.result",
    "Retuning": "results.retuning",
    "Spec": "spec.schema",
    "Traffic": "production.observed",
}
__all__ = ["BadInput", "MachineFault", "TunerError", "__version__"]
__all__ += list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tuner' has no attribute {name!r}")
    return getattr(import_module(f"tuner.{_HOMES[name]}"), name)


class _ReportPackage(ModuleType):
    """`tuner.report` names both a package and a public function, so calling the package calls that."""

    @property
    def __wrapped__(self) -> Any:  # where `inspect.signature` looks
        return __getattr__("report")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.__wrapped__(*args, **kwargs)


import_module("tuner.report").__class__ = _ReportPackage
