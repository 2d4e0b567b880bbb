# `make bench-placer PROBLEMS='a.csv b.csv'` prints how near the placer comes to the lower bound.

$(BUILD)/placer_bench: $(BUILD)/objects/tests/plan/placer_bench.o $(BUILD)/internal.a
	@$(LINK) $^ $(LIBRARIES) -o $@

.PHONY: bench-placer
bench-placer: $(BUILD)/placer_bench
	$< $(PROBLEMS)
