// For kernels that stream through memory. A vector may hang over the end of an array, so that one
// loop serves the body and the tail, and a value's bits do not depend on which it fell in.
// `left` is how many values remain; lanes past them load as zero and are not stored.
#ifndef KERNELS_VECTOR_STREAMING_H
#define KERNELS_VECTOR_STREAMING_H

#include <string.h>

#include "kernels/vector/vector.h"

#if LANES > 4
#include <immintrin.h>
#endif

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define IS_FULL(left) __builtin_expect((left) >= LANES, 1)

typedef uint8_t byte_lanes __attribute__((vector_size(LANES)));

static inline integers lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const integers *)numbers;
}

static ALWAYS_INLINE floats load_some(const float *source, int64_t left) {
    if (IS_FULL(left))
        return load(source);
#if LANES == 16
    return (floats)_mm512_maskz_loadu_ps((__mmask16)((1 << left) - 1), source);
#elif LANES == 8
    return (floats)_mm256_maskload_ps(source, (__m256i)(lane_numbers() < (int32_t)left));
#else
    return (floats){source[0], left > 1 ? source[1] : 0, left > 2 ? source[2] : 0, 0};
#endif
}

static ALWAYS_INLINE void store_some(float *target, floats values, int64_t left) {
    if (IS_FULL(left)) {
        store(target, values);
        return;
    }
#if LANES == 16
    _mm512_mask_storeu_ps(target, (__mmask16)((1 << left) - 1), (__m512)values);
#elif LANES == 8
    _mm256_maskstore_ps(target, (__m256i)(lane_numbers() < (int32_t)left), (__m256)values);
#else
    for (int lane = 0; lane < left; lane++)
        target[lane] = values[lane];
#endif
}

static ALWAYS_INLINE void store_or_add(float *target, floats values, int64_t left, bool add) {
    if (add)
        values += load_some(target, left);
    store_some(target, values, left);
}

// Compilers widen and narrow bytes one at a time unless they are told the instruction.
static ALWAYS_INLINE integers load_some_bytes(const uint8_t *source, int64_t left) {
    if (!IS_FULL(left)) {
        integers values = {0};
        for (int lane = 0; lane < left; lane++)
            values[lane] = source[lane];
        return values;
    }
#if LANES == 16
    return (integers)_mm512_cvtepu8_epi32(_mm_loadu_si128((const void *)source));
#elif LANES == 8
    return (integers)_mm256_cvtepu8_epi32(_mm_loadu_si64(source));
#else
    return (integers){source[0], source[1], source[2], source[3]};
#endif
}

// The values are in [0, 255].
static ALWAYS_INLINE void store_some_bytes(uint8_t *target, integers values, int64_t left) {
    if (!IS_FULL(left)) {
        for (int lane = 0; lane < left; lane++)
            target[lane] = (uint8_t)values[lane];
        return;
    }
#if LANES == 8
    __m128i halves = _mm_packus_epi32(_mm256_castsi256_si128((__m256i)values),
                                      _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storeu_si64(target, _mm_packus_epi16(halves, halves));
#else
    byte_lanes bytes = __builtin_convertvector(values, byte_lanes);
    memcpy(target, &bytes, LANES);
#endif
}

// The hardware's own prefetching stops at each page, which leaves a streaming loop waiting. The
// address is an integer because it may lie past the array.
static ALWAYS_INLINE void prefetch_ahead(const float *place, int64_t at_least) {
    enum { DISTANCE = 512 };
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)place + (uintptr_t)(at_least + DISTANCE) * 4));
}

static ALWAYS_INLINE floats load_streaming(const float *source, int64_t left) {
    prefetch_ahead(source, 0);
    return load_some(source, left);
}

static inline floats keep_where(integers mask, floats values) {
    return (floats)(mask & (integers)values);
}

// `values`, times `slope` where `reference` is not positive. A slope of 0 gives 0 even of infinity.
static inline floats rectify(floats values, floats reference, float slope) {
    return choose(reference <= 0, keep_where(broadcast(slope) != 0, values * slope), values);
}

// A thread's share of an array of floats, cut so that no two threads write one cache line.
static inline struct span line_share(int64_t count, int thread, int threads) {
    enum { LINE = 16 };
    struct span lines = thread_share((count + LINE - 1) / LINE, thread, threads);
    return (struct span){lines.first * LINE, lines.end * LINE < count ? lines.end * LINE : count};
}

#endif
