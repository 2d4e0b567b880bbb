// The parts of the mask task that have files of their own.
#pragma once

#include "tasks/task.h"

// cover.c
struct cover mask_cover(const struct model *model);
// The size that a mask has at the scale of the scores, if layers without padding leave only its
// middle; otherwise zeros.
struct pair mask_frame(const struct model *model);

// Which of `stored` pixels gives the value of one of `wanted`, when a mask is resized.
static inline int64_t mask_nearest(int64_t position, int64_t wanted, int64_t stored) {
    return (2 * position + 1) * stored / (2 * wanted);
}

// stitching.c: a predicted mask is put together from windows or bands, and written as a PNG.
int64_t stitching_bytes(const struct model *model, const struct order *order,
                        const struct settings *settings);
tly_status stitching_begin(struct predictions *predictions);
pixel_listener stitching_add;
tly_status stitching_predict(struct predictions *predictions, struct result *result);
void stitching_tabulate(const struct predictions *predictions, struct cells cells);
void stitching_free(struct predictions *predictions);
