// For kernels that stream through memory. A vector may hang over the end of an array, so that one
// loop serves the body and the tail, and a value's bits do not depend on which it fell in.
// `left` is how many values remain; lanes past them load as zero and are not stored.
#pragma once

#include "kernels/bf16.h"
#include "kernels/vector/lanes.h"

static inline integers lane_numbers(void) {
    static const int32_t numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return *(const integers *)numbers;
}

// load_up_to and store_up_to by masked instructions, for loops that meet a tail at every pixel.
SPECIALISED floats load_some(const float *source, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        return load(source);
#if defined(__AVX512F__)
    return (floats)_mm512_maskz_loadu_ps((__mmask16)((1 << left) - 1), source);
#elif LANES == 8
    return (floats)_mm256_maskload_ps(source, (__m256i)(lane_numbers() < (int32_t)left));
#else
    return load_up_to(source, left);
#endif
}

SPECIALISED void store_some(float *target, floats values, int64_t left) {
    if (__builtin_expect(left >= LANES, 1)) {
        store(target, values);
        return;
    }
#if defined(__AVX512F__)
    _mm512_mask_storeu_ps(target, (__mmask16)((1 << left) - 1), (__m512)values);
#elif LANES == 8
    _mm256_maskstore_ps(target, (__m256i)(lane_numbers() < (int32_t)left), (__m256)values);
#else
    store_up_to(target, values, left);
#endif
}

SPECIALISED void put_some(float *target, floats values, int64_t left, bool add) {
    if (add)
        values += load_some(target, left);
    store_some(target, values, left);
}

typedef uint32_t naturals __attribute__((vector_size(4 * LANES)));
typedef uint16_t half_lanes __attribute__((vector_size(2 * LANES), aligned(2), may_alias));

// Each lane's upper half is the nearest bfloat16, or on a tie the even one. Its lower is rubbish.
SPECIALISED naturals rounded(floats values) {
    naturals bits = (naturals)values, nudge = 0x7FFF + (bits >> 16 & 1);
#if defined(__AVX512F__)
    __mmask16 numbers = _mm512_cmp_ps_mask((__m512)values, (__m512)values, _CMP_ORD_Q);
    return (naturals)_mm512_mask_add_epi32((__m512i)bits, numbers, (__m512i)bits, (__m512i)nudge);
#else
    return bits + (nudge & (naturals)(values == values)); // NOLINT(misc-redundant-expression)
#endif
}

SPECIALISED half_lanes load_halves(const uint16_t *source, int64_t left) {
    if (__builtin_expect(left >= LANES, 1))
        return *(const half_lanes *)source;
#if defined(__AVX512F__)
    return (half_lanes)_mm256_maskz_loadu_epi16((__mmask16)((1 << left) - 1), source);
#else
    half_lanes halves = {0};
    copy_few(&halves, source, left, sizeof *source);
    return halves;
#endif
}

SPECIALISED floats load_bf16(const uint16_t *source, int64_t left) {
    half_lanes halves = load_halves(source, left);
#if defined(__AVX512F__)
    return (floats)((naturals)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
#elif LANES == 8
    return (floats)((naturals)_mm256_cvtepu16_epi32((__m128i)halves) << 16);
#else
    return (floats)(__builtin_convertvector(halves, naturals) << 16);
#endif
}

SPECIALISED void store_bf16(uint16_t *target, floats values, int64_t left) {
    naturals upper = rounded(values) >> 16;
#if defined(__AVX512F__)
    half_lanes halves = (half_lanes)_mm512_cvtepi32_epi16((__m512i)upper);
#elif LANES == 8
    half_lanes halves = (half_lanes)_mm_packus_epi32(_mm256_castsi256_si128((__m256i)upper),
                                                     _mm256_extracti128_si256((__m256i)upper, 1));
#else
    half_lanes halves = __builtin_convertvector(upper, half_lanes);
#endif
    if (__builtin_expect(left >= LANES, 1))
        *(half_lanes *)target = halves;
    else
#if defined(__AVX512F__)
        _mm256_mask_storeu_epi16(target, (__mmask16)((1 << left) - 1), (__m256i)halves);
#else
        copy_few(target, &halves, left, sizeof *target);
#endif
}

// The same three for an array that may be bf16.
SPECIALISED floats load_held(const void *values, int64_t index, int64_t left, bool bf16) {
    return bf16 ? load_bf16((const uint16_t *)values + index, left)
                : load_some((const float *)values + index, left);
}

SPECIALISED void store_held(void *values, int64_t index, floats held, int64_t left, bool bf16) {
    if (bf16)
        store_bf16((uint16_t *)values + index, held, left);
    else
        store_some((float *)values + index, held, left);
}

SPECIALISED void put_held(void *values, int64_t index, floats held, int64_t left, bool bf16,
                          bool add) {
    if (add)
        held += load_held(values, index, left, bf16);
    store_held(values, index, held, left, bf16);
}

// The address is an integer because it may lie past the array.
SPECIALISED void prefetch_at(const void *values, int64_t index, bool bf16) {
    uintptr_t address = (uintptr_t)values + (uintptr_t)(index * held_bytes(bf16));
    __builtin_prefetch((const void *)address); // NOLINT(performance-no-int-to-ptr)
}

// The hardware's own prefetching stops at each page, which leaves a streaming loop waiting.
enum { PREFETCH_VALUES = 512 };

SPECIALISED void prefetch_held(const void *values, int64_t index, bool bf16) {
    prefetch_at(values, index + (bf16 ? 2 : 1) * PREFETCH_VALUES, bf16);
}

SPECIALISED floats stream_held(const void *values, int64_t index, int64_t left, bool bf16) {
    prefetch_held(values, index, bf16);
    return load_held(values, index, left, bf16);
}

SPECIALISED floats load_streaming(const float *source, int64_t left) {
    return stream_held(source, 0, left, false);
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
    struct span lines = thread_share(divide_up(count, LINE_FLOATS), thread, threads);
    int64_t end = lines.end * LINE_FLOATS;
    return (struct span){lines.first * LINE_FLOATS, end < count ? end : count};
}

static inline float sum_of_lanes(floats values) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += values[lane];
    return sum;
}

// A thread's share of `count` items. If they are fewer than the threads, their channels are cut
// too.
struct work_piece {
    int64_t index;
    struct span channels;
    struct span left; // of all the items' parts
    int64_t parts, all_channels;
};

static inline struct work_piece first_piece(int64_t count, int64_t channels, int thread,
                                            int threads) {
    int64_t parts = count < threads ? size_min(threads, divide_up(channels, LINE_FLOATS)) : 1;
    return (struct work_piece){
        .left = thread_share(count * parts, thread, threads), parts, channels};
}

static inline bool next_piece(struct work_piece *piece) {
    if (piece->left.first >= piece->left.end)
        return false;
    int64_t number = piece->left.first++;
    piece->index = number / piece->parts;
    piece->channels =
        line_share(piece->all_channels, (int)(number % piece->parts), (int)piece->parts);
    return true;
}
