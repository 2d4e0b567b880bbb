// What the suites on data sets share.
#pragma once

#include <stdlib.h>

#include "data/dataset.h"
#include "tests/support/test.h"

// A picture of one grey pixel, which any resizing leaves that shade.
static inline const char *scratch_shade(const char *name, int shade) {
    char file[] = "P5 1 1 255 ?";
    file[sizeof file - 2] = (char)shade;
    return scratch_bytes(name, file, sizeof file - 1);
}

static inline struct dataset *prepared(struct dataset_request request) {
    struct dataset *dataset = NULL;
    assert_ok(dataset_open(&request, &dataset));
    assert_ok(dataset_prepare(dataset, TOO_LARGE, 2));
    return dataset;
}

static inline void assert_data_refused(struct dataset_request request, const char *cause) {
    struct dataset *dataset = NULL;
    tly_status status = dataset_open(&request, &dataset);
    if (status == TLY_OK)
        status = dataset_prepare(dataset, 0, 2);
    assert_status(status, TLY_INVALID);
    assert_contains(tly_error(), cause);
    dataset_close(dataset);
}

static inline void read_into(const struct dataset *dataset, int64_t row, void *values) {
    struct cursor cursor = {0};
    assert_ok(work_buffer_reserve(cursor_bytes(dataset), &cursor.buffer));
    assert_ok(dataset_read(dataset, PART_IMAGE, dataset_piece(dataset, row),
                           (struct span){0, dataset->request.shape.height}, &cursor, values));
    cursor_close(&cursor);
    work_buffer_release(&cursor.buffer);
}

static inline uint64_t fingerprint_of(struct dataset_request request) {
    struct dataset *dataset = prepared(request);
    uint64_t fingerprint = dataset->fingerprint;
    dataset_close(dataset);
    return fingerprint;
}
