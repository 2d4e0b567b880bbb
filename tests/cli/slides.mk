$(BUILD)/tests/cli/slides_test: TEST_LINK_FLAGS = $(shell $(PKG_CONFIG) --libs libtiff-4)
