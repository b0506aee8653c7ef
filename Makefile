PYTHON ?= python3
VENV ?= .venv
# Another build than the latest, for an older driver: TORCH=torch==2.11.0
TORCH ?= torch
WORKERS ?= 2
BIN := $(VENV)/bin
# Compiling every installed module would take minutes. Python compiles and keeps those that are used.
INSTALL := $(BIN)/pip install --quiet --no-compile $(TORCH)
unexport PYTHONDONTWRITEBYTECODE

.PHONY: run test lint bench

run: $(VENV)/.core
	$(BIN)/torchrun scripts/generate.py --model-parallel 2 $(ARGS)

test: $(VENV)/.dev
	$(BIN)/python -m pytest --numprocesses $(WORKERS) --dist loadfile --no-loadscope-reorder $(ARGS)

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.bench
	$(BIN)/python -m benchmarks.peers $(ARGS)

$(VENV)/.core: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) --editable '.[dev]'
	touch $@

# llama.cpp is only a fair peer when it is built for this processor.
$(VENV)/.bench: $(VENV)/.core
	CMAKE_ARGS=-DGGML_NATIVE=ON $(INSTALL) --editable '.[bench]'
	touch $@
