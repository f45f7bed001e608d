arguments: {}
options:
  --version: takes nothing, default False
required: 0
commands:
  run:
    arguments:
      0: takes values, default None
    options:
      --model: takes values, default None
      --device: takes values, default None
      --install: takes values, default None
      --trials: takes a value, default None
      --time: takes a value, default None
      --until: takes a value, default None
      --set: takes values, default None
      --out: takes a value, default .
      --storage: takes a value, default None, or $TUNER_STORAGE
      --ray-address: takes a value, default None, or $TUNER_RAY_ADDRESS
      --json: takes nothing, default False
    required: 0
    commands: {}
  status:
    arguments:
      0: takes a value, default None
    options:
      --out: takes a value, default .
      --storage: takes a value, default None, or $TUNER_STORAGE
      --json: takes nothing, default False
    required: 0
    commands: {}
  report:
    arguments:
      0: takes a value, default None
    options:
      --price: takes values, default None
      --out: takes a value, default .
      --storage: takes a value, default None, or $TUNER_STORAGE
    required: 0
    commands: {}
  export:
    arguments:
      0: takes a value, default None
    options:
      --prefer: takes a value, default None
      --trial: takes a value, default None
      --load: takes a value, default None
      --concurrency: takes a value, default None
      --slo: takes values, default None
      --format: takes a value, default None
      --image: takes a value, default None
      --output: takes a value, default None
      -o: takes a value, default None
      --model: takes a value, default None
      --device: takes a value, default None
      --out: takes a value, default .
      --storage: takes a value, default None, or $TUNER_STORAGE
    required: 0
    commands: {}
  retune:
    arguments:
      0: takes a value, default None
    options:
      --install: takes values, default None
      --command: takes a value, default None
      --check: takes nothing, default False
      --spec: takes a value, default None
      --device: takes a value, default None
      --set: takes values, default None
      --threshold: takes a value, default 5%
      --old-command: takes a value, default None
      --stored: takes nothing, default False
      --trials: takes a value, default None
      --time: takes a value, default None
      --until: takes a value, default None
      --summary: takes a value, default None
      --junit: takes a value, default None
      --out: takes a value, default None
      --storage: takes a value, default None, or $TUNER_STORAGE
      --ray-address: takes a value, default None, or $TUNER_RAY_ADDRESS
      --json: takes nothing, default False
    required: 1
    commands: {}
  serve:
    arguments: {}
    options:
      --config: takes a value, default None
      --host: takes a value, default 127.0.0.1
      --port: takes a value, default 8765
      --window: takes a value, default None
      --out: takes a value, default .
      --storage: takes a value, default None, or $TUNER_STORAGE
      --ray-address: takes a value, default None, or $TUNER_RAY_ADDRESS
    required: 0
    commands: {}
  submit:
    arguments:
      0: takes a value, default None
    options:
      --wait: takes nothing, default False
      --engine: takes a value, default None
      --trials: takes a value, default None
      --time: takes a value, default None
      --set: takes values, default None
      --check: takes nothing, default False
      --stored: takes nothing, default False
      --threshold: takes a value, default None
      --key: takes a value, default None
      --url: takes a value, default http://127.0.0.1:8765, or $TUNER_URL
      --out: takes a value, default .
      --json: takes nothing, default False
    required: 1
    commands: {}
  jobs:
    arguments:
      0: takes a value, default None
    options:
      --wait: takes nothing, default False
      --cancel: takes nothing, default False
      --url: takes a value, default http://127.0.0.1:8765, or $TUNER_URL
      --out: takes a value, default .
      --json: takes nothing, default False
    required: 0
    commands: {}
  bench:
    arguments:
      0: takes a value, default None
    options:
      --model: takes a value, default None
      --input-tokens: takes a value, default None
      --output-tokens: takes a value, default None
      --prefix-tokens: takes a value, default None
      --preset: takes a value, default None
      --prompts: takes a value, default None
      --prompt-field: takes a value, default None
      --api: takes a value, default None
      --concurrency: takes values, default None
      --request-rate: takes values, default None
      --batch: takes a value, default None
      --duration: takes a value, default None
      --slo: takes values, default None
      --api-key: takes a value, default None, or $VLLM_API_KEY
      --processes: takes a value, default None
      --timeout: takes a value, default 10m
      --json: takes nothing, default False
    required: 1
    commands: {}
  import:
    arguments:
      0: takes a value, default None
    options:
      --pick: takes a value, default 1
    required: 1
    commands: {}
  plan:
    arguments:
      0: takes a value, default None
    options:
      --device: takes a value, default None
      --device-memory: takes a value, default None
      --device-count: takes a value, default None
      --set: takes values, default None
      --json: takes nothing, default False
    required: 1
    commands: {}
  doctor:
    arguments:
      0: takes a value, default None
    options:
      --set: takes values, default None
      --ray-address: takes a value, default None, or $TUNER_RAY_ADDRESS
      --json: takes nothing, default False
    required: 0
    commands: {}
  diagnose:
    arguments:
      0: takes a value, default None
    options:
      --json: takes nothing, default False
    required: 1
    commands: {}
  specs:
    arguments:
      0: takes a value, default None
    options: {}
    required: 0
    commands: {}
  schema:
    arguments: {}
    options: {}
    required: 0
    commands: {}
