"""How a model and its cache are split over devices."""

import math
from collections.abc import Callable
from functools import partial

from tuner.core.bottlenecks import MANY_STREAMS
from tuner.core.flags import Prior, count_in, max_stated
from tuner.core.json_keys import setting
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS, is_ascend_910, support_of
from tuner.engines.vllm.levers.common import Settings, devices_to_hold, has_own, tunable
from tuner.engines.vllm.levers.quantization import at_load
from tuner.models.checkpoint import Checkpoint

_width = partial(tunable, takes="count", default=1, multiplies_devices=True)
_WIDTHS = (1, 2, 4, 8, 16)
_FP8_SIZE = 0.52


def splits_heads(checkpoint: Checkpoint, width: int) -> bool:
    """KV heads are shared out or, where there are too few, repeated. Either must come out even."""
    shape = checkpoint.shape
    kv_heads = shape.kv_heads if shape and not shape.latent else 1
    splits_queries = (checkpoint.attention_heads or width) % width == 0
    return splits_queries and (kv_heads % width == 0 or width % kv_heads == 0)


def _possible_widths(study: TuningProblem) -> list[int]:
    widest = min(study.devices_per_node, support_of(study.device).widest_tensor_parallel)
    return [n for n in _WIDTHS if n <= widest and splits_heads(study.checkpoint, n)]


def _node_counts(study: TuningProblem) -> list[int]:
    return list(range(2, study.max_nodes + 1))


def _spans_nodes(study: TuningProblem, settings: Settings) -> bool:
    """On the CPU, each replica or stage must then have a node to itself."""
    groups = count_in(settings, "data-parallel-size") * count_in(settings, "pipeline-parallel-size")
    if study.device.is_cpu:
        return groups <= study.max_nodes
    return groups * count_in(settings, "tensor-parallel-size") > study.devices_per_node


def _needed_stages(study: TuningProblem) -> list[int]:
    """Where one device holds the model, they only add latency. More than two are for where it must spread."""
    needed, widths = devices_to_hold(study, study.checkpoint), _possible_widths(study)
    fewest = {width: math.ceil(needed / width) for width in widths}
    enough = min((n for width, n in fewest.items() if n * width <= study.max_devices), default=2)
    return sorted({2, max(2, enough)}) if needed > 1 and study.max_devices > 1 else []


def _stages(study: TuningProblem) -> list[int]:
    can_span = not study.build.flags or "nnodes" in study.build.flags
    return sorted({*_needed_stages(study), *(_node_counts(study) if can_span else ())})


def _expert_replicas(study: TuningProblem) -> list[int]:
    """Replicas of a dense model are separate servers, which per-device figures already cover."""
    counts = {2, 4, 8, *(nodes * study.devices_per_node for nodes in _node_counts(study))}
    return sorted(n for n in counts if n <= study.max_devices and study.checkpoint.experts)


def _replicas(study: TuningProblem) -> list[int]:
    return sorted({*_expert_replicas(study), *_node_counts(study)})


def _is_of_use(
    on_one_node: Callable[[TuningProblem], list[int]], study: TuningProblem, settings: Settings
) -> bool:
    """A layout that is offered only to span nodes is left out of a config that one node holds."""
    return study.max_nodes == 1 or bool(on_one_node(study)) or _spans_nodes(study, settings)


def _replica_effect(study: TuningProblem, replicas: int) -> tuple[float, float]:
    """The ranks share out the experts, so each reads fewer weights. Its smaller batch is counted apart."""
    return (-0.35 * math.log2(replicas), 0.0) if study.checkpoint.experts else (0.0, 0.0)


def _tensor_widths(study: TuningProblem) -> list[int]:
    own = devices_to_hold(study, study.checkpoint) * (_FP8_SIZE if at_load(study) else 1)
    fewest = min([own, *(devices_to_hold(study, each) for each in study.alternatives.values())])
    widths, spread = _possible_widths(study), max([1, *_needed_stages(study), *_expert_replicas(study)])
    fitting = [n for n in widths if n * spread >= fewest]
    is_too_small = study.checkpoint.is_encoder and 1 in fitting  # to gain from being split
    return [] if study.device.is_cpu or is_too_small else fitting or widths


def _cache_copies(study: TuningProblem, width: int) -> int:
    """How many devices of a tensor-parallel group hold the same part of the KV cache."""
    shape = study.checkpoint.shape
    if shape is None:
        return 1
    return width if shape.latent else max(1, width // shape.kv_heads)


def _context_splits(study: TuningProblem) -> list[int]:
    widest = max([count_in(study.baseline.flags, "tensor-parallel-size"), *_tensor_widths(study)])
    can_split = study.device.vendor in UPSTREAM_GPUS or is_ascend_910(study.device)
    return [n for n in _WIDTHS[1:] if can_split and not _cache_copies(study, widest) % n]


def _divides_the_copies(study: TuningProblem, settings: Settings) -> bool:
    copies = _cache_copies(study, count_in(settings, "tensor-parallel-size"))
    return not copies % count_in(settings, "decode-context-parallel-size")


def _overlaps(study: TuningProblem) -> list[bool]:
    """Half of a large batch computes while the other half is reduced. Older builds overlap only experts."""
    shape = study.checkpoint.shape
    can_overlap = study.defaults.has("dbo-schedule") and study.device.vendor == "nvidia"
    is_refused = (shape and shape.state_bytes) or has_own(study, "enable-lora")
    can_pay = study.most_users >= MANY_STREAMS and study.max_devices > 1
    return [True] if can_overlap and can_pay and not is_refused else []


def _can_overlap(study: TuningProblem, settings: Settings) -> bool:
    """Where it is split only by tensors, and has whole graphs."""
    others = ("data-parallel-size", "pipeline-parallel-size")
    has_others = any(count_in(settings, name) > 1 for name in others) or settings.get(
        "enable-expert-parallel"
    )
    is_piecewise = setting(settings, "compilation-config.cudagraph_mode") == "PIECEWISE"
    return count_in(settings, "tensor-parallel-size") > 1 and not (has_others or is_piecewise)


LEVERS = (
    _width(
        "pipeline-parallel-size",
        short=("pp",),
        choices=_stages,
        only_if=partial(_is_of_use, _needed_stages),
        frees=2,
        prior=Prior(0.03, -0.5, 0.14),
    ),
    tunable(
        "enable-expert-parallel",
        short=("ep",),
        default=False,
        choices=lambda study: [True] if study.max_devices > 1 and study.checkpoint.experts else [],
        only_if=lambda _, on: count_in(on, "tensor-parallel-size") * count_in(on, "data-parallel-size") > 1,
        prior=Prior(spread=0.1, risk=1),
    ),
    _width(
        "data-parallel-size",
        role="replicas",
        short=("dp",),
        choices=_replicas,
        only_if=partial(_is_of_use, _expert_replicas),
        frees=1,
        prior=Prior(spread=0.12),
        effect=_replica_effect,
    ),
    _width(
        "tensor-parallel-size",
        short=("tp",),
        bound_in_error=max_stated(r"number of (?:available \w+|visible devices)(?: \w+ \w+ \w+)? \((\d+)\)"),
        choices=_tensor_widths,
        frees=2,
        prior=Prior(-0.43, -0.62, 0.14, risk=0.4),
    ),
    _width("prefill-context-parallel-size"),
    tunable(
        "enable-dbo",
        default=False,
        needs="generation",
        choices=_overlaps,
        only_if=_can_overlap,
        prior=Prior(0.0, -0.03, 0.05, risk=1),
        relieves="large_steps",
    ),
    tunable("dbo-schedule"),
    tunable(
        "pp-microbatch-min-tokens",
        takes="integer",
        choices=lambda study: [1024] if _stages(study) else [],  # shorter prompts then fill every stage too
        only_if=lambda _, on: count_in(on, "pipeline-parallel-size") > 1,
        keeps_kernels=True,
        prior=Prior(spread=0.02, risk=0.1),
    ),
    tunable("VLLM_PP_TRANSPORT"),
    # It costs a little in each step. The larger cache that it gives is in the memory arithmetic.
    tunable(
        "decode-context-parallel-size",
        short=("dcp",),
        takes="count",
        usual=1,
        needs="kv_cache",
        choices=_context_splits,
        only_if=_divides_the_copies,
        changes_numerics=True,
        changes_memory=True,
        prior=Prior(0.04, -0.02, 0.04, risk=1),
    ),
)
