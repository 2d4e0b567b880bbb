// The activations that take many steps, on a few vectors at a time. In a loop that does nothing
// else their steps overlap, where inside a larger loop each would wait for the one before.
#include "kernels/vector/activations.h"

#include <math.h>

floats raised(floats x, float exponent) {
    if (exponent == 1)
        return x;
    if (exponent == 2)
        return x * x;
    for (int lane = 0; lane < LANES; lane++)
        x[lane] = powf(x[lane], exponent);
    return x;
}

SPECIALISED void each_of(struct activation activation, bool slopes, floats *values, int64_t count) {
    for (floats *value = values; value < values + count; value++)
        *value = slopes ? through_input(activation, broadcast(1), *value)
                        : activated(activation, *value);
}

SPECIALISED void by_kind(struct activation activation, bool slopes, floats *values, int64_t count) {
    if (activation.kind == ACTIVATION_RECTIFIER)
        each_of(of_kind(activation, ACTIVATION_RECTIFIER), slopes, values, count);
    else if (activation.kind == ACTIVATION_SILU)
        each_of(of_kind(activation, ACTIVATION_SILU), slopes, values, count);
    else if (activation.kind == ACTIVATION_HARDSWISH)
        each_of(of_kind(activation, ACTIVATION_HARDSWISH), slopes, values, count);
    else if (activation.kind == ACTIVATION_GELU)
        each_of(of_kind(activation, ACTIVATION_GELU), slopes, values, count);
    else if (activation.kind == ACTIVATION_MISH)
        each_of(of_kind(activation, ACTIVATION_MISH), slopes, values, count);
    else
        each_of(activation, slopes, values, count);
}

void activate_few(const struct activation *activation, floats *values, int64_t count) {
    by_kind(*activation, false, values, count);
}

void slopes_of_few(const struct activation *activation, floats *values, int64_t count) {
    by_kind(*activation, true, values, count);
}
