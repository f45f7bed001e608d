#!/bin/sh
# HuggingFaceTB/SmolLM2-135M-Instruct on 1 x AMD EPYC (2 cores), vllm 0.32.0+cpu.
# Verdict: unconfirmed (trial 2 of study ec080d3b620b).
# Measured at concurrency 16, with 64 tokens in and 16 out, over 64 requests:
#   throughput: 199
#   e2e_p95_ms: 1,361
#   ttft_p95_ms: 179
#   tpot_p95_ms: 79.8
# Throughput is output tokens per second and per device.
set -e
export VLLM_CPU_NUM_OF_RESERVED_CPU=0
export VLLM_ENABLE_V1_MULTIPROCESSING=0
PATH=~/.cache/tuner/engines/7e4576d058fc/bin:"$PATH"
exec ~/.cache/tuner/engines/7e4576d058fc/bin/vllm serve HuggingFaceTB/SmolLM2-135M-Instruct \
  --max-model-len 2048 \
  --enforce-eager \
  --kv-cache-memory-bytes 1073741824 \
  --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac \
  "$@"
