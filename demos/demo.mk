# `make demo` installs what is missing, builds, and trains on Fashion-MNIST with a trace.

DEMO_OPTIONS ?= --epochs 3

.PHONY: demo
demo:
	@$(INSTALL_PACKAGES) build demo
	@echo "Building..."
	@$(MAKE) $(IN_PARALLEL) --silent all $(BUILD)/train_arrays
	$(BUILD)/tensortally train demos/models/fashion.net --data $(FASHION_MNIST) $(DEMO_OPTIONS) \
	    --save $(BUILD)/fashion.safetensors --trace $(BUILD)/fashion.jsonl
	$(BUILD)/tensortally trace summary $(BUILD)/fashion.jsonl

FASHION_MNIST ?= /usr/share/datasets/fashion-mnist

$(BUILD)/train_%: $(BUILD)/objects/demos/train_%.o $(BUILD)/libtensortally.a
	@$(LINK) $^ $(LIBRARIES) -o $@

# The teaching trainer stands alone: it links nothing of ours.
$(BUILD)/minimal: $(BUILD)/objects/demos/minimal.o
	@$(LINK) $^ $(shell $(PKG_CONFIG) --libs openblas zlib) -lm -o $@

check-job/public: $(BUILD)/train_folder $(BUILD)/tensortally
check-demos/minimal: $(BUILD)/minimal $(BUILD)/tensortally
