// Activations and their gradients may be held as bfloat16, which is a float's upper half.
// Kernels widen them as they load, work in floats, and round to the nearest as they store.
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

static inline int64_t held_bytes(bool bf16) {
    return bf16 ? 2 : 4;
}

static inline void *held_at(const void *values, int64_t index, bool bf16) {
    return (char *)values + index * held_bytes(bf16);
}

static inline float held_value(const void *values, int64_t index, bool bf16) {
    if (!bf16)
        return ((const float *)values)[index];
    uint32_t bits = (uint32_t)((const uint16_t *)values)[index] << 16;
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}
