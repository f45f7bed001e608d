"""What holds for vLLM's default space beyond single flags."""

import copy
import math
from collections.abc import Mapping
from typing import Any

from tuner.core.config import Config
from tuner.core.flags import CHECKPOINT
from tuner.core.shape import WeightFormat
from tuner.core.traffic import Api
from tuner.engines.problem import TuningProblem
from tuner.engines.space import Choices, SpaceRules
from tuner.engines.vllm import arithmetic
from tuner.engines.vllm.devices import UPSTREAM_GPUS, support_of
from tuner.engines.vllm.flags import VLLM_FLAGS, stated_context
from tuner.engines.vllm.levers import speculation
from tuner.engines.vllm.pitfalls import holding_back
from tuner.models.checkpoint import Checkpoint

_USUAL_GAINS = ("kv-cache-dtype", "quantization", "speculative-config")
_USUAL_PROMPT, _LARGE_BATCH = 4000, 16384
# Some models can't split an image over batches, and then refuse a batch that is smaller than one.
_IMAGE_TOKENS = 2560


def _takes_images(study: TuningProblem) -> bool:
    shape = study.checkpoint.shape
    return bool(shape and shape.vision_parameters and not study.baseline.flags.get("language-model-only"))


def _up_to_enough(limits: list[int], needed: float) -> list[int]:
    enough = min((limit for limit in limits if limit >= needed), default=math.inf)
    return [limit for limit in limits if limit <= enough]


def _batch_sizes(study: TuningProblem, offered: list[int], sequences: float) -> list[int]:
    prompt = study.traffic.input_tokens.longest if study.traffic else _USUAL_PROMPT
    image = _IMAGE_TOKENS if _takes_images(study) else 0
    smallest = image
    if study.workload.is_pooling:  # many such models can't read a prompt in chunks
        smallest = max(image, stated_context(study.baseline.flags) or study.checkpoint.context or 0)
    sizes = [size for size in _up_to_enough(offered, max(sequences * prompt, image)) if size >= smallest]
    if max(sizes, default=0) == _LARGE_BATCH and prompt > _LARGE_BATCH:
        sizes.append(2 * _LARGE_BATCH)
    return sizes


class VllmSpace(SpaceRules):
    startup_s = 50.0

    def context(self, flags: Mapping[str, Any]) -> int | None:
        return stated_context(flags)

    def devices(self, config: Config, available: int) -> int:
        return VLLM_FLAGS.device_count(config)

    def pooling_api(self, checkpoint: Checkpoint, flags: Mapping[str, Any]) -> Api | None:
        asked = {str(flags.get(name)) for name in ("runner", "convert", "task")}
        if asked & {"classify", "score"} or "ForSequenceClassification" in str(flags.get("hf-overrides")):
            return "rerank"
        if asked & {"pooling", "embed", "embedding"}:
            return checkpoint.pooling or "embeddings"
        return None if "generate" in asked else checkpoint.pooling

    def binds_numa_nodes(self, study: TuningProblem, config: Config) -> bool:
        """Since 0.34, `numa-bind` is neither on nor off by default."""
        is_automatic = study.defaults.has("numa-bind") and study.defaults.of("numa-bind") is None
        return is_automatic and study.device.vendor in UPSTREAM_GPUS and "numa-bind" not in config.flags

    def to_drop(self, study: TuningProblem, config: Config) -> list[str]:
        return list(holding_back(study, config.flags))

    def refine(self, study: TuningProblem, choices: Choices) -> Choices:
        """A vendor's choices replace the usual ones. Of limits that the load never reaches, one is enough."""
        support = support_of(study.device)
        choices = choices | copy.deepcopy(support.flags) | support.env
        if isinstance(own := study.baseline.flags.get("compilation-config"), dict):
            choices["compilation-config"] = [own | each for each in choices.get("compilation-config", [])]
        sequences = study.most_users
        if study.traffic:
            sequences *= math.ceil(study.traffic.inputs)  # each input of a request is one
        choices["max-num-seqs"] = _up_to_enough(choices["max-num-seqs"], sequences)
        choices["max-num-batched-tokens"] = _batch_sizes(study, choices["max-num-batched-tokens"], sequences)
        return choices

    def first_guesses(self, study: TuningProblem, choices: Choices) -> list[dict[str, Any]]:
        if not study.device.is_cpu:
            return [
                {"enforce-eager": None},
                {"gpu-memory-utilization": 0.95, "max-num-batched-tokens": 8192},
                {name: values[0] for name, values in support_of(study.device).env.items() if values},
                *({name: choices[name][0]} for name in _USUAL_GAINS if name in choices),
            ]
        first: dict[str, Any] = {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
        if (name := "VLLM_CPU_KVCACHE_SPACE") in choices and name not in study.baseline.env:
            first[name] = choices[name][0]
        if not study.device.native_bfloat16:  # the processor emulates it, at a fraction of float32's speed
            first["dtype"] = "float32"
        return [first, {"VLLM_ENABLE_V1_MULTIPROCESSING": "0"}]

    def implied_flags(self, study: TuningProblem, flags: Mapping[str, Any]) -> dict[str, Any]:
        """Ascend's own format is not named in config.json, so older builds must be told."""
        other = study.alternatives.get(flags.get(CHECKPOINT, ""))
        is_ascends = other and other.shape and other.shape.quantization == "ascend"
        return {"quantization": "ascend"} if is_ascends and "quantization" not in flags else {}

    def sibling_formats(self, study: TuningProblem) -> tuple[WeightFormat, ...]:
        return support_of(study.device).weight_formats if study.has_kv_cache else ()

    def takes_drafts(self, study: TuningProblem) -> bool:
        return "speculative-config" in study.search.levers and not study.device.is_cpu

    def left_out(self, study: TuningProblem) -> list[str]:
        notes = []
        could_speculate = speculation.can_speculate(study) and not speculation.has_its_own(study)
        if could_speculate and not study.has_real_prompts:
            notes.append("Speculation is searched only on your own text. Give some as workload.prompts.")
        elif could_speculate and not speculation.has_real_answers(study):
            advice = "Give answers, their lengths or max_tokens in the file, or set workload.output_tokens."
            notes.append(f"Speculation is searched only where the answers' lengths are known. {advice}")
        if not study.allow_lossy and self.sibling_formats(study):
            notes.append("Quantized weights and caches are searched only with allow_lossy: true.")
        return notes

    def usual_values(self, study: TuningProblem) -> dict[str, Any]:
        usual = arithmetic.terms(study, Config())
        numbers = {
            name: value for name, value in study.defaults.values.items() if type(value) in (int, float)
        }
        return {name: value for name, value in numbers.items() if value} | {
            "max-num-seqs": usual.sequences,
            "max-num-batched-tokens": usual.batched_tokens,
            "gpu-memory-utilization": usual.budget / (study.device.memory_gib or 1),
            "max-model-len": study.checkpoint.context,
        }
