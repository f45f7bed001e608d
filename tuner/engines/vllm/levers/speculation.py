"""Speculative decoding. How many drafts are accepted depends on the text, so it needs the user's own."""

from functools import partial
from typing import Any

from tuner.core.flags import Flag, Prior
from tuner.core.json_keys import setting
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm.devices import UPSTREAM_GPUS, is_ascend_910
from tuner.engines.vllm.levers.common import Settings, checkpoint_in

_TOKENS = {"mtp": (1, 2, 3), "eagle3": (2, 3, 5), "eagle": (2, 3), "ngram": (2, 5)}
# A draft is taken to be accepted this often, until a launch shows otherwise.
_ACCEPTED = {"mtp": 0.6, "eagle3": 0.55, "eagle": 0.5, "ngram": 0.2}
_SHORTEST_ANSWER = 8
_REFUSED_SETTINGS = {"min_p", "logit_bias"}  # in a request, while vLLM 0.32 speculates


def can_speculate(study: TuningProblem) -> bool:
    """Whether it could pay, were the prompts real."""
    if study.traffic and _REFUSED_SETTINGS & {*study.traffic.fields, *study.traffic.sampling}:
        return False
    device, answers = study.device, study.traffic and study.traffic.output_tokens
    has_kernels = device.is_cpu or device.vendor in UPSTREAM_GPUS or is_ascend_910(device)
    return has_kernels and not study.workload.is_pooling and not (answers and answers.mean < _SHORTEST_ANSWER)


def has_real_answers(study: TuningProblem) -> bool:
    """A model that is made to write past its end repeats itself, which flatters drafts."""
    traffic = study.traffic
    return bool(traffic and traffic.has_text and 2 * traffic.run_on <= (traffic.sent or 0))


def has_its_own(study: TuningProblem) -> bool:
    return any(name.startswith(("spec-", "speculative-")) for name in study.baseline.flags)


def _methods(study: TuningProblem) -> list[dict[str, Any]]:
    if has_its_own(study) or not (has_real_answers(study) and can_speculate(study)):
        return []
    methods: list[dict[str, Any]] = []
    has_mtp_layers = any(each.mtp_layers for each in (study.checkpoint, *study.alternatives.values()))
    if has_mtp_layers and not study.device.is_cpu:
        methods.append({"method": "mtp"})
    for name, draft in study.drafts.items():
        pinned = {"revision": draft.revision} if draft.source == "huggingface" else {}
        methods.append({"method": draft.draft_method, "model": name, **pinned})
    methods.append({"method": "ngram", "prompt_lookup_max": 4})
    return [each | {"num_speculative_tokens": n} for each in methods for n in _TOKENS[each["method"]]]


def _own_lengths(name: str, study: TuningProblem) -> list[int]:
    """The baseline speculates already, and keeps its method."""
    return [1, 2, 3, 5] if has_real_answers(study) and setting(study.baseline.flags, name) else []


def _can_draft(study: TuningProblem, settings: Settings) -> bool:
    method = setting(settings, "speculative-config.method")
    has_layers = method != "mtp" or checkpoint_in(study, settings).mtp_layers > 0
    return has_layers and (settings.get("pipeline-parallel-size") or 1) == 1


def _effect(study: TuningProblem, config: Any) -> tuple[float, float]:
    """One user's step has compute to spare for checking drafts, and a crowd's has none."""
    known = config if isinstance(config, dict) else {}
    accepted, tokens = _ACCEPTED.get(str(known.get("method")), 0.5), known.get("num_speculative_tokens")
    tokens = tokens if isinstance(tokens, int) else 3
    return 0.02 * tokens - 0.7 * accepted * (1 - accepted**tokens), 0.03 * tokens


_lengths = partial(Flag, takes="count", needs="generation", prior=Prior(-0.03, 0.06, 0.06, risk=0.3))
_PRIOR = Prior(-0.1, 0.08, 0.18, risk=1)
_LENGTH_KEY = "speculative-config.num_speculative_tokens"

LEVERS = (
    Flag(
        "speculative-config",
        short=("sc",),
        needs="generation",
        choices=_methods,
        only_if=_can_draft,
        submittable_keys="method num_speculative_tokens prompt_lookup_max prompt_lookup_min",
        changes_memory=True,
        prior=_PRIOR,
        effect=_effect,
    ),
    Flag(
        "speculative-config.model",
        role="draft",
        names="repository",
        revision_flag="speculative-config.revision",
        prior=_PRIOR,
    ),
    Flag("spec-model", names="repository"),
    _lengths(_LENGTH_KEY, choices=partial(_own_lengths, _LENGTH_KEY)),
    _lengths("spec-tokens", choices=partial(_own_lengths, "spec-tokens"), is_submittable=True),
)
