"""How vLLM shares a device's memory between weights, working memory and the KV cache."""

import math
import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tuner.core.config import Config
from tuner.core.files import GIB
from tuner.core.flags import count_in
from tuner.core.shape import Shape
from tuner.devices.device import DeviceKind
from tuner.engines.defaults import Defaults
from tuner.engines.memory import MemoryEstimate, Terms
from tuner.engines.problem import TuningProblem
from tuner.engines.vllm import weights
from tuner.engines.vllm.devices import support_of
from tuner.engines.vllm.flags import VLLM_FLAGS, stated_context
from tuner.engines.vllm.kv_cache import CacheCosts, cache_costs, state_block_bytes
from tuner.engines.vllm.resolver import ESTIMATED_UTILIZATION, remembered
from tuner.engines.vllm.versions import is_at_least
from tuner.engines.vllm.weights import amount
from tuner.models.checkpoint import Checkpoint

# docs/benchmarks.md says where these come from.
_LOGITS_COPIES = 3.85
_PREFILL_CHUNK = 65536  # the most cached tokens whose latents MLA expands at once
_SPARSE_PREFILLS, _INDEXED_PREFILLS = 5, 40  # sparse attention's two buffers, in contexts
_ONLY_PIECEWISE = re.compile(r"cudagraph_mode\W+(PIECEWISE|NONE)")
_RUNTIME_GIB = 0.25
_COLLECTIVES_GIB = 1.85  # where devices talk to each other
_GRAPHS_GIB = 0.5
_OLD_BLOCK = 16  # tokens
_MARGIN_GIB = 1.0  # that a cache leaves free where it is sized after the warm-up
# The versions of vLLM that brought these.
_STATE_CHECK = (0, 19)
_TOKENS_BY_CONCURRENCY = (0, 21)
_TWO_BATCHES = (0, 32)
_MAY_NOT_START = "That is within the error of the estimate, so it may not start."
# Stands in where the model's shapes are unknown, with a wide doubt.
_TYPICAL = Shape(
    layers=40,
    hidden=4096,
    heads=32,
    kv_heads=8,
    head_size=128,
    ffn=14336,
    vocabulary=150_000,
    full_layers=40,
    layer_parameters=1,
)


def estimate(
    checkpoint: Checkpoint, kind: DeviceKind, config: Config, version: str, defaults: Defaults
) -> MemoryEstimate:
    return _Arithmetic(checkpoint, kind, config, version, defaults).estimate()


def terms(study: TuningProblem, config: Config) -> Terms:
    checkpoint = study.checkpoint_for(config)
    if not (checkpoint.shape or checkpoint.weights_gib):
        devices = 1 if study.device.is_cpu else VLLM_FLAGS.device_count(study.baseline)
        checkpoint = checkpoint.model_copy(update={"weights_gib": study.device.memory_gib * devices / 2})
    shape = checkpoint.shape or _TYPICAL
    return _Arithmetic(checkpoint, study.device, config, study.build.version, study.defaults).terms(shape)


def fixed_cache_gib(kind: DeviceKind, config: Config) -> float:
    """The size that the config gives its cache outright, or 0."""
    space = amount(config.env.get("VLLM_CPU_KVCACHE_SPACE")) if kind.is_cpu else 0
    return space or amount(config.flags.get("kv-cache-memory-bytes")) / GIB


@dataclass
class _Arithmetic:
    checkpoint: Checkpoint
    kind: DeviceKind
    config: Config
    version: str
    defaults: Defaults

    def estimate(self) -> MemoryEstimate:
        found = MemoryEstimate(context=self._context)
        shape = self.checkpoint.shape
        if shape and not shape.is_known_family:
            unknown = (
                "its KV cache is" if weights.is_known(self.checkpoint) else "its weights and KV cache are"
            )
            found.warnings.append(
                f"The arithmetic does not know this architecture, so {unknown} not estimated."
            )
        if weights.is_known(self.checkpoint):
            whole = weights.per_device_gib(self.checkpoint, self._flags)
            found.offloaded_gib = min(whole, self._offloaded_gib)
            found.weights_gib = whole - found.offloaded_gib
        if found.weights_gib is not None and self.kind.memory_gib:
            self._judge_memory(found, found.weights_gib)
        if blocks := count_in(self._flags, "num-gpu-blocks-override", 0):
            self._judge_blocks(found, blocks)
        return found

    def _judge_memory(self, found: MemoryEstimate, weights_gib: float) -> None:
        shape = self.checkpoint.shape
        is_fixed = bool(fixed_cache_gib(self.kind, self.config))
        budget = self.kind.memory_gib if is_fixed else self._budget_gib
        if weights_gib > budget:
            share = "a device has" if is_fixed else f"gpu-memory-utilization {self._utilization:g} allows"
            found.kv_gib = found.kv_tokens = found.longest_context = 0
            more = "Raise that, or use" if weights_gib < 0.9 * self.kind.memory_gib else "Use"
            found.refuse(
                f"The weights take {weights_gib:.1f} GiB of each device, more than the {budget:.1f} GiB "
                f"that {share}. {more} more devices, a quantized checkpoint or cpu-offload-gb."
            )
        elif self.checkpoint.is_encoder:
            self._judge_encoder(found, self.kind.memory_gib - weights_gib)
        elif shape and shape.is_known_family:
            self._judge_cache(found, shape, budget, weights_gib)

    def _judge_cache(self, found: MemoryEstimate, shape: Shape, budget: float, weights_gib: float) -> None:
        costs = cache_costs(shape, self._flags, self._tokens_in_flight)
        overhead = self._overhead_gib(shape)
        left = budget - weights_gib - overhead - self._workspaces_gib(shape)
        # The overhead is the uncertain part, so a config is refused only if half of it is too much.
        hoped = left + overhead / 2
        fixed = fixed_cache_gib(self.kind, self.config)
        blocks = count_in(self._flags, "num-gpu-blocks-override", 0)
        if blocks and not shape.state_bytes:
            fixed = blocks * self._block_size * costs.token / GIB
            hoped += self.kind.memory_gib - budget
        found.fits = True
        found.kv_gib = fixed or max(0.0, left * support_of(self.kind).cache_share)
        if fixed > hoped:
            found.refuse(
                f"The KV cache is given {fixed:.1f} GiB, and the weights leave about {max(0, left):.1f}."
            )
        most_gib = fixed or max(0.0, hoped)
        self._judge_context(found, costs, most_gib, is_overridden=bool(blocks))
        self._judge_states(found, shape, most_gib)

    def _judge_states(self, found: MemoryEstimate, shape: Shape, hoped_gib: float) -> None:
        """To capture its graphs, vLLM needs a block for every sequence that may run."""
        block, parts = state_block_bytes(shape, self._flags) / GIB, self.terms(shape)
        if not (block and found.kv_gib and parts.has_graphs and is_at_least(self.version, _STATE_CHECK)):
            return
        blocks = int(found.kv_gib / block)
        if blocks >= parts.sequences or _ONLY_PIECEWISE.search(str(self._flags)):
            return
        said = f"max-num-seqs {parts.sequences:,} needs as many Mamba blocks, and about {blocks:,} fit"
        if hoped_gib / block < parts.sequences:
            found.refuse(f"{said}. Lower max-num-seqs to {blocks:,} or less.")
        else:
            found.warnings.append(f"{said}. {_MAY_NOT_START}")

    def _judge_encoder(self, found: MemoryEstimate, left_gib: float) -> None:
        needed = _RUNTIME_GIB + self.terms(self.checkpoint.shape or _TYPICAL).layer
        found.fits, found.longest_context = True, self.checkpoint.context
        batch = f"A batch of {self._batched_tokens:,} tokens takes about {needed:.2f} GiB beside the weights"
        found.notes.append(f"It is an encoder, which keeps no KV cache. {batch}.")
        if needed / 2 > left_gib:
            found.refuse(f"{batch}, and {left_gib:.2f} is left. Lower max-num-batched-tokens.")

    def _judge_context(
        self, found: MemoryEstimate, costs: CacheCosts, hoped_gib: float, *, is_overridden: bool
    ) -> None:
        assert found.kv_gib is not None
        stated = stated_context(self._flags) or 0
        extended = stated if VLLM_FLAGS.extends_context(self.config) else 0
        limit = max(self.checkpoint.context or stated, extended) or 2**31
        found.longest_context = int(min(limit, costs.longest_in(found.kv_gib * GIB)))
        length = self._context or found.longest_context
        found.kv_tokens = int(found.kv_gib * GIB / (self._logged_token(costs, max(1, length)) or math.inf))
        needed = costs.of_request(max(1, length)) / GIB
        if needed <= found.kv_gib or is_overridden:
            return
        left, longest = f"about {found.kv_gib:.2f} is left", found.longest_context
        said = f"One request of {length:,} tokens needs {needed:.2f} GiB of KV cache, and {left}"
        advice = f"Lower max-model-len to {longest:,}, or" if longest else "To start,"
        if needed > hoped_gib:
            found.refuse(f"{said}. {advice} give the cache more memory.")
        else:
            found.warnings.append(f"{said}. {_MAY_NOT_START}")

    def _judge_blocks(self, found: MemoryEstimate, blocks: int) -> None:
        shape = self.checkpoint.shape
        if shape and (shape.state_bytes or (shape.window_layers and shape.full_layers)):
            found.kv_gib = found.kv_tokens = found.longest_context = None
            found.warnings.append("vLLM sizes a hybrid model's blocks itself, so the cache is not estimated.")
            return
        found.kv_tokens = tokens = blocks * self._block_size
        found.longest_context = min(tokens, max(self.checkpoint.context or tokens, self._context or 0))
        needed = min(self._context or 0, shape.window if shape and shape.window_layers else 2**31)
        if tokens < needed:
            found.refuse(
                f"num-gpu-blocks-override: {blocks} blocks of {self._block_size} tokens hold {tokens:,}, so "
                f"they can't hold one request of {needed:,} tokens (max-model-len). Remove the override, or "
                f"raise it to {math.ceil(needed / self._block_size)}."
            )
        elif blocks * _OLD_BLOCK < needed and not (self.version or "block-size" in self._flags):
            found.warnings.append(
                f"num-gpu-blocks-override: before vLLM 0.34, {blocks} blocks of {_OLD_BLOCK} tokens hold "
                f"{blocks * _OLD_BLOCK:,}, so they can't hold one request of {needed:,} tokens."
            )

    def terms(self, shape: Shape) -> Terms:
        tensor, batched = count_in(self._flags, "tensor-parallel-size"), self._batched_tokens
        usual_sequences = self._default("max-num-seqs") * self._limits_factor
        sequences = min(batched, count_in(self._flags, "max-num-seqs", usual_sequences))
        in_encoder = 0
        if weights.loads_vision(self._flags):
            in_encoder = max(batched, shape.image_tokens) * shape.vision_activations
        in_layer = batched * (3 * shape.ffn / tensor + 6 * shape.hidden)
        layer = max(in_layer, in_encoder) * weights.value_bytes(self._flags)
        costs, length = cache_costs(shape, self._flags, self._tokens_in_flight), self._context or 1
        return Terms(
            weights=weights.per_device_gib(self.checkpoint, self._flags),
            offloaded=self._offloaded_gib,
            sampler=0 if self.checkpoint.pooling else _LOGITS_COPIES * shape.vocabulary * sequences * 4 / GIB,
            layer=layer / GIB,
            budget=self._budget_gib,
            is_sized_last=self._is_sized_last,
            fixed_cache=fixed_cache_gib(self.kind, self.config),
            fixed_tokens=count_in(self._flags, "num-gpu-blocks-override", 0) * self._block_size,
            token=(costs.token + costs.state / length) / GIB,
            logged_token=self._logged_token(costs, length) / GIB,
            request=costs.of_request(length) / GIB,
            sequences=sequences,
            batched_tokens=batched,
            has_graphs=not (self._flags.get("enforce-eager") or self.kind.is_cpu),
            split=tensor > 1,
            drafts=VLLM_FLAGS.speculates(self.config),
        )

    def _logged_token(self, costs: CacheCosts, length: int) -> float:
        """Newer versions log the requests that fit times their length, and older ones windows in full."""
        if is_at_least(self.version, _TOKENS_BY_CONCURRENCY):
            return costs.of_request(length) / length
        return costs.token + costs.state / length

    def _overhead_gib(self, shape: Shape) -> float:
        """Working memory peaks either in the sampler, on a full batch's logits, or in a layer."""
        parts = self.terms(shape)
        total = max(parts.sampler, parts.layer) + _RUNTIME_GIB
        if parts.split or self._shares_out_experts(shape):
            total += _COLLECTIVES_GIB
        if parts.has_graphs:
            total += _GRAPHS_GIB
        return total

    def _shares_out_experts(self, shape: Shape) -> bool:
        return shape.expert_parameters > 0 and count_in(self._flags, "data-parallel-size") > 1

    def _workspaces_gib(self, shape: Shape) -> float:
        """Buffers whose size follows from the flags. Experts see the tokens of every data-parallel rank."""
        tensor = count_in(self._flags, "tensor-parallel-size")
        ranks = count_in(self._flags, "data-parallel-size")
        context, parts = self._context or 0, self.terms(shape)
        gathered = 2 * shape.hidden if self._shares_out_experts(shape) else 0
        experts = 2 * self._batched_tokens * ranks * (shape.expert_activations + gathered)
        sparse = 0
        if shape.index_bytes:
            sparse = context * (_SPARSE_PREFILLS * 2 * shape.latent + _INDEXED_PREFILLS * shape.index_bytes)
        # Latents are expanded within a layer, so they count only where that outgrows the sampler.
        expanded = 2 * min(_PREFILL_CHUNK, 8 * context) * shape.expanded_latent / tensor / GIB
        beyond = max(0.0, expanded - max(0.0, parts.sampler - parts.layer))
        return (experts + sparse) / GIB + beyond

    @property
    def _flags(self) -> dict[str, Any]:
        return self.config.flags

    @property
    def _offloaded_gib(self) -> float:
        return 0 if self.kind.is_cpu else amount(self._flags.get("cpu-offload-gb"))

    @cached_property
    def _context(self) -> int | None:
        """None where the engine is to take what fits."""
        return stated_context(self._flags) if "max-model-len" in self._flags else self.checkpoint.context

    def _default(self, name: str) -> Any:
        """The engine does not tell the default of a flag that it was asked with."""
        return self.defaults.of(name) or remembered(self.version, self.kind).of(name)

    @property
    def _batched_tokens(self) -> int:
        usual = self._usual_batched_tokens * self._limits_factor
        return count_in(self._flags, "max-num-batched-tokens", usual)

    @property
    def _usual_batched_tokens(self) -> int:
        context = self._context or 0
        if context and self._flags.get("enable-chunked-prefill") is False:
            return context
        by_device = int(self._default("max-num-batched-tokens"))
        return max(by_device, context) if self.checkpoint.is_encoder else by_device

    @property
    def _tokens_in_flight(self) -> int:
        """A sliding window also holds these. With async scheduling, two batches are under way."""
        overlaps = not self.kind.is_cpu and self._flags.get("async-scheduling") is not False
        batches = 2 if overlaps and is_at_least(self.version, _TWO_BATCHES) else 1
        return batches * self._batched_tokens

    @property
    def _limits_factor(self) -> int:
        """On the batch limits that are left out."""
        return 2 if self._flags.get("performance-mode") == "throughput" else 1

    @property
    def _block_size(self) -> int:
        usual = int(self._default("block-size"))
        return usual if self.kind.vendor == "ascend" else count_in(self._flags, "block-size", usual)

    @property
    def _is_sized_last(self) -> bool:
        """Whether the cache takes what is left after the warm-up, in place of an estimate of that."""
        name = "enable-extensible-kv-cache"
        has_own_size = any(
            size in self._flags for size in ("kv-cache-memory-bytes", "num-gpu-blocks-override")
        )
        return bool(self._flags.get(name, self.defaults.of(name))) and not has_own_size

    @property
    def _utilization(self) -> float:
        usual = float(self._default("gpu-memory-utilization"))
        if self.defaults.has("enable-extensible-kv-cache") and not self._is_sized_last:
            usual = min(usual, ESTIMATED_UTILIZATION)
        return amount(self._flags.get("gpu-memory-utilization")) or usual

    @property
    def _budget_gib(self) -> float:
        asked = self.kind.memory_gib * self._utilization
        return max(0.0, min(asked, self.kind.memory_gib - _MARGIN_GIB)) if self._is_sized_last else asked
