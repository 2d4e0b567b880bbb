// The first byte is the length of the labels file; the images file follows that.
#include "tests/fuzz/dataset.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    if (size == 0 || bytes[0] >= size)
        return 0;
    write_named("labels", bytes + 1, bytes[0]);
    write_named("images", bytes + 1 + bytes[0], size - 1 - bytes[0]);
    fuzz_dataset("images", false, LABEL_CLASS);
    unlink(named_path("labels").text);
    unlink(named_path("images").text);
    return 0;
}
