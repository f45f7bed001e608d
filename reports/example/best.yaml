# HuggingFaceTB/SmolLM2-135M-Instruct on 1 x AMD EPYC (2 cores), vllm 0.32.0+cpu.
# Verdict: improved, 1.22x on throughput (1.13 to 1.31, 3 launches each).
# Trial 3 gave 167 tok/s, e2e p95 623 ms at 8 users, with 64 tokens in and 12 out.
# Scale out at 11.8 requests/s per replica, or 6.8 running and waiting (estimated).
#
# Serve it with: vllm serve --config best.yaml
# It needs this environment, which serve.sh sets:
#   export VLLM_ENABLE_V1_MULTIPROCESSING=0
model: HuggingFaceTB/SmolLM2-135M-Instruct
max-model-len: 2048
enforce-eager: true
kv-cache-memory-bytes: 1073741824
revision: 12fd25f77366fa6b3b4b768ec3050bf629380bac
# tuner checksum d31b817ca5b8
