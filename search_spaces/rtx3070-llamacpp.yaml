# Speed against context for one user of Qwen3-30B-A3B on a 16 GB RTX 3070, with llama.cpp.
model: Qwen/Qwen3-30B-A3B-GGUF:Q4_K_M    # or the path of the file
device: 3070 16GB
engine:
  kind: llama.cpp
  flags: {n-gpu-layers: 99, ctx-size: 8192, threads: 8, flash-attn: "on", batch-size: 512, mmap: false}
allow_lossy: true                        # a q8_0 cache holds nearly twice the context
workload: {input_tokens: 2000, output_tokens: 200, concurrency: 1}
objectives: [throughput, context]
prefer: balanced
budget: {trials: 40, time: 3h}
