# `make check-python` tests the package as pip installs it, with the system's NumPy. `make test-torch`
# tests what needs PyTorch, with PEERS_PYTHON or else an environment that it makes from conda-forge.

SYSTEM_PYTHON ?= /usr/bin/python3
PYTHON_VENV   := $(abspath $(BUILD))/venv
UNITTEST      := -B -m unittest discover --pattern '*_test.py' --start-directory

PEERS          := $(abspath $(BUILD))/peers
PEERS_PYTHON   ?= $(PEERS)/bin/python
PEERS_PACKAGES := python=3.13 pytorch-cpu=2.10 torchvision=0.25 onnx=1 onnxruntime=1 \
                  lightning=2 transformers=5 accelerate=1 \
                  libopenvino libopenvino-intel-cpu-plugin libopenvino-onnx-frontend \
                  onnxscript=0 timm=1 safetensors=0 scikit-learn=1 ruff=0 mypy=1

.PHONY: check-python test-torch bench-python bench-budget peers
check-all: check-python

check-python: python
	@rm -rf $(PYTHON_VENV) $(BUILD)/setuptools $(BUILD)/wheel
	@$(SYSTEM_PYTHON) -m venv --system-site-packages --without-pip $(PYTHON_VENV)
	@export MAKEFLAGS= TENSORTALLY_BUILD=$(BUILD) && pip="$(PYTHON_VENV)/bin/python -m pip --quiet" && \
	    $$pip wheel --no-build-isolation --no-index --no-deps --wheel-dir $(BUILD)/wheel . && \
	    $$pip install --no-index --ignore-installed --no-deps $(BUILD)/wheel/*.whl
	TENSORTALLY=$(PYTHON_VENV)/bin/tensortally $(PYTHON_VENV)/bin/python $(UNITTEST) tests/python

# Whatever uses PEERS_PYTHON depends on this.
peers: $(if $(filter $(PEERS)/%,$(PEERS_PYTHON)),$(PEERS)/made)

$(PEERS)/made: tests/python/python.mk
	@rm -rf $(PEERS)
	micromamba create --quiet --yes --prefix $(PEERS) --override-channels --channel conda-forge \
	    $(PEERS_PACKAGES)
	@touch $@

WITH_PEERS = TENSORTALLY=$(abspath $(BUILD))/tensortally PYTHONPATH=$(abspath $(BUILD))/python \
             $(PEERS_PYTHON)

test-torch: python peers
	$(WITH_PEERS) $(UNITTEST) tests/python/torch

bench-python: python peers
	@$(WITH_PEERS) tests/python/bench.py
	@$(WITH_PEERS) tests/python/torch/bench_budget.py

# ROWS chooses among them, as in ROWS="--models vit gpt --rows plain half".
bench-budget: python peers
	@$(WITH_PEERS) tests/python/torch/bench_budget.py $(ROWS)
