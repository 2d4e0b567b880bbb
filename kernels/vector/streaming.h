// For kernels that stream through memory. A vector may hang over the end of an array, so that one
// loop serves the body and the tail, and a value's bits do not depend on which it fell in.
// `left` is how many values remain; lanes past them load as zero and are not stored.
#ifndef KERNELS_VECTOR_STREAMING_H
#define KERNELS_VECTOR_STREAMING_H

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

// The hardware's own prefetching stops at each page, which leaves a streaming loop waiting. The
// address is an integer because it may lie past the array.
SPECIALISED void prefetch_ahead(const float *place, int64_t at_least) {
    enum { DISTANCE = 512 };
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)((uintptr_t)place + (uintptr_t)(at_least + DISTANCE) * 4));
}

SPECIALISED floats load_streaming(const float *source, int64_t left) {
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
    struct span lines = thread_share(pieces_of(count, LINE_FLOATS), thread, threads);
    int64_t end = lines.end * LINE_FLOATS;
    return (struct span){lines.first * LINE_FLOATS, end < count ? end : count};
}

static inline float sum_of_lanes(floats values) {
    float sum = 0;
    for (int lane = 0; lane < LANES; lane++)
        sum += values[lane];
    return sum;
}

// A thread's share of `count` items. If they are fewer than the threads, their channels are cut too.
struct piece {
    int64_t index;
    struct span channels;
    struct span left; // of all the items' parts
    int64_t parts, all_channels;
};

static inline struct piece first_piece(int64_t count, int64_t channels, int thread, int threads) {
    int64_t parts = count < threads ? smaller(threads, pieces_of(channels, LINE_FLOATS)) : 1;
    return (struct piece){.left = thread_share(count * parts, thread, threads), parts, channels};
}

static inline bool next_piece(struct piece *piece) {
    if (piece->left.first >= piece->left.end)
        return false;
    int64_t number = piece->left.first++;
    piece->index = number / piece->parts;
    piece->channels = line_share(piece->all_channels, (int)(number % piece->parts), (int)piece->parts);
    return true;
}

#endif
