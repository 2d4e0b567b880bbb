// What each kind of data provides, and what the kinds share.
#ifndef DATA_SOURCES_SOURCE_H
#define DATA_SOURCES_SOURCE_H

#include "base/error.h"
#include "base/map.h"
#include "data/dataset.h"

// All but `fetch` may be NULL.
struct source {
    // A rectangle of a picture or its mask, in source_view(). A mask has the file's own values.
    tly_status (*fetch)(const struct dataset *dataset, enum part part, int64_t picture,
                        struct rectangle rectangle, struct opened *opened, void *values);
    struct pair (*size)(const struct dataset *dataset, int64_t picture); // if they differ
    tly_status (*read_label)(const struct dataset *dataset, int64_t example, void *label);
    struct data_name (*name)(const struct dataset *dataset, enum part part, int64_t picture);
    struct data_name (*name_bag)(const struct dataset *dataset, int64_t bag);
    // Reads every row once, and mixes them into the fingerprint and any `hashes`.
    tly_status (*prepare)(struct dataset *dataset, int64_t bytes, int threads);
    void (*release)(void *state);
    // The folder whose examples a split keeps together, such as a patient's in a class; or "".
    const char *(*folder)(const struct dataset *dataset, int64_t example);
};

// Each fills in a dataset that has its request, U8 rows and no bags. dataset_close cleans up
// after a failure.
typedef tly_status source_opener(struct dataset *dataset);
source_opener open_synthetic, open_pictures, open_idx, open_cifar, open_tensors;

// Whether a file or a folder is of that format.
bool is_idx(const char *path);
bool is_cifar(const char *path);

struct view source_view(const struct dataset *dataset, enum part part);
struct data_name source_name(const struct dataset *dataset, enum part part, int64_t picture);
struct opened *cursor_part(struct cursor *cursor, const struct dataset *dataset, enum part part);
bool source_wants(const struct dataset *dataset, enum label_kind kind);
int64_t source_most_classes(const struct dataset *dataset);

// tiles.c: makes each picture a bag of its tiles, all or just those that are not blank.
tly_status tiles_cut(struct dataset *dataset, bool leave_out_blank);

// Fails if the index, with `more` bytes, would take the process past its budget.
tly_status source_check_budget(const struct dataset *dataset, int64_t more);
tly_status source_check_stop(const struct dataset_request *request);
// These two count what they take in the index. On failure they return NULL and set the error.
void *source_allocate(struct dataset *dataset, int64_t bytes_per_example);
void *source_insert(struct dataset *dataset, struct map *map, const char *key, size_t value_size,
                    bool *added);

// Allocates `examples` labels, unless they are not wanted.
tly_status source_make_labels(struct dataset *dataset);
tly_status source_set_label(struct dataset *dataset, int64_t example, int64_t label,
                            const char *path, int64_t record);

bool path_is_folder(const char *path);
bool path_is_file(const char *path);
bool same_folder(const char *path, const char *other);
struct data_name path_join(const char *folder, const char *name);
// The same for names that differ only in letter case or in Unicode form, as a Mac's files do.
struct data_name name_key(const char *name);
// Too long a result is cut, to a length that no system call accepts.
struct data_name name_format(const char *format, ...) __attribute__((format(printf, 1, 2)));

#endif
