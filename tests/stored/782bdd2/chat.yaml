model: acme/chat
device: cpu
engine:
  flags:
    max-model-len: 4096
    token-ms: 20
    api-key: ${CHAT_KEY}
  env:
    VLLM_USE_V1: '1'
search:
  flags:
    token-ms:
    - 5
    - 20
    max-num-seqs:
    - 2
    - 8
workload:
  input_tokens: 8
  output_tokens: 4
  concurrency:
  - 1
  - 4
  duration: 0.4
slo:
  e2e_p95_ms: 5000
soak: 2
