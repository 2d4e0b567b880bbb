$(BUILD)/tests/data/no_memory_test: TEST_LINK_FLAGS = \
    $(patsubst %,-Xlinker --wrap=%,malloc calloc realloc mmap)
