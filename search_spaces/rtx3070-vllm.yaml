# Speed against context for one user of Qwen3-30B-A3B on a 16 GB RTX 3070, with vLLM.
# It is written for vLLM 0.36. With none on PATH, add: --install vllm==0.36.0
model: swift/Qwen3-30B-A3B-AWQ
device: 3070 16GB
engine:
  flags:
    dtype: float16
    quantization: awq_marlin
    gpu-memory-utilization: 0.90
    max-model-len: 8192
    max-num-seqs: 1
    max-num-batched-tokens: 1024
    num-gpu-blocks-override: 800
    cpu-offload-gb: 2
    kv-cache-dtype: fp8
    enforce-eager: true
  env:
    VLLM_USE_MODELSCOPE: "true"
    PYTORCH_CUDA_ALLOC_CONF: expandable_segments:True
search:
  flags:
    max-model-len: [8192, 16384, 32768]
    num-gpu-blocks-override: [null]       # let the cache have what is left
    cpu-offload-gb: [1.5, 2, 3, 4]
    gpu-memory-utilization: [0.90, null]  # left out, it takes all that is free
    max-num-batched-tokens: [512, 1024, 2048]
workload: {input_tokens: 2000, output_tokens: 200, concurrency: 1}
objectives: [throughput, context]
prefer: balanced
budget: {trials: 20, time: 5h}
