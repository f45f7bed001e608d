# Code completion with Qwen3.6-35B-A3B on up to four A100s, at 50 ms a token.
# It is written for vLLM 0.36. With none on PATH, add: --install vllm==0.36.0
model: Qwen/Qwen3.6-35B-A3B
device: A100
max_devices: 4
engine:
  flags:
    tensor-parallel-size: 4
    max-model-len: 32768
    gpu-memory-utilization: 0.90
workload:
  preset: code
  prefix_tokens: 500           # a system prompt that all requests share
slo: {ttft_p95_ms: 2000, tpot_p95_ms: 50}
budget: {trials: 30, time: 8h}
