# A night's search for a larger model on up to four NVIDIA GPUs, with the space written out.
# It is written for vLLM 0.36. With none on PATH, add: --install vllm==0.36.0
model: Qwen/Qwen3-32B
device: nvidia
max_devices: 4
engine:
  flags: {max-model-len: 8192}
search:
  flags:
    tensor-parallel-size: [1, 2, 4]
    max-num-seqs: {low: 16, high: 512, log: true}
    max-num-batched-tokens: [512, 2048, 4096, 8192, 16384]
    kv-cache-dtype: [auto, fp8]    # lossy; the best lossless config is shown too
workload: {input_tokens: 1000, output_tokens: 700}
slo: {ttft_p95_ms: 2000, tpot_p95_ms: 50}
objectives: [throughput, e2e_p95_ms]
budget: {trials: 30, time: 8h}
