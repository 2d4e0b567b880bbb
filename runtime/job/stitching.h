// A predicted mask: put together from windows or bands, and written as a PNG.
#ifndef JOB_STITCHING_H
#define JOB_STITCHING_H

#include "base/spill.h"
#include "job/job.h"

struct stitching {
    const struct job *job;
    int64_t step, classes;
    struct spill canvas; // a class for each pixel of each of a step's examples; with --masks
    uint16_t *line;
    int64_t *pixels; // [example][class]
};

int64_t stitching_bytes(const struct job *job); // 0 unless it predicts masks
// Refuses masks that would replace a picture or each other.
tly_status stitching_open(const struct job *job, struct stitching *stitching);
struct pixel_listener stitching_listen(struct stitching *stitching, int64_t step);
// Writes the mask if --masks asks for it, and prints each class's share. JSON is left open.
tly_status stitching_print(const struct stitching *stitching, int64_t position);
void stitching_close(struct stitching *stitching);

#endif
