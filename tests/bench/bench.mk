# `make bench` runs tensortally beside PyTorch. ROWS='speed/fashion budget' picks the rows whose
# names contain those words, and ROWS=--help lists them. `make fixtures` writes the PyTorch fixtures
# again. Both install PyTorch into the build folder unless PEER_PYTHON names a Python that has it.

PEER        := $(abspath $(BUILD))/peer
PEER_PYTHON ?= $(PEER)/bin/python
PEER_NEEDED := $(filter $(PEER)/bin/python,$(PEER_PYTHON))

$(PEER)/bin/python:
	@command -v micromamba >/dev/null || \
	    { echo 'Install micromamba, or set PEER_PYTHON to a Python with PyTorch.' >&2; exit 1; }
	micromamba create --quiet --yes --prefix $(PEER) --channel conda-forge \
	    python=3.13 pytorch-cpu safetensors numpy

.PHONY: bench fixtures
bench: $(BUILD)/tensortally $(PEER_NEEDED)
	@$(PEER_PYTHON) -B tests/bench/bench.py --tensortally $< --folder $(BUILD)/bench $(ROWS)

fixtures: $(PEER_NEEDED)
	$(PEER_PYTHON) -B tests/bench/make_fixture.py $(wildcard tests/ops/fixtures/*.net)
