# Each tests/**/NAME_test.c is one cmocka program. `make check` runs them all from the top folder,
# `make check-plan/placer` just one. `make test` installs what is missing, and adds the tests that
# need a browser or an installed copy.

TEST_SOURCES := $(filter %_test.c,$(call sources,tests))
TEST_RUNS    := $(TEST_SOURCES:tests/%_test.c=check-%)

$(BUILD)/support.a: $(call objects,$(call sources,tests/support))
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/tests/%_test: $(BUILD)/objects/tests/%_test.o $(BUILD)/support.a $(BUILD)/internal.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(TEST_LINK_FLAGS) $(LIBRARIES) $(shell $(PKG_CONFIG) --libs cmocka) -o $@

.PHONY: test check check-all $(TEST_RUNS)
test:
	@$(INSTALL_PACKAGES) build test
	@$(MAKE) $(IN_PARALLEL) --silent --keep-going --output-sync=target check-all
	@echo "All tests passed."

check-all: all check
check: $(TEST_RUNS)

$(TEST_RUNS): check-%: $(BUILD)/tests/%_test
	TENSORTALLY=$(abspath $(BUILD)/tensortally) $<

$(filter check-cli/%,$(TEST_RUNS)): $(BUILD)/tensortally
