#!/bin/sh
# HuggingFaceTB/SmolLM2-135M-Instruct on 1 x AMD EPYC (2 cores), vllm 0.32.0+cpu.
# Verdict: improved (trial 3 of study caa3e187c8b8).
# Gain over the baseline: 1.30x on throughput (1.19 to 1.41, 3 launches each).
# Measured at 8 users, with 64 tokens in and 12 out.
# Over 423 requests (means of 3 launches, with 95% intervals):
#   throughput: 203 (191 to 215)
#   e2e_p95_ms: 488 (463 to 514)
#   ttft_p95_ms: 97.1 (92.9 to 102)
#   tpot_p95_ms: 37.7 (35.8 to 39.7)
# Throughput is output tokens per second and per device.
# Scale out at 14.4 requests/s per replica, or 6.8 running and waiting (estimated).
set -e
set -- \
  ~/.cache/tuner/engines/7e4576d058fc/bin/vllm serve HuggingFaceTB/SmolLM2-135M-Instruct \
  --max-model-len 2048 \
  --enforce-eager \
  --kv-cache-memory-bytes 1073741824 \
  --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac \
  "$@"
export \
  VLLM_ENABLE_V1_MULTIPROCESSING=0 \
  PATH=~/.cache/tuner/engines/7e4576d058fc/bin:"$PATH"
exec "$@"
# tuner checksum 4705a8e85a25
