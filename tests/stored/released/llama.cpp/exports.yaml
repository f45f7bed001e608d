yaml: {model: /models/chat-Q4_K_M.gguf, ctx-size: 8192, n-gpu-layers: 99, flash-attn: 'on', no-mmap: true, tensor-split: '3,1',
  alias: chat, threads: 8, ubatch-size: 256, port: 8080}
yaml for latency: {model: /models/chat-Q4_K_M.gguf, ctx-size: 8192, n-gpu-layers: 99, flash-attn: 'on', no-mmap: true,
  tensor-split: '3,1', alias: chat, port: 8080}
shell: ['#!/bin/sh', set -e, set -- \, '  llama-server --model /models/chat-Q4_K_M.gguf \', '  --ctx-size 8192 \',
  '  --n-gpu-layers 99 \', '  --flash-attn on \', '  --no-mmap \', '  --tensor-split 3,1 \', '  --alias chat \',
  '  --api-key "${CHAT_KEY:?export it first}" \', '  --threads 8 \', '  --ubatch-size 256 \', '  --port 8080 \',
  '  "$@"', export \, '  GGML_CUDA_NO_PINNED=1', exec "$@"]
compose:
  services:
    llama:
      image: ${ENGINE_IMAGE:?export it first}
      entrypoint: [llama-server]
      command: [--model, /models/chat-Q4_K_M.gguf, --ctx-size, '8192', --n-gpu-layers, '99', --flash-attn, 'on',
        --no-mmap, --tensor-split, '3,1', --alias, chat, --api-key, '${CHAT_KEY:?export it first}', --threads, '8',
        --ubatch-size, '256', --port, '8080', --host, 0.0.0.0]
      environment: {GGML_CUDA_NO_PINNED: '1'}
      ports: ['8080:8080']
      ipc: host
      volumes: ['/models/chat-Q4_K_M.gguf:/models/chat-Q4_K_M.gguf:ro']
      deploy:
        resources:
          reservations:
            devices:
            - driver: nvidia
              count: 2
              capabilities: [gpu]
kubernetes:
  name: llama
  command: [llama-server]
  args: [--model, /models/chat-Q4_K_M.gguf, --ctx-size, '8192', --n-gpu-layers, '99', --flash-attn, 'on', --no-mmap,
    --tensor-split, '3,1', --alias, chat, --api-key, $(CHAT_KEY), --threads, '8', --ubatch-size, '256', --port,
    '8080', --host, 0.0.0.0]
  env:
  - name: CHAT_KEY
    valueFrom:
      secretKeyRef: {name: llama, key: CHAT_KEY}
  - {name: GGML_CUDA_NO_PINNED, value: '1'}
  ports:
  - {containerPort: 8080}
  readinessProbe:
    httpGet: {path: /health, port: 8080}
  resources:
    limits: {nvidia.com/gpu: 2}
