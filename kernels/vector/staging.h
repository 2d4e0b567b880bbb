// How every method reads its images and weights, and writes its results.
#ifndef KERNELS_VECTOR_STAGING_H
#define KERNELS_VECTOR_STAGING_H

#include "kernels/correlation.h"
#include "kernels/vector/matrix.h"

#define stage VARIANT(stage)
#define stage_taps VARIANT(stage_taps)
#define finish VARIANT(finish)
#define stage_weights VARIANT(stage_weights)

struct region {
    int64_t image, top, left, rows, columns;
    struct span channels;
};

// A region's floats in the workspace.
struct patch {
    float *values;
    int64_t row_pitch, pixel_pitch;
};

static inline int64_t stored_count(const struct source *source) {
    return source->images * source->height * source->width * source->channels;
}

static inline int64_t stored_index(const struct source *source, int64_t image, int64_t row,
                                   int64_t column, int64_t channel) {
    return ((image * source->height + row) * source->width + column) * source->channels + channel;
}

static inline void clear(float *target, int64_t count) {
    for (int64_t index = 0; index < count; index += LANES) {
        store(target + index, (floats){0});
        __asm__(""); // or the loop becomes a call of memset, which costs more than it does
    }
}

// Copies a region, which may reach outside the image. Rows are written from the top and from the
// left, in whole vectors: up to LANES - 1 floats past each pixel become rubbish.
void stage(const struct source *, struct region, struct patch target);

// Copies what a region of the taps reads for output (y, x), with no gaps.
void stage_taps(const struct correlation *, int64_t y, int64_t x, struct region taps,
                float *target);

// Applies the bias, pool and activation to a region of results. It reads whole vectors. Under a
// pool the region's corner and size are even.
void finish(const struct sink *, struct region, struct patch results);

// Copies one tap's weights as a matrix [inputs][outputs], both counted within the group.
void stage_weights(const struct correlation *, int64_t group, int64_t tap, struct span inputs,
                   struct span outputs, float *target, int64_t pitch);

static inline struct span in_group(struct span channels, int64_t group, int64_t group_size) {
    return (struct span){group * group_size + channels.first, group * group_size + channels.end};
}

static inline int64_t tap_count(const struct correlation *correlation) {
    return correlation->vertical.taps * correlation->horizontal.taps;
}

// Cycles to stage or finish so many pixels.
static inline double moving_cycles(double pixels, int64_t channels) {
    return 2.5 * pixels *
           (channels < LANES ? (double)channels / LANES * 1.5 : (double)pieces_of(channels, LANES));
}

// Cycles to prepare a slab of so many floats, and for each block to fetch it if it outgrows a
// core's own cache.
static inline double slab_cycles(int64_t floats_held, int64_t blocks, int threads) {
    double vectors = (double)floats_held / 8;
    double fetches = floats_held > (1 << 16) ? (double)larger(blocks, threads) : threads;
    return vectors * (14 + fetches) + 1500.0 * threads;
}

// A part of a weight gradient: every tap, for some inputs and outputs of one group.
struct part {
    int64_t group;
    struct span inputs, outputs; // within the group
};

static inline int64_t part_count(const struct correlation *correlation, int64_t inputs,
                                 int64_t outputs) {
    return correlation->groups * pieces_of(correlation->inputs, inputs) *
           pieces_of(correlation->outputs, outputs);
}

static inline struct part part_at(const struct correlation *correlation, int64_t inputs,
                                  int64_t outputs, int64_t index) {
    int64_t across = pieces_of(correlation->outputs, outputs);
    int64_t down = pieces_of(correlation->inputs, inputs);
    return (struct part){index / across / down,
                         piece_at(correlation->inputs, inputs, index / across % down),
                         piece_at(correlation->outputs, outputs, index % across)};
}

// Adds a matrix [inputs][outputs] to one tap of the weight gradient.
static inline void add_to_tap(const struct correlation *correlation, int64_t tap, struct part part,
                              const float *sums, int64_t pitch) {
    const struct taps *weights = &correlation->weights;
    copy_matrix(correlation->weight_gradient + tap * weights->column_step +
                    part.inputs.first * weights->pitch + part.group * correlation->outputs +
                    part.outputs.first,
                weights->pitch, sums, pitch, span_length(part.inputs), span_length(part.outputs),
                true);
}

// The workspace is a shared part, then a part for each thread. These hand out offsets in either.
static inline int64_t reserve(int64_t *used, int64_t floats_wanted) {
    int64_t offset = *used;
    *used += padded(floats_wanted, LINE_FLOATS);
    return offset;
}

static inline int64_t reserve_offsets(int64_t *used, int64_t count) {
    return reserve(used, count * (int64_t)(sizeof(int64_t) / sizeof(float)));
}

// The floats that a method should spend on a buffer, of `generous` when memory is no object.
static inline int64_t allowance(const struct correlation *correlation, int64_t generous) {
    for (int step = 0; step < correlation->variation.thrift; step++)
        generous /= 3;
    return generous;
}

#endif
