// The workspace of the layers that run on batch norm's kernels: a few arrays over the channels,
// and then, for a sum, each thread's part of it.
#pragma once

#include "kernels/normalization.h"
#include "ops/stages.h"

// The bytes of `count` arrays of floats.
static inline int64_t coefficient_workspace(const struct call *call, int count) {
    return round_up(size_multiply(call->node->shape.channels, count * (int64_t)sizeof(float)), 64);
}

static inline int64_t summing_workspace(const struct call *call, int count) {
    int64_t channels = call->node->shape.channels;
    if (channels > (int64_t)LARGEST_EXTENT)
        return TOO_LARGE;
    return coefficient_workspace(call, count) +
           normalization_partials(call->processor->threads, channels);
}

static inline float *coefficients(const struct call *call, int which) {
    return (float *)call->workspace + which * call->node->shape.channels;
}

// A job on all the call's pixels, with every array that the stage has.
static inline struct normalization normalization_of(const struct call *call, int count) {
    struct shape shape = call->node->shape;
    float *result = call->input_gradient ? call->input_gradient : call->output;
    return (struct normalization){
        .pixels = {0, call->rows * shape.height * shape.width},
        .channels = shape.channels,
        .input = call->inputs[0],
        .gradient = incoming_gradient(call),
        .result = result,
        .add = call->input_gradient && call->add,
        .bf16 = {call->bf16.inputs & 1, call->bf16.inputs & 2, call->bf16.output,
                 is_bf16(call, result)},
        .partials = (double *)call->workspace +
                    coefficient_workspace(call, count) / (int64_t)sizeof(double),
    };
}

static inline const struct normalization_kernels *normalization_kernels(const struct call *call) {
    return VARIANT_FOR(call->processor, normalization);
}

static inline struct normalization on_lines(const struct call *call, struct normalization job,
                                            struct span lines) {
    int64_t first = job.pixels.first, width = span_length(job.pixels) / call->node->shape.height;
    job.pixels = (struct span){first + lines.first * width, first + lines.end * width};
    return job;
}

// Bands overlap, and what comes through the statistics belongs to the one that owns a line.
static inline void run_normalized_gradient(const struct call *call, struct normalization job) {
    const struct normalization_kernels *kernels = normalization_kernels(call);
    struct span own = call->band.own,
                others[] = {{0, own.first}, {own.end, call->node->shape.height}};
    kernels->input_gradient(call->processor, on_lines(call, job, own));
    for (int side = 0; side < 2; side++)
        if (span_length(others[side]) > 0)
            kernels->fixed_input_gradient(call->processor, on_lines(call, job, others[side]));
}
