# The last release's program is built against the header of that release and today's shared library.
# `make compat-files` records a new release, once its folder has the only program.c: see
# docs/development.md.

LAST_RELEASE := $(dir $(wildcard tests/compat/*/program.c))

check-compat/compat: $(BUILD)/tensortally $(BUILD)/compat/program

$(BUILD)/compat/program: $(LAST_RELEASE)program.c $(BUILD)/libtensortally.so
	@mkdir -p $(@D)
	@$(LINK) $< -L$(BUILD) -ltensortally '-Wl,-rpath,$$ORIGIN/..' -o $@

.PHONY: compat-files
compat-files: all
	cp runtime/tensortally.h $(LAST_RELEASE)
	@$(MAKE) --no-print-directory $(BUILD)/compat/program
	tests/compat/release.sh $(LAST_RELEASE) $(BUILD)
