PYTHON ?= python3
VENV ?= .venv
# Another build than the latest, for an older driver: TORCH=torch==2.11.0
TORCH ?= torch
WORKERS ?= 2
BIN := $(VENV)/bin

.PHONY: run test lint bench

run: $(VENV)/.core
	$(BIN)/torchrun scripts/generate.py --model-parallel 2 $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.peers $(ARGS)

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet $(TORCH) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(BIN)/pip install --quiet $(TORCH) --editable '.[dev]'
	touch $@

# llama.cpp is only a fair peer when it is built for this processor.
$(VENV)/.bench: $(VENV)/.core
	CMAKE_ARGS=-DGGML_NATIVE=ON $(BIN)/pip install --quiet $(TORCH) --editable '.[bench]'
	touch $@
