// Images and their labels, whatever they are stored in. An example is what has a label: one row
// (an image), or a bag of rows.
//
// dataset_open reads only names, headers and labels, which is enough to plan with.
// dataset_prepare then reads everything once, and must come before a loader is opened.
#ifndef DATA_DATASET_H
#define DATA_DATASET_H

#include "base/text.h"
#include "data/resize.h"

enum { MOST_CLASSES = 1 << 20, MOST_ROWS = 1 << 28 };
enum { SYNTHETIC_STEPS = 10, SYNTHETIC_CLASSES = 10 };
// What a thread that reads rows makes resident beside its room: its stack and its part of the heap.
enum { READER_THREAD_BYTES = 384 * KIB };

// Labels that are rows of floats, such as a detector's boxes. With one, the data is `synthetic`,
// a folder with pictures at any depth, or a text file that lists pictures.
struct labeller {
    int64_t count; // floats in a row
    const void *context;
    tly_status (*read)(const void *context, const char *picture_path, float *row);
    void (*invent)(const void *context, uint64_t key, float *row);
};

enum purpose {
    FOR_TRAINING,   // of a folder with training and test files, the first
    FOR_EVALUATION, // the second
    FOR_PREDICTION, // no labels
};

// The dataset borrows everything that this points to.
struct dataset_request {
    const char *path;
    // For prediction: more pictures or folders of them, each passing dataset_is_pictures().
    const char *const *more_paths;
    int more_path_count;
    enum purpose purpose;

    struct shape shape; // the model's input
    enum input_resize resize;
    bool bags;          // the model has a bag
    bool skip_unusable; // otherwise dataset_prepare fails if there were any
    int64_t classes;    // the model's outputs, which no label may reach; 0 if the data decides
    // If set, class folders are matched to these by name.
    const char *const *class_names;
    int64_t class_name_count;
    const struct labeller *labeller;

    int64_t batch; // these two only shape `synthetic`
    uint64_t seed;

    // Told "path: reason" for each unusable file, in order and on the caller's thread. May be NULL.
    void (*on_unusable)(void *context, const char *message);
    void *context;
};

struct dataset {
    struct dataset_request request;
    tly_type type; // of a row, which is channels-last and of request.shape
    int64_t row_bytes;
    int64_t rows, examples;
    int64_t largest_example; // rows: the largest bag, or 1
    bool has_test_files;     // the same path opens FOR_EVALUATION as other data

    int64_t classes;                // 0 without class labels
    const char *const *class_names; // `classes` of them, or NULL

    struct {
        int64_t unusable;              // files that were left out
        int64_t other_files;           // not pictures by their names, and ignored
        struct short_text other_file;  // the name of one of those
        struct pair smallest, largest; // by area, upright, before resizing
    } summary;

    int64_t index_bytes;   // resident while the dataset is open
    int64_t decoder_bytes; // the room that reading one row takes
    bool slow;             // rows are decoded or resized: worth prefetching and caching
    uint64_t fingerprint;  // of the contents, not the path; set by dataset_prepare

    const struct source *source;
    void *state;
    int32_t *labels;     // per example, or NULL
    int64_t *bag_starts; // each bag's first row, then `rows`; or NULL if all have one size
};

// False for `synthetic` and for the files and folders of the other formats.
bool dataset_is_pictures(const char *path);

tly_status dataset_open(const struct dataset_request *request, struct dataset **dataset);
// Decodes every picture, on as many of `threads` as fit in `bytes` (pass the loader's reservation,
// before opening the loader). Counts may shrink, as unusable files are dropped.
tly_status dataset_prepare(struct dataset *dataset, int64_t bytes, int threads);
void dataset_close(struct dataset *dataset); // NULL is allowed

// An example's first row; `examples` gives `rows`.
int64_t dataset_first_row(const struct dataset *dataset, int64_t example);
int32_t dataset_label(const struct dataset *dataset, int64_t example);
// Fills counts[classes] with the examples of each.
void dataset_count_classes(const struct dataset *dataset, int64_t *counts);
// "2720 images in 5 classes". With the fingerprint, it tells one data set from another.
struct short_text dataset_describe(const struct dataset *dataset);

// A picture's path or a bag's folder; for the other formats, "path[index]".
struct data_name {
    char text[4096 + 32];
};
struct data_name dataset_row_name(const struct dataset *dataset, int64_t row);
struct data_name dataset_example_name(const struct dataset *dataset, int64_t example);

// `room` has decoder_bytes. Several threads may read at once, each with a room of its own.
tly_status dataset_read_row(const struct dataset *dataset, int64_t row, struct room room,
                            void *values);
// One int32_t, or the labeller's floats.
tly_status dataset_read_label(const struct dataset *dataset, int64_t example, void *label);

#endif
