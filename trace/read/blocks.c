#include "trace/read/blocks.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

static int compare_blocks(const void *left, const void *right) {
    const struct block *a = left, *b = right;
    if (a->key != b->key)
        return a->key < b->key ? -1 : 1;
    return strcmp(a->device, b->device);
}

struct block *blocks_find(const struct blocks *blocks, const char *device, int64_t key) {
    struct block **node =
        tfind(&(struct block){.device = device, .key = key}, &blocks->tree, compare_blocks);
    return node ? *node : NULL;
}

struct block *blocks_add(struct blocks *blocks, const char *device, int64_t key) {
    size_t size = strlen(device) + 1;
    struct block *block = malloc(sizeof *block + size);
    if (!block)
        return NULL;
    *block = (struct block){
        .device = memcpy(block + 1, device, size), .key = key, .id = ++blocks->last_id};
    if (tsearch(block, &blocks->tree, compare_blocks))
        return block;
    free(block);
    return NULL;
}

void blocks_remove(struct blocks *blocks, struct block *block) {
    tdelete(block, &blocks->tree, compare_blocks);
    free(block);
}

void blocks_free(struct blocks *blocks) {
    tdestroy(blocks->tree, free);
}
