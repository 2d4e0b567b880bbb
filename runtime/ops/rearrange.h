// For layers that compute nothing: each output value is one of the input's. Such a layer only says
// where values come from, and one routine copies them or sends their gradients back.
#pragma once

#include "ops/rows.h"

// One image's arrays: the input and the output, or the output's gradient and the input's.
struct transfer {
    const float *source;
    float *target;
    bool backward;
};

static inline void transfer(struct transfer arrays, int64_t output, int64_t input, int64_t count) {
    if (!arrays.backward)
        memcpy(arrays.target + output, arrays.source + input, (size_t)count * sizeof(float));
    else
        for (int64_t i = 0; i < count; i++)
            arrays.target[input + i] += arrays.source[output + i];
}

// Calls transfer() for every value of one output image. It is the first member of the layer's
// settings, and configure() sets it.
typedef void image_walk(const struct node *, struct transfer);

int rearrangement_stages(const struct node *, struct situation, const struct stage **stages);
// Trades channels for squares of `side` by `side` pixels, or those for channels.
tly_status traded_shape(struct shape in, int64_t side, bool widens, struct shape *out);
