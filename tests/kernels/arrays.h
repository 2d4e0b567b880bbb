// Arrays for the tests of the matrix kernels, of exactly the size asked so that ASan sees overruns.
#pragma once

#include <malloc.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/bf16.h"
#include "tests/support/test.h"

#define TOLERANCE 2e-5
#define START 0.125F // what an array holds before a kernel adds to it

// Aligned like a workspace, and full of NaN.
static inline void *exact_bytes(int64_t size) {
    void *bytes = size >= 0 ? memalign(64, (size_t)size) : NULL;
    if (!bytes)
        abort();
    return memset(bytes, 0xFF, (size_t)size);
}

static inline double *zero_doubles(int64_t count) {
    return memset(exact_bytes(8 * count), 0, (size_t)(8 * count));
}

static inline float *filled_floats(int64_t count, float value) {
    float *values = exact_bytes(4 * count);
    for (int64_t index = 0; index < count; index++)
        values[index] = value;
    return values;
}

static inline float *random_floats(int64_t count, uint64_t *seed) {
    float *values = exact_bytes(4 * count);
    for (int64_t index = 0; index < count; index++)
        values[index] = draw_float(seed);
    return values;
}

// A copy, as floats or bf16. The values must be bfloat16 already.
static inline void *held_copy(const float *values, int64_t count, bool bf16) {
    char *copy = exact_bytes(count * held_bytes(bf16));
    for (int64_t index = 0; index < count; index++) {
        uint32_t bits;
        memcpy(&bits, &values[index], sizeof bits);
        uint16_t upper = (uint16_t)(bits >> 16);
        memcpy(held_at(copy, index, bf16), bf16 ? (void *)&upper : &bits, (size_t)held_bytes(bf16));
    }
    return copy;
}

static inline double largest_of(const double *values, int64_t count) {
    double largest = START;
    for (int64_t index = 0; index < count; index++)
        largest = fmax(largest, fabs(values[index]));
    return largest;
}

static inline double largest_difference(const float *actual, const double *expected, double start,
                                        int64_t count) {
    double largest = 0;
    for (int64_t index = 0; index < count; index++) {
        double difference = fabs(actual[index] - start - expected[index]);
        largest = isnan(difference) ? INFINITY : fmax(largest, difference);
    }
    return largest;
}

static inline double relative_error(const float *actual, const double *expected, double start,
                                    int64_t count) {
    return largest_difference(actual, expected, start, count) / largest_of(expected, count);
}
