$(BUILD)/tests/cli/slides_test $(BUILD)/tests/cli/tiff_test: \
    TEST_LINK_FLAGS = $(shell $(PKG_CONFIG) --libs libtiff-4)
