// Memory that is freed all at once. When it runs out the region jumps to `on_failure`, which lets
// the planner's many small allocations go unchecked without one of them being missed.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

struct region {
    struct region_block *blocks;
    jmp_buf *on_failure;
};

void *region_allocate(struct region *region, int64_t count, size_t size); // zeroed
#define REGION_ARRAY(region, type, count) ((type *)region_allocate(region, count, sizeof(type)))
void *region_copy(struct region *region, const void *source, int64_t count, size_t size);
const char *region_format(struct region *region, const char *format, ...)
    __attribute__((format(printf, 2, 3)));
const char *region_vformat(struct region *region, const char *format, va_list arguments);
void region_free(struct region *region);
