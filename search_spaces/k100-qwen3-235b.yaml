# Qwen3-235B on four Hygon K100s, where the 4-bit checkpoint may have no kernel.
model: tclf90/Qwen3-235B-A22B-Instruct-2507-AWQ
device: K100
engine:
  # Export REGISTRY as the host that the vendor's manual names, or as your mirror of it.
  image: ${REGISTRY}/dcu/admin/base/vllm:0.9.2-ubuntu22.04-dtk25.04.2-py3.10
  container: {args: [--ipc=host, --cap-add=SYS_PTRACE, --security-opt=seccomp=unconfined]}
  flags:
    tensor-parallel-size: 4
    quantization: awq
    enable-expert-parallel: true
    enforce-eager: true
    max-model-len: 32768       # left out, it is the model's 262,144
    host: 0.0.0.0
    port: 30000
  env: {VLLM_USE_MODELSCOPE: "true"}
search:
  defaults: true
  flags:
    quantization: [awq, moe_wna16, null]    # each picks another MoE kernel
  # model: [/models/Qwen3-235B-A22B-W8A8]   # a checkpoint that needs no 4-bit kernel
workload: chat
slo: {ttft_p95_ms: 5000, tpot_p95_ms: 100}
budget: {trials: 20, time: 10h}
