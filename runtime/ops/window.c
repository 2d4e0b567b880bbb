#include "ops/window.h"

#include <inttypes.h>

#include "ops/stages.h"

const char *const pad_words[] = {"valid", "same", NULL};

static int64_t place_axis(int64_t input, int64_t size, int64_t stride, int64_t pad,
                          int64_t *before) {
    if (pad == PAD_SAME) { // TensorFlow's rule: an odd pixel of padding goes after
        int64_t output = divide_up(input, stride);
        *before = size_max((output - 1) * stride - input + size, 0) / 2;
        return output;
    }
    *before = pad == PAD_VALID ? 0 : pad;
    int64_t padded = size_add(input, 2 * *before);
    return padded < size ? 0 : (padded - size) / stride + 1;
}

struct placement window_place(struct window window, struct shape input) {
    struct placement placement;
    placement.output.height = place_axis(input.height, window.size.height, window.stride.height,
                                         window.pad.height, &placement.before.height);
    placement.output.width = place_axis(input.width, window.size.width, window.stride.width,
                                        window.pad.width, &placement.before.width);
    return placement;
}

tly_status window_check(struct window window, struct shape input) {
    struct placement placement = window_place(window, input);
    if (placement.output.height > 0 && placement.output.width > 0)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "a %" PRId64 "x%" PRId64 " window does not fit in its %s input; use a smaller "
                "size, pad=same or a larger input",
                window.size.height, window.size.width, shape_text(input).text);
}
