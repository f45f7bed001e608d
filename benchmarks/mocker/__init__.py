"""Whole studies on NVIDIA's mocker, a model of vLLM on H100s that others wrote. See docs/benchmarks.md."""
