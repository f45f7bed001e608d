#!/bin/sh
# HuggingFaceTB/SmolLM2-135M-Instruct on 1 x AMD EPYC (2 cores), vllm 0.32.0+cpu.
# Verdict: keep_baseline (trial 0 of study 682261ad409a).
# Measured at 12 users, with 64 tokens in and 16 out.
# Over 266 requests (means of 4 launches, with 95% intervals):
#   throughput: 133 (109 to 162)
#   e2e_p95_ms: 1,641 (1,262 to 2,133)
#   ttft_p95_ms: 238 (177 to 320)
#   tpot_p95_ms: 96.9 (74.4 to 126)
# Throughput is output tokens per second and per device.
set -e
set -- \
  ~/.cache/tuner/engines/7e4576d058fc/bin/vllm serve HuggingFaceTB/SmolLM2-135M-Instruct \
  --max-model-len 2048 \
  --enforce-eager \
  --kv-cache-memory-bytes 1073741824 \
  --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac \
  "$@"
export \
  PATH=~/.cache/tuner/engines/7e4576d058fc/bin:"$PATH"
exec "$@"
