PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready

.PHONY: demo test check bench bench-gpu

demo: $(READY)
	$(BIN)/sparsetext demo

test: $(READY)
	$(BIN)/pytest -q -rs

check: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(READY)
	$(BIN)/python -m benchmarks.cpu

bench-gpu:
	PYTHONPATH=src $(PYTHON) -m pytest -q -rs tests/ops
	PYTHONPATH=src $(PYTHON) -m benchmarks.gpu

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt torch
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@
