#!/bin/sh
# HuggingFaceTB/SmolLM2-135M-Instruct on 1 x AMD EPYC (2 cores), vllm 0.32.0+cpu.
# Verdict: improved (trial 1 of study 8c1beb01ec25).
# Gain over the baseline: 2.88x on throughput (2.43 to 3.42, 2 launches each).
# Measured at 2 users, with 24 tokens in and 12 out.
# Over 28 requests (means of 2 launches, with 95% intervals):
#   throughput: 34.4 (30.4 to 38.8)
#   e2e_p95_ms: 743 (632 to 872)
#   ttft_p95_ms: 150 (130 to 173)
#   tpot_p95_ms: 54.9 (45.8 to 65.9)
# Throughput is output tokens per second and per device.
# Warning: Trial 1 at 2 users: 28 requests are too few for e2e_p95_ms. Measure longer.
# Warning: Trial 0 at 2 users: The level lasted 2.4 request lifetimes, and a steady state needs 3. Measure longer.
# Warning: Trial 0 at 2 users: 9 requests are too few for e2e_p95_ms. Measure longer.
set -e
set -- \
  ~/.cache/tuner/engines/7e4576d058fc/bin/vllm serve HuggingFaceTB/SmolLM2-135M-Instruct \
  --max-model-len 2048 \
  --enforce-eager \
  --kv-cache-memory-bytes 1073741824 \
  --dtype float32 \
  --revision 12fd25f77366fa6b3b4b768ec3050bf629380bac \
  "$@"
export \
  VLLM_ENABLE_V1_MULTIPROCESSING=0 \
  PATH=~/.cache/tuner/engines/7e4576d058fc/bin:"$PATH"
exec "$@"
