# HuggingFaceTB/SmolLM2-135M-Instruct on 1 x AMD EPYC (2 cores), vllm 0.32.0+cpu.
# Verdict: improved (trial 2 of study 682261ad409a).
# Gain over the baseline: 1.24x on throughput (1.08 to 1.43, 5 launches each).
# Measured at 12 users, with 64 tokens in and 16 out.
# Over 268 requests (means of 5 launches, with 95% intervals):
#   throughput: 109 (98.4 to 120)
#   e2e_p95_ms: 1,900 (1,731 to 2,084)
#   ttft_p95_ms: 281 (252 to 312)
#   tpot_p95_ms: 112 (102 to 122)
# Throughput is output tokens per second and per device.
# Warning: Trial 2 stayed up under 12 prompts of 2,031 tokens, but answered only 0 in the 30.1 s given.
#
# Serve it with: vllm serve --config best.yaml
# It needs this environment, which serve.sh sets:
#   export VLLM_ENABLE_V1_MULTIPROCESSING=0
model: HuggingFaceTB/SmolLM2-135M-Instruct
max-model-len: 2048
enforce-eager: true
kv-cache-memory-bytes: 1073741824
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
