// How every method reads its images and weights, and writes its results.
#pragma once

#include "kernels/correlation.h"
#include "kernels/vector/activations.h"
#include "kernels/vector/matrix.h"

#define stage_as VARIANT(stage_as)
#define stage_taps VARIANT(stage_taps)
#define finish VARIANT(finish)
#define finish_pixels VARIANT(finish_pixels)
#define sum_written VARIANT(sum_written)
#define add_to_tap VARIANT(add_to_tap)
#define stage_weights VARIANT(stage_weights)

struct pixel_box {
    int64_t image, top, left, rows, columns;
    struct span channels;
};

// A region's floats in the workspace.
struct patch {
    float *values;
    int64_t row_pitch, pixel_pitch;
};

static inline int64_t stored_count(const struct image_source *source) {
    return source->images * source->height * source->width * source->channels;
}

static inline int64_t stored_index(const struct image_source *source, int64_t image, int64_t row,
                                   int64_t column, int64_t channel) {
    return ((image * source->height + row) * source->width + column) * source->channels + channel;
}

// Of a region's first pixel.
static inline int64_t sink_index(const struct sink *sink, struct pixel_box region) {
    return region.image * sink->image_pitch + region.top * sink->row_pitch +
           region.left * sink->pixel_pitch;
}

static inline void clear(float *target, int64_t count) {
    for (int64_t index = 0; index < count; index += LANES) {
        store(target + index, (floats){0});
        __asm__(""); // or the loop becomes a call of memset, which costs more than it does
    }
}

// What each four bytes of a patch hold. A pair is two bfloat16 that will be summed over: two
// neighbouring channels, or one channel of two images, the lower of which is staged first.
enum staged_form { FORM_FLOAT, FORM_PAIR, FORM_LOWER, FORM_UPPER };

// Copies a region, which may reach outside the image, or be of an image past the last. Rows are
// written from the top and from the left, in whole vectors: up to LANES - 1 values past each pixel
// become rubbish.
void stage_as(enum staged_form, const struct image_source *, struct pixel_box, struct patch target);

static inline void stage(const struct image_source *source, struct pixel_box region,
                         struct patch target) {
    stage_as(FORM_FLOAT, source, region, target);
}

// Whether it can be read where it lies, in that form.
static inline bool is_held_as(enum staged_form form, const struct image_source *source) {
    return source->kind == SOURCE_FLOATS && !source->is_view && source->bf16 == (form == FORM_PAIR);
}

// Copies what a region of the taps reads for output (y, x), with no gaps.
void stage_taps(const struct correlation *, int64_t y, int64_t x, struct pixel_box taps,
                float *target);

// Applies all that the sink asks for to a region of results. It reads whole vectors. Under a
// pool the region's corner and size are even.
void finish(const struct sink *, struct pixel_box, struct patch results);
// The same without a pool, for pixels of which the first starts at `index` in the sink.
void finish_pixels(const struct sink *, int64_t index, int64_t pixels, struct span channels,
                   const float *results, int64_t pitch);

// Adds a region that was just written to the thread's partial sums, if the sink has them. Whoever
// calls this must give each thread the same regions on every run.
void sum_written(const struct sink *, int thread, struct pixel_box);

// A sink's bias and norm together, for a vector of channels.
struct affine {
    floats scale, shift;
};

SPECIALISED struct affine affine_of(const struct sink *sink, int64_t channel, int64_t left) {
    struct affine affine = {broadcast(1),
                            sink->bias ? load_some(sink->bias + channel, left) : (floats){0}};
    if (sink->norm.scale) {
        affine.scale = load_some(sink->norm.scale + channel, left);
        affine.shift = (affine.shift - load_some(sink->norm.mean + channel, left)) * affine.scale +
                       load_some(sink->norm.shift + channel, left);
    }
    return affine;
}

// Whether all that it asks is simple enough to be done in registers: see `struct epilogue`.
static inline bool fits_epilogue(const struct sink *sink) {
    return !sink->pools && !sink->bf16 && !(sink->residual && sink->bf16_residual) &&
           as_clip_if_possible(sink->activation).kind == ACTIVATION_CLIP;
}

// Copies one tap's weights as a matrix [inputs][outputs], both counted within the group.
void stage_weights(const struct correlation *, int64_t group, int64_t tap, struct span inputs,
                   struct span outputs, float *target, int64_t pitch);

static inline struct span in_group(struct span channels, int64_t group, int64_t group_size) {
    return (struct span){group * group_size + channels.first, group * group_size + channels.end};
}

static inline int64_t tap_count(const struct correlation *correlation) {
    return correlation->vertical.taps * correlation->horizontal.taps;
}

// Blocks are sized by the core's own cache.
static inline int64_t cache_floats(void) {
    return own_cache_bytes() / (int64_t)sizeof(float);
}

// Cycles to stage or finish so many pixels.
static inline double moving_cycles(double pixels, int64_t channels) {
    return 2.5 * pixels *
           (channels < LANES ? (double)channels / LANES * 1.5 : (double)divide_up(channels, LANES));
}

// The cycles of a slab of so many floats, given those of its blocks: it is prepared, and each block
// fetches it if it outgrows a core's own cache. Prepared weights come from memory meanwhile.
static inline double slab_cycles(const struct correlation *correlation, int64_t floats_held,
                                 int64_t blocks, double work) {
    int threads = correlation->processor->threads;
    double vectors = (double)floats_held / 8;
    bool outgrows = floats_held > cache_floats() / 2;
    if (!correlation->variation.prepared)
        return work + vectors * (14 + (double)(outgrows ? size_max(blocks, threads) : threads)) +
               1500.0 * threads;
    double waiting =
        vectors * (6 * (double)size_min(blocks, threads) + (outgrows ? (double)blocks : 0));
    return waiting > work ? waiting + work / 4 : work + waiting / 4;
}

// Groups each read a little of every pixel. If all their weights can be held at once, a block of
// pixels goes through them all while it is in the cache.
static inline bool holds_all_groups(const struct correlation *correlation, int64_t group_floats) {
    int64_t available = cache_floats() >> 2 * correlation->variation.tier;
    return correlation->groups > 1 && group_floats <= available / correlation->groups;
}

// The tiles that give each thread a block or so.
static inline int64_t threads_worth(const struct correlation *correlation, int64_t capacity) {
    return correlation->processor->threads * capacity;
}

static inline float *weights_home(const struct correlation *correlation) {
    return correlation->variation.prepared ? correlation->prepared : correlation->workspace;
}

// A part of a weight gradient: every tap, for some inputs and outputs of one group.
struct weight_part {
    int64_t group;
    struct span inputs, outputs; // within the group
};

static inline int64_t part_count(const struct correlation *correlation, int64_t inputs,
                                 int64_t outputs) {
    return correlation->groups * divide_up(correlation->inputs, inputs) *
           divide_up(correlation->outputs, outputs);
}

static inline struct weight_part part_at(const struct correlation *correlation, int64_t inputs,
                                         int64_t outputs, int64_t index) {
    int64_t across = divide_up(correlation->outputs, outputs);
    int64_t down = divide_up(correlation->inputs, inputs);
    return (struct weight_part){index / across / down,
                                piece_at(correlation->inputs, inputs, index / across % down),
                                piece_at(correlation->outputs, outputs, index % across)};
}

// Adds a matrix [inputs][outputs] to one tap of the weight gradient.
void add_to_tap(const struct correlation *, int64_t tap, struct weight_part, const float *sums,
                int64_t pitch);

// The workspace is a shared part, then a part for each thread. These hand out offsets in either.
static inline int64_t reserve(int64_t *used, int64_t floats_wanted) {
    int64_t offset = *used;
    *used += round_up(floats_wanted, LINE_FLOATS);
    return offset;
}

static inline int64_t reserve_offsets(int64_t *used, int64_t count) {
    return reserve(used, count * (int64_t)(sizeof(int64_t) / sizeof(float)));
}

// The floats that a method should spend on a buffer, of `generous` when memory is no object.
static inline int64_t allowance(const struct correlation *correlation, int64_t generous) {
    for (int step = 0; step < correlation->variation.tier; step++)
        generous /= 3;
    return generous;
}
