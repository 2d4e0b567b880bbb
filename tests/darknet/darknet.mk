# Checks against Debian's libdarknet. The ordinary tests need only the fixtures that it made.
#   make darknet-sweep      every .cfg in the package; MODELS='yolov2 tiny' picks some
#   make darknet-fixtures   remakes the fixtures

DARKNET_LIBRARY ?= /usr/lib/darknet
DARKNET_MODELS  ?= /usr/share/darknet/cfg

$(BUILD)/darknet-reference: tests/darknet/reference.c tests/darknet/case.h
	@mkdir -p $(@D)
	@test -e $(DARKNET_LIBRARY) || $(INSTALL_PACKAGES) darknet
	$(CC) $(LANGUAGE) -I. -Iruntime -isystem $(DARKNET_LIBRARY)/include -O2 $< \
	    -L$(DARKNET_LIBRARY) -Wl,-rpath,$(DARKNET_LIBRARY) -ldarknet -lm -o $@

bench: $(BUILD)/darknet-reference
bench: export DARKNET_MODELS := $(DARKNET_MODELS)

tidy-tests/darknet/reference.c: TIDY_FLAGS = -isystem $(DARKNET_LIBRARY)/include

.PHONY: darknet-sweep darknet-fixtures
darknet-sweep: $(BUILD)/tensortally $(BUILD)/darknet-reference $(BUILD)/tests/darknet/agreement_test
	tests/darknet/sweep.sh $(BUILD) $(DARKNET_MODELS) $(MODELS)

darknet-fixtures: $(BUILD)/darknet-reference
	for model in tests/darknet/fixtures/*.cfg; do \
	    case $$model in */forward-*) mode=forward;; *) mode=train;; esac; \
	    $< $$mode $${model%.cfg} >/dev/null 2>&1 || exit 1; \
	done
