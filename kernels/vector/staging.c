#include "kernels/vector/staging.h"

#include "kernels/vector/activations.h"

// Pixels inside the image and in one row. Loads may run past a pixel, but not past the array.
struct row {
    int64_t index, pixels, channels;
    float *target;
    int64_t pitch;
};

static inline void stage_floats(const struct source *source, struct row row) {
    const float *values = (const float *)source->values + row.index;
    int64_t remaining = stored_count(source) - row.index, source_pitch = source->channels;
    if (row.channels == source_pitch && row.channels == row.pitch) {
        row.channels *= row.pixels;
        row.pixels = 1;
    }
    for (int64_t pixel = 0; pixel < row.pixels; pixel++) {
        for (int64_t channel = 0; channel < row.channels; channel += LANES) {
            int64_t index = pixel * source_pitch + channel;
            store(row.target + pixel * row.pitch + channel,
                  load_up_to(values + index, remaining - index));
        }
    }
}

// The scales of a vector's worth of whole pixels, when pixels are narrower than a vector.
struct pattern {
    floats scale, shift;
    int64_t length; // 0 if it does not apply
};

static struct pattern pattern_of(const struct source *source, int64_t channels, int64_t pitch) {
    struct pattern pattern = {0};
    if (source->kind != SOURCE_BYTES || channels >= LANES || channels != source->channels ||
        channels != pitch)
        return pattern;
    pattern.length = LANES / channels * channels;
    for (int lane = 0, channel = 0; lane < LANES; lane++) {
        pattern.scale[lane] = source->pixels.scale[channel];
        pattern.shift[lane] = source->pixels.shift[channel];
        channel = channel + 1 < channels ? channel + 1 : 0;
    }
    return pattern;
}

static inline floats byte_values(const uint8_t *bytes, int64_t count) {
    return __builtin_convertvector(load_bytes_up_to(bytes, count), floats);
}

static inline void stage_bytes(const struct source *source, struct row row, int64_t first_channel,
                               struct pattern pattern) {
    const uint8_t *bytes = (const uint8_t *)source->values + row.index;
    int64_t remaining = stored_count(source) - row.index;
    if (pattern.length) {
        for (int64_t index = 0; index < row.pixels * row.channels; index += pattern.length)
            store(row.target + index,
                  byte_values(bytes + index, remaining - index) * pattern.scale + pattern.shift);
        return;
    }
    for (int64_t pixel = 0; pixel < row.pixels; pixel++) {
        for (int64_t channel = 0; channel < row.channels; channel += LANES) {
            int64_t index = pixel * source->channels + channel, count = row.channels - channel;
            floats scale = load_up_to(source->pixels.scale + first_channel + channel, count);
            floats shift = load_up_to(source->pixels.shift + first_channel + channel, count);
            store(row.target + pixel * row.pitch + channel,
                  byte_values(bytes + index, remaining - index) * scale + shift);
        }
    }
}

// `place` is the first pixel's within its window.
static inline void stage_pooled(const struct source *source, struct row row, int place) {
    const float *values = (const float *)source->values + row.index;
    const uint8_t *winners = source->winners + row.index;
    int64_t remaining = stored_count(source) - row.index, source_pitch = source->channels;
    floats slope = broadcast(source->slope);
    // Both pixels of a window are written at once, unless one's rubbish would land on the other.
    bool pairs = row.pitch >= padded(row.channels, LANES);
    for (int64_t pixel = 0, window = 0; pixel < row.pixels;) {
        bool both = pairs && place % 2 == 0 && pixel + 1 < row.pixels;
        float *target = row.target + pixel * row.pitch;
        for (int64_t channel = 0; channel < row.channels; channel += LANES) {
            int64_t index = window + channel;
            integers winner = load_bytes_up_to(winners + index, remaining - index);
            floats gradient = load_up_to(values + index, remaining - index);
            integers value = (integers)choose(winner >= WINNER_SLOPED, gradient * slope, gradient);
            winner &= WINNER_SLOPED - 1;
            store(target + channel, (floats)(value & (winner == place)));
            if (both)
                store(target + row.pitch + channel, (floats)(value & (winner == place + 1)));
        }
        pixel += both ? 2 : 1;
        if (both || place % 2 == 1)
            window += source_pitch;
        if (!both)
            place ^= 1;
    }
}

void stage(const struct source *given, struct region region, struct patch target) {
    const struct source source = *given; // a copy, which the stores below cannot be changing
    int shift = source.kind == SOURCE_POOLED ? 1 : 0;
    int64_t channels = span_length(region.channels), pitch = target.pixel_pitch;
    int64_t before = smaller(larger(-region.left, 0), region.columns), left = region.left + before;
    int64_t inside = larger(smaller(region.columns - before, (source.width << shift) - left), 0);
    struct pattern pattern = pattern_of(&source, channels, pitch);
    for (int64_t y = region.top; y < region.top + region.rows; y++) {
        float *start = target.values + (y - region.top) * target.row_pitch;
        if (y < 0 || y >= source.height << shift || inside == 0) {
            clear(start, region.columns * pitch);
            continue;
        }
        clear(start, before * pitch);
        struct row row = {
            stored_index(&source, region.image, y >> shift, left >> shift, region.channels.first),
            inside, channels, start + before * pitch, pitch};
        if (source.kind == SOURCE_FLOATS)
            stage_floats(&source, row);
        else if (source.kind == SOURCE_BYTES)
            stage_bytes(&source, row, region.channels.first, pattern);
        else
            stage_pooled(&source, row, (int)(y % 2 * 2 + left % 2));
        clear(row.target + inside * pitch, (region.columns - before - inside) * pitch);
    }
}

void stage_taps(const struct correlation *correlation, int64_t y, int64_t x, struct region taps,
                float *target) {
    struct axis down = correlation->vertical, across = correlation->horizontal;
    int64_t channels = span_length(taps.channels);
    struct region piece = taps; // as many taps as lie side by side
    if (is_dilated(correlation))
        piece.rows = piece.columns = 1;
    for (int64_t row = 0; row < taps.rows; row += piece.rows) {
        for (int64_t column = 0; column < taps.columns; column += piece.columns) {
            piece.top = down.origin + y * down.stride + (taps.top + row) * down.dilation;
            piece.left = across.origin + x * across.stride + (taps.left + column) * across.dilation;
            stage(&correlation->input, piece,
                  (struct patch){target + (row * taps.columns + column) * channels,
                                 taps.columns * channels, channels});
        }
    }
}

// A tie goes to the first, and NaN always wins.
static inline void challenge(floats *best, integers *winner, floats value, integers place) {
    integers wins = (value > *best) | (value != value); // NOLINT(misc-redundant-expression)
    *best = choose(wins, value, *best);
    *winner = (integers)choose(wins, (floats)place, (floats)*winner);
}

SPECIALISED void finish_vector(const struct sink *sink, int64_t index, const float *result,
                               struct patch results, const float *bias, int64_t count, bool pools) {
    floats value = load(result);
    integers winner = {0};
    if (pools) {
        UNROLLED for (int place = 1; place < 4; place++) {
            challenge(
                &value, &winner,
                load(result + place / 2 * results.row_pitch + place % 2 * results.pixel_pitch),
                (integers){0} + place);
        }
    }
    if (bias)
        value += load_up_to(bias, count);
    if (sink->activation.kind == ACTIVATION_RECTIFIER) {
        integers positive = value > 0;
        value = choose(positive, value, value * sink->activation.slope);
        winner |= ~positive & WINNER_SLOPED;
    } else if (!pools) {
        value = activated(sink->activation, value);
    }
    if (!pools && sink->add)
        value += load_up_to(sink->values + index, count);
    store_up_to(sink->values + index, value, count);
    if (pools && sink->winners)
        store_bytes_up_to(sink->winners + index, winner, count);
}

SPECIALISED void finish_region(const struct sink sink, struct region region, struct patch results,
                               bool pools) {
    int64_t step = pools ? 2 : 1, channels = span_length(region.channels);
    const float *bias = sink.bias ? sink.bias + region.channels.first : NULL;
    for (int64_t row = 0; row < region.rows; row += step) {
        int64_t index = region.image * sink.image_pitch +
                        (region.top + row) / step * sink.row_pitch +
                        region.left / step * sink.pixel_pitch + region.channels.first;
        for (int64_t column = 0; column < region.columns; column += step) {
            const float *result =
                results.values + row * results.row_pitch + column * results.pixel_pitch;
            int64_t channel = 0;
            for (; channel + LANES <= channels; channel += LANES)
                finish_vector(&sink, index + channel, result + channel, results,
                              bias ? bias + channel : NULL, LANES, pools);
            if (channel < channels)
                finish_vector(&sink, index + channel, result + channel, results,
                              bias ? bias + channel : NULL, channels - channel, pools);
            index += sink.pixel_pitch;
        }
    }
}

void finish(const struct sink *sink, struct region region, struct patch results) {
    struct sink piecewise = *sink;
    piecewise.activation = as_piecewise(sink->activation);
    if (sink->pools)
        finish_region(*sink, region, results, true);
    else if (is_piecewise(sink->activation))
        finish_region(piecewise, region, results, false);
    else
        finish_region(*sink, region, results, false);
}

void stage_weights(const struct correlation *correlation, int64_t group, int64_t tap,
                   struct span inputs, struct span outputs, float *target, int64_t pitch) {
    const struct taps *weights = &correlation->weights;
    const float *values = weights->values + tap / correlation->horizontal.taps * weights->row_step +
                          tap % correlation->horizontal.taps * weights->column_step;
    if (weights->transposed) {
        values += outputs.first * weights->pitch + group * correlation->inputs + inputs.first;
        transpose_matrix(target, pitch, values, weights->pitch, span_length(outputs),
                         span_length(inputs));
    } else {
        values += inputs.first * weights->pitch + group * correlation->outputs + outputs.first;
        copy_matrix(target, pitch, values, weights->pitch, span_length(inputs),
                    span_length(outputs), false);
    }
}
