// Winograd's three transforms, along one axis. With n points, a correlation of r taps gives
// m = n - r + 1 outputs for n multiplications:
//
//     outputs        = combine(transform_inputs(inputs) * evaluate(taps, scales))
//     taps' gradient = combine(transform_inputs(inputs) * evaluate(outputs' gradient), scales)
#pragma once

#include "kernels/methods.h"
#include "kernels/vector/strip.h"

#define transform_inputs VARIANT(transform_inputs)
#define evaluate VARIANT(evaluate)
#define combine VARIANT(combine)
#define scales_of VARIANT(scales_of)
#define winograd_applies VARIANT(winograd_applies)
#define transform_strip VARIANT(transform_strip)
#define transform_strip_row VARIANT(transform_strip_row)

// A sequence whose terms are `step` floats apart, and which is repeated every `pitch` floats.
struct sequence {
    float *values;
    int64_t step, pitch;
};

// Each term is `length` floats, rounded up to whole vectors. The target may be the source.
struct traversal {
    struct sequence source, target;
    int64_t length, repeats;
};

// A factor for each point. They go with the taps, which are transformed least often.
struct scales {
    float vertical[MOST_WINOGRAD_POINTS], horizontal[MOST_WINOGRAD_POINTS];
};

struct scales scales_of(const struct correlation *);

// Only the terms `present` are read, the first of them at the source's start. The rest are zero.
void transform_inputs(int points, struct span present, struct traversal);
void evaluate(int points, int64_t terms, const float *scales,
              struct traversal); // from terms to points
void combine(int points, int64_t terms, const float *scales,
             struct traversal); // from points to terms

// Whether the correlation's variation names tiles that fit its kernel and are accurate enough.
bool winograd_applies(const struct correlation *);

// With one point across, only the vertical axis is transformed, and pixels lie end to end.
static inline struct tiling winograd_tiling(const struct correlation *correlation, int64_t capacity,
                                            int64_t channels) {
    int across = correlation->variation.horizontal_points;
    int64_t height = correlation->variation.vertical_points - correlation->vertical.taps + 1;
    if (across == 1)
        return tiling_of(correlation, height, correlation->output.pools ? 2 : 1, capacity,
                         channels);
    return tiling_of(correlation, height, across - correlation->horizontal.taps + 1, capacity,
                     channels < LANES ? channels : round_up(channels, LANES));
}

// Where each output column's row of taps starts, within a row of such a strip.
static inline void list_columns(const struct correlation *correlation, const struct tiling *tiling,
                                const struct strip_block *block, int64_t *offsets) {
    int64_t step = correlation->horizontal.stride * tiling->pixel_pitch;
    for (const struct pixel_run *run = block->runs; run < block->runs + block->count; run++)
        for (int64_t column = 0; column < run->tiles * tiling->width; column++)
            *offsets++ = run->offset + column * step;
}

static inline bool has_whole_vectors(const struct image_source *source, struct span channels) {
    return is_held_as(FORM_FLOAT, source) && span_length(channels) % LANES == 0;
}

// A column of such a source, repeated for each pixel to its right. It is only read.
static inline struct sequence rows_from(const struct image_source *source, int64_t image,
                                        int64_t row, int64_t column, int64_t channel) {
    return (struct sequence){(float *)source->values +
                                 stored_index(source, image, row, column, channel),
                             source->width * source->channels, source->channels};
}

// Stages a block's strip and transforms it downwards, once for all the tiles that share a column.
void transform_strip(const struct correlation *, const struct tiling *, const struct strip_block *,
                     struct span inputs, float *strip);
// Transforms one row of that strip across, into a matrix [tiles][channels] for each point.
void transform_strip_row(const struct correlation *, const struct tiling *,
                         const struct strip_block *, int64_t channels, float *row,
                         struct sequence matrices);

// The cycles of both traversals of so many tiles, of which the second sees every point.
static inline double transform_cycles(const struct correlation *correlation, int64_t tile_width,
                                      int64_t tiles, int64_t channels) {
    struct variation points = correlation->variation;
    double vectors =
        (double)(tiles * divide_up(channels, LANES) * points.vertical_points *
                 (tile_width + (points.horizontal_points > 1 ? points.horizontal_points : 0)));
    return vectors * 2.2;
}
