// What each kind of data provides, and what the kinds share.
#pragma once

#include "base/error.h"
#include "data/dataset.h"

// All but `fetch` may be NULL.
struct source {
    // A rectangle of a picture or its mask, as the view says. A mask has the file's own values.
    tly_status (*fetch)(const struct dataset *dataset, struct view view, int64_t picture,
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
// A mask at the size that it is stored in, for rectangles of up to `widest` columns.
struct view source_unscaled_view(const struct dataset *dataset, int64_t widest);
struct data_name source_name(const struct dataset *dataset, enum part part, int64_t picture);
bool source_wants(const struct dataset *dataset, enum label_kind kind);
int64_t source_most_classes(const struct dataset *dataset);

// Fails if the index, with `more` bytes, would take the process past its budget.
tly_status source_check_budget(const struct dataset *dataset, int64_t more);
tly_status source_check_stop(const struct dataset_request *request);
// These two count what they take in the index. The first fills in the pointer at `address`. The
// second is map_insert, and sets the error if it returns NULL.
tly_status source_allocate(struct dataset *dataset, int64_t bytes_per_example, void *address);
void *source_insert(struct dataset *dataset, struct map *map, const char *key, size_t value_size,
                    bool *added);

// ---- classes.c ----

tly_status classes_add(struct dataset *dataset, const char *name); // copies the name
void classes_clear(struct dataset *dataset);
tly_status classes_set(struct dataset *dataset, const char *const *names, int64_t count);
// Takes the model's classes, if it names them. Otherwise it makes classes of those `found` in the
// data, which it may reorder.
tly_status classes_choose(struct dataset *dataset, const char **found, int64_t count);
void classes_sort(const char **names, int64_t count); // numbers by value, and then words
// Failing the same bytes, `7` is `007`, and case and Unicode form do not count. -1 if none is.
int32_t classes_find(struct dataset *dataset, const char *name);
bool classes_are_alike(const char *name, const char *other);

// ---- reading.c ----

tly_status source_fetch(const struct dataset *dataset, struct view view, int64_t picture,
                        struct rectangle rectangle, struct cursor *cursor, void *values);
// Runs `job` with a cursor and with zeroed `memory` of that many bytes, and gives both back.
typedef tly_status cursor_job(struct dataset *dataset, struct cursor *cursor, void *memory);
tly_status source_with_cursor(struct dataset *dataset, int64_t bytes, cursor_job *job);

// ---- ranges.c ----

tly_status ranges_read(struct dataset *dataset);    // takes the request's, if it gives any
tly_status ranges_measure(struct dataset *dataset); // unless they are given, or not needed
// As the request takes them. The caller frees the text; NULL if memory ran out.
char *ranges_text(const struct dataset *dataset);

// tiles.c: makes each picture a bag of its tiles, all or just those that are not blank.
tly_status tiles_cut(struct dataset *dataset, bool leave_out_blank);
