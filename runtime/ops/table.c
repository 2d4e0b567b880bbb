// Every kind of layer. A new one needs its descriptor, NAME_operation, and a line here.
#include <stddef.h>

#include "ops/operation.h"

// clang-format off
#define EACH_OPERATION(X) \
    X(input) \
    X(conv) \
    X(maxpool) \
    X(avgpool) \
    X(leaky_relu) \
    X(relu) \
    X(sigmoid) \
    X(dense) \
    X(batchnorm) \
    X(dropout) \
    X(add) \
    X(concat) \
    X(bag) \
    X(loss) \
    X(softmax) \
    X(argmax) \
    X(random_crop) \
    X(random_flip) \
    X(random_brightness) \
    X(random_contrast) \
    X(standardize) \
    X(local) \
    X(crop) \
    X(upsample) \
    X(reorg) \
    X(shortcut) \
    X(scale) \
    X(ramp) \
    X(region) \
    X(yolo)

#define DECLARE(name) extern const struct operation name##_operation;
#define POINT_TO(name) &name##_operation,

EACH_OPERATION(DECLARE)
const struct operation *const operations[] = {EACH_OPERATION(POINT_TO) NULL};
// clang-format on
