PYTHON ?= python3
BIN := .venv/bin
# uv installs in a fraction of pip's time, but does not read pip's settings.
MIRROR = $(or $(PIP_INDEX_URL),$(shell $(BIN)/pip config get global.index-url 2>/dev/null))
INSTALL = @$(BIN)/uv pip install --quiet --python $(BIN)/python --compile-bytecode --constraint constraints.txt \
	$(if $(MIRROR),--default-index '$(MIRROR)')
RUNNABLE := .venv/.runnable
READY := .venv/.ready

.PHONY: tune test test-slow test-real test-full test-gpu lint bench bench-search setup constraints

tune: $(RUNNABLE)
	$(BIN)/tuner run smollm2-cpu

test: $(READY)
	$(BIN)/pytest -n 5 --dist loadgroup --durations 10

test-slow: $(READY)
	$(BIN)/pytest -n 4 --dist loadgroup -m 'slow and not real and not long' --timeout 900 --durations 10

test-real: $(READY)
	$(BIN)/pytest -m 'real and not long' --durations 10

# Every test that needs no GPU.
test-full: test
	$(BIN)/pytest -n 4 --dist loadgroup -m 'slow and not real' --timeout 900 --durations 10
	$(BIN)/pytest -m real --durations 10

test-gpu: $(READY)
	$(BIN)/pytest -m gpu -rs $(if $(STEP),-k step_$(STEP))

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks.overhead
	$(BIN)/python -m benchmarks.confirmation
	$(BIN)/python -m benchmarks.retuning
	$(BIN)/python -m benchmarks.quality
	$(BIN)/python -m benchmarks.scale
	$(BIN)/python -m benchmarks.diagnosis
	$(BIN)/python -m benchmarks.proposals
	$(BIN)/python -m benchmarks.asking
	$(BIN)/python -m benchmarks.client
	$(BIN)/python -m benchmarks.agreement
	$(BIN)/python -m benchmarks.traces
	$(BIN)/python -m benchmarks.large_inputs
	$(BIN)/python -m benchmarks.replay_agreement
	$(BIN)/python -m benchmarks.capture
	$(BIN)/python -m benchmarks.drift
	$(BIN)/python -m benchmarks.pods
	$(BIN)/python -m benchmarks.sizing
	$(BIN)/python -m benchmarks.explaining
	$(BIN)/python -m benchmarks.fleet
	$(BIN)/python -m benchmarks.upload
	$(BIN)/python -m benchmarks.soak
	$(BIN)/python -m benchmarks.polling

bench-search: $(READY)
	$(BIN)/pip install --quiet --constraint constraints.txt matplotlib torch
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.search
	OMP_NUM_THREADS=1 $(BIN)/python -m benchmarks.search.retuning
	$(BIN)/python -m benchmarks.device_time
	$(BIN)/python -m benchmarks.answers 1080
	$(BIN)/python -m benchmarks.mocker

setup: $(READY)

$(RUNNABLE): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "tuner needs Python 3.10 or later: set PYTHON=")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt uv
	$(INSTALL) --editable .
	touch $@

$(READY): $(RUNNABLE)
	$(INSTALL) --editable '.[dev]'
	touch $@

# Pins every dependency afresh.
constraints:
	$(BIN)/uv pip compile --quiet pyproject.toml --extra dev --universal --python-version 3.10 \
		--upgrade --no-header --no-annotate --output-file constraints.txt
