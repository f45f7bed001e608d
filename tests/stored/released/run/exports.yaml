yaml: {model: acme/chat, token-ms: 25, max-model-len: 2048, swap-space: 4, revision: abc, port: 9000}
yaml for latency: {model: acme/chat, token-ms: 25, max-model-len: 2048, swap-space: 4, revision: abc, port: 9000}
shell: ['#!/bin/sh', set -e, set -- \, '  /srv/tuning/vllm serve acme/chat \', '  --token-ms 25 \', '  --max-model-len
    2048 \', '  --swap-space 4 \', '  --api-key "${CHAT_KEY:?export it first}" \', '  --revision abc \', '  --port
    9000 \', '  "$@"', export \, '  VLLM_USE_V1=1', exec "$@"]
compose:
  services:
    vllm:
      image: ${ENGINE_IMAGE:?export it first}
      entrypoint: [vllm, serve]
      command: [acme/chat, --token-ms, '25', --max-model-len, '2048', --swap-space, '4', --api-key, '${CHAT_KEY:?export
          it first}', --revision, abc, --port, '9000', --host, 0.0.0.0]
      environment: {VLLM_USE_V1: '1'}
      ports: ['9000:9000']
      ipc: host
      volumes: ['~/.cache/huggingface:HOME/.cache/huggingface']
kubernetes:
  name: vllm
  command: [vllm, serve]
  args: [acme/chat, --token-ms, '25', --max-model-len, '2048', --swap-space, '4', --api-key, $(CHAT_KEY), --revision,
    abc, --port, '9000', --host, 0.0.0.0]
  env:
  - name: CHAT_KEY
    valueFrom:
      secretKeyRef: {name: vllm, key: CHAT_KEY}
  - {name: VLLM_USE_V1, value: '1'}
  ports:
  - {containerPort: 9000}
  readinessProbe:
    httpGet: {path: /health, port: 9000}
