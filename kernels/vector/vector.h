// Files in this folder are compiled once per instruction set; this header is all that differs.
#pragma once

#include <stdint.h>

#include "kernels/variants.h"

#if defined(__AVX512F__) || defined(EMULATE_16_LANES)
#define LANES 16
#elif defined(__AVX2__)
#define LANES 8
#else
#define LANES 4
#endif

// This compilation's name for an exported function or table: VARIANT(pooling) is pooling_avx2.
#define VARIANT(name) VARIANT_NAME(name, INSTRUCTION_SET)

// Unaligned, and allowed to alias the arrays that they are read from.
typedef float floats __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t integers __attribute__((vector_size(4 * LANES), aligned(4), may_alias));

static inline floats load(const float *source) {
    return *(const floats *)source;
}

static inline void store(float *target, floats values) {
    *(floats *)target = values;
}

static inline floats broadcast(float value) {
    return value - (floats){0};
}

// `mask` is the result of comparing vectors.
static inline floats choose(integers mask, floats if_set, floats if_clear) {
    return (floats)((mask & (integers)if_set) | (~mask & (integers)if_clear));
}
