// For the targets whose files are data sets, which are known by their names.
#pragma once

#include <sys/stat.h>

#include "data/sources/source.h"
#include "tests/fuzz/fuzz.h"

static inline struct data_name named_path(const char *name) {
    mkdir(name_format("/tmp/tensortally-fuzz-%d.d", (int)getpid()).text, 0700);
    return name_format("/tmp/tensortally-fuzz-%d.d/%s", (int)getpid(), name);
}

static inline void write_named(const char *name, const uint8_t *bytes, size_t size) {
    FILE *file = fopen(named_path(name).text, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static inline void fuzz_dataset(const char *name, bool bags, enum label_kind kind) {
    enum { HEIGHT = 2, WIDTH = 2, CHANNELS = 3 };
    struct data_name path = named_path(name);
    struct dataset_request request = {
        .path = path.text,
        .shape = {HEIGHT, WIDTH, CHANNELS},
        .bags = bags,
        .labels = {kind, .mask_size = {HEIGHT, WIDTH}, .ignored = -1}};
    struct dataset *dataset = NULL;
    if (dataset_open(&request, &dataset) == TLY_OK && dataset_prepare(dataset, 0, 1) == TLY_OK) {
        struct cursor cursor = {
            .buffer = {malloc((size_t)cursor_bytes(dataset)), cursor_bytes(dataset)}};
        float values[HEIGHT * WIDTH * CHANNELS];
        for (enum part part = 0; part <= (kind == LABEL_MASK ? PART_MASK : PART_IMAGE); part++)
            if (dataset_read(dataset, part, dataset_piece(dataset, dataset->rows - 1),
                             (struct span){0, HEIGHT}, &cursor, values) != TLY_OK)
                abort(); // what passed the check must be readable
        cursor_close(&cursor);
        free(cursor.buffer.start);
    }
    dataset_close(dataset);
}
