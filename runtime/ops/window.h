// The geometry that convolution and pooling share: a window that slides over a padded image.
#pragma once

#include "ops/operation.h"

// What the words of a `pad` key read as.
enum { PAD_VALID = -1, PAD_SAME = -2 };
extern const char *const pad_words[];

struct window {
    struct pair size, stride;
    struct sides pad;
    struct pair dilation;
    bool rounds_up; // a last window may hang over the end, if it does not start in the padding
};

struct placement {
    struct pair output; // 0 along an axis where the window does not fit
    struct sides pad;   // in numbers
};

// The pixels from a window's first tap to its last.
struct pair window_reach(struct window window);
struct placement window_place(struct window window, struct shape input);
// How it runs on bands. One that could hold nothing but padding does not.
struct reach window_bands(struct window window, struct shape input);
// The padding above a band's first line of input.
static inline int64_t band_pad(const struct call *call) {
    const struct reach *reach = &call->node->reach;
    return reach->before + call->band.first_input_line - call->band.first_line * reach->stride;
}
// Explains a window that does not fit.
tly_status window_check(struct window window, struct shape input);
