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

# A task that only the whole picture can solve, in less memory than its first layer's output.
MARKS = $(BUILD)/tensortally train --data $(BUILD)/marks --validation 0.25 --epochs 8 \
        --budget 30MiB --no-save

.PHONY: demo-marks
demo-marks: $(BUILD)/tensortally
	python3 demos/marks/draw.py $(BUILD)/marks 160
	$(MARKS) demos/marks/whole.net
	$(MARKS) demos/marks/tiles.net --bags 4

FASHION_MNIST ?= /usr/share/datasets/fashion-mnist

$(BUILD)/train_%: $(BUILD)/objects/demos/train_%.o $(BUILD)/libtensortally.a
	@$(LINK) $^ $(LIBRARIES) -o $@

# The teaching trainer stands alone: it links nothing of ours.
$(BUILD)/minimal: $(BUILD)/objects/demos/minimal.o
	@$(LINK) $^ $(shell $(PKG_CONFIG) --libs openblas zlib) -lm -o $@

check-cli/job: $(BUILD)/train_folder $(BUILD)/tensortally
check-demos/minimal: $(BUILD)/minimal $(BUILD)/tensortally
