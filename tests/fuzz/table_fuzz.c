// A table of labels, beside two pictures.
#include <string.h>

#include "tests/fuzz/dataset.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    // A cell could name any file on the machine.
    if (memchr(bytes, '/', size) || memchr(bytes, '\\', size))
        return 0;
    write_named("a.pgm", (const uint8_t *)"P5 1 1 255 a", 12);
    write_named("b.pgm", (const uint8_t *)"P5 1 1 255 b", 12);
    write_named("table.csv", bytes, size);
    fuzz_dataset("table.csv", false, size % 2 ? LABEL_CLASS : LABEL_VALUES);
    return 0;
}
