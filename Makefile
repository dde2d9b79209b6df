PYTHON ?= python3
VENV ?= .venv
CONSTRAINTS ?= constraints.txt
DEVICE ?= cpu

BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --constraint $(CONSTRAINTS)
BENCH := $(BIN)/python -m pytest benchmarks --device $(DEVICE)
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 4

.PHONY: demo test test-quick test-emulated lint bench bench-own-models bench-quick bench-dgl bench-peers clean

demo: $(VENV)/.graphuq
	$(BIN)/graphuq demo

test: $(VENV)/.dev
	$(PYTEST)
	GRAPHUQ_EMULATE=1 $(PYTEST) tests/emulated -m quick

test-quick: $(VENV)/.dev
	$(PYTEST) -m "not slow"

# The CUDA path without a GPU: see docs/emulation.md.
test-emulated: $(VENV)/.dev
	GRAPHUQ_EMULATE=1 $(PYTEST) --dist worksteal tests/emulated tests/kernels

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.dev
	rm -f results/$(DEVICE).json
	$(BENCH) --results results/$(DEVICE).json

bench-own-models: $(VENV)/.dev
	rm -f results/cpu-own-models.json
	$(BENCH) --suite own-models --seconds 1 --results results/cpu-own-models.json

bench-quick: $(VENV)/.dev
	rm -f results/$(DEVICE)-quick.json
	$(BENCH) --suite quick --results results/$(DEVICE)-quick.json

# An optional peer, in seconds. Its one missing dependency, torchdata, serves a loader that we never import.
bench-dgl: $(VENV)/.dev
	$(INSTALL) --no-deps dgl==2.1.0

# All optional peers. The other two compile against the installed torch, for about 35 minutes on one core.
bench-peers: bench-dgl
	$(INSTALL) setuptools wheel
	$(INSTALL) --no-build-isolation torch-scatter torch-sparse

clean:
	rm -rf build dist *.egg-info kernels/graphuq_kernels/cpu/*.so $(VENV)/.graphuq $(VENV)/.dev

# torch goes in alone and first, so that nothing else picks its version.
$(VENV)/.torch: $(CONSTRAINTS)
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) torch
	touch $@

$(VENV)/.graphuq: $(VENV)/.torch pyproject.toml setup.py CMakeLists.txt $(wildcard csrc/*)
	$(INSTALL) --editable .
	touch $@

$(VENV)/.dev: $(VENV)/.torch pyproject.toml setup.py CMakeLists.txt $(wildcard csrc/*)
	$(INSTALL) --editable '.[dev]'
	touch $@ $(VENV)/.graphuq
