#include "kernels/vector/staging.h"

// Pixels inside the image and in one row. Loads may run past a pixel, but not past the array.
struct staged_row {
    enum staged_form form;
    int64_t index, pixels, first_channel, channels;
    float *target;
    int64_t pitch;
    const float *pixel_norm; // the first pixel's, if the part has one
    int64_t lead;            // from a value to the same channel of a pixel that is worth fetching
};

SPECIALISED floats read_ahead(const void *values, struct staged_row row, int64_t offset,
                              int64_t left, bool bf16) {
    prefetch_at(values, row.index + offset + row.lead, bf16);
    return load_held(values, row.index + offset, left, bf16);
}

static inline int64_t values_in_pitch(enum staged_form form, int64_t pitch) {
    return form == FORM_PAIR ? 2 * pitch : pitch;
}

// `exact` values are bfloat16 already.
SPECIALISED void put(enum staged_form form, float *pixel, int64_t channel, floats values,
                     bool exact) {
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

SPECIALISED void put_zeros(enum staged_form form, float *target, int64_t count) {
    if (form != FORM_UPPER)
        clear(target, count);
    for (int64_t index = 0; form == FORM_UPPER && index < count; index += LANES)
        put(form, target, index, (floats){0}, true);
}

SPECIALISED void stage_plain(const struct image_source *source, struct staged_row row, bool bf16) {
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
                    read_ahead(source->values, row, index, remaining - index, bf16), bf16);
        }
    }
}

// What a view's part does to a value before any activation. Each has a loop of its own.
enum scaling { UNSCALED, GATED, NORMALISED, PIXEL_NORMALISED };

SPECIALISED floats scaled(const struct view_part *part, enum scaling scaling, struct staged_row row,
                          int64_t channel, int64_t left, bool bf16) {
    int64_t at = row.first_channel + channel;
    floats value = read_ahead(part->values, row, channel, left, bf16);
    if (scaling == UNSCALED)
        return value;
    if (scaling == GATED)
        return value * load_some(part->gate + at, left);
    if (scaling == PIXEL_NORMALISED)
        value = (value - row.pixel_norm[0]) * row.pixel_norm[1];
    return (value - load_some(part->norm.mean + at, left)) *
               load_some(part->norm.scale + at, left) +
           load_some(part->norm.shift + at, left);
}

// Scales a row's pixels, and applies the part's activation as one of that kind.
SPECIALISED void stage_scaled(const struct view_part *part, enum scaling scaling,
                              struct staged_row row, enum activation_kind kind, bool bf16) {
    struct activation activation = of_kind(part->activation, kind);
    for (int64_t pixel = 0; pixel < row.pixels; pixel++, row.target += row.pitch) {
        int64_t channel = 0;
        for (; channel + LANES <= row.channels; channel += LANES) {
            floats value = scaled(part, scaling, row, channel, LANES, bf16);
            put(row.form, row.target, channel, activated(activation, value), false);
        }
        if (channel < row.channels) {
            floats value = scaled(part, scaling, row, channel, row.channels - channel, bf16);
            put(row.form, row.target, channel, activated(activation, value), false);
        }
        row.index += part->channels;
        if (scaling == PIXEL_NORMALISED)
            row.pixel_norm += 2;
    }
}

// Any other activation goes through a buffer: of a few pixels, or of a piece of a wide one.
SPECIALISED void stage_activated(const struct view_part *part, enum scaling scaling,
                                 struct staged_row row, bool bf16) {
    enum { MOST = 4 * FEW_VECTORS };
    struct activation activation = part->activation;
    floats values[MOST];
    int64_t together = size_max((uint32_t)MOST / (uint32_t)divide_up(row.channels, LANES), 1);
    for (int64_t pixel = 0; pixel < row.pixels; pixel += together) {
        for (int64_t first = 0; first < row.channels; first += MOST * LANES) {
            int64_t channels = size_min(row.channels - first, MOST * LANES);
            struct staged_row piece = {FORM_FLOAT,
                                       row.index + pixel * part->channels + first,
                                       size_min(row.pixels - pixel, together),
                                       row.first_channel + first,
                                       channels,
                                       (float *)values,
                                       round_up(channels, LANES),
                                       .lead = row.lead};
            if (scaling == PIXEL_NORMALISED)
                piece.pixel_norm = row.pixel_norm + 2 * pixel;
            stage_scaled(part, scaling, piece, ACTIVATION_NONE, bf16);
            activate_few(&activation, values, piece.pixels * piece.pitch / LANES);
            const floats *value = values;
            for (int64_t each = pixel; each < pixel + piece.pixels; each++)
                for (int64_t channel = first; channel < first + channels; channel += LANES)
                    put(row.form, row.target + each * row.pitch, channel, *value++, false);
        }
    }
}

// The commonest activations have a copy of the loop each.
SPECIALISED void stage_normalised(const struct view_part *part, struct staged_row row,
                                  bool activates, bool bf16) {
    if (part->pixel_norm) {
        row.pixel_norm = part->pixel_norm + row.index / part->channels * 2;
        if (activates)
            stage_activated(part, PIXEL_NORMALISED, row, bf16);
        else
            stage_scaled(part, PIXEL_NORMALISED, row, ACTIVATION_NONE, bf16);
    } else if (part->activation.kind == ACTIVATION_CLIP) {
        stage_scaled(part, NORMALISED, row, ACTIVATION_CLIP, bf16);
    } else if (part->activation.kind == ACTIVATION_SILU) {
        stage_scaled(part, NORMALISED, row, ACTIVATION_SILU, bf16);
    } else if (part->activation.kind == ACTIVATION_HARDSWISH) {
        stage_scaled(part, NORMALISED, row, ACTIVATION_HARDSWISH, bf16);
    } else {
        stage_activated(part, NORMALISED, row, bf16);
    }
}

// The scales of a vector's worth of whole pixels, when pixels are narrower than a vector.
struct pattern {
    floats scale, shift;
    int64_t length; // 0 if it does not apply
};

static struct pattern pattern_of(const struct image_source *source, int64_t channels,
                                 int64_t pitch) {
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

SPECIALISED void stage_bytes(const struct image_source *source, struct staged_row row,
                             struct pattern pattern) {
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
SPECIALISED void stage_pooled(const struct image_source *source, struct staged_row row, int place,
                              bool bf16) {
    const void *values = held_at(source->values, row.index, bf16);
    const uint8_t *winners = source->winners + row.index;
    int64_t remaining = stored_count(source) - row.index, source_pitch = source->channels;
    floats slope = broadcast(source->slope);
    // Both pixels of a window are written at once, unless one's rubbish would land on the other.
    bool apart = values_in_pitch(row.form, row.pitch) >= round_up(row.channels, LANES);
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

// The source and the part are copies, which the stores below cannot be changing.
SPECIALISED void stage_rows(enum staged_form form, struct image_source source,
                            struct view_part part, struct pixel_box region, struct patch target,
                            bool bf16) {
    bool activates = part.activation.kind != ACTIVATION_NONE;
    part.activation = as_clip_if_possible(part.activation);
    if (part.gate && region.image < source.images)
        part.gate += region.image * part.channels;
    int shift = source.kind == SOURCE_POOLED ? 1 : 0;
    int64_t channels = span_length(region.channels), pitch = target.pixel_pitch;
    int64_t before = size_min(size_max(-region.left, 0), region.columns),
            left = region.left + before;
    int64_t inside = size_max(size_min(region.columns - before, (source.width << shift) - left), 0);
    int64_t lead = divide_up(PREFETCH_VALUES, size_max(channels, LINE_FLOATS)) * source.channels;
    struct pattern pattern = pattern_of(&source, channels, values_in_pitch(form, pitch));
    for (int64_t y = region.top; y < region.top + region.rows; y++) {
        float *start = target.values + (y - region.top) * target.row_pitch;
        if (y < 0 || y >= source.height << shift || inside == 0 || region.image >= source.images) {
            put_zeros(form, start, region.columns * pitch);
            continue;
        }
        put_zeros(form, start, before * pitch);
        struct staged_row row = {
            form,
            stored_index(&source, region.image, y >> shift, left >> shift, region.channels.first),
            inside,
            region.channels.first,
            channels,
            start + before * pitch,
            .pitch = pitch,
            .lead = lead};
        if (part.norm.scale)
            stage_normalised(&part, row, activates, bf16);
        else if (activates)
            stage_activated(&part, UNSCALED, row, bf16);
        else if (part.gate)
            stage_scaled(&part, GATED, row, ACTIVATION_NONE, bf16);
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
#define DEFINE_STAGING(name, form, bf16)                                              \
    static void name(const struct image_source *source, const struct view_part *part, \
                     const struct pixel_box *region, const struct patch *target) {    \
        stage_rows(form, *source, *part, *region, *target, bf16);                     \
    }
DEFINE_STAGING(f32_as_floats, FORM_FLOAT, false)
DEFINE_STAGING(f32_as_pairs, FORM_PAIR, false)
DEFINE_STAGING(f32_as_lower, FORM_LOWER, false)
DEFINE_STAGING(f32_as_upper, FORM_UPPER, false)
DEFINE_STAGING(bf16_as_floats, FORM_FLOAT, true)
DEFINE_STAGING(bf16_as_pairs, FORM_PAIR, true)
DEFINE_STAGING(bf16_as_lower, FORM_LOWER, true)
DEFINE_STAGING(bf16_as_upper, FORM_UPPER, true)

static void (*const stagers[2][4])(const struct image_source *, const struct view_part *,
                                   const struct pixel_box *, const struct patch *) = {
    {f32_as_floats, f32_as_pairs, f32_as_lower, f32_as_upper},
    {bf16_as_floats, bf16_as_pairs, bf16_as_lower, bf16_as_upper}};
static const struct view_part as_stored;

// ---- Views ----

static struct image_source stored_source(const struct image_source *view,
                                         const struct view_part *part) {
    struct image_source stored = {SOURCE_FLOATS, part->values,   view->images,      view->height,
                                  view->width,   part->channels, .bf16 = part->bf16};
    if (part->zoom > 1) {
        stored.height = divide_up(stored.height + part->skipped_rows, part->zoom);
        stored.width /= part->zoom;
    }
    return stored;
}

// Stages the pixels that lie inside the image, and leaves the padding alone. The region's channels
// are the part's.
static void stage_part(enum staged_form form, const struct image_source *view,
                       const struct view_part *part, struct pixel_box region, struct patch target) {
    struct image_source stored = stored_source(view, part);
    int64_t zoom = part->zoom, left = size_max(region.left, 0);
    int64_t right = size_min(region.left + region.columns, view->width);
    int64_t bottom = size_min(region.top + region.rows, view->height);
    for (int64_t y = size_max(region.top, 0); y < bottom; y++) {
        // Each turn writes one copy of every stored pixel.
        for (int64_t x = left; x < size_min(left + zoom, right); x++) {
            struct pixel_box row = {region.image,
                                    (y + part->skipped_rows) / zoom,
                                    x / zoom,
                                    1,
                                    divide_up(right - x, zoom),
                                    region.channels};
            struct patch copies = {target.values + (y - region.top) * target.row_pitch +
                                       (x - region.left) * target.pixel_pitch,
                                   0, zoom * target.pixel_pitch};
            stagers[part->bf16][form](&stored, part, &row, &copies);
        }
    }
}

static void stage_parts(enum staged_form form, const struct image_source *view,
                        struct pixel_box region, struct patch target) {
    struct span wanted = region.channels;
    region.channels = (struct span){0}; // with no channels, only the padding is written
    stagers[false][form](&(struct image_source){SOURCE_FLOATS, view->view.parts->values,
                                                view->images, view->height, view->width,
                                                .channels = 0},
                         &as_stored, &region, &target);
    const struct view_part *part = view->view.parts;
    for (int64_t start = 0; start < wanted.end && region.image < view->images;
         start += part++->channels) {
        region.channels = (struct span){size_max(wanted.first - start, 0),
                                        size_min(wanted.end - start, part->channels)};
        if (span_length(region.channels) <= 0)
            continue;
        struct patch own = target;
        own.values =
            held_at(target.values, start + region.channels.first - wanted.first, form == FORM_PAIR);
        stage_part(form, view, part, region, own);
    }
}

static void stage_view(enum staged_form form, const struct image_source *view,
                       struct pixel_box region, struct patch target) {
    int64_t start = 0, edges = region.channels.first | region.channels.end;
    for (const struct view_part *part = view->view.parts; start < region.channels.end;
         start += part++->channels) {
        edges |= start;
        if (part->zoom == 1 && start <= region.channels.first &&
            region.channels.end <= start + part->channels) {
            struct image_source stored = stored_source(view, part);
            region.channels =
                (struct span){region.channels.first - start, region.channels.end - start};
            stagers[part->bf16][form](&stored, part, &region, &target);
            return;
        }
    }
    if (edges % LANES == 0) {
        stage_parts(form, view, region, target);
        return;
    }
    // Rubbish follows each part's last channel, so the pixels must be written in order.
    for (int64_t y = 0; y < region.rows; y++)
        for (int64_t x = 0; x < region.columns; x++)
            stage_parts(
                form, view,
                (struct pixel_box){region.image, region.top + y, region.left + x, 1, 1,
                                   region.channels},
                (struct patch){target.values + y * target.row_pitch + x * target.pixel_pitch, 0,
                               target.pixel_pitch});
}

void stage_as(enum staged_form form, const struct image_source *source, struct pixel_box region,
              struct patch target) {
    if (source->is_view)
        stage_view(form, source, region, target);
    else
        stagers[source->bf16][form](source, &as_stored, &region, &target);
}

void stage_taps(const struct correlation *correlation, int64_t y, int64_t x, struct pixel_box taps,
                float *target) {
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    int64_t channels = span_length(taps.channels);
    struct pixel_box piece = taps; // as many taps as lie side by side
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
    return (struct span){size_max(first, outputs.first), size_min(first + each, outputs.end)};
}

static void stage_bundle(const struct correlation *correlation, const float *tap,
                         struct weight_part part, float *target, int64_t pitch) {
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
        stage_bundle(correlation, values, (struct weight_part){group, inputs, outputs}, target,
                     pitch);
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

void add_to_tap(const struct correlation *correlation, int64_t tap, struct weight_part part,
                const float *sums, int64_t pitch) {
    const struct taps *weights = &correlation->weights;
    float *target = correlation->weight_gradient + tap * weights->column_step +
                    part.group * correlation->outputs;
    int64_t inputs = correlation->inputs / correlation->bundle;
    for (int64_t input = part.inputs.first, end; input < part.inputs.end; input = end) {
        end = size_min(round_up(input + 1, inputs), part.inputs.end);
        struct span own = outputs_with(correlation, input, part.outputs);
        if (span_length(own) > 0)
            copy_matrix(target + input % inputs * weights->pitch + own.first, weights->pitch,
                        sums + (input - part.inputs.first) * pitch + own.first - part.outputs.first,
                        pitch, end - input, span_length(own), true);
    }
}
