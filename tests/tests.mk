# Each tests/**/NAME_test.c is one cmocka program. `make check` runs them all from the top folder,
# `make check-plan/placer` just one.

TEST_SOURCES := $(filter %_test.c,$(call sources,tests))
TEST_RUNS    := $(TEST_SOURCES:tests/%_test.c=check-%)

$(BUILD)/support.a: $(call objects,$(call sources,tests/support))
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/tests/%_test: $(BUILD)/objects/tests/%_test.o $(BUILD)/support.a $(BUILD)/internal.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(TEST_LINK_FLAGS) $(LIBRARIES) $(shell $(PKG_CONFIG) --libs cmocka) -o $@

.PHONY: check $(TEST_RUNS)
check: $(TEST_RUNS)

$(TEST_RUNS): check-%: $(BUILD)/tests/%_test
	TENSORTALLY=$(abspath $(BUILD)/tensortally) $<

$(filter check-cli/%,$(TEST_RUNS)): $(BUILD)/tensortally
