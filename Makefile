# `make` builds the command and both libraries and installs nothing. Other targets live beside
# what they build, in the *.mk files included at the end.

BUILD  ?= build
CFLAGS ?= -O2 -g

VERSION  := $(shell sed -n 's/^\#define TLY_VERSION "\(.*\)"/\1/p' runtime/tensortally.h)
SONAME   := libtensortally.so.$(firstword $(subst ., ,$(VERSION)))
PACKAGES := openblas jansson zlib libexif libjpeg libpng yajl libutf8proc
# stb_image is compiled from its header, and libtiff is loaded when the first TIFF is met.
HEADERS  := stb libtiff-4

# Set by the sanitizer and CI builds, for compiling and linking alike.
EXTRA_FLAGS ?=
PKG_CONFIG  ?= pkg-config
OBJCOPY     ?= objcopy
NM          ?= nm

# For the targets that install packages first and then build with them, on every core.
INSTALL_PACKAGES := runtime/packaging/install-packages
IN_PARALLEL       = --no-print-directory $(if $(filter -j%,$(MAKEFLAGS)),,-j$(shell nproc))

# Expanded late, so that `make demo` can install the packages first.
INCLUDES  = -I. -Iruntime $(patsubst -I%,-isystem %,$(shell $(PKG_CONFIG) --cflags $(PACKAGES) $(HEADERS)))
LIBRARIES = $(shell $(PKG_CONFIG) --libs $(PACKAGES)) -lcsv -lprotobuf-nanopb -lm -pthread
LANGUAGE := -std=c11 -D_GNU_SOURCE -Wall -Wextra -Wconversion
COMPILE   = $(CC) $(LANGUAGE) $(INCLUDES) -fPIC -fvisibility=hidden -MMD -MP $(CPPFLAGS) $(CFLAGS) \
            $(EXTRA_FLAGS)
LINK      = $(CC) $(CFLAGS) $(EXTRA_FLAGS) $(LDFLAGS)

# Each file in kernels/vector is compiled once per instruction set.
MACHINE      := $(firstword $(subst -, ,$(shell $(CC) -dumpmachine 2>/dev/null)))
SETS_x86_64  := avx2 avx512
SETS_aarch64 := neon
SETS         := portable $(SETS_$(MACHINE))
FLAGS_avx2   := -mavx2 -mfma
FLAGS_avx512 := -mavx512f -mavx512bw -mavx512dq -mavx512vl -mfma
VECTOR_FLAGS := -O3 -ffp-contract=fast -fno-math-errno -fno-trapping-math

sources          = $(sort $(shell find $(1) -name '*.c'))
objects          = $(patsubst %.c,$(BUILD)/objects/%.o,$(1))
VECTOR_SOURCES  := $(call sources,kernels/vector)
COMMAND_SOURCES := $(call sources,runtime/cli)
LIBRARY_SOURCES := $(filter-out $(VECTOR_SOURCES) $(COMMAND_SOURCES) runtime/mpi/%,$(call sources,kernels trace runtime))
LIBRARY_OBJECTS := $(call objects,$(LIBRARY_SOURCES)) \
                   $(foreach set,$(SETS),$(VECTOR_SOURCES:%.c=$(BUILD)/objects/%.$(set).o))

.PHONY: all clean
.SECONDARY:
.DELETE_ON_ERROR:

all: $(BUILD)/tensortally $(BUILD)/libtensortally.a $(BUILD)/libtensortally.so

$(BUILD)/packages-found:
	@$(PKG_CONFIG) --print-errors --exists $(PACKAGES) $(HEADERS) || \
	    { echo "Libraries are missing. On Debian, run: $(INSTALL_PACKAGES) build" >&2; exit 1; }
	@mkdir -p $(@D) && touch $@

$(BUILD)/objects/%.o: %.c | $(BUILD)/packages-found
	@mkdir -p $(@D)
	$(COMPILE) -c $< -o $@

define vector_rule
$(BUILD)/objects/%.$(1).o: %.c | $(BUILD)/packages-found
	@mkdir -p $$(@D)
	$$(COMPILE) $$(VECTOR_FLAGS) $$(FLAGS_$(1)) -DINSTRUCTION_SET=$(1) -c $$< -o $$@
endef
$(foreach set,$(SETS),$(eval $(call vector_rule,$(set))))

# Every internal name stays visible here, for the command and the tests.
$(BUILD)/internal.a: $(LIBRARY_OBJECTS)
	@rm -f $@
	@$(AR) rcs $@ $^

# The libraries hold what the public functions reach; the rest of internal.a is the command's.
PUBLIC_PART = $$($(NM) --defined-only $< | sed -n 's/.* T tly_/-utly_/p') $<

# One object with only the tly_ names left global, so that ours cannot clash with a program's.
$(BUILD)/libtensortally.a: $(BUILD)/internal.a
	@$(CC) -r -nostdlib $(PUBLIC_PART) -o $(BUILD)/objects/tensortally.o
	$(OBJCOPY) --localize-hidden $(BUILD)/objects/tensortally.o
	@rm -f $@
	$(AR) rcs $@ $(BUILD)/objects/tensortally.o

$(BUILD)/libtensortally.so: $(BUILD)/internal.a
	@$(LINK) -shared -Wl,-soname,$(SONAME),--exclude-libs,libprotobuf-nanopb.a \
	    $(PUBLIC_PART) -Wl,--as-needed $(LIBRARIES) -o $@.$(VERSION)
	ln -sf libtensortally.so.$(VERSION) $(BUILD)/$(SONAME)
	ln -sf $(SONAME) $@

# In this order each instruction set's code lies together, so the unused sets never become resident.
$(BUILD)/tensortally: $(call objects,$(COMMAND_SOURCES)) $(LIBRARY_OBJECTS)
	@$(LINK) $^ $(LIBRARIES) -o $@

clean:
	rm -rf $(BUILD)

include $(sort $(wildcard runtime/*/*.mk trace/*/*.mk demos/*.mk tests/*.mk)) $(sort $(wildcard tests/*/*.mk))
-include $(shell find $(BUILD)/objects -name '*.d' 2>/dev/null)
