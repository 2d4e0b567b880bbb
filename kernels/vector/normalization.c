#include "kernels/normalization.h"

#include "kernels/vector/staging.h"

// Half of a vector of floats, widened.
typedef double doubles __attribute__((vector_size(4 * LANES), aligned(8), may_alias));

static inline doubles widen(floats values, int half) {
#if defined(__AVX512F__)
    __m512 all = (__m512)values;
    return (doubles)_mm512_cvtps_pd(half ? _mm512_extractf32x8_ps(all, 1)
                                         : _mm512_castps512_ps256(all));
#elif LANES == 8
    __m256 all = (__m256)values;
    return (doubles)_mm256_cvtps_pd(half ? _mm256_extractf128_ps(all, 1)
                                         : _mm256_castps256_ps128(all));
#else
    doubles wide = {0};
    for (int lane = 0; lane < LANES / 2; lane++)
        wide[lane] = values[half * LANES / 2 + lane];
    return wide;
#endif
}

// The loops go through a few pixels of one vector of channels at a time.
struct column {
    int64_t pixels, channel, left;
    int64_t at; // the first pixel's index in every array but the input
    const void *input;
    int64_t input_pitch, input_channel;
    bool bf16_input;
    bool cached; // so nothing needs fetching
};

enum pass { SUM, APPLY, SUM_GRADIENT, INPUT_GRADIENT, FIXED_INPUT_GRADIENT };

// Each access fetches a vector of the next few pixels, and does so in the order of memory.
SPECIALISED void fetch_next(const void *values, int64_t first, int64_t pitch, int64_t channel,
                            int64_t pixel, bool bf16) {
    prefetch_at(values,
                first + size_max(FEW_VECTORS * pitch, PREFETCH_VALUES) +
                    (FEW_VECTORS - 1) * channel + pixel * LANES,
                bf16);
}

SPECIALISED floats value_at(const struct normalization *job, const void *values,
                            struct column column, int64_t pixel, bool bf16) {
    fetch_next(values, column.at, job->channels, column.channel, pixel, bf16);
    return load_held(values, column.at + pixel * job->channels, column.left, bf16);
}

SPECIALISED floats input_at(struct column column, int64_t pixel) {
    if (!column.cached)
        fetch_next(column.input, 0, column.input_pitch, column.input_channel, pixel,
                   column.bf16_input);
    return load_held(column.input, pixel * column.input_pitch, column.left, column.bf16_input);
}

SPECIALISED floats channel_at(const float *values, struct column column) {
    return values ? load_some(values + column.channel, column.left) : (floats){0};
}

struct norm {
    floats mean, scale, shift;
};

SPECIALISED floats unactivated(const struct normalization *job, struct column column,
                               struct norm norm, int64_t pixel) {
    floats values = (input_at(column, pixel) - norm.mean) * norm.scale + norm.shift;
    if (job->residual)
        values += value_at(job, job->residual, column, pixel, job->bf16.residual);
    return values;
}

// Sums of a column, and of its products with another. Adding so few as floats loses nothing that
// matters, unless they are squares of float32 values that have not been centred.
struct sums {
    floats few, few_products;
    doubles plain[2], products[2];
};

SPECIALISED void add_terms(struct sums *sums, floats one, floats other, bool exactly) {
    if (!exactly) {
        sums->few += one;
        sums->few_products += one * other;
    }
    for (int half = 0; exactly && half < 2; half++) {
        sums->plain[half] += widen(one, half);
        sums->products[half] += widen(one, half) * widen(other, half);
    }
}

SPECIALISED void add_to_partials(const struct normalization *job, struct column column,
                                 struct sums sums, bool exactly) {
    doubles *plain = (doubles *)(job->partials + column.channel);
    doubles *products =
        (doubles *)(job->partials + normalization_stride(job->channels) + column.channel);
    for (int half = 0; half < 2; half++) {
        plain[half] += exactly ? sums.plain[half] : widen(sums.few, half);
        products[half] += exactly ? sums.products[half] : widen(sums.few_products, half);
    }
}

SPECIALISED void sum_column(const struct normalization *job, struct column column) {
    struct sums sums = {0};
    ROLLED for (int64_t pixel = 0; pixel < column.pixels; pixel++) {
        floats input = input_at(column, pixel);
        add_terms(&sums, input, input, !column.bf16_input);
    }
    add_to_partials(job, column, sums, !column.bf16_input);
}

SPECIALISED void put_result(const struct normalization *job, struct column column, int64_t pixel,
                            floats values) {
    int64_t at = column.at + pixel * job->channels;
    fetch_next(job->result, column.at, job->channels, column.channel, pixel, job->bf16.result);
    put_held(job->result, at, values, column.left, job->bf16.result, job->add);
}

// `slow` has the outputs of an activation that is not worked out in the loop, or else is NULL.
SPECIALISED void apply_column(const struct normalization *job, struct column column,
                              struct norm norm, struct activation activation, const floats *slow) {
    ROLLED for (int64_t pixel = 0; pixel < column.pixels; pixel++) {
        if (slow)
            put_result(job, column, pixel, slow[pixel]);
        else
            put_result(job, column, pixel,
                       activated(activation, unactivated(job, column, norm, pixel)));
    }
}

// Here `slow` has its slopes.
SPECIALISED void backward_column(const struct normalization *job, struct column column,
                                 struct norm norm, struct activation activation, const floats *slow,
                                 enum pass pass) {
    floats mean = channel_at(job->gradient_mean, column);
    floats tilt = channel_at(job->gradient_tilt, column);
    bool activates = job->activation.kind != ACTIVATION_NONE;
    struct sums sums = {0};
    ROLLED for (int64_t pixel = 0; pixel < column.pixels; pixel++) {
        floats centred = {0};
        if (pass != FIXED_INPUT_GRADIENT || activates) // or there may be no input
            centred = input_at(column, pixel) - norm.mean;
        floats gradient = value_at(job, job->gradient, column, pixel, job->bf16.gradient);
        if (slow)
            gradient *= slow[pixel];
        else if (activates)
            gradient = through(activation, gradient, centred * norm.scale + norm.shift);
        if (pass == SUM_GRADIENT && job->result) { // the sums are then of what is stored
            put_result(job, column, pixel, gradient);
            gradient = load_held(job->result, column.at + pixel * job->channels, column.left,
                                 job->bf16.result);
        }
        if (pass == SUM_GRADIENT)
            add_terms(&sums, gradient, centred, false);
        else if (pass == INPUT_GRADIENT)
            put_result(job, column, pixel, norm.scale * (gradient - mean - tilt * centred));
        else
            put_result(job, column, pixel, norm.scale * gradient);
    }
    if (pass == SUM_GRADIENT && job->sums)
        add_to_partials(job, column, sums, false);
}

SPECIALISED void finish_column(const struct normalization *job, struct column column,
                               struct norm norm, struct activation activation, enum pass pass,
                               const floats *slow) {
    if (pass == APPLY)
        apply_column(job, column, norm, activation, slow);
    else
        backward_column(job, column, norm, activation, slow, pass);
}

SPECIALISED void run_column(const struct normalization *job, const struct activation *activation,
                            struct column column, enum pass pass) {
    if (pass == SUM) {
        sum_column(job, column);
        return;
    }
    struct norm norm = {channel_at(job->mean, column), channel_at(job->scale, column),
                        channel_at(job->shift, column)};
    // The commonest activations have a copy of the loop each.
    struct activation own = as_clip_if_possible(job->activation);
    bool first_pass = pass == APPLY || pass == SUM_GRADIENT;
    if (own.kind == ACTIVATION_CLIP) {
        finish_column(job, column, norm, of_kind(own, ACTIVATION_CLIP), pass, NULL);
    } else if (own.kind == ACTIVATION_SILU && first_pass) {
        finish_column(job, column, norm, of_kind(own, ACTIVATION_SILU), pass, NULL);
    } else if (own.kind == ACTIVATION_HARDSWISH && first_pass) {
        finish_column(job, column, norm, of_kind(own, ACTIVATION_HARDSWISH), pass, NULL);
    } else {
        floats slow[FEW_VECTORS];
        ROLLED for (int64_t pixel = 0; pixel < column.pixels; pixel++) {
            slow[pixel] = unactivated(job, column, norm, pixel);
        }
        (pass == APPLY ? activate_few : slopes_of_few)(activation, slow, column.pixels);
        finish_column(job, column, norm, own, pass, slow);
    }
}

// `column` is the first of so many channels. Whole vectors have a copy of the loop to themselves.
SPECIALISED void run_columns(const struct normalization *job, const struct activation *activation,
                             struct column column, int64_t channels, enum pass pass) {
    for (column.left = channels; column.left > 0; column.left -= LANES) {
        if (column.left >= LANES) {
            struct column whole = column;
            whole.left = LANES;
            run_column(job, activation, whole, pass);
        } else {
            run_column(job, activation, column, pass);
        }
        column.channel += LANES, column.input_channel += LANES, column.at += LANES;
        column.input = column.input ? held_at(column.input, LANES, column.bf16_input) : NULL;
    }
}

// The usual jobs have arrays of one width. Each loop is compiled again for these.
enum width { ALL_F32, ALL_BF16, MIXED };

static enum width width_of(const struct normalization *job) {
    bool bf16 = job->view.parts->bf16;
    bool alike = (!job->residual || job->bf16.residual == bf16) &&
                 (!job->gradient || job->bf16.gradient == bf16) &&
                 (!job->result || job->bf16.result == bf16);
    for (int part = 0; part < job->view.part_count; part++)
        alike &= job->view.parts[part].bf16 == bf16;
    return !alike ? MIXED : bf16 ? ALL_BF16 : ALL_F32;
}

SPECIALISED void run_pixels(struct normalization job, enum width width, enum pass pass) {
    struct activation activation =
        job.activation; // a copy to pass on, so the job stays in registers
    if (width != MIXED)
        job.bf16.residual = job.bf16.gradient = job.bf16.result = width == ALL_BF16;
    for (int64_t first = job.pixels.first; first < job.pixels.end; first += FEW_VECTORS) {
        int64_t channel = 0;
        for (const struct view_part *part = job.view.parts; channel < job.channels;
             channel += part++->channels) {
            bool bf16 = width == MIXED ? part->bf16 : width == ALL_BF16;
            struct column column = {
                size_min(job.pixels.end - first, FEW_VECTORS),
                channel,
                .at = first * job.channels + channel,
                .input = part->values ? held_at(part->values, first * part->channels, bf16) : NULL,
                .input_pitch = part->channels,
                .bf16_input = bf16};
            run_columns(&job, &activation, column, part->channels, pass);
        }
    }
}

SPECIALISED void run_share(const struct normalization *shared, int thread, int threads,
                           enum pass pass) {
    struct normalization job = *shared;
    struct view_part whole = {job.input, job.channels, .bf16 = job.bf16.input};
    if (job.view.part_count == 0)
        job.view = (struct input_view){&whole, 1};
    struct span share = thread_share(span_length(job.pixels), thread, threads);
    job.pixels = (struct span){job.pixels.first + share.first, job.pixels.first + share.end};
    if (job.sums) {
        int64_t count = 2 * normalization_stride(job.channels);
        job.partials = memset(job.partials + thread * count, 0, (size_t)count * sizeof(double));
    }
    enum width width = width_of(&job);
    if (width == ALL_F32)
        run_pixels(job, ALL_F32, pass);
    else if (width == ALL_BF16)
        run_pixels(job, ALL_BF16, pass);
    else
        run_pixels(job, MIXED, pass);
}

SPECIALISED void sum_region(const struct sink *sink, double *partials, struct pixel_box region,
                            bool bf16) {
    struct normalization job = {.channels = sink->pixel_pitch, .partials = partials};
    for (int64_t row = 0; row < region.rows; row++) {
        for (int64_t x = 0; x < region.columns; x += FEW_VECTORS) {
            int64_t at = sink_index(sink, region) + row * sink->row_pitch + x * job.channels +
                         region.channels.first;
            struct column column = {size_min(region.columns - x, FEW_VECTORS),
                                    region.channels.first,
                                    .input = held_at(sink->values, at, bf16),
                                    .input_pitch = job.channels,
                                    .bf16_input = bf16,
                                    .cached = true};
            run_columns(&job, NULL, column, span_length(region.channels), SUM);
        }
    }
}

void sum_written(const struct sink *sink, int thread, struct pixel_box region) {
    if (!sink->partials)
        return;
    double *partials = sink->partials + thread * 2 * normalization_stride(sink->pixel_pitch);
    if (sink->bf16)
        sum_region(sink, partials, region, true);
    else
        sum_region(sink, partials, region, false);
}

#define DEFINE_PASS(name, pass)                                                     \
    static void name##_share(void *job, int thread, int threads) {                  \
        run_share(job, thread, threads, pass);                                      \
    }                                                                               \
    static void name(const struct processor *processor, struct normalization job) { \
        processor_run(processor, name##_share, &job);                               \
        if (job.sums)                                                               \
            add_partials(job.sums, job.partials, processor->threads, job.channels); \
    }
DEFINE_PASS(sum, SUM)
DEFINE_PASS(apply, APPLY)
DEFINE_PASS(sum_gradient, SUM_GRADIENT)
DEFINE_PASS(input_gradient, INPUT_GRADIENT)
DEFINE_PASS(fixed_input_gradient, FIXED_INPUT_GRADIENT)

const struct normalization_kernels VARIANT(normalization) = {sum, apply, sum_gradient,
                                                             input_gradient, fixed_input_gradient};
