#include "ops/window.h"

#include <inttypes.h>

#include "ops/stages.h"

const char *const pad_words[] = {"valid", "same", NULL};

struct pair window_reach(struct window window) {
    return (struct pair){size_add(size_multiply(window.size.height - 1, window.dilation.height), 1),
                         size_add(size_multiply(window.size.width - 1, window.dilation.width), 1)};
}

// Turns a word in `before` and `after` into numbers, and returns how many windows there are.
static int64_t place_axis(int64_t input, int64_t reach, int64_t stride, bool rounds_up,
                          int64_t *before, int64_t *after) {
    if (*before == PAD_SAME) { // TensorFlow's rule: an odd pixel of padding goes after
        int64_t output = divide_up(input, stride);
        int64_t total = size_max((output - 1) * stride - input + reach, 0);
        *before = total / 2;
        *after = total - *before;
        return output;
    }
    if (*before == PAD_VALID)
        *before = *after = 0;
    int64_t padded = size_add(input, *before + *after + (rounds_up ? stride - 1 : 0));
    int64_t output = padded < reach ? 0 : (padded - reach) / stride + 1;
    return rounds_up ? size_min(output, divide_up(size_add(input, *before), stride)) : output;
}

struct placement window_place(struct window window, struct shape input) {
    struct pair reach = window_reach(window);
    struct sides pad = window.pad;
    int64_t height = place_axis(input.height, reach.height, window.stride.height, window.rounds_up,
                                &pad.top, &pad.bottom);
    int64_t width = place_axis(input.width, reach.width, window.stride.width, window.rounds_up,
                               &pad.left, &pad.right);
    return (struct placement){{height, width}, pad};
}

struct reach window_bands(struct window window, struct shape input) {
    struct placement placement = window_place(window, input);
    int64_t size = window_reach(window).height;
    if (size_max(placement.pad.top, placement.pad.bottom) >= size)
        return (struct reach){0};
    return (struct reach){placement.output.height, size, window.stride.height, placement.pad.top,
                          1};
}

tly_status window_check(struct window window, struct shape input) {
    struct placement placement = window_place(window, input);
    struct pair reach = window_reach(window);
    if (size_max(reach.height, reach.width) > (int64_t)LARGEST_EXTENT)
        return FAIL(TLY_INVALID, "its dilated window must span at most 10^12 pixels");
    if (placement.output.height > 0 && placement.output.width > 0)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "a %" PRId64 "x%" PRId64 " window does not fit in its %s input; use a smaller "
                "size, pad=same or a larger input",
                reach.height, reach.width, shape_text(input).text);
}
