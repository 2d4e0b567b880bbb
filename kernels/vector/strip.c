#include "kernels/vector/strip.h"

static int64_t inputs_read(struct tap_axis axis, int64_t outputs) {
    return (outputs - 1) * axis.stride + (axis.taps - 1) * axis.dilation + 1;
}

struct tiling tiling_of(const struct correlation *correlation, int64_t height, int64_t width,
                        int64_t capacity, int64_t pixel_pitch) {
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    down.dilation = size_min(down.dilation, (height - 1) * down.stride + 1);
    struct tiling tiling = {.height = height,
                            .width = width,
                            .down = divide_up(down.outputs, height),
                            .across = divide_up(across.outputs, width),
                            .strip_rows = inputs_read(down, height),
                            .pixel_pitch = pixel_pitch,
                            .tap_rows = down.dilation};
    tiling.count = correlation->images * tiling.down * tiling.across;
    tiling.capacity = size_min(size_min(capacity, MOST_TILES), tiling.count);
    int64_t runs = 1 + divide_up(tiling.capacity - 1, tiling.across);
    int64_t columns = tiling.capacity * width * across.stride +
                      runs * size_max(inputs_read(across, 1) - across.stride, 0);
    tiling.row_pitch = spread(columns * pixel_pitch + LANES);
    return tiling;
}

void find_runs(const struct correlation *correlation, const struct tiling *tiling,
               struct span tiles, struct span outputs, struct strip_block *block) {
    int64_t band = tiles.first / tiling->across, column = tiles.first % tiling->across;
    int64_t image = band / tiling->down, row = band % tiling->down, offset = 0;
    block->count = block->tiles = block->pixels = 0;
    while (block->tiles < span_length(tiles)) {
        int64_t count = size_min(tiling->across - column, span_length(tiles) - block->tiles);
        struct pixel_box region = {image, row * tiling->height, column * tiling->width,
                                   .channels = outputs};
        region.rows = size_min(tiling->height, correlation->vertical.outputs - region.top);
        region.columns =
            size_min(count * tiling->width, correlation->horizontal.outputs - region.left);
        int64_t columns = inputs_read(correlation->horizontal, count * tiling->width);
        block->runs[block->count++] =
            (struct pixel_run){region, block->tiles, count, block->pixels, offset, columns};
        block->tiles += count;
        block->pixels += region.rows * region.columns;
        offset += columns * tiling->pixel_pitch;
        column = 0;
        if (++row == tiling->down) {
            row = 0;
            image++;
        }
    }
}

static void stage_run_as(enum staged_form form, const struct correlation *correlation,
                         const struct tiling *tiling, const struct pixel_run *run,
                         struct span inputs, float *strip) {
    struct pixel_box region = read_by(correlation, tiling, run, inputs);
    region.image += form == FORM_UPPER ? tiling->partner : 0;
    if (tiling->tap_rows < correlation->vertical.dilation)
        region.rows = tiling->tap_rows;
    for (int64_t row = 0; row < tiling->strip_rows; row += region.rows) {
        stage_as(form, &correlation->input, region,
                 (struct patch){strip + run->offset + row * tiling->row_pitch, tiling->row_pitch,
                                tiling->pixel_pitch});
        region.top += correlation->vertical.dilation;
    }
}

void stage_run(const struct correlation *correlation, const struct tiling *tiling,
               const struct pixel_run *run, struct span inputs, float *strip) {
    stage_run_as(FORM_FLOAT, correlation, tiling, run, inputs, strip);
}

static enum staged_form first_form(const struct tiling *tiling) {
    return tiling->partner ? FORM_LOWER : tiling->multiplier ? FORM_PAIR : FORM_FLOAT;
}

void stage_strip(const struct correlation *correlation, const struct tiling *tiling,
                 const struct strip_block *block, struct span inputs, float *strip,
                 int64_t *pixel_offsets) {
    int64_t row_step = correlation->vertical.stride * tiling->row_pitch;
    int64_t column_step = correlation->horizontal.stride * tiling->pixel_pitch;
    for (int64_t index = 0; index < block->count; index++) {
        const struct pixel_run run = block->runs[index];
        stage_run_as(first_form(tiling), correlation, tiling, &run, inputs, strip);
        if (tiling->partner)
            stage_run_as(FORM_UPPER, correlation, tiling, &run, inputs, strip);
        for (int64_t row = 0; row < run.outputs.rows; row++)
            for (int64_t column = 0; column < run.outputs.columns; column++)
                *pixel_offsets++ = run.offset + row * row_step + column * column_step;
    }
}

void list_taps(const struct correlation *correlation, const struct tiling *tiling, int64_t channels,
               int64_t *offsets) {
    for (int64_t row = 0; row < correlation->vertical.taps; row++) {
        for (int64_t column = 0; column < correlation->horizontal.taps; column++) {
            int64_t tap = row * tiling->tap_rows * tiling->row_pitch +
                          column * correlation->horizontal.dilation * tiling->pixel_pitch;
            for (int64_t channel = 0; channel < channels; channel++)
                *offsets++ = tap + channel;
        }
    }
}

static struct patch rows_of(const struct pixel_run *run, float *matrix, int64_t pitch) {
    return (struct patch){matrix + run->first_pixel * pitch, run->outputs.columns * pitch, pitch};
}

void stage_gradients(const struct correlation *correlation, const struct tiling *tiling,
                     const struct strip_block *block, float *matrix, int64_t pitch) {
    for (const struct pixel_run *run = block->runs; run < block->runs + block->count; run++) {
        struct pixel_box region = run->outputs;
        stage_as(first_form(tiling), &correlation->output_gradient, region,
                 rows_of(run, matrix, pitch));
        region.image += tiling->partner;
        if (tiling->partner)
            stage_as(FORM_UPPER, &correlation->output_gradient, region,
                     rows_of(run, matrix, pitch));
    }
}

void finish_runs(const struct correlation *correlation, const struct strip_block *block,
                 float *matrix, int64_t pitch) {
    for (const struct pixel_run *run = block->runs; run < block->runs + block->count; run++)
        finish(&correlation->output, run->outputs, rows_of(run, matrix, pitch));
}

// Smaller arrays are likely to be in some cache already.
enum { LEAST_STREAMED_BYTES = 1 << 19, LEAST_RUN_BYTES = 4 * LINE_BYTES };

// The part of the batch that comes next, in images.
struct coming {
    double first, count;
    int64_t partner;
    bool in_turn;
};

// An array's images, of which a block uses `used` of the `channels`.
struct images {
    const void *values;
    int64_t count, pixels, channels, value_bytes;
    struct span used;
};

static void add_streams(struct lookahead *lookahead, struct coming coming, struct images images) {
    int64_t pitch = images.channels * images.value_bytes, bytes = images.pixels * pitch,
            run = span_length(images.used) * images.value_bytes,
            skipped = images.used.first * images.value_bytes;
    int64_t pixels = (int64_t)(coming.count * (double)images.pixels) + 1;
    bool whole = run == pitch || coming.in_turn;
    if (!images.values || images.count * bytes < LEAST_STREAMED_BYTES ||
        (!whole && run < LEAST_RUN_BYTES))
        return;
    int64_t first =
        (int64_t)(coming.first * (double)images.pixels) * pitch + skipped * (whole ? pixels : 1);
    if (whole) { // each turn asks for its share of all the bytes
        run = pitch = run * pixels;
        pixels = 1;
    }
    for (int half = 0; half <= (coming.partner > 0) && first < images.count * bytes; half++) {
        lookahead->streams[lookahead->count++] =
            stream_of((uintptr_t)images.values + (uintptr_t)first, pixels, run, pitch);
        first += coming.partner * bytes;
    }
}

static void add_source(struct lookahead *lookahead, struct coming coming,
                       const struct image_source *source, struct span used) {
    int64_t pixels = source->height * source->width;
    int64_t bytes = source->kind == SOURCE_BYTES ? 1 : held_bytes(source->bf16);
    add_streams(
        lookahead, coming,
        (struct images){source->values, source->images, pixels, source->channels, bytes, used});
    add_streams(
        lookahead, coming,
        (struct images){source->winners, source->images, pixels, source->channels, 1, used});
}

static void add_sink(struct lookahead *lookahead, struct coming coming,
                     const struct correlation *correlation, struct span used) {
    const struct sink *sink = &correlation->output;
    if (sink->pixel_pitch != correlation->groups * correlation->outputs)
        return; // one phase of a stride
    const void *arrays[] = {sink->values, sink->winners, sink->residual};
    const int64_t bytes[] = {held_bytes(sink->bf16), 1, held_bytes(sink->bf16_residual)};
    for (int index = 0; index < 3; index++)
        add_streams(lookahead, coming,
                    (struct images){arrays[index], correlation->images,
                                    sink->image_pitch / sink->pixel_pitch, sink->pixel_pitch,
                                    bytes[index], used});
}

struct lookahead lookahead_from(const struct correlation *correlation, const struct tiling *tiling,
                                struct span tiles, struct span inputs, struct span outputs,
                                bool in_turn) {
    // A tile reaches below its own row of pixels, so the fetching starts that far ahead.
    int64_t bands = divide_up(tiling->strip_rows - 1, 2 * tiling->height) + (tiling->height > 1);
    double each = (double)(tiling->down * tiling->across);
    struct coming coming = {(double)(tiles.end + bands * tiling->across) / each,
                            (double)span_length(tiles) / each, tiling->partner, in_turn};
    struct lookahead lookahead = {0};
    if (correlation->output.values)
        add_sink(&lookahead, coming, correlation, outputs);
    else
        add_source(&lookahead, coming, &correlation->output_gradient, outputs);
    if (correlation->horizontal.taps >= correlation->horizontal.stride)
        add_source(&lookahead, coming, &correlation->input, inputs);
    return lookahead;
}
