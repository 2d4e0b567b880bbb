// Every kind of layer. A new one needs its descriptor, NAME_operation, and a line here, or
// else a row in activation.c.
#include <stddef.h>

#include "ops/operation.h"

// clang-format off
#define EACH_OPERATION(X) \
    X(input) \
    X(conv) \
    X(pointwise) \
    X(conv_transpose) \
    X(maxpool) \
    X(avgpool) \
    X(leaky_relu) \
    X(relu) \
    X(sigmoid) \
    X(dense) \
    X(batchnorm) \
    X(dropout) \
    X(drop) \
    X(groupnorm) \
    X(layernorm) \
    X(lrn) \
    X(affine) \
    X(prelu) \
    X(add) \
    X(multiply) \
    X(slice) \
    X(shuffle) \
    X(reshape) \
    X(view) \
    X(pixel_shuffle) \
    X(channel_pool) \
    X(pad) \
    X(concat) \
    X(bag) \
    X(loss) \
    X(softmax) \
    X(channel_softmax) \
    X(log_softmax) \
    X(argmax) \
    X(random_crop) \
    X(random_flip) \
    X(random_turn) \
    X(random_brightness) \
    X(random_contrast) \
    X(standardize) \
    X(local) \
    X(crop) \
    X(upsample) \
    X(reorg) \
    X(shortcut) \
    X(region) \
    X(yolo)

#define DECLARE(name) extern const struct operation name##_operation;
#define POINT_TO(name) &name##_operation,

EACH_OPERATION(DECLARE)
static const struct operation *const operations[] = {EACH_OPERATION(POINT_TO)};
// clang-format on

const struct operation *operation_at(size_t index) {
    return index < COUNT_OF(operations) ? operations[index]
                                        : activation_operation(index - COUNT_OF(operations));
}
