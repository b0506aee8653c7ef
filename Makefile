PYTHON ?= python3
VENV ?= .venv
# Another build than the latest, for an older driver: TORCH=torch==2.11.0
TORCH ?= torch
# On Linux, PyPI's torch brings gigabytes of CUDA. So without an NVIDIA driver, torch comes from
# PyTorch's index of CPU builds. TORCH_INDEX names another index, and TORCH_INDEX= is PyPI.
ifeq ($(shell uname)$(shell command -v nvidia-smi),Linux)
TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
endif
WORKERS ?= 2
BIN := $(VENV)/bin
# Compiling every installed module would take minutes. Python compiles and keeps those that are used.
INSTALL := $(BIN)/pip install --quiet --no-compile '$(TORCH)'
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
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 14))' || \
	{ echo 'This needs Python 3.14 or later: name one, as in PYTHON=python3.14' >&2; exit 1; }
	@echo 'Setting up $(VENV), which takes a few minutes.' >&2
	$(PYTHON) -m venv $(VENV)
ifneq ($(TORCH_INDEX),)
	@$(INSTALL) --no-deps --retries 1 --timeout 15 --index-url $(TORCH_INDEX) || \
	echo 'No torch from $(TORCH_INDEX), so taking the one on PyPI, with its CUDA.' >&2
endif
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.core
	$(INSTALL) --editable '.[dev]'
	touch $@

# llama.cpp is only a fair peer when it is built for this processor.
$(VENV)/.bench: $(VENV)/.core
	CMAKE_ARGS=-DGGML_NATIVE=ON $(INSTALL) --editable '.[bench]'
	touch $@
