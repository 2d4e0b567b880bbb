# `make fuzz` runs libFuzzer with the sanitizers on every parser, `make fuzz-net` on one. A corpus
# grows from tests/fuzz/seeds/NAME and is kept, so that short runs add up. A crash is left in
# $(BUILD)/fuzz/findings; pass it to $(BUILD)/fuzz/fuzzers/NAME to see it again.

FUZZ_SECONDS ?= 600
FUZZ_NAMES   := $(patsubst tests/fuzz/%_fuzz.c,%,$(wildcard tests/fuzz/*_fuzz.c))
FUZZ_BUILD   := $(BUILD)/fuzz
FUZZ_FLAGS   := -fsanitize=fuzzer-no-link,address,undefined -fno-sanitize-recover=all

.PHONY: fuzz fuzzers $(FUZZ_NAMES:%=fuzz-%)
fuzz: $(FUZZ_NAMES:%=fuzz-%)

fuzzers:
	@$(INSTALL_PACKAGES) build fuzz
	@$(MAKE) --no-print-directory BUILD=$(FUZZ_BUILD) CC=clang CFLAGS='-O1 -g' VECTOR_FLAGS=-O0 \
	    EXTRA_FLAGS='$(FUZZ_FLAGS)' $(FUZZ_NAMES:%=$(FUZZ_BUILD)/fuzzers/%)

$(FUZZ_NAMES:%=fuzz-%): fuzz-%: fuzzers
	@mkdir -p $(FUZZ_BUILD)/corpus/$* $(FUZZ_BUILD)/findings
	$(FUZZ_BUILD)/fuzzers/$* -max_total_time=$(FUZZ_SECONDS) -timeout=25 -verbosity=0 \
	    -print_final_stats=1 -artifact_prefix=$(FUZZ_BUILD)/findings/$*- \
	    $(FUZZ_BUILD)/corpus/$* tests/fuzz/seeds/$*

$(BUILD)/fuzzers/%: $(BUILD)/objects/tests/fuzz/%_fuzz.o $(BUILD)/internal.a
	@mkdir -p $(@D)
	@$(LINK) -fsanitize=fuzzer $^ $(LIBRARIES) -o $@
