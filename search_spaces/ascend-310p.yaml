# A small reasoning model on one Ascend 310P chip. It needs an image whose tag ends in -310p.
model: deepseek-ai/DeepSeek-R1-Distill-Qwen-1.5B
device: 310P
max_devices: 1
engine:
  # Export REGISTRY as the host that the vendor's manual names, or as your mirror of it.
  image: ${REGISTRY}/ascend/vllm-ascend:v0.18.0-310p
  flags:
    dtype: float16             # the chip has no bfloat16
    max-model-len: 4096        # its attention mask grows with the square of this
    enforce-eager: true
  env: {VLLM_USE_MODELSCOPE: "true"}
workload: {input_tokens: 500, output_tokens: 1000}
slo: {ttft_p95_ms: 3000, tpot_p95_ms: 100}
budget: {trials: 15, time: 4h}
