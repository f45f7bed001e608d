# Qwen3-32B with a context of 128K on four Enflame GCUs, for 32 users.
model: Qwen/Qwen3-32B
device: gcu
max_devices: 4
engine:
  # Export REGISTRY as the host that the vendor's manual names, or as your mirror of it.
  image: ${REGISTRY}/artifacts/vllm_gcu:v0.11.0-TR3.7.107-ubuntu2204
  container: {args: [--ipc=host, --cap-add=SYS_PTRACE, --security-opt=seccomp=unconfined]}
  command: [python3, -m, vllm.entrypoints.openai.api_server]
  flags:
    device: gcu
    tensor-parallel-size: 4
    dtype: bfloat16
    max-model-len: 131072
    rope-scaling: {rope_type: yarn, factor: 4.0, original_max_position_embeddings: 32768}
    gpu-memory-utilization: 0.9
    block-size: 64
    enable-chunked-prefill: true
    disable-log-requests: true
  env: {TORCHGCU_INDUCTOR_ENABLE: "0", VLLM_USE_MODELSCOPE: "true"}
workload: {input_tokens: 1000, output_tokens: 700, concurrency: 32}
budget: {trials: 20, time: 8h}
