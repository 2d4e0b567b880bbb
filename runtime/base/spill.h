// An array that is in memory while it is small, and otherwise in a file without a name.
#pragma once

#include <stdbool.h>

#include "tensortally.h"

struct spill {
    char *memory;
    int descriptor;
    bool has_file;
};

int64_t spill_resident_bytes(int64_t bytes);
tly_status spill_open(int64_t bytes, struct spill *spill);           // it starts as zeros
tly_status spill_open_in_memory(int64_t bytes, struct spill *spill); // however large it is
tly_status spill_write(const struct spill *spill, int64_t offset, int64_t count, const void *bytes);
tly_status spill_read(const struct spill *spill, int64_t offset, int64_t count, void *bytes);
void spill_close(struct spill *spill); // harmless if it is zeros
