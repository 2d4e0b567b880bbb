FAILING_CALLS := malloc calloc realloc reallocarray aligned_alloc strdup free \
                 mmap mremap munmap fopen fdopen open_memstream pthread_create fsync
$(BUILD)/tests/execution/allocation_failure_test: TEST_LINK_FLAGS = $(FAILING_CALLS:%=-Wl,--wrap=%)
