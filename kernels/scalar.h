// For kernels that work a value at a time, in double precision.
#ifndef KERNELS_SCALAR_H
#define KERNELS_SCALAR_H

#include <stdbool.h>

// Writes a result, or adds it to what is there.
static inline void put_value(float *target, double value, bool add) {
    *target = add ? *target + (float)value : (float)value;
}

#endif
