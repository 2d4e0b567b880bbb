#include "tests/fuzz/trace_queries.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    fuzz_queries(fuzz_path(bytes, size), "forward");
    return 0;
}
