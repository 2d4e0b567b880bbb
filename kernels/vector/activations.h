// Every activation and its slope, on a vector.
#pragma once

#include "kernels/activation.h"
#include "kernels/vector/streaming.h"

#define raised VARIANT(raised)
#define activate_few VARIANT(activate_few)
#define slopes_of_few VARIANT(slopes_of_few)

floats raised(floats x, float exponent); // a lane at a time

// For a kernel's loop to hand over the kinds that it has no copy for. Both replace inputs.
enum { FEW_VECTORS = 8 };
void activate_few(const struct activation *, floats *values, int64_t count);
void slopes_of_few(const struct activation *, floats *values, int64_t count);

static inline floats magnitude(floats x) {
    return (floats)((integers)x & INT32_MAX);
}

// NaN gets through.
static inline floats clipped(floats x, float least, float most) {
#if defined(__AVX512F__)
    return _mm512_max_ps(broadcast(least), _mm512_min_ps(broadcast(most), x));
#elif LANES == 8
    return _mm256_max_ps(broadcast(least), _mm256_min_ps(broadcast(most), x));
#else
    return choose(x < least, broadcast(least), choose(x > most, broadcast(most), x));
#endif
}

// e^x = power * (1 + excess): a power of 2, and a polynomial within ln(2) / 2 of 0 whose error is
// below 1e-8. The power is 0 below -87.7 and infinite above 88.4.
struct exponential {
    floats power, excess;
};

#define LOG2_E 1.44269504F
#define LN2_HIGH 0.693359375F
#define LN2_LOW (-2.12194440e-4F)
#define ROUNDER (0x1.8p23F + 127) // adding it leaves the biased exponent in the low bits

// Few of the steps wait for each other, since their latency is what a loop of these costs.
static inline struct exponential split_exponential(floats x) {
    floats held = clipped(x, -88, 89), sum = held * LOG2_E + ROUNDER, whole = sum - ROUNDER;
    floats rest = held - whole * LN2_HIGH - whole * LN2_LOW, square = rest * rest;
    floats series = (0.499999934F + rest * 0.166665206F) +
                    square * (0.0416683887F + rest * 0.00836872404F + square * 0.00138145839F);
    return (struct exponential){(floats)((naturals)sum << 23), rest + square * series};
}

static inline floats exponential(floats x) {
    struct exponential parts = split_exponential(x);
    return parts.power * (1 + parts.excess);
}

// For x <= 0.
static inline floats exponential_less_one(floats x) {
    struct exponential parts = split_exponential(x);
    return parts.power * parts.excess + (parts.power - 1);
}

// 1 + e^-x, to about 2e-7. It takes fewer steps than exponential(), which SiLU's speed depends on.
static inline floats sigmoid_divisor(floats x) {
    static const float terms[] = {0.04189793F, -0.166676362F, 0.499991496F, -0.999999708F, 1};
    floats held = clipped(x, -89, 88), sum = ROUNDER - held * LOG2_E, whole = sum - ROUNDER;
    floats rest = held + whole * LN2_HIGH + whole * LN2_LOW, series = broadcast(-0.00829031472F);
    UNROLLED for (int term = 0; term < 5; term++) {
        series = series * rest + terms[term];
    }
    return 1 + (floats)((naturals)sum << 23) * series;
}

static inline floats sigmoid(floats x) {
    return 1 / sigmoid_divisor(x);
}

static inline floats hyperbolic_tangent(floats x) {
    floats less_one = exponential_less_one(-2 * magnitude(x));
    return choose(x < 0, less_one, -less_one) / (2 + less_one);
}

// log(1 + e^x). For s in [0, 1], log(1 + s) is the series of 2 artanh(s / (2 + s)).
static inline floats softplus(floats x) {
    floats small = exponential(-magnitude(x)), ratio = small / (2 + small), series = {0};
    for (int term = 13; term > 0; term -= 2)
        series = 2 / (float)term + series * ratio * ratio;
    return keep_where(x > 0, x) + series * ratio;
}

// SiLU, GELU and mish are x times a gate that rises from 0 to 1.
struct gate {
    floats value, slope;
};

static inline struct gate sigmoid_gate(floats x, floats growth) {
    floats value = sigmoid(x);
    return (struct gate){value, value * (1 - value) * growth};
}

// The normal distribution, by formula 7.1.26 of Abramowitz and Stegun, which is good to 1e-7.
static inline struct gate normal_gate(floats x) {
    static const float terms[] = {1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F,
                                  0.254829592F};
    floats bell = exponential(-0.5F * x * x), t = 1 / (1 + 0.23164189F * magnitude(x)), tail = {0};
    UNROLLED for (int term = 0; term < 5; term++) {
        tail = (tail + 0.5F * terms[term]) * t;
    }
    return (struct gate){choose(x > 0, 1 - tail * bell, tail * bell), 0.39894228F * bell};
}

// tanh(softplus(x)) is n / (n + 2), with n = e^x (e^x + 2). Above 0, both are divided by e^2x.
static inline struct gate mish_gate(floats x) {
    floats small = exponential(-magnitude(x));
    floats above = choose(x > 0, 1 + 2 * small, small * (small + 2));
    floats value = above / (above + choose(x > 0, 2 * small * small, broadcast(2)));
    return (struct gate){value,
                         (1 - value * value) * choose(x > 0, broadcast(1), small) / (1 + small)};
}

SPECIALISED struct gate gate_of(enum activation_kind kind, floats x) {
    const float scale = 1.59576912F, cubic = 0.044715F; // 2 sqrt(2 / pi)
    switch (kind) {
    case ACTIVATION_SILU:
        return sigmoid_gate(x, broadcast(1));
    case ACTIVATION_GELU:
        return normal_gate(x);
    case ACTIVATION_GELU_TANH:
        x = clipped(x, -100, 100); // the gate is long since flat, and the cube must not overflow
        return sigmoid_gate(scale * x * (1 + cubic * x * x), scale * (1 + 3 * cubic * x * x));
    case ACTIVATION_MISH:
        return mish_gate(x);
    default:
        return (struct gate){clipped((x + 3) * (1.0F / 6), 0, 1),
                             keep_where(magnitude(x) < 3, broadcast(1.0F / 6))};
    }
}

// With a constant kind, the switches below compile to one case.
SPECIALISED struct activation of_kind(struct activation activation, enum activation_kind kind) {
    activation.kind = kind;
    return activation;
}

SPECIALISED floats activated(struct activation activation, floats x) {
    switch (activation.kind) {
    case ACTIVATION_NONE:
        return x;
    case ACTIVATION_RECTIFIER:
        return rectify(x, x, activation.slope);
    case ACTIVATION_CLIP:
        return clipped(x, activation.least, activation.most);
    case ACTIVATION_LINEAR:
        return x * activation.slope + activation.shift;
    case ACTIVATION_RAMP:
        return x * (activation.slope + keep_where(x > 0, broadcast(1)));
    case ACTIVATION_HARDSIGMOID:
        return clipped(x * activation.slope + activation.shift, 0, 1);
    case ACTIVATION_SIGMOID:
        return sigmoid(x);
    case ACTIVATION_TANH:
        return hyperbolic_tangent(x);
    case ACTIVATION_ELU:
        return choose(x > 0, x, activation.slope * exponential_less_one(-magnitude(x)));
    case ACTIVATION_EXP: {
        floats root = exponential(0.5F * x); // so that only a result too large overflows
        return root * root;
    }
    case ACTIVATION_SOFTPLUS:
        return softplus(x);
    case ACTIVATION_ABS:
        return magnitude(x);
    case ACTIVATION_POWER:
        return raised(x, activation.slope);
    case ACTIVATION_SILU:
        return x / sigmoid_divisor(x);
    default:
        return x * gate_of(activation.kind, x).value;
    }
}

// Takes a gradient back. `at` is the input if activation_needs_input(), or else the output.
SPECIALISED floats through(struct activation activation, floats gradient, floats at) {
    switch (activation.kind) {
    case ACTIVATION_NONE:
        return gradient;
    case ACTIVATION_RECTIFIER:
        return rectify(gradient, at, activation.slope);
    case ACTIVATION_CLIP:
        return keep_where((at > activation.least) & (at < activation.most), gradient);
    case ACTIVATION_LINEAR:
        return gradient * activation.slope;
    case ACTIVATION_RAMP:
        return gradient * (activation.slope + keep_where(at > 0, broadcast(1)));
    case ACTIVATION_HARDSIGMOID:
        return keep_where((at > 0) & (at < 1), gradient * activation.slope);
    case ACTIVATION_SIGMOID:
        return gradient * (at * (1 - at));
    case ACTIVATION_TANH:
        return gradient * (1 - at * at);
    case ACTIVATION_ELU:
        return choose(at > 0, gradient, gradient * (at + activation.slope));
    case ACTIVATION_EXP:
        return gradient * at;
    case ACTIVATION_SOFTPLUS:
        return gradient * sigmoid(at);
    case ACTIVATION_ABS:
        return keep_where(at != 0, choose(at < 0, -gradient, gradient));
    case ACTIVATION_POWER:
        return gradient * activation.slope * raised(at, activation.slope - 1);
    default: {
        struct gate gate = gate_of(activation.kind, at);
        return gradient * (gate.value + at * gate.slope);
    }
    }
}

// The same from the input, whatever the kind.
SPECIALISED floats through_input(struct activation activation, floats gradient, floats x) {
    bool serves = activation_needs_input(activation) || activation.kind <= ACTIVATION_CLIP;
    return through(activation, gradient, serves ? x : activated(activation, x));
}

// No activation and a plain rectifier are clips too, so that one loop serves all three.
static inline struct activation as_clip_if_possible(struct activation activation) {
    bool rectifies = activation.kind == ACTIVATION_RECTIFIER && activation.slope == 0;
    if (activation.kind != ACTIVATION_NONE && !rectifies)
        return activation;
    return (struct activation){ACTIVATION_CLIP, .least = rectifies ? 0 : -__builtin_inff(),
                               .most = __builtin_inff()};
}
