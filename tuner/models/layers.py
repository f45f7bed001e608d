"""The matrices of each layer of a language model, named as checkpoints name them."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from tuner.models.config import EXPERTS, HEADS, ModelConfig, family_of, items, section, whole

LayerKind = Literal["full", "window", "state", "none"]
_Sizes = dict[str, tuple[int, int]]  # the inputs and outputs of each matrix, by its name
_WITHOUT_A_GATE = (
    "gpt2",
    "bert",
    "roberta",
    "xlm-roberta",
    "mpnet",
    "nemotron",
    "nemotron_h",
    "starcoder2",
    "phi",
)
_KIND_BY_WORD: dict[str, LayerKind] = {
    "sliding": "window",
    "chunked": "window",
    "linear": "state",
    "mamba": "state",
    "conv": "state",
    "moe": "none",
    "mlp": "none",
}


class Matrix(NamedTuple):
    name: str
    inputs: int
    outputs: int
    copies: int = 1  # one for each routed expert

    @property
    def parameters(self) -> int:
        return self.inputs * self.outputs * self.copies

    @property
    def is_routed(self) -> bool:
        return ".experts." in self.name


class _Recurrent(NamedTuple):
    matrices: list[Matrix]
    state_bytes: int  # of one layer and sequence: a float32 state, and a convolution's


def _matrices(module: str, sizes: _Sizes) -> list[Matrix]:
    return [Matrix(f"{module}.{name}", inputs, outputs) for name, (inputs, outputs) in sizes.items()]


class Layers:
    def __init__(self, text: ModelConfig) -> None:
        self._text, self._family = text, family_of(text)
        self.count = whole(text, "num_hidden_layers", "n_layer", "num_layers") or len(self._listed)
        self.hidden, self.heads = whole(text, "hidden_size", "n_embd"), whole(text, *HEADS)
        kv_heads = whole(text, "num_key_value_heads", "multi_query_group_num", "num_kv_heads")
        self.kv_heads = kv_heads or (1 if text.get("multi_query") is True else self.heads)
        self.head_size = whole(text, "head_dim", "kv_channels") or self.hidden // max(1, self.heads)
        self.ffn = whole(text, "intermediate_size", "ffn_hidden_size", "n_inner")
        self.experts = whole(text, *EXPERTS)
        self.expert_ffn = whole(text, "moe_intermediate_size", "expert_intermediate_size") or self.ffn
        # Latent experts work in a narrower space than the layers around them.
        self.expert_hidden = whole(text, "routed_expert_hidden_size", "moe_latent_size") or self.hidden
        # Gemma 4's full layers have fewer and larger heads than its sliding ones.
        self.full_head_size = whole(text, "global_head_dim") or self.head_size
        self.full_kv_heads = self.kv_heads
        if text.get("attention_k_eq_v") is True:
            self.full_kv_heads = whole(text, "num_global_key_value_heads") or self.kv_heads

    @property
    def _listed(self) -> list[str]:
        text, letters = self._text, {"*": "attention", "M": "mamba", "E": "moe"}
        if isinstance(pattern := text.get("hybrid_override_pattern"), str):
            return [letters.get(letter, "mlp") for letter in pattern]
        return list(map(str, items(text, "layer_types") or items(text, "layers_block_type")))

    def kinds(self) -> list[LayerKind]:
        """What each layer keeps of a sequence."""
        text, numbers = self._text, range(1, self.count + 1)
        if len(listed := self._listed) == self.count:
            return [
                next((kind for word, kind in _KIND_BY_WORD.items() if word in name), "full")
                for name in listed
            ]
        if full := items(section(text, "linear_attn_config"), "full_attn_layers"):
            return ["full" if number in full else "state" for number in numbers]
        if period := whole(text, "full_attention_interval", "attn_layer_period"):
            return ["state" if number % period else "full" for number in numbers]
        if self._family == "llama4":
            return [
                "window" if number % 4 and whole(text, "attention_chunk_size") else "full"
                for number in numbers
            ]
        if (
            not whole(text, "sliding_window")
            or text.get("use_sliding_window", "qwen" not in self._family) is False
        ):
            return ["full"] * self.count
        period = whole(text, "sliding_window_pattern") or (2 if self._family == "gemma2" else self.count + 1)
        return ["window" if number % period else "full" for number in numbers]

    def matrices(self) -> Iterator[Matrix]:
        for index, kind in enumerate(self.kinds()):
            for matrix in self._of_layer(index, kind):
                if matrix.parameters:
                    yield matrix._replace(name=f"layers.{index}.{matrix.name}")

    def _of_layer(self, index: int, kind: LayerKind) -> list[Matrix]:
        shares_cache = index >= self.count - whole(self._text, "num_kv_shared_layers")
        found = self._mixer(kind)
        if shares_cache:
            found = [each for each in found if not each.name.endswith(("k_proj", "v_proj"))]
        # Nemotron-H's layers have a mixer or a feed-forward part, and never both.
        if self._family != "nemotron_h":
            found += self._feed_forward(index, is_wide=shares_cache)
        elif kind == "none":
            found = self._sparse() if self._listed[index] == "moe" else self._dense("mlp", self.ffn)
        if own := whole(self._text, "hidden_size_per_layer_input"):
            found.append(Matrix("per_layer_projection", self.hidden, own, copies=3))
        return found

    def _mixer(self, kind: LayerKind) -> list[Matrix]:
        if kind == "none":
            return []
        return self._recurrent().matrices if kind == "state" else self._attention(kind)

    def _attention(self, kind: LayerKind) -> list[Matrix]:
        text, hidden = self._text, self.hidden
        kv_heads = self.full_kv_heads if kind == "full" else self.kv_heads
        size = self.full_head_size if kind == "full" else self.head_size
        queries = self.heads * size
        if rank := whole(text, "kv_lora_rank"):
            queries = self.heads * (whole(text, "qk_nope_head_dim") + whole(text, "qk_rope_head_dim"))
            sizes = self._latent_attention(rank)
        elif output_rank := whole(text, "o_lora_rank"):  # DeepSeek-V4, whose one head is both key and value
            narrow = output_rank * whole(text, "o_groups")
            sizes = {"wkv": (hidden, size), "wo_a": (queries, output_rank), "wo_b": (narrow, hidden)}
        else:
            keys = (hidden, kv_heads * size)
            sizes = {"k_proj": keys, "v_proj": keys, "o_proj": (queries, hidden)}
            if kind == "full" and text.get("attention_k_eq_v") is True:
                del sizes["v_proj"]
        return _matrices("self_attn", sizes | self._queries(queries))

    def _latent_attention(self, rank: int) -> _Sizes:
        text, hidden = self._text, self.hidden
        values = self.heads * whole(text, "v_head_dim")
        sizes = {
            "kv_a_proj_with_mqa": (hidden, rank + whole(text, "qk_rope_head_dim")),
            "kv_b_proj": (rank, self.heads * whole(text, "qk_nope_head_dim") + values),
            "o_proj": (values, hidden),
        }
        if text.get("mla_use_output_gate") is True:
            sizes["g_proj"] = (hidden, values)
        return sizes

    def _queries(self, width: int) -> _Sizes:
        text = self._text
        if rank := whole(text, "q_lora_rank"):
            index = whole(text, "index_n_heads") * whole(text, "index_head_dim")
            return {"q_a_proj": (self.hidden, rank), "q_b_proj": (rank, width), "indexer.wq_b": (rank, index)}
        is_gated = text.get("attn_output_gate", self._family.startswith(("qwen3_next", "qwen3_5"))) is True
        return {"q_proj": (self.hidden, 2 * width if is_gated else width)}

    @property
    def state_bytes(self) -> int:
        return self._recurrent().state_bytes

    def _recurrent(self) -> _Recurrent:
        if whole(self._text, "linear_num_value_heads"):
            return self._gated_delta_net()
        nested = {f"linear_{key}": value for key, value in section(self._text, "linear_attn_config").items()}
        settings = {**self._text, **nested}
        return self._kimi_delta(settings) if whole(settings, "linear_head_dim") else self._mamba()

    def _gated_delta_net(self) -> _Recurrent:
        text, hidden = self._text, self.hidden
        key_size = whole(text, "linear_key_head_dim")
        keys = whole(text, "linear_num_key_heads") * key_size
        values = whole(text, "linear_num_value_heads") * whole(text, "linear_value_head_dim")
        sizes = {
            "in_proj_qkv": (hidden, 2 * keys + values),
            "in_proj_z": (hidden, values),
            "out_proj": (values, hidden),
        }
        convolution = (2 * keys + values) * max(0, whole(text, "linear_conv_kernel_dim") - 1)
        return _Recurrent(_matrices("linear_attn", sizes), 4 * values * key_size + 2 * convolution)

    def _kimi_delta(self, settings: ModelConfig) -> _Recurrent:
        size = whole(settings, "linear_head_dim")
        inner = whole(settings, "linear_num_heads") * size
        names = ["q_proj", "k_proj", "v_proj", "o_proj"]
        if settings.get("linear_use_full_rank_gate") is True:
            names.append("g_proj")
        sizes = dict.fromkeys(names, (self.hidden, inner))
        return _Recurrent(_matrices("self_attn", sizes), inner * (4 * size + 18))

    def _mamba(self) -> _Recurrent:
        text, hidden = self._text, self.hidden
        heads = whole(text, "mamba_num_heads", "mamba_n_heads")
        state = whole(text, "mamba_d_state", "ssm_state_size")
        by_heads = heads * whole(text, "mamba_head_dim", "mamba_d_head")
        inner = by_heads or (whole(text, "mamba_expand") or 2) * hidden
        shared = 2 * whole(text, "n_groups", "mamba_n_groups") * state
        sizes = {"in_proj": (hidden, 2 * inner + shared + heads), "out_proj": (inner, hidden)}
        return _Recurrent(_matrices("mamba", sizes), 4 * inner * state + 6 * (inner + shared))

    def _feed_forward(self, index: int, *, is_wide: bool) -> list[Matrix]:
        text = self._text
        ffn = whole(text, "intermediate_size_mlp") or self.ffn or 4 * self.hidden
        if is_wide and text.get("use_double_wide_mlp") is True:
            ffn *= 2
        dense = self._dense("mlp", ffn)
        step = whole(text, "decoder_sparse_step", "interleave_moe_layer_step") or 1
        is_dense = index < whole(text, "first_k_dense_replace") or index in items(text, "mlp_only_layers")
        is_dense = is_dense or items(text, "mlp_layer_types")[index : index + 1] == ["dense"]
        if not self.experts or is_dense or (index + 1) % step or text.get("enable_moe_block") is False:
            return self._dense("mlp", whole(text, "shared_intermediate_size")) or dense
        if text.get("enable_moe_block") is True:  # Gemma 4, whose experts stand beside its `mlp`
            return [
                *dense,
                *(each._replace(name=each.name.replace("mlp.", "moe.")) for each in self._sparse()),
            ]
        return self._sparse()

    def _dense(self, name: str, ffn: int, hidden: int = 0, copies: int = 1) -> list[Matrix]:
        hidden, has_gate = hidden or self.hidden, self.ffn or self.experts
        ups = ("gate_proj", "up_proj") if has_gate and self._family not in _WITHOUT_A_GATE else ("up_proj",)
        sizes = {**dict.fromkeys(ups, (hidden, ffn)), "down_proj": (ffn, hidden)}
        return [Matrix(f"{name}.{part}", *each, copies) for part, each in sizes.items() if ffn]

    def _sparse(self) -> list[Matrix]:
        text, hidden, narrow = self._text, self.hidden, self.expert_hidden
        shared = whole(
            text,
            "shared_expert_intermediate_size",
            "moe_shared_expert_intermediate_size",
            "shared_intermediate_size",
        )
        count = whole(text, "n_shared_experts", "num_shared_experts") or (
            1 if self._family == "llama4" else 0
        )
        found = [
            *self._dense("mlp.experts.0", self.expert_ffn, narrow, self.experts),
            *self._dense("mlp.shared_experts", shared or count * self.expert_ffn),
            Matrix("mlp.gate", hidden, self.experts),
        ]
        if narrow != hidden:
            found.append(Matrix("mlp.latent_proj", hidden, narrow, copies=2))
        return found
