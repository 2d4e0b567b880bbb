// The parts of the mask task that have files of their own.
#ifndef TASKS_MASKS_MASKS_H
#define TASKS_MASKS_MASKS_H

#include "tasks/task.h"

// cover.c
struct cover mask_cover(const struct model *model);

// stitching.c: a predicted mask is put together from windows or bands, and written as a PNG.
int64_t stitching_bytes(const struct model *model, const struct order *order,
                        const struct settings *settings);
tly_status stitching_begin(struct predictions *predictions);
pixel_listener stitching_add;
tly_status stitching_predict(struct predictions *predictions, struct result *result);
void stitching_free(struct predictions *predictions);

#endif
