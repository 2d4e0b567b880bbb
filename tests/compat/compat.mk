# Each release's program is built against the header of that release and today's shared library.
# `make compat-files` writes the files of a new release, once it has a model.net, a program.c,
# a store.sh and a commands.sh.

RELEASES := $(patsubst tests/compat/%/program.c,%,$(wildcard tests/compat/*/program.c))

check-compat/compat: $(BUILD)/tensortally $(RELEASES:%=$(BUILD)/compat/%)

$(BUILD)/compat/%: tests/compat/%/program.c $(BUILD)/libtensortally.so
	@mkdir -p $(@D)
	@$(LINK) $< -L$(BUILD) -ltensortally '-Wl,-rpath,$$ORIGIN/..' -o $@

.PHONY: compat-files
RELEASE ?= $(VERSION)
compat-files: all
	cp runtime/tensortally.h tests/compat/$(RELEASE)/
	@$(MAKE) --no-print-directory $(BUILD)/compat/$(RELEASE)
	cd tests/compat/$(RELEASE) && built=$(abspath $(BUILD)) && \
	$$built/compat/$(RELEASE) model.net checkpoint.safetensors trace.jsonl >started.txt && \
	$$built/compat/$(RELEASE) model.net checkpoint.safetensors >resumed.txt && \
	$$built/tensortally trace summary --json trace.jsonl | \
	    jq '{tensor_peak_bytes, allocations, frees, live_at_end_bytes}' >summary.json && \
	nm --dynamic --defined-only --format=just-symbols $$built/libtensortally.so >symbols.txt && \
	export TENSORTALLY=$$built/tensortally && ./store.sh && rm -rf $$built/compat/files && \
	../record.sh . $$built/compat/files | jq -c -L.. 'include "compare"; stored' >commands.jsonl
