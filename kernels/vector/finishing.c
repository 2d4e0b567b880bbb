// How every method's results leave: through a bias, a norm, a residual, a pool and an activation.
#include "kernels/vector/staging.h"

// At most FEW_VECTORS, which share each load of a channel's numbers.
struct pixels {
    int64_t index, count;
    struct span channels;
    const float *results;
    int64_t pitch;
};

// What the loop needs of a sink, where its stores cannot be changing it.
struct sink_copy {
    void *values;
    const void *residual;
    int64_t pitch;
    bool bf16, bf16_residual, at_once, adds;
    struct activation activation;
};

SPECIALISED void finish_column(const struct sink *sink, struct sink_copy target,
                               struct pixels pixels, int64_t channel, int64_t left) {
    struct affine affine = affine_of(sink, channel, left);
    const float *result = pixels.results + channel - pixels.channels.first;
    int64_t index = pixels.index + channel;
    floats values[FEW_VECTORS];
    for (int64_t pixel = 0; pixel < pixels.count; pixel++, result += pixels.pitch) {
        int64_t at = index + pixel * target.pitch;
        prefetch_at(target.values, at + 2 * FEW_VECTORS * target.pitch, target.bf16);
        floats value = load(result) * affine.scale + affine.shift;
        if (target.adds)
            value += load_held(target.residual, at, left, target.bf16_residual);
        if (target.at_once)
            store_held(target.values, at, activated(target.activation, value), left, target.bf16);
        else
            values[pixel] = value;
    }
    if (target.at_once)
        return;
    activate_few(&sink->activation, values, pixels.count);
    for (int64_t pixel = 0; pixel < pixels.count; pixel++, index += target.pitch)
        store_held(target.values, index, values[pixel], left, target.bf16);
}

// `kind` is that of the activation, or none if it is left to activate_few().
// Only gradients are added to, and they have no residual and no activation.
SPECIALISED void finish_columns(const struct sink *sink, struct pixels pixels, bool bf16,
                                enum activation_kind kind, bool adds) {
    struct sink_copy target = {sink->values,
                               sink->add ? sink->values : sink->residual,
                               sink->pixel_pitch,
                               bf16,
                               sink->add ? bf16 : sink->bf16_residual,
                               kind != ACTIVATION_NONE,
                               adds,
                               of_kind(as_clip_if_possible(sink->activation), kind)};
    int64_t channel = pixels.channels.first;
    for (; channel + LANES <= pixels.channels.end; channel += LANES)
        finish_column(sink, target, pixels, channel, LANES);
    if (channel < pixels.channels.end)
        finish_column(sink, target, pixels, channel, pixels.channels.end - channel);
}

// A function each, so that the compiler gives every loop all the registers.
#define DEFINE_FINISH(name, ...)                                             \
    static void name(const struct sink *sink, const struct pixels *pixels) { \
        finish_columns(sink, *pixels, __VA_ARGS__);                          \
    }
DEFINE_FINISH(clip_f32, false, ACTIVATION_CLIP, false)
DEFINE_FINISH(clip_bf16, true, ACTIVATION_CLIP, false)
DEFINE_FINISH(add_f32, false, ACTIVATION_CLIP, true)
DEFINE_FINISH(add_bf16, true, ACTIVATION_CLIP, true)
DEFINE_FINISH(silu_f32, false, ACTIVATION_SILU, false)
DEFINE_FINISH(hardswish_f32, false, ACTIVATION_HARDSWISH, false)
DEFINE_FINISH(activate_f32, false, ACTIVATION_NONE, false)
DEFINE_FINISH(finish_any, sink->bf16, ACTIVATION_NONE, sink->add || sink->residual)

void finish_pixels(const struct sink *sink, int64_t index, int64_t count, struct span channels,
                   const float *results, int64_t pitch) {
    typedef void finisher(const struct sink *, const struct pixels *);
    static finisher *const finishers[2][2][2] = {
        {{activate_f32, finish_any}, {finish_any, finish_any}},
        {{clip_f32, clip_bf16}, {add_f32, add_bf16}}};
    bool clips = as_clip_if_possible(sink->activation).kind == ACTIVATION_CLIP;
    finisher *chosen = finishers[clips][sink->add || sink->residual][sink->bf16];
    if (chosen == activate_f32 && sink->activation.kind == ACTIVATION_SILU)
        chosen = silu_f32;
    if (chosen == activate_f32 && sink->activation.kind == ACTIVATION_HARDSWISH)
        chosen = hardswish_f32;
    for (int64_t first = 0; first < count; first += FEW_VECTORS)
        chosen(sink, &(struct pixels){index + first * sink->pixel_pitch,
                                      size_min(count - first, FEW_VECTORS), channels,
                                      results + first * pitch, pitch});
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
    store_held(sink->values, index + channel, value, left, sink->bf16);
    if (sink->winners)
        store_bytes_up_to(sink->winners + index + channel, winner, left);
}

static void finish_pooled(const struct sink *given, struct pixel_box region, struct patch results) {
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

void finish(const struct sink *sink, struct pixel_box region, struct patch results) {
    if (sink->pools) {
        finish_pooled(sink, region, results);
        return;
    }
    for (int64_t row = 0; row < region.rows; row++)
        finish_pixels(sink, sink_index(sink, region) + row * sink->row_pitch, region.columns,
                      region.channels, results.values + row * results.row_pitch,
                      results.pixel_pitch);
}
