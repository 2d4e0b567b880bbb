// A function of one value, which is a layer of its own or is fused into the layer before it.
#pragma once

#include <stdbool.h>

enum activation_kind {
    ACTIVATION_NONE,
    ACTIVATION_RECTIFIER,   // x > 0 ? x : slope * x, with slope in [0, 1]
    ACTIVATION_CLIP,        // to [least, most]
    ACTIVATION_LINEAR,      // slope * x + shift
    ACTIVATION_RAMP,        // max(x, 0) + slope * x
    ACTIVATION_HARDSIGMOID, // slope * x + shift, clipped to [0, 1]
    ACTIVATION_SIGMOID,
    ACTIVATION_TANH,
    ACTIVATION_ELU, // x > 0 ? x : slope * (e^x - 1), with slope >= 0
    ACTIVATION_EXP,
    // The slope of those above follows from their output. Those below need their input.
    ACTIVATION_SILU,
    ACTIVATION_GELU,
    ACTIVATION_GELU_TANH,
    ACTIVATION_MISH,
    ACTIVATION_HARDSWISH,
    ACTIVATION_SOFTPLUS,
    ACTIVATION_ABS,
    ACTIVATION_POWER, // x ^ slope
};

struct activation {
    enum activation_kind kind;
    float slope, shift, least, most;
};

static inline bool activation_needs_input(struct activation activation) {
    return activation.kind >= ACTIVATION_SILU;
}
