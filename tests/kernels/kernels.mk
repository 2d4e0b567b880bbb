# Vector kernels are written once, so each width can be tested on a machine that lacks it.
KERNEL_SUITES := $(addprefix kernels/,convolution dense fused update) \
                 $(addprefix ops/,bag batchnorm random values windows)

# `make check-wide`: the portable kernels, compiled with AVX-512's 16 lanes and register blocks.
WIDE_OBJECTS := $(VECTOR_SOURCES:%.c=$(BUILD)/wide/%.o)
WIDE_RUNS    := $(addprefix check-wide-,$(KERNEL_SUITES))

$(BUILD)/wide/%.o: %.c | $(BUILD)/packages-found
	@mkdir -p $(@D)
	$(COMPILE) $(VECTOR_FLAGS) -O1 -g1 -Wno-psabi -DEMULATE_16_LANES -DINSTRUCTION_SET=portable -c $< -o $@

$(BUILD)/wide/%_test: $(BUILD)/objects/tests/%_test.o $(WIDE_OBJECTS) $(BUILD)/support.a $(BUILD)/internal.a
	@mkdir -p $(@D)
	@$(LINK) $^ $(LIBRARIES) $(shell $(PKG_CONFIG) --libs cmocka) -o $@

.PHONY: check-wide check-neon check-cross $(WIDE_RUNS)
check: check-wide
check-wide: $(WIDE_RUNS)
$(WIDE_RUNS): check-wide-%: $(BUILD)/wide/%_test
	$<

-include $(WIDE_OBJECTS:.o=.d)

# `make check-neon`: cross-compiled, and run under qemu-user. Debian installs no arm64 libraries
# beside the compiler, so the headers in cross/ stand in for cmocka and OpenBLAS.
check-neon:
	@$(INSTALL_PACKAGES) build cross
	@$(MAKE) $(IN_PARALLEL) --silent BUILD=$(BUILD)/neon CC=aarch64-linux-gnu-gcc AR=aarch64-linux-gnu-ar \
	    CFLAGS='-O2 -ffunction-sections' INCLUDES='-I. -Iruntime -Itests/kernels/cross -idirafter /usr/include' \
	    check-cross

CROSS_SOURCES := $(filter kernels/% runtime/base/% runtime/graph/% runtime/ops/%,$(LIBRARY_SOURCES)) \
                 $(addprefix tests/support/,test.c layer.c layer_check.c)
CROSS_RUNS    := $(addprefix check-cross-,kernels/processor $(KERNEL_SUITES))

$(BUILD)/cross.a: $(call objects,$(CROSS_SOURCES)) $(filter $(BUILD)/objects/kernels/vector/%,$(LIBRARY_OBJECTS))
	@rm -f $@
	@$(AR) rcs $@ $^

$(BUILD)/cross/%_test: $(BUILD)/objects/tests/%_test.o $(BUILD)/cross.a
	@mkdir -p $(@D)
	@$(LINK) -static -Wl,--gc-sections $^ -lm -pthread -o $@

.PHONY: $(CROSS_RUNS)
check-cross: $(CROSS_RUNS)
$(CROSS_RUNS): check-cross-%: $(BUILD)/cross/%_test
	qemu-aarch64 $<
