// A label file is refused, or else every box in it is one that the loss can take.
#include "tests/fuzz/fuzz.h"

#include "tasks/boxes/boxes.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    enum { CLASSES = 3 };
    struct labelled_box labels[MOST_BOXES];
    int64_t skipped = 0;
    if (labels_read(fuzz_path(bytes, size), CLASSES, labels, &skipped) != TLY_OK)
        return 0;
    for (int i = 0, count = labelled_box_count(labels); i < count; i++)
        if (labelled_box_check(labels[i], CLASSES) != TLY_OK)
            abort();
    return 0;
}
