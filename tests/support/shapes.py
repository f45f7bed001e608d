"""The config.json of public models, cut down to what decides their memory."""


def _config(family, layers, hidden, heads, kv_heads, ffn, vocabulary, context, **more):
    return {
        "model_type": family,
        "num_hidden_layers": layers,
        "hidden_size": hidden,
        "num_attention_heads": heads,
        "num_key_value_heads": kv_heads,
        "intermediate_size": ffn,
        "vocab_size": vocabulary,
        "max_position_embeddings": context,
        "torch_dtype": "bfloat16",
        **more,
    }


def _gemma3(layers, hidden, heads, kv_heads, head_dim, ffn):
    text = _config("gemma3_text", layers, hidden, heads, kv_heads, ffn, 262208, 131072)
    vision = {"hidden_size": 1152, "intermediate_size": 4304, "num_hidden_layers": 27}
    return {
        "model_type": "gemma3",
        "text_config": text | {"head_dim": head_dim, "sliding_window": 1024},
        "vision_config": vision,
    }


def quantized(config, bits, method="awq"):
    return config | {
        "quantization_config": {"quant_method": method, "bits": bits, "group_size": 128 if bits < 8 else -1}
    }


def _qwen3_moe(layers, hidden, heads, ffn, expert_ffn, context):
    experts = {"num_experts": 128, "moe_intermediate_size": expert_ffn, "head_dim": 128}
    return _config("qwen3_moe", layers, hidden, heads, 4, ffn, 151936, context, **experts)


_LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}
LLAMA_8B = _config("llama", 32, 4096, 32, 8, 14336, 128256, 131072)
QWEN3_32B = _config("qwen3", 64, 5120, 64, 8, 25600, 151936, 40960, head_dim=128, rope_theta=1e6)
QWEN3_30B = _qwen3_moe(48, 2048, 32, 6144, 768, 40960)
QWEN3_235B = _qwen3_moe(94, 4096, 64, 12288, 1536, 262144)
QWEN3_235B_FOR_VLLM = QWEN3_235B | {"architectures": ["Qwen3MoeForCausalLM"], "num_experts_per_tok": 8}
QWEN25_72B = _config(
    "qwen2", 80, 8192, 64, 8, 29568, 152064, 32768, sliding_window=131072, use_sliding_window=False
)
QWEN_1_5B = _config("qwen2", 28, 1536, 12, 2, 8960, 151936, 131072)
DEEPSEEK_LITE = _config(
    "deepseek_v2",
    27,
    2048,
    16,
    16,
    10944,
    102400,
    163840,
    **_LATENT,
    n_routed_experts=64,
    n_shared_experts=2,
    moe_intermediate_size=1408,
    first_k_dense_replace=1,
)
DEEPSEEK_V3 = _config(
    "deepseek_v3",
    61,
    7168,
    128,
    128,
    18432,
    129280,
    163840,
    **_LATENT,
    q_lora_rank=1536,
    n_routed_experts=256,
    n_shared_experts=1,
    moe_intermediate_size=2048,
    first_k_dense_replace=3,
    quantization_config={"quant_method": "fp8"},
)
GEMMA_4B = _gemma3(34, 2560, 8, 4, 256, 10240)
GEMMA_12B = _gemma3(48, 3840, 16, 8, 256, 15360)
GEMMA_27B = _gemma3(62, 5376, 32, 16, 128, 21504)
QWEN36_35B = {
    "model_type": "qwen3_5_moe",
    "text_config": _config(
        "qwen3_5_moe_text",
        40,
        2048,
        16,
        2,
        None,
        248320,
        262144,
        head_dim=256,
        full_attention_interval=4,
        num_experts=256,
        moe_intermediate_size=512,
        shared_expert_intermediate_size=512,
        linear_num_key_heads=16,
        linear_num_value_heads=32,
        linear_key_head_dim=128,
        linear_value_head_dim=128,
        linear_conv_kernel_dim=4,
    ),
    "vision_config": {"depth": 27, "hidden_size": 1152, "intermediate_size": 4304},
}
