model: acme/chat
device: {name: MLU370, memory_gib: 24, variable: MLU_VISIBLE_DEVICES}
engine:
  flags: {token-ms: 90, max-model-len: 2K, swap-space: 4, port: 9000, api-key: "${CHAT_KEY}"}
  env: {VLLM_USE_V1: "1"}
search:
  flags: {token-ms: [25, 40]}
workload: {input_tokens: 8, output_tokens: 4, concurrency: 2, duration: 0.3}
slo: {ttft_p95_ms: 2000}
