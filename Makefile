PYTHON ?= python3
BIN := .venv/bin
PIP := $(BIN)/pip install --quiet --disable-pip-version-check --constraint constraints.txt
INSTALLED := .venv/.installed
READY := .venv/.ready
VLLM := .venv-vllm

.PHONY: demo test test-all check bench bench-serving bench-studies bench-gpu test-gpu vllm

demo: $(INSTALLED)
	$(BIN)/sparsetext demo

# Each worker has a core, on which the other's idle OpenMP threads must not spin. Child processes share bytecode.
PYTEST := OMP_NUM_THREADS=1 OMP_WAIT_POLICY=passive PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -q -rfEs --numprocesses 2 --dist worksteal

test: $(READY)
	$(PYTEST) -m 'not slow'

test-all: test
	$(PYTEST) -m slow

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.cpu

bench-serving: $(READY)
	$(BIN)/python -m benchmarks.serving

bench-studies: $(READY)
	$(BIN)/python -m benchmarks.studies
	$(BIN)/python -m benchmarks.rating raters

bench-gpu:
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu

test-gpu:
	PYTHONPATH=src $(PYTHON) -m pytest -q -rs tests/ops

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP) torch
	$(PIP) --editable .
	touch $@

# The extras and the development tools, which the demo does without.
$(READY): $(INSTALLED)
	$(PIP) --editable '.[dev]'
	touch $@

# vLLM pins other versions than ours, so it gets an environment that is laid over .venv.
vllm: $(VLLM)/.ready

$(VLLM)/.ready: $(READY) tests/vllm_plugin/requirements.txt
	$(PYTHON) -m venv --clear --without-pip $(VLLM)
	echo "import site; site.addsitedir('$$(echo $(CURDIR)/.venv/lib/*/site-packages)')" > $$(echo $(VLLM)/lib/*/site-packages)/ours.pth
	$(VLLM)/bin/python -m pip install --quiet --no-warn-conflicts --constraint constraints.txt -r tests/vllm_plugin/requirements.txt
	for version in 0.31.0 0.35.0; do \
	  $(BIN)/pip install --quiet --no-deps --no-compile --target $(VLLM)/$$version vllm==$$version || exit 1; \
	done
	touch $@
