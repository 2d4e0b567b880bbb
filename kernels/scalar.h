// For kernels that work a value at a time, in double precision.
#pragma once

#include <stdbool.h>

// Writes a result, or adds it to what is there.
static inline void put_value(float *target, double value, bool add) {
    *target = add ? *target + (float)value : (float)value;
}
