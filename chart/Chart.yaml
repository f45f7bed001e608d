apiVersion: v2
name: tuner
description: Runs `tuner serve`, which tunes vLLM in Pods of this namespace.
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
