# `make bench` runs tensortally beside PyTorch, ONNX Runtime and OpenVINO.
# PAIRS=1 takes one pair of runs instead of three. ROWS='speed/fashion budget' picks the
# rows whose names contain those words, and ROWS=--help lists them. BASELINE=path/to/tensortally times
# another build beside this one. `make fixtures` writes the PyTorch fixtures again. Both install the
# peers into the build folder unless PEER_PYTHON names a Python that has them.

BENCH_PYTHON = $(or $(PEER_PYTHON),$(PEERS_PYTHON)) -B
BENCH_PEERS := $(if $(PEER_PYTHON),,peers)

$(BUILD)/infer $(BUILD)/layers: $(BUILD)/%: $(BUILD)/objects/tests/bench/%.o $(BUILD)/internal.a
	@$(LINK) $^ $(LIBRARIES) -o $@

$(BUILD)/shares: $(BUILD)/objects/tests/bench/shares.o $(call objects,$(COMMAND_SOURCES)) $(LIBRARY_OBJECTS)
	@$(LINK) $^ -Wl,--wrap=processor_run,--wrap=sweep_run,--wrap=machine_nanoseconds $(LIBRARIES) -o $@

.PHONY: bench fixtures
bench: $(BUILD)/tensortally $(BUILD)/infer $(BUILD)/shares python $(BENCH_PEERS)
	@PYTHONPATH=$(abspath $(BUILD))/python $(BENCH_PYTHON) tests/bench/bench.py --tensortally $< --folder $(BUILD)/bench \
	    $(if $(BASELINE),--baseline $(BASELINE)) $(if $(PAIRS),--pairs $(PAIRS)) $(ROWS)

fixtures: $(BENCH_PEERS)
	$(BENCH_PYTHON) tests/bench/make_fixture.py $(wildcard tests/ops/fixtures/*.net)
