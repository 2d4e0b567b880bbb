#include "kernels/vector/staging.h"

// Pixels inside the image and in one row. Loads may run past a pixel, but not past the array.
struct row {
    enum form form;
    int64_t index, pixels, first_channel, channels;
    float *target;
    int64_t pitch;
};

static inline int64_t values_in_pitch(enum form form, int64_t pitch) {
    return form == FORM_PAIR ? 2 * pitch : pitch;
}

// `exact` values are bfloat16 already.
SPECIALISED void put(enum form form, float *pixel, int64_t channel, floats values, bool exact) {
    naturals bits = exact ? (naturals)values : rounded(values);
    if (form == FORM_FLOAT)
        store(pixel + channel, values);
    else if (form == FORM_PAIR)
        store_bf16((uint16_t *)pixel + channel, values, LANES);
    else if (form == FORM_LOWER)
        store(pixel + channel, (floats)(bits >> 16));
    else
        store(pixel + channel,
              (floats)((bits & 0xFFFF0000) | ((naturals)load(pixel + channel) & 0xFFFF)));
}

SPECIALISED void put_zeros(enum form form, float *target, int64_t count) {
    if (form != FORM_UPPER)
        clear(target, count);
    for (int64_t index = 0; form == FORM_UPPER && index < count; index += LANES)
        put(form, target, index, (floats){0}, true);
}

SPECIALISED void stage_plain(const struct source *source, struct row row, bool bf16) {
    const void *values = held_at(source->values, row.index, bf16);
    int64_t remaining = stored_count(source) - row.index, source_pitch = source->channels;
    if (row.channels == source_pitch && row.channels == values_in_pitch(row.form, row.pitch)) {
        row.channels *= row.pixels;
        row.pixels = 1;
    }
    for (int64_t pixel = 0; pixel < row.pixels; pixel++, row.target += row.pitch) {
        for (int64_t channel = 0; channel < row.channels; channel += LANES) {
            int64_t index = pixel * source_pitch + channel;
            if (bf16 && row.form == FORM_PAIR)
                *(half_lanes *)(row.target + channel / 2) =
                    load_halves((const uint16_t *)values + index, remaining - index);
            else
                put(row.form, row.target, channel,
                    load_held(values, index, remaining - index, bf16), bf16);
        }
    }
}

SPECIALISED floats normalised(const struct source *source, struct row row, int64_t channel,
                              int64_t left, bool bf16) {
    int64_t at = row.first_channel + channel;
    floats value = load_held(source->values, row.index + channel, left, bf16);
    return (value - load_some(source->norm.mean + at, left)) *
               load_some(source->norm.scale + at, left) +
           load_some(source->norm.shift + at, left);
}

SPECIALISED void clip_vector(const struct source *source, struct row row, int64_t channel,
                             int64_t left, bool bf16) {
    put(row.form, row.target, channel,
        clipped(normalised(source, row, channel, left, bf16), source->activation.least,
                source->activation.most),
        false);
}

SPECIALISED void stage_clipped(const struct source *source, struct row row, bool bf16) {
    for (; row.pixels > 0; row.pixels--, row.target += row.pitch, row.index += source->channels) {
        int64_t channel = 0;
        for (; channel + LANES <= row.channels; channel += LANES)
            clip_vector(source, row, channel, LANES, bf16);
        if (channel < row.channels)
            clip_vector(source, row, channel, row.channels - channel, bf16);
    }
}

SPECIALISED void stage_activated(const struct source *source, struct row row, bool bf16) {
    enum { MOST = 4 * FEW_VECTORS };
    struct activation activation = source->activation;
    floats values[MOST];
    for (int64_t read = 0, written = 0; row.pixels > 0;) {
        int count = 0;
        for (; count < MOST && row.pixels > 0; count++) {
            values[count] = normalised(source, row, read, row.channels - read, bf16);
            if ((read += LANES) >= row.channels)
                read = 0, row.pixels--, row.index += source->channels;
        }
        activate_few(&activation, values, count);
        for (int index = 0; index < count; index++) {
            put(row.form, row.target, written, values[index], false);
            if ((written += LANES) >= row.channels)
                written = 0, row.target += row.pitch;
        }
    }
}

SPECIALISED void stage_gated(const struct source *source, struct row row, int64_t image,
                             bool bf16) {
    const float *gate = source->gate + image * source->channels + row.first_channel;
    for (; row.pixels > 0; row.pixels--, row.target += row.pitch, row.index += source->channels)
        for (int64_t channel = 0, left = row.channels; left > 0; channel += LANES, left -= LANES)
            put(row.form, row.target, channel,
                load_held(source->values, row.index + channel, left, bf16) *
                    load_some(gate + channel, left),
                false);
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

SPECIALISED void stage_bytes(const struct source *source, struct row row, struct pattern pattern) {
    const uint8_t *bytes = (const uint8_t *)source->values + row.index;
    int64_t remaining = stored_count(source) - row.index;
    if (pattern.length) {
        for (int64_t index = 0; index < row.pixels * row.channels; index += pattern.length)
            put(row.form, row.target, index,
                byte_values(bytes + index, remaining - index) * pattern.scale + pattern.shift,
                false);
        return;
    }
    for (int64_t pixel = 0; pixel < row.pixels; pixel++) {
        for (int64_t channel = 0; channel < row.channels; channel += LANES) {
            int64_t index = pixel * source->channels + channel, count = row.channels - channel;
            floats scale = load_some(source->pixels.scale + row.first_channel + channel, count);
            floats shift = load_some(source->pixels.shift + row.first_channel + channel, count);
            put(row.form, row.target + pixel * row.pitch, channel,
                byte_values(bytes + index, remaining - index) * scale + shift, false);
        }
    }
}

// `place` is the first pixel's within its window.
SPECIALISED void stage_pooled(const struct source *source, struct row row, int place, bool bf16) {
    const void *values = held_at(source->values, row.index, bf16);
    const uint8_t *winners = source->winners + row.index;
    int64_t remaining = stored_count(source) - row.index, source_pitch = source->channels;
    floats slope = broadcast(source->slope);
    // Both pixels of a window are written at once, unless one's rubbish would land on the other.
    bool apart = values_in_pitch(row.form, row.pitch) >= padded(row.channels, LANES);
    for (int64_t pixel = 0, window = 0; pixel < row.pixels;) {
        bool both = apart && place % 2 == 0 && pixel + 1 < row.pixels;
        float *target = row.target + pixel * row.pitch;
        for (int64_t channel = 0; channel < row.channels; channel += LANES) {
            int64_t index = window + channel;
            integers winner = load_bytes_up_to(winners + index, remaining - index);
            floats gradient = load_held(values, index, remaining - index, bf16);
            floats value = choose(winner >= WINNER_SLOPED, gradient * slope, gradient);
            winner &= WINNER_SLOPED - 1;
            put(row.form, target, channel, keep_where(winner == place, value), false);
            if (both)
                put(row.form, target + row.pitch, channel, keep_where(winner == place + 1, value),
                    false);
        }
        pixel += both ? 2 : 1;
        if (both || place % 2 == 1)
            window += source_pitch;
        if (!both)
            place ^= 1;
    }
}

// The source is a copy, which the stores below cannot be changing.
SPECIALISED void stage_rows(enum form form, struct source source, struct region region,
                            struct patch target, bool bf16) {
    source.activation = as_clip_if_possible(source.activation);
    int shift = source.kind == SOURCE_POOLED ? 1 : 0;
    int64_t channels = span_length(region.channels), pitch = target.pixel_pitch;
    int64_t before = smaller(larger(-region.left, 0), region.columns), left = region.left + before;
    int64_t inside = larger(smaller(region.columns - before, (source.width << shift) - left), 0);
    struct pattern pattern = pattern_of(&source, channels, values_in_pitch(form, pitch));
    for (int64_t y = region.top; y < region.top + region.rows; y++) {
        float *start = target.values + (y - region.top) * target.row_pitch;
        if (y < 0 || y >= source.height << shift || inside == 0 || region.image >= source.images) {
            put_zeros(form, start, region.columns * pitch);
            continue;
        }
        put_zeros(form, start, before * pitch);
        struct row row = {
            form,
            stored_index(&source, region.image, y >> shift, left >> shift, region.channels.first),
            inside,
            region.channels.first,
            channels,
            start + before * pitch,
            pitch};
        if (source.normalises && source.activation.kind == ACTIVATION_CLIP)
            stage_clipped(&source, row, bf16);
        else if (source.normalises)
            stage_activated(&source, row, bf16);
        else if (source.gated)
            stage_gated(&source, row, region.image, bf16);
        else if (source.kind == SOURCE_FLOATS)
            stage_plain(&source, row, bf16);
        else if (source.kind == SOURCE_POOLED)
            stage_pooled(&source, row, (int)(y % 2 * 2 + left % 2), bf16);
        else if (!bf16)
            stage_bytes(&source, row, pattern);
        put_zeros(form, row.target + inside * pitch, (region.columns - before - inside) * pitch);
    }
}

// A function each, so that the compiler gives every loop all the registers.
#define DEFINE_STAGING(name, form, bf16)                                       \
    static void name(const struct source *source, const struct region *region, \
                     const struct patch *target) {                             \
        stage_rows(form, *source, *region, *target, bf16);                     \
    }
DEFINE_STAGING(wide_as_floats, FORM_FLOAT, false)
DEFINE_STAGING(wide_as_pairs, FORM_PAIR, false)
DEFINE_STAGING(wide_as_lower, FORM_LOWER, false)
DEFINE_STAGING(wide_as_upper, FORM_UPPER, false)
DEFINE_STAGING(bf16_as_floats, FORM_FLOAT, true)
DEFINE_STAGING(bf16_as_pairs, FORM_PAIR, true)
DEFINE_STAGING(bf16_as_lower, FORM_LOWER, true)
DEFINE_STAGING(bf16_as_upper, FORM_UPPER, true)

void stage_as(enum form form, const struct source *source, struct region region,
              struct patch target) {
    static void (*const cases[2][4])(const struct source *, const struct region *,
                                     const struct patch *) = {
        {wide_as_floats, wide_as_pairs, wide_as_lower, wide_as_upper},
        {bf16_as_floats, bf16_as_pairs, bf16_as_lower, bf16_as_upper}};
    cases[source->bf16][form](source, &region, &target);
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

// ---- Weights ----

// Of one of the bundle's inputs, the outputs that belong to the same group.
static struct span outputs_with(const struct correlation *correlation, int64_t input,
                                struct span outputs) {
    int64_t each = correlation->outputs / correlation->bundle;
    int64_t first = input / (correlation->inputs / correlation->bundle) * each;
    return (struct span){larger(first, outputs.first), smaller(first + each, outputs.end)};
}

static void stage_bundle(const struct correlation *correlation, const float *tap, struct part part,
                         float *target, int64_t pitch) {
    const struct taps *weights = &correlation->weights;
    int64_t inputs = correlation->inputs / correlation->bundle,
            outputs = correlation->outputs / correlation->bundle;
    for (int64_t input = part.inputs.first; input < part.inputs.end; input++, target += pitch) {
        memset(target, 0, (size_t)span_length(part.outputs) * sizeof(float));
        struct span own = outputs_with(correlation, input, part.outputs);
        for (int64_t output = own.first; output < own.end; output++)
            target[output - part.outputs.first] =
                weights->transposed ? tap[output % outputs * weights->pitch +
                                          part.group * correlation->inputs + input]
                                    : tap[input % inputs * weights->pitch +
                                          part.group * correlation->outputs + output];
    }
}

void stage_weights(const struct correlation *correlation, int64_t group, int64_t tap,
                   struct span inputs, struct span outputs, float *target, int64_t pitch) {
    const struct taps *weights = &correlation->weights;
    const float *values = weights->values + tap / correlation->horizontal.taps * weights->row_step +
                          tap % correlation->horizontal.taps * weights->column_step;
    if (correlation->bundle > 1) {
        stage_bundle(correlation, values, (struct part){group, inputs, outputs}, target, pitch);
    } else if (weights->transposed) {
        values += outputs.first * weights->pitch + group * correlation->inputs + inputs.first;
        transpose_matrix(target, pitch, values, weights->pitch, span_length(outputs),
                         span_length(inputs));
    } else {
        values += inputs.first * weights->pitch + group * correlation->outputs + outputs.first;
        copy_matrix(target, pitch, values, weights->pitch, span_length(inputs),
                    span_length(outputs), false);
    }
}

void add_to_tap(const struct correlation *correlation, int64_t tap, struct part part,
                const float *sums, int64_t pitch) {
    const struct taps *weights = &correlation->weights;
    float *target = correlation->weight_gradient + tap * weights->column_step +
                    part.group * correlation->outputs;
    int64_t inputs = correlation->inputs / correlation->bundle;
    for (int64_t input = part.inputs.first, end; input < part.inputs.end; input = end) {
        end = smaller(padded(input + 1, inputs), part.inputs.end);
        struct span own = outputs_with(correlation, input, part.outputs);
        if (span_length(own) > 0)
            copy_matrix(target + input % inputs * weights->pitch + own.first, weights->pitch,
                        sums + (input - part.inputs.first) * pitch + own.first - part.outputs.first,
                        pitch, end - input, span_length(own), true);
    }
}
