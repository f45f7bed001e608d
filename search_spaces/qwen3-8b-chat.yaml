# Interactive chat on one NVIDIA GPU of 24 GB or more, on the default space.
# It is written for vLLM 0.36. With none on PATH, add: --install vllm==0.36.0
model: Qwen/Qwen3-8B
device: nvidia
max_devices: 1
engine:
  flags: {max-model-len: 8192}
workload: {input_tokens: 1000, output_tokens: 250}
slo: {ttft_p95_ms: 2000, tpot_p95_ms: 50}
budget: {trials: 20, time: 4h}
