// For the targets whose files are data sets, which are known by their names.
#ifndef TESTS_FUZZ_DATASET_H
#define TESTS_FUZZ_DATASET_H

#include "data/sources/source.h"
#include "tests/fuzz/fuzz.h"

static inline struct data_name named_path(const char *name) {
    return name_format("/tmp/tensortally-fuzz-%d-%s", (int)getpid(), name);
}

static inline void write_named(const char *name, const uint8_t *bytes, size_t size) {
    FILE *file = fopen(named_path(name).text, "wb");
    if (!file || fwrite(bytes, 1, size, file) != size || fclose(file) != 0)
        abort();
}

static inline void fuzz_dataset(const char *name, bool bags) {
    enum { HEIGHT = 2, WIDTH = 2, CHANNELS = 3 };
    struct data_name path = named_path(name);
    struct dataset_request request = {
        .path = path.text, .shape = {HEIGHT, WIDTH, CHANNELS}, .bags = bags};
    struct dataset *dataset = NULL;
    if (dataset_open(&request, &dataset) == TLY_OK && dataset_prepare(dataset, 0, 1) == TLY_OK) {
        struct room room = {malloc((size_t)dataset->decoder_bytes), dataset->decoder_bytes};
        float values[HEIGHT * WIDTH * CHANNELS];
        if (dataset_read_row(dataset, dataset->rows - 1, room, values) != TLY_OK)
            abort(); // what passed the check must be readable
        free(room.start);
    }
    dataset_close(dataset);
}

#endif
