// A device's memory: one mapping, all of it resident, so that what is planned is what the kernel
// counts. Tensors are offsets into it, which lets it move when it grows.
#ifndef MEMORY_POOL_H
#define MEMORY_POOL_H

#include <stdbool.h>

#include "kernels/processor.h"
#include "tensortally.h"

struct pool {
    char *base;
    int64_t bytes;
};

// Keeps the contents that still fit. Zero bytes gives everything back, and cannot fail.
// The system takes about a second to clear two gigabytes, which a started processor's threads
// share.
tly_status pool_resize(struct pool *pool, int64_t bytes, const struct processor *processor);

// Tell AddressSanitizer which bytes belong to a tensor. With `poison`, also fill them with NaNs.
void pool_open_range(const struct pool *pool, int64_t offset, int64_t bytes, bool poison);
void pool_close_range(const struct pool *pool, int64_t offset, int64_t bytes, bool poison);

#endif
