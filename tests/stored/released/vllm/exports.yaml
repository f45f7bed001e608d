yaml:
  model: acme/chat
  tensor-parallel-size: 2
  max-model-len: 8192
  no-enable-prefix-caching: true
  trust-remote-code: true
  served-model-name: [chat, it's $5]
  chat-template: /srv/chat.jinja
  compilation-config: '{"cudagraph_mode": "FULL"}'
  max-num-seqs: 64
  kv-cache-dtype: fp8
  revision: abc
  host: 127.0.0.1
  port: 9000
yaml for latency:
  model: acme/chat
  tensor-parallel-size: 2
  max-model-len: 8192
  no-enable-prefix-caching: true
  trust-remote-code: true
  served-model-name: [chat, it's $5]
  chat-template: /srv/chat.jinja
  compilation-config: '{"cudagraph_mode": "FULL"}'
  revision: abc
  host: 127.0.0.1
  port: 9000
shell: ['#!/bin/sh', set -e, set -- \, '  vllm serve acme/chat \', '  --tensor-parallel-size 2 \', '  --max-model-len
    8192 \', '  --no-enable-prefix-caching \', '  --trust-remote-code \', '  --served-model-name chat ''it''"''"''s
    $5'' \', '  --chat-template /srv/chat.jinja \', '  --compilation-config ''{"cudagraph_mode": "FULL"}'' \', '  --api-key
    "${CHAT_KEY:?export it first}" \', '  --max-num-seqs 64 \', '  --kv-cache-dtype fp8 \', '  --revision abc \',
  '  --host 127.0.0.1 \', '  --port 9000 \', '  "$@"', export \, '  HF_TOKEN="${HF_TOKEN:?export it first}" \',
  '  VLLM_USE_V1=1 \', '  CUDA_VISIBLE_DEVICES=2,3', exec "$@"]
compose:
  services:
    vllm:
      image: vllm/vllm-openai:v0.11.0
      entrypoint: [vllm, serve]
      command: [acme/chat, --tensor-parallel-size, '2', --max-model-len, '8192', --no-enable-prefix-caching, --trust-remote-code,
        --served-model-name, chat, it's $$5, --chat-template, /srv/chat.jinja, --compilation-config, '{"cudagraph_mode":
          "FULL"}', --api-key, '${CHAT_KEY:?export it first}', --max-num-seqs, '64', --kv-cache-dtype, fp8, --revision,
        abc, --host, 0.0.0.0, --port, '9000']
      environment: {HF_TOKEN: '${HF_TOKEN:?export it first}', VLLM_USE_V1: '1'}
      ports: ['127.0.0.1:9000:9000']
      ipc: host
      volumes: ['~/.cache/huggingface:HOME/.cache/huggingface', '/srv/chat.jinja:/srv/chat.jinja:ro']
      deploy:
        resources:
          reservations:
            devices:
            - driver: nvidia
              count: 2
              capabilities: [gpu]
kubernetes:
  name: vllm
  image: vllm/vllm-openai:v0.11.0
  command: [vllm, serve]
  args: [acme/chat, --tensor-parallel-size, '2', --max-model-len, '8192', --no-enable-prefix-caching, --trust-remote-code,
    --served-model-name, chat, it's $$5, --chat-template, /srv/chat.jinja, --compilation-config, '{"cudagraph_mode":
      "FULL"}', --api-key, $(CHAT_KEY), --max-num-seqs, '64', --kv-cache-dtype, fp8, --revision, abc, --host, 0.0.0.0,
    --port, '9000']
  env:
  - name: CHAT_KEY
    valueFrom:
      secretKeyRef: {name: vllm, key: CHAT_KEY}
  - name: HF_TOKEN
    valueFrom:
      secretKeyRef: {name: vllm, key: HF_TOKEN}
  - {name: VLLM_USE_V1, value: '1'}
  ports:
  - {containerPort: 9000}
  readinessProbe:
    httpGet: {path: /health, port: 9000}
  resources:
    limits: {nvidia.com/gpu: 2}
