# Retunes when the pinned vLLM changes. Copy it to .github/workflows/, and set the four marked lines.
name: Retune

on:
  pull_request:
    paths:
      - deploy/vllm-requirement.txt  # SET: one line: vllm==0.36.0, or an image such as vllm/vllm-openai:v0.36.0
  workflow_dispatch:
    inputs:
      accept:
        description: Make the new figures the reference, also after a regression
        type: boolean

permissions:
  contents: read

concurrency:
  group: retune-${{ github.ref }}
  cancel-in-progress: true

env:
  PIN: deploy/vllm-requirement.txt  # SET: the same file
  RESULT: deploy/result.json  # SET: it lies beside your best.yaml

jobs:
  retune:
    # The pin and result.json name code to run, so a fork's pull request must not reach the runner.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]  # SET: a runner with the devices, and with tuner on its PATH
    timeout-minutes: 480
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false

      - name: Check the committed config, and search again
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          ACCEPT: ${{ inputs.accept && 'yes' || '' }}
        run: |
          pin=$(grep -m 1 -o '^[[:alnum:]][^[:space:]#]*' "$PIN")
          case "$pin" in *==*) option=--install ;; *) option=--image ;; esac
          exec tuner retune "$RESULT" "$option" "$pin" --time 5h --out retuned ${ACCEPT:+--accept}

      - name: Keep the new config, the report and the logs
        if: always()
        uses: actions/upload-artifact@v4
        with:
          name: retuned
          path: retuned
