#include "kernels/pixelwise.h"

#include <math.h>

#include "kernels/vector/streaming.h"

enum { PIXELS_IN_SINGLE_PRECISION = 128 };

// One vector of a pixel's channels. Lanes past the last channel load as zero.
struct place {
    int64_t pixel, channel;
};

SPECIALISED floats value_at(const struct pixelwise *job, const float *values, struct place at) {
    return load_streaming(values + at.pixel * job->channels + at.channel,
                          job->channels - at.channel);
}

SPECIALISED void put_at(const struct pixelwise *job, struct place at, floats values) {
    put_some(job->result + at.pixel * job->channels + at.channel, values,
             job->channels - at.channel, job->add);
}

SPECIALISED floats weights_at(const struct pixelwise *job, struct place at) {
    if (!job->weights || job->one_weight)
        return broadcast(job->weights ? *job->weights : 1);
    return load_some(job->weights + at.channel, job->channels - at.channel);
}

// `sums` has the weights' gradient, and then the bias's.
typedef void pixel_step(const struct pixelwise *job, struct place at, float *sums);

// ---- Layer norm ----

struct moments {
    float mean, scale;
};

SPECIALISED floats normalised(const struct pixelwise *job, struct place at,
                              struct moments moments) {
    integers present = lane_numbers() < (int32_t)size_min(job->channels - at.channel, LANES);
    return keep_where(present, (value_at(job, job->input, at) - moments.mean) * moments.scale);
}

SPECIALISED struct moments moments_of(const struct pixelwise *job, int64_t pixel) {
    floats sum = {0}, squares = {0};
    for (struct place at = {pixel, 0}; at.channel < job->channels; at.channel += LANES)
        sum += value_at(job, job->input, at);
    struct moments moments = {sum_of_lanes(sum) / (float)job->channels, 1};
    for (struct place at = {pixel, 0}; at.channel < job->channels; at.channel += LANES) {
        floats centred = normalised(job, at, moments);
        squares += centred * centred;
    }
    moments.scale = 1 / sqrtf(sum_of_lanes(squares) / (float)job->channels + job->epsilon);
    return moments;
}

SPECIALISED void layernorm_output(const struct pixelwise *job, struct place at, float *sums) {
    (void)sums;
    struct moments moments = moments_of(job, at.pixel);
    for (; at.channel < job->channels; at.channel += LANES) {
        floats values = normalised(job, at, moments) * weights_at(job, at);
        if (job->bias)
            values += load_some(job->bias + at.channel, job->channels - at.channel);
        put_at(job, at, values);
    }
}

SPECIALISED void layernorm_moments(const struct pixelwise *job, struct place at, float *sums) {
    (void)sums;
    struct moments moments = moments_of(job, at.pixel);
    job->result[2 * at.pixel] = moments.mean;
    job->result[2 * at.pixel + 1] = moments.scale;
}

SPECIALISED void layernorm_input_gradient(const struct pixelwise *job, struct place at,
                                          float *sums) {
    (void)sums;
    struct moments moments = moments_of(job, at.pixel);
    floats plain = {0}, product = {0};
    for (; at.channel < job->channels; at.channel += LANES) {
        floats gradient = value_at(job, job->gradient, at) * weights_at(job, at);
        plain += gradient;
        product += gradient * normalised(job, at, moments);
    }
    float mean = sum_of_lanes(plain) / (float)job->channels;
    float tilt = sum_of_lanes(product) / (float)job->channels;
    for (at.channel = 0; at.channel < job->channels; at.channel += LANES) {
        floats gradient = value_at(job, job->gradient, at) * weights_at(job, at);
        put_at(job, at, moments.scale * (gradient - mean - tilt * normalised(job, at, moments)));
    }
}

SPECIALISED void layernorm_weight_gradient(const struct pixelwise *job, struct place at,
                                           float *sums) {
    struct moments moments = moments_of(job, at.pixel);
    for (; at.channel < job->channels; at.channel += LANES) {
        floats gradient = value_at(job, job->gradient, at);
        store_or_add(sums + at.channel, gradient * normalised(job, at, moments), true);
        store_or_add(sums + normalization_stride(job->channels) + at.channel, gradient, true);
    }
}

// ---- PReLU ----

// The output, or with a gradient the input's.
SPECIALISED void prelu(const struct pixelwise *job, struct place at, float *sums) {
    (void)sums;
    for (; at.channel < job->channels; at.channel += LANES) {
        floats values = value_at(job, job->gradient ? job->gradient : job->input, at);
        put_at(job, at,
               choose(value_at(job, job->input, at) > 0, values, values * weights_at(job, at)));
    }
}

SPECIALISED void prelu_weight_gradient(const struct pixelwise *job, struct place at, float *sums) {
    for (; at.channel < job->channels; at.channel += LANES) {
        floats input = value_at(job, job->input, at);
        store_or_add(sums + at.channel,
                     keep_where(input <= 0, input * value_at(job, job->gradient, at)), true);
    }
}

// ---- Threads ----

static double *totals_of(const struct pixelwise *job, int thread) {
    return (double *)job->workspace +
           pixelwise_workspace(thread, job->channels) / (int64_t)sizeof(double);
}

SPECIALISED void write_pixels(struct pixelwise job, struct span pixels, pixel_step *step) {
    for (int64_t pixel = pixels.first; pixel < pixels.end; pixel++)
        step(&job, (struct place){pixel, 0}, NULL);
}

SPECIALISED void sum_pixels(struct pixelwise job, struct span pixels, int thread,
                            pixel_step *step) {
    size_t count = 2 * (size_t)normalization_stride(job.channels);
    double *totals = memset(totals_of(&job, thread), 0, count * sizeof *totals);
    while (pixels.first < pixels.end) {
        float *sums = memset(totals + count, 0, count * sizeof *sums);
        int64_t end = size_min(pixels.first + PIXELS_IN_SINGLE_PRECISION, pixels.end);
        for (; pixels.first < end; pixels.first++)
            step(&job, (struct place){pixels.first, 0}, sums);
        for (size_t at = 0; at < count; at++)
            totals[at] += sums[at];
    }
}

static void run_share(void *context, int thread, int threads) {
    const struct pixelwise *job = context;
    struct span pixels = thread_share(job->pixels, thread, threads);
    switch (job->function) {
    case LAYERNORM_OUTPUT:
        write_pixels(*job, pixels, layernorm_output);
        break;
    case LAYERNORM_MOMENTS:
        write_pixels(*job, pixels, layernorm_moments);
        break;
    case LAYERNORM_INPUT_GRADIENT:
        write_pixels(*job, pixels, layernorm_input_gradient);
        break;
    case LAYERNORM_WEIGHT_GRADIENT:
        sum_pixels(*job, pixels, thread, layernorm_weight_gradient);
        break;
    case PRELU_OUTPUT:
    case PRELU_INPUT_GRADIENT:
        write_pixels(*job, pixels, prelu);
        break;
    case PRELU_WEIGHT_GRADIENT:
        sum_pixels(*job, pixels, thread, prelu_weight_gradient);
        break;
    }
}

static void run(const struct processor *processor, struct pixelwise job) {
    processor_run(processor, run_share, &job);
    for (int thread = 0; job.weight_gradient && thread < processor->threads; thread++) {
        const double *totals = totals_of(&job, thread);
        for (int64_t channel = 0; channel < job.channels; channel++) {
            job.weight_gradient[job.one_weight ? 0 : channel] += (float)totals[channel];
            if (job.bias_gradient)
                job.bias_gradient[channel] +=
                    (float)totals[normalization_stride(job.channels) + channel];
        }
    }
}

const struct pixelwise_kernels VARIANT(pixelwise) = {run};
