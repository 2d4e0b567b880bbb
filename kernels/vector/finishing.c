// How every method's results leave: through a bias, a norm, a residual, a pool and an activation.
#include "kernels/vector/activations.h"
#include "kernels/vector/staging.h"

// So many pixels share each load of a channel's numbers.
enum { PIXELS_AT_ONCE = 8 };

struct column {
    int64_t index, pixels, channel, left; // `left` channels remain
    const float *results;
    int64_t pitch;
};

SPECIALISED void finish_column(const struct sink *sink, struct column column, bool narrow,
                               bool clips, bool adds) {
    int64_t left = column.left;
    floats scale = broadcast(1),
           shift = sink->bias ? load_some(sink->bias + column.channel, left) : (floats){0};
    if (sink->norm.scale) {
        scale = load_some(sink->norm.scale + column.channel, left);
        shift = (shift - load_some(sink->norm.mean + column.channel, left)) * scale +
                load_some(sink->norm.shift + column.channel, left);
    }
    int64_t index = column.index + column.channel;
    for (int64_t pixel = 0; pixel < column.pixels; pixel++, index += sink->pixel_pitch) {
        floats value = load(column.results + pixel * column.pitch) * scale + shift;
        if (adds)
            value += load_held(sink->residual, index, left, sink->narrow_residual);
        value = clips ? clipped(value, sink->activation.least, sink->activation.most)
                      : activated(sink->activation, value);
        store_held(sink->values, index, value, left, narrow);
    }
}

SPECIALISED void finish_columns(const struct sink *sink, struct column all, bool narrow, bool clips,
                                bool adds) {
    for (int64_t pixel = 0; pixel < all.pixels; pixel += PIXELS_AT_ONCE) {
        struct column column = {all.index + pixel * sink->pixel_pitch,
                                smaller(all.pixels - pixel, PIXELS_AT_ONCE),
                                all.channel,
                                LANES,
                                all.results + pixel * all.pitch,
                                all.pitch};
        int64_t left = all.left;
        for (; left >= LANES; left -= LANES, column.channel += LANES, column.results += LANES)
            finish_column(sink, column, narrow, clips, adds);
        column.left = left;
        if (left > 0)
            finish_column(sink, column, narrow, clips, adds);
    }
}

void finish_pixels(const struct sink *given, int64_t index, int64_t pixels, struct span channels,
                   const float *results, int64_t pitch) {
    struct sink sink = *given; // a copy, which the stores cannot be changing
    sink.activation = as_clip_if_possible(sink.activation);
    if (sink.add) { // only gradients are added to, and they have no activation
        sink.residual = sink.values;
        sink.narrow_residual = sink.narrow;
    }
    struct column all = {index, pixels, channels.first, span_length(channels), results, pitch};
    if (sink.activation.kind != ACTIVATION_CLIP)
        finish_columns(&sink, all, sink.narrow, false, sink.residual);
    else if (sink.residual)
        finish_columns(&sink, all, sink.narrow, true, true);
    else if (sink.narrow)
        finish_columns(&sink, all, true, true, false);
    else
        finish_columns(&sink, all, false, true, false);
}

// A tie goes to the first, and NaN always wins.
static inline void challenge(floats *best, integers *winner, floats value, integers place) {
    integers wins = (value > *best) | (value != value); // NOLINT(misc-redundant-expression)
    *best = choose(wins, value, *best);
    *winner = (integers)choose(wins, (floats)place, (floats)*winner);
}

SPECIALISED void finish_window(const struct sink *sink, int64_t index, const float *result,
                               struct patch results, int64_t channel, int64_t left) {
    floats value = load(result);
    integers winner = {0};
    UNROLLED for (int place = 1; place < 4; place++) {
        challenge(&value, &winner,
                  load(result + place / 2 * results.row_pitch + place % 2 * results.pixel_pitch),
                  (integers){0} + place);
    }
    if (sink->bias)
        value += load_some(sink->bias + channel, left);
    if (sink->activation.kind == ACTIVATION_RECTIFIER) {
        integers positive = value > 0;
        value = choose(positive, value, value * sink->activation.slope);
        winner |= ~positive & WINNER_SLOPED;
    }
    store_held(sink->values, index + channel, value, left, sink->narrow);
    if (sink->winners)
        store_bytes_up_to(sink->winners + index + channel, winner, left);
}

static void finish_pooled(const struct sink *given, struct region region, struct patch results) {
    const struct sink sink = *given;
    for (int64_t row = 0; row < region.rows; row += 2) {
        int64_t index = region.image * sink.image_pitch + (region.top + row) / 2 * sink.row_pitch +
                        region.left / 2 * sink.pixel_pitch;
        for (int64_t column = 0; column < region.columns; column += 2, index += sink.pixel_pitch) {
            const float *result =
                results.values + row * results.row_pitch + column * results.pixel_pitch;
            int64_t channel = region.channels.first;
            for (; channel + LANES <= region.channels.end; channel += LANES, result += LANES)
                finish_window(&sink, index, result, results, channel, LANES);
            if (channel < region.channels.end)
                finish_window(&sink, index, result, results, channel,
                              region.channels.end - channel);
        }
    }
}

void finish(const struct sink *sink, struct region region, struct patch results) {
    if (sink->pools) {
        finish_pooled(sink, region, results);
        return;
    }
    for (int64_t row = 0; row < region.rows; row++)
        finish_pixels(sink,
                      region.image * sink->image_pitch + (region.top + row) * sink->row_pitch +
                          region.left * sink->pixel_pitch,
                      region.columns, region.channels, results.values + row * results.row_pitch,
                      results.pixel_pitch);
}
