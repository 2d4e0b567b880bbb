// What each kind of data provides, and what the kinds share.
#ifndef DATA_SOURCES_SOURCE_H
#define DATA_SOURCES_SOURCE_H

#include "base/error.h"
#include "data/dataset.h"

// All but read_row may be NULL.
struct source {
    tly_status (*read_row)(const struct dataset *dataset, int64_t row, struct room room,
                           void *values);
    tly_status (*read_label)(const struct dataset *dataset, int64_t example, void *label);
    struct data_name (*name_row)(const struct dataset *dataset, int64_t row);
    struct data_name (*name_bag)(const struct dataset *dataset, int64_t bag);
    // Reads every row once, and mixes them into the fingerprint.
    tly_status (*prepare)(struct dataset *dataset, int64_t bytes, int threads);
    void (*release)(void *state);
};

// Each fills in a dataset that has its request, U8 rows and no bags. dataset_close cleans up
// after a failure.
typedef tly_status source_opener(struct dataset *dataset);
source_opener open_synthetic, open_pictures, open_idx, open_cifar, open_tensors;

// Whether a file or a folder is of that format.
bool is_idx(const char *path);
bool is_cifar(const char *path);

// Allocates `examples` labels, unless they are not wanted.
tly_status source_make_labels(struct dataset *dataset);
tly_status source_set_label(struct dataset *dataset, int64_t example, int64_t label,
                            const char *path, int64_t record);

bool path_is_folder(const char *path);
bool path_is_file(const char *path);
// Too long a result is cut, to a length that no system call accepts.
struct data_name name_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
