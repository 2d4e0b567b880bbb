# `make bench` runs tensortally beside PyTorch and ONNX Runtime. ROWS='speed/fashion budget' picks the
# rows whose names contain those words, and ROWS=--help lists them. BASELINE=path/to/tensortally times
# another build beside this one. `make fixtures` writes the PyTorch fixtures again. Both install the
# peers into the build folder unless PEER_PYTHON names a Python that has them.

BENCH_PYTHON = $(or $(PEER_PYTHON),$(PEERS_PYTHON)) -B
BENCH_PEERS := $(if $(PEER_PYTHON),,peers)

$(BUILD)/infer $(BUILD)/layers: $(BUILD)/%: $(BUILD)/objects/tests/bench/%.o $(BUILD)/internal.a
	@$(LINK) $^ $(LIBRARIES) -o $@

.PHONY: bench fixtures
bench: $(BUILD)/tensortally $(BUILD)/infer $(BENCH_PEERS)
	@$(BENCH_PYTHON) tests/bench/bench.py --tensortally $< --folder $(BUILD)/bench \
	    $(if $(BASELINE),--baseline $(BASELINE)) $(ROWS)

fixtures: $(BENCH_PEERS)
	$(BENCH_PYTHON) tests/bench/make_fixture.py $(wildcard tests/ops/fixtures/*.net)
