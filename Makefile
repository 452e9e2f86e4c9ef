PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
DEMO := build/demo

# CUDA 13 needs driver 580 and compute capability 7.5. CUDA 12 serves the rest. No driver: empty.
CUDA_EXTRA ?= $(shell nvidia-smi --query-gpu=driver_version,compute_cap --format=csv,noheader \
	2>/dev/null | awk -F', ' '/^[0-9]/ { seen = 1; if ($$1 + 0 < 580 || $$2 + 0 < 7.5) old = 1 } \
	END { if (seen) print old ? "cuda12" : "cuda13" }')
# The tests need CuPy with no GPU too. The stand-in works from CuPy 14.3, and NVRTC is pinned like
# the checkers, since a new one may spill registers.
TEST_CUDA := $(or $(CUDA_EXTRA),cuda13)
TEST_PINS_cuda12 := "cupy-cuda12x==14.3.*" "cuda-toolkit==12.9.1"
TEST_PINS_cuda13 := "cupy-cuda13x==14.3.*" "cuda-toolkit==13.5.1"
PYTEST := $(BIN)/python -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal
STAND_IN := STAND_IN_GPUS=2 PYTHONPATH=$(CURDIR)/tests/stand_in/site
STAND_IN_TESTS ?= tests/stand_in tests/through_cupy tests/backends/cuda/test_device.py \
	tests/backends/cuda/test_transfer.py
CUDA_SOURCES = $(shell find gpu_rf tests -name '*.cu' -o -name '*.cuh' -o -name '*.cpp' \
	-o -name '*.h' -o -name '*.hpp')

.PHONY: demo test test-stand-in lint format gpu-check

demo: $(VENV)/.installed-demo$(CUDA_EXTRA)
	$(BIN)/python examples/demo_data.py $(DEMO)
	$(BIN)/gpu-rf train $(DEMO)/train.csv --target diagnosis --ignore id --random-state 0 \
		--out $(DEMO)/model.npz
	$(BIN)/gpu-rf evaluate $(DEMO)/model.npz $(DEMO)/test.csv
	$(BIN)/gpu-rf predict $(DEMO)/model.npz $(DEMO)/test.csv --keep id --proba \
		--out $(DEMO)/predictions.csv
	head -n 5 $(DEMO)/predictions.csv

test: lint
	$(PYTEST) -m "not stand_in" $(if $(CUDA_EXTRA),--require-gpu)
	$(MAKE) test-stand-in

test-stand-in: $(VENV)/.installed-dev$(TEST_CUDA)
	$(STAND_IN) $(PYTEST) -m "gpu or stand_in" --require-gpu $(STAND_IN_TESTS)

lint: $(VENV)/.installed-dev$(TEST_CUDA)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo --no-cache
	$(BIN)/clang-format --dry-run --Werror $(CUDA_SOURCES)

format: $(VENV)/.installed-dev$(TEST_CUDA)
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CUDA_SOURCES)

# For a GPU machine with no network: it installs nothing. ARGS="--data-dir DIR" finds real data.
gpu-check:
	$(PYTHON) -m benchmarks.gpu_check $(ARGS)

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed-demo$(CUDA_EXTRA): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[cli$(CUDA_EXTRA:%=,%)]"
	touch $@

$(VENV)/.installed-dev$(TEST_CUDA): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable ".[dev,$(TEST_CUDA)]" $(TEST_PINS_$(TEST_CUDA))
	touch $@
