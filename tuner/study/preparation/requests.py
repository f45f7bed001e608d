"""A spec's own requests, for each of its models."""

from tuner.engines.served_names import names_served
from tuner.spec.schema import Spec
from tuner.workload.files.formats import Say
from tuner.workload.files.own_traffic import OwnTraffic
from tuner.workload.plan import own_traffic


def requests_for(spec: Spec, model: str, on_progress: Say = lambda text: None) -> OwnTraffic | None:
    return own_traffic(spec.workload, names_served(spec.engine.kind, model, spec.engine.flags), on_progress)


def requests_by_model(spec: Spec, on_progress: Say) -> dict[str, OwnTraffic | None]:
    """A file that names no model is read once."""
    first, *others = spec.model
    own = requests_for(spec, first, on_progress)
    if not (own and own.names_models):
        return dict.fromkeys(spec.model, own)
    return {first: own} | {model: requests_for(spec, model, on_progress) for model in others}
