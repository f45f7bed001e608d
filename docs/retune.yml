# Retunes a fleet when the pinned vLLM changes. Copy it to .github/workflows/, and set the marked lines.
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
  contents: write
  pull-requests: write

concurrency:
  group: retune-${{ github.ref }}
  cancel-in-progress: true

env:
  PIN: deploy/vllm-requirement.txt  # SET: the same file

jobs:
  retune:
    # The pin and each result.json name code to run, so a fork's pull request must not reach the runner.
    if: github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository
    runs-on: [self-hosted, linux]  # SET: a runner with the devices
    timeout-minutes: 480
    steps:
      - uses: actions/checkout@v5
        with:
          ref: ${{ github.event.pull_request.head.sha }}  # the proposed change goes on top of it
          persist-credentials: false

      - name: Read the pin
        id: pin
        run: |
          pin=$(grep -m 1 -o '^[[:alnum:]][^[:space:]#]*' "$PIN")
          case "$pin" in *==*) echo "install=$pin" ;; *) echo "image=$pin" ;; esac >> "$GITHUB_OUTPUT"

      - uses: OWNER/tuner/integrations/github@main  # SET: your copy of tuner, at a commit that you trust
        id: retune
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
        with:
          results: deploy  # SET: the folders that hold each result.json
          install: ${{ steps.pin.outputs.install }}
          image: ${{ steps.pin.outputs.image }}
          accept: ${{ inputs.accept == true }}
          options: --time=5h
          # SET: the file that serves each result, where that is not its best.yaml
          into: |
            deploy/chat=deploy/compose.yaml

      - name: Keep the reports and the logs
        if: always() && steps.retune.outputs.folder
        uses: actions/upload-artifact@v4
        with:
          name: retuned
          path: ${{ steps.retune.outputs.folder }}
