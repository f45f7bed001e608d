"""Studies driven by a formula in place of processes."""

from optuna.storages import InMemoryStorage

from tuner.api.references import referenced_values
from tuner.core.config import Config
from tuner.core.failure import Failure
from tuner.core.launch import Outcome
from tuner.core.point import Point
from tuner.devices.device import Device, DeviceKind
from tuner.engines.build import Build
from tuner.engines.specs import load_spec
from tuner.models.checkpoint import Checkpoint
from tuner.report.result_text import with_text
from tuner.storage.definition import StoredStudy
from tuner.study.preparation.definition import Inventory, define
from tuner.study.result import study_result
from tuner.workload.plan import own_traffic

GPU = DeviceKind(vendor="nvidia", name="NVIDIA H100", memory_gib=80)
CHECKPOINT = Checkpoint(source="huggingface", path="/m", revision="abc", weights_gib=15, attention_heads=32)


class NoStore:
    """A store that keeps nothing."""

    def __init__(self):
        self.optuna = InMemoryStorage()

    def open_study(self, definition):
        return 0, StoredStudy(definition, None, [])

    def save_confirmation(self, *_): ...

    def save_skipped(self, *_): ...

    def save_launch(self, *_): ...

    def save_stop(self, *_): ...


def definition(
    *,
    kind=GPU,
    checkpoint=CHECKPOINT,
    version="1.0",
    capacity=4,
    catalog=None,
    others=None,
    drafts=None,
    gated=False,
    defaults=None,
    **keys,
):
    """A formula gives no answers and no soak, so both are off unless they are asked for."""
    spec = load_spec({"model": "acme/chat", "confirm": False, "soak": 0, **keys})
    build = Build(kind=spec.engine.kind, command=["vllm", "serve"], version=version, flags=catalog or {})
    study = define(
        spec,
        Inventory(
            Device(kind=kind, index=0, uid="GPU-0"),
            [capacity] * spec.max_nodes,
            8,
            build,
            checkpoint,
            others or {},
            drafts or {},
            128 * capacity,
            defaults,
        ),
        folder="chat--gpu",
        model=spec.model[0],
        config=Config(flags=spec.engine.flags, env=spec.engine.env),
        referenced=referenced_values(spec),
        own=own_traffic(spec.workload),
    )
    return study if gated else study.model_copy(update={"gate": None})


def point(throughput, latency=100.0, users=1, **more):
    metrics = {"throughput": throughput, "e2e_p95_ms": latency, "error_rate": 0.0, **more}
    return Point(concurrency=users, metrics=metrics, requests=10)


def works(throughput=100.0, latency=100.0):
    return Outcome(points=[point(throughput, latency)])


def fails(kind, cause="it broke", **traits):
    return Outcome(failure=Failure(kind=kind, cause=cause, **traits))


def drive(study, engine, launches=10**6):
    """`engine` turns a config's flags into an outcome."""
    while launches and (launch := study.ask()):
        study.tell(launch, engine(launch.config.flags))
        launches -= 1
    return study


def judged(study, launches, stop, confirmations=()):
    """The result of these launches, with its sentences."""
    return with_text(study_result(StoredStudy(study, stop, launches, confirmations)))


def result_so_far(study):
    return with_text(study.verdict())
