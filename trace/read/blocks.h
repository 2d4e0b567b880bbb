// An importer's live blocks: from the other framework's key for each to the id that we gave it.
#ifndef TRACE_READ_BLOCKS_H
#define TRACE_READ_BLOCKS_H

#include <stdint.h>

struct block {
    const char *device; // with `key`, what finds it
    int64_t key;
    int64_t id, bytes, address;
};

// Begins as all zeros.
struct blocks {
    void *tree;
    int64_t last_id;
};

struct block *blocks_find(const struct blocks *blocks, const char *device, int64_t key);
// The key must not be in use. The block gets the next id. NULL if memory ran out.
struct block *blocks_add(struct blocks *blocks, const char *device, int64_t key);
void blocks_remove(struct blocks *blocks, struct block *block);
void blocks_free(struct blocks *blocks);

#endif
