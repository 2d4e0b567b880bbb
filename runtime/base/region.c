#include "base/region.h"

#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

#define BLOCK_BYTES (32 * KIB)

struct region_block {
    struct region_block *next;
    int64_t used, size;
    _Alignas(max_align_t) char bytes[];
};

void *region_allocate(struct region *region, int64_t count, size_t size) {
    int64_t bytes = round_up(size_multiply(count, (int64_t)size), _Alignof(max_align_t));
    struct region_block *block = region->blocks;
    if (!block || bytes > block->size - block->used) {
        // A large array gets a block to itself, behind the one that is being filled.
        bool large = bytes > BLOCK_BYTES / 4;
        struct region_block **link = block && large ? &block->next : &region->blocks;
        int64_t capacity = large ? bytes : BLOCK_BYTES;
        block = calloc(1, sizeof *block + (size_t)capacity);
        if (!block)
            longjmp(*region->on_failure, 1);
        block->size = capacity;
        block->next = *link;
        *link = block;
    }
    block->used += bytes;
    return block->bytes + block->used - bytes;
}

void *region_copy(struct region *region, const void *source, int64_t count, size_t size) {
    return memcpy(region_allocate(region, count, size), source, (size_t)count * size);
}

const char *region_vformat(struct region *region, const char *format, va_list arguments) {
    va_list again;
    va_copy(again, arguments);
    int size = vsnprintf(NULL, 0, format, again) + 1;
    va_end(again);
    char *text = REGION_ARRAY(region, char, size);
    vsnprintf(text, (size_t)size, format, arguments);
    return text;
}

const char *region_format(struct region *region, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *text = region_vformat(region, format, arguments);
    va_end(arguments);
    return text;
}

void region_free(struct region *region) {
    for (struct region_block *block = region->blocks, *next; block; block = next) {
        next = block->next;
        free(block);
    }
    region->blocks = NULL;
}
