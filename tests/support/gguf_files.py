"""GGUF files: a header alone, or a Llama-style checkpoint converted whole."""

import json

import gguf
import numpy as np

_TENSORS = {
    "model.embed_tokens": "token_embd",
    "model.norm": "output_norm",
    "input_layernorm": "attn_norm",
    "post_attention_layernorm": "ffn_norm",
    **{f"self_attn.{letter}_proj": f"attn_{letter}" for letter in "qkv"},
    "self_attn.o_proj": "attn_output",
    **{f"mlp.{part}_proj": f"ffn_{part}" for part in ("gate", "up", "down")},
}


def _writer(path, config, tokens):
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_token_list(tokens)
    return writer


def _finish(writer):
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def header_only(path, config, size_bytes):
    _finish(_writer(path, config, [f"t{n}" for n in range(50)]))
    with path.open("ab") as file:
        file.truncate(size_bytes)
    return path


def _tensors(folder):
    """safetensors holds a JSON index and then raw bfloat16, which is the top half of a float32."""
    raw = (folder / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            first, last = (start + offset for offset in entry["data_offsets"])
            halves = np.frombuffer(raw[first:last], np.uint16).astype(np.uint32)
            yield name.removesuffix(".weight"), (halves << 16).view(np.float32).reshape(entry["shape"])


def convert(folder, path):
    config, tokenizer = (json.loads((folder / f"{n}.json").read_text()) for n in ("config", "tokenizer"))
    vocabulary, special = tokenizer["model"]["vocab"], {token["id"] for token in tokenizer["added_tokens"]}
    writer = _writer(path, config, sorted(vocabulary, key=vocabulary.get))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_types([3 if index in special else 1 for index in range(len(vocabulary))])
    writer.add_token_merges([m if isinstance(m, str) else " ".join(m) for m in tokenizer["model"]["merges"]])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    head_size = config["hidden_size"] // config["num_attention_heads"]
    for name, values in _tensors(folder):
        _, _, layer, part = name.split(".", 3) if ".layers." in name else (None, None, None, name)
        if part.endswith(("q_proj", "k_proj")):  # llama.cpp rotates neighbours, not halves
            values = (
                values.reshape(-1, 2, head_size // 2, values.shape[1]).swapaxes(1, 2).reshape(values.shape)
            )
        block = f"blk.{layer}." if layer else ""
        writer.add_tensor(f"{block}{_TENSORS[part]}.weight", values.astype("f2" if values.ndim > 1 else "f4"))
    _finish(writer)
    return path
