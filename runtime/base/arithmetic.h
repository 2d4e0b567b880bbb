// Sizes saturate at TOO_LARGE instead of overflowing, so one comparison at the end checks them all.
#pragma once

#include <stdint.h>

#define TOO_LARGE INT64_MAX
#define COUNT_OF(array) (sizeof(array) / sizeof(array)[0])
#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

static inline int64_t size_add(int64_t left, int64_t right) {
    int64_t sum;
    return __builtin_add_overflow(left, right, &sum) ? TOO_LARGE : sum;
}

static inline int64_t size_multiply(int64_t left, int64_t right) {
    int64_t product;
    return __builtin_mul_overflow(left, right, &product) ? TOO_LARGE : product;
}

static inline int64_t size_product(int count, const int64_t *sizes) {
    int64_t product = 1;
    for (int index = 0; index < count; index++)
        product = size_multiply(product, sizes[index]);
    return product;
}

static inline int64_t size_of_double(double value) {
    return value < 0x1p63 ? (int64_t)value : TOO_LARGE;
}

static inline int64_t size_min(int64_t left, int64_t right) {
    return left < right ? left : right;
}

static inline int64_t size_max(int64_t left, int64_t right) {
    return left > right ? left : right;
}

static inline int64_t divide_up(int64_t size, int64_t unit) {
    return size / unit + (size % unit != 0);
}

static inline int64_t round_up(int64_t size, int64_t unit) {
    return size_multiply(divide_up(size, unit), unit);
}
