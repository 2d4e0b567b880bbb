// The methods that convolution_choose picks from, laid open for tests and benchmarks.
#pragma once

#include "kernels/convolution.h"

enum algorithm { IM2COL, DIRECT, WINOGRAD, DEPTHWISE, STREAMED, ALGORITHM_COUNT };

enum { MOST_WINOGRAD_POINTS = 10, WORKSPACE_TIERS = 4 };
enum {
    MOST_METHODS =
        (ALGORITHM_COUNT + MULTIPLIER_COUNT + MOST_WINOGRAD_POINTS * MOST_WINOGRAD_POINTS) *
        WORKSPACE_TIERS
};

// Lists every method that can do the product, im2col first and none prepared, and returns how many.
int convolution_methods(const struct processor *, const struct convolution *,
                        enum convolution_product, struct convolution_method methods[MOST_METHODS]);

static inline const char *convolution_method_name(struct convolution_method method) {
    static const char *const names[] = {"im2col", "direct", "winograd", "depthwise", "streamed"};
    return names[method.algorithm];
}
