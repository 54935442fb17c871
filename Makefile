PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --constraint constraints.txt
# Stamps: Offbeat alone, and Offbeat with every extra and the developer's tools.
INSTALLED_CORE := .venv/.installed-core
INSTALLED := .venv/.installed
# The index to take PyTorch from, such as that of its CPU-only builds. By default, pip's own.
TORCH_INDEX ?=

.PHONY: demo test test-slow setup lint benchmark gpu

demo: $(INSTALLED_CORE)
	$(BIN)/python pipelines/swdg.py --config-name quickstart

test: $(INSTALLED)
	$(BIN)/python -m pytest -m "not slow"

test-slow: $(INSTALLED)
	$(BIN)/python -m pytest -m slow

setup: $(INSTALLED)

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: $(INSTALLED)
	$(BIN)/python benchmarks/swdg_update.py
	$(BIN)/python benchmarks/swdg_scaling.py
	$(BIN)/python benchmarks/neubay_steps.py
	$(BIN)/python benchmarks/own_algorithm.py
	$(BIN)/python benchmarks/overhead.py swdg halfcheetah_medium
	$(BIN)/python benchmarks/waits.py

# The CUDA tests, the benchmarks, then hopper-medium for GPU_SECONDS. DATA is a local file, if any.
GPU_SECONDS ?= 300
gpu: $(INSTALLED)
	$(BIN)/python -m pytest -m cuda
	$(BIN)/python benchmarks/swdg_update.py --device cuda
	$(BIN)/python benchmarks/neubay_steps.py --device cuda
	timeout $(GPU_SECONDS) $(BIN)/python pipelines/swdg.py --config-name hopper_medium \
		device=cuda $(if $(DATA),"data.path='$(DATA)'") || [ $$? -eq 124 ]

$(INSTALLED_CORE): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(if $(TORCH_INDEX),$(INSTALL) --index-url "$(TORCH_INDEX)" --no-deps torch)
	$(INSTALL) --editable .
	touch $@

$(INSTALLED): $(INSTALLED_CORE)
	$(INSTALL) --editable ".[adroit,dev,minari,onnx,optuna,tensorboard,video]"
	touch $@
