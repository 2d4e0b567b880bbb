// Outputs are cut into tiles, counted along rows and through the batch. A block of consecutive
// tiles is a few runs, each within one row of tiles. The inputs that the runs read are staged side
// by side as one strip, so that a tap is the same offset from every pixel.
#pragma once

#include "kernels/vector/staging.h"

#define tiling_of VARIANT(tiling_of)
#define find_runs VARIANT(find_runs)
#define stage_run VARIANT(stage_run)
#define stage_strip VARIANT(stage_strip)
#define stage_gradients VARIANT(stage_gradients)
#define finish_runs VARIANT(finish_runs)
#define lookahead_from VARIANT(lookahead_from)
#define list_taps VARIANT(list_taps)

enum { MOST_TILES = 192 };

struct tiling {
    int64_t height, width;       // of a tile, in outputs
    int64_t down, across, count; // tiles
    int64_t capacity;            // tiles in a block
    int64_t strip_rows, row_pitch, pixel_pitch;
    int64_t tap_rows; // from one row of taps to the next: the dilation, less rows that none reads
    enum multiplier multiplier; // that reads the strip
    // Pairs are of channels; or if this is set, of each image and the one so many later.
    int64_t partner;
};

struct tiling tiling_of(const struct correlation *, int64_t height, int64_t width, int64_t capacity,
                        int64_t pixel_pitch);

static inline int64_t strip_floats(const struct tiling *tiling) {
    return tiling->strip_rows * tiling->row_pitch;
}

// Pixels narrower than a vector lie end to end.
static inline int64_t strip_pitch(int64_t channels) {
    return channels < LANES ? channels : spread(channels);
}

struct pixel_run {
    struct pixel_box outputs;  // cut off at the image's edge
    int64_t first_tile, tiles; // within the block
    int64_t first_pixel;       // within the block, counting each run's outputs by rows
    int64_t offset, columns;   // within the strip
};

struct strip_block {
    int64_t count, tiles, pixels;
    struct pixel_run runs[MOST_TILES];
};

// The inputs that a run reads, padding included.
static inline struct pixel_box read_by(const struct correlation *correlation,
                                       const struct tiling *tiling, const struct pixel_run *run,
                                       struct span inputs) {
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    return (struct pixel_box){run->outputs.image,
                              down.origin + run->outputs.top * down.stride,
                              across.origin + run->outputs.left * across.stride,
                              tiling->strip_rows,
                              run->columns,
                              inputs};
}

// `outputs` are the channels that the block is to produce.
void find_runs(const struct correlation *, const struct tiling *, struct span tiles,
               struct span outputs, struct strip_block *);
void stage_run(const struct correlation *, const struct tiling *, const struct pixel_run *,
               struct span inputs, float *strip);

// Stages every run, in the form that the tiling's multiplier takes, and lists where each output
// pixel's patch starts.
void stage_strip(const struct correlation *, const struct tiling *, const struct strip_block *,
                 struct span inputs, float *strip, int64_t *pixel_offsets);
// Lists the offsets within a patch, by tap and then by channel.
void list_taps(const struct correlation *, const struct tiling *, int64_t channels,
               int64_t *offsets);

// These two move a matrix with a row for each of the block's pixels.
void stage_gradients(const struct correlation *, const struct tiling *, const struct strip_block *,
                     float *matrix, int64_t pitch);
void finish_runs(const struct correlation *, const struct strip_block *, float *matrix,
                 int64_t pitch);

// What the blocks after this one will read and write, given that blocks walk through memory in
// order. With `in_turn`, each goes through all the channels, a few at a time.
struct lookahead lookahead_from(const struct correlation *, const struct tiling *,
                                struct span tiles, struct span inputs, struct span outputs,
                                bool in_turn);

// The cycles to stage one block's strip.
static inline double strip_cycles(const struct tiling *tiling, int64_t channels) {
    double runs = 1 + (double)tiling->capacity / (double)tiling->across;
    double pixels = (double)strip_floats(tiling) / (double)tiling->pixel_pitch;
    return moving_cycles(pixels, channels) + runs * (100 + 25 * (double)tiling->strip_rows);
}
