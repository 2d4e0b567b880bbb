// Vectors of bytes, and the ends of rows that do not fill a vector.
#pragma once

#include <string.h>

#include "kernels/sharing.h"
#include "kernels/vector/vector.h"

#if defined(__AVX2__)
#include <immintrin.h>
#endif

// For a function whose constant arguments must unroll its loops.
#define SPECIALISED static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 24")
#define ROLLED _Pragma("GCC unroll 1") // where copies of a loop would each want their own pointers

enum { LINE_FLOATS = 16 };

// A row pitch of an odd number of cache lines, so that a column spreads over all the cache's sets.
static inline int64_t spread(int64_t length) {
    int64_t pitch = round_up(length, LANES);
    return pitch > 2 * LINE_FLOATS ? (divide_up(pitch, LINE_FLOATS) | 1) * LINE_FLOATS : pitch;
}

// Fewer than LANES units, without the call that a memcpy of unknown size is.
SPECIALISED void copy_few(void *target, const void *source, int64_t count, size_t unit) {
    size_t done = 0;
    UNROLLED for (size_t piece = LANES / 2; piece > 0; piece /= 2) {
        if ((size_t)count & piece) {
            memcpy((char *)target + done, (const char *)source + done, piece * unit);
            done += piece * unit;
        }
    }
}

// These touch min(count, LANES) values. Lanes that are not loaded are zero.
static inline floats load_up_to(const float *source, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return load(source);
    float lanes[LANES] = {0};
    copy_few(lanes, source, count, sizeof(float));
    return load(lanes);
}

static inline void store_up_to(float *target, floats values, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        store(target, values);
        return;
    }
    float lanes[LANES];
    store(lanes, values);
    copy_few(target, lanes, count, sizeof(float));
}

static inline void store_or_add(float *target, floats values, bool add) {
    if (add)
        values += load(target);
    store(target, values);
}

typedef uint8_t byte_lanes __attribute__((vector_size(LANES), aligned(1), may_alias));

// GCC converts between bytes and words one lane at a time unless it is told how.
static inline integers widen_bytes(const uint8_t *source) {
#if defined(__AVX512F__)
    return (integers)_mm512_cvtepu8_epi32(_mm_loadu_si128((const __m128i *)source));
#elif LANES == 8
    return (integers)_mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)source));
#else
    typedef uint16_t shorts __attribute__((vector_size(2 * LANES)));
    shorts halves = __builtin_convertvector(*(const byte_lanes *)source, shorts);
    return __builtin_convertvector(halves, integers);
#endif
}

static inline void round_to_bytes(uint8_t *target, integers values) {
#if LANES == 8
    __m128i halves = _mm_packs_epi32(_mm256_castsi256_si128((__m256i)values),
                                     _mm256_extracti128_si256((__m256i)values, 1));
    _mm_storel_epi64((__m128i *)target, _mm_packus_epi16(halves, halves));
#else
    *(byte_lanes *)target = __builtin_convertvector(values, byte_lanes);
#endif
}

static inline integers load_bytes_up_to(const uint8_t *source, int64_t count) {
    if (__builtin_expect(count >= LANES, 1))
        return widen_bytes(source);
    uint8_t lanes[LANES] = {0};
    copy_few(lanes, source, count, 1);
    return widen_bytes(lanes);
}

static inline void store_bytes_up_to(uint8_t *target, integers values, int64_t count) {
    if (__builtin_expect(count >= LANES, 1)) {
        round_to_bytes(target, values);
        return;
    }
    uint8_t lanes[LANES];
    round_to_bytes(lanes, values);
    copy_few(target, lanes, count, 1);
}
