$(BUILD)/layers: $(BUILD)/objects/tests/bench/layers.o $(BUILD)/internal.a
	@$(LINK) $^ $(LIBRARIES) -o $@
