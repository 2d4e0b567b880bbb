// Images and their labels, whatever they are stored in. An example is what has a label: one row
// (an image), or a bag of rows. A row is a picture, or a piece of one at its own scale.
//
// dataset_open reads only names, headers and labels, which is enough to plan with.
// dataset_prepare then reads everything once, and must come before a loader is opened.
#pragma once

#include "base/hash_set.h"
#include "base/map.h"
#include "data/masks.h"
#include "data/names.h"
#include "data/resize.h"
#include "kernels/convolution.h"

enum { MOST_CLASSES = 1 << 20, MOST_ROWS = 1 << 28 };
enum { SYNTHETIC_STEPS = 10, SYNTHETIC_CLASSES = 10 };
// The stack and heap that a thread which reads rows makes resident, beside its buffer.
enum { READER_THREAD_BYTES = 384 * KIB };

// What the model's loss is fed.
enum label_kind {
    LABEL_CLASS,  // an int32_t
    LABEL_VALUES, // floats; a class becomes 1 among zeros, or of two classes just 0 or 1
    LABEL_MASK,   // an int32_t class for each pixel; negative where it is ignored
    LABEL_FILES,  // floats that a labeller reads
};

// With a labeller, as for a detector's boxes, the data is `synthetic`, a folder with pictures at
// any depth, or a text file that lists pictures.
struct labeller {
    const void *context;
    tly_status (*read)(const void *context, const char *picture_path, float *row);
    void (*invent)(const void *context, uint64_t key, float *row);
};

struct wanted_labels {
    enum label_kind kind;
    int64_t count; // floats in a label; 0 if the data decides
    bool binary;   // each is a yes or a no
    struct pair mask_size;
    struct pair mask_frame; // if set, a mask is resized to this, and its middle is the label
    int64_t ignored;        // a mask's value; or negative
    const struct mask_classes *known; // if set, the masks' values are not taken from the data
    const struct labeller *labeller;
};

// How to read a table, or where to find masks. Each may be NULL.
struct columns {
    const char *folder; // of the pictures
    const char *picture, *targets, *group;
    const char *usual_targets; // serve instead of `targets` if the table has them
    const char *encoding, *label_values, *tag_separator, *mask_folder; // as their options take them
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
    const struct dataset *training_set; // that this is evaluated beside, or NULL

    struct shape shape; // the model's input
    enum input_resize resize;
    int level;
    int64_t page; // see struct view
    // How pictures of more than 8 bits are scaled: "LOW:HIGH,...", or "auto" to measure that on a
    // training set. With "none" or NULL, by the range of their type.
    const char *pixel_range;
    // What the model does to bytes, and deeper pictures need done for them.
    struct pixel_scale scale;
    bool class_folders; // whatever they are called
    bool bags;          // the model has a bag
    bool skip_unusable; // otherwise dataset_prepare fails if there were any
    int64_t classes;    // the model's outputs, which no label may reach; 0 if the data decides
    // If set, class folders are matched to these by name.
    const char *const *class_names;
    int64_t class_name_count;
    // The classes of the weights that training starts from. The same folders keep their order.
    const char *const *earlier_names;
    int64_t earlier_name_count;
    struct wanted_labels labels;
    struct columns columns;
    // The budget, or 0. An index that outgrows it is refused, and masks that take more to decode
    // are left unread on opening.
    int64_t most_bytes;

    int64_t batch; // these two only shape `synthetic`
    uint64_t seed;

    // Told "path: reason" for each unusable file, in order and on the caller's thread. May be NULL.
    void (*on_unusable)(void *context, const char *message);
    bool (*is_stopped)(void *context); // asked as a table is read. May be NULL.
    void *context;
};

// A row's place in one of the source's pictures.
struct piece {
    int64_t picture, top, left;
};

struct dataset {
    struct dataset_request request;
    tly_type type; // of a row, which is channels-last and of request.shape
    int64_t row_bytes, label_bytes;
    int64_t rows, examples;
    int64_t largest_example; // rows: the largest bag, or 1
    bool has_test_files;     // the same path opens FOR_EVALUATION as other data

    int64_t classes;                // or a table's targets; 0 without labels
    const char *const *class_names; // `classes` of them, or NULL
    struct class_index {            // behind those
        ARRAY(const char *) names;
        struct map texts;
        struct name_index numbers;
        bool has_numbers; // among the names
    } class_index;

    struct {
        int64_t unusable;     // files that were left out
        int64_t blank_tiles;  // likewise
        int64_t unlabelled;   // likewise: rows whose label is ignored, or pictures with no mask
        int64_t blank_slides; // that are all blank, and keep one tile
        int64_t other_files;  // not pictures by their names, and ignored
        struct short_text other_file;  // the name of one of those
        struct short_text table;       // the name of one that is a table, at the top
        struct data_name hardest;      // takes the most to decode, if it is decoded whole
        struct pair smallest, largest; // by area, upright, before resizing
        int64_t widest;
    } summary;

    int64_t index_bytes;                       // resident while the dataset is open
    int64_t decoder_bytes, mask_decoder_bytes; // the buffer that reading one row takes
    bool slow;            // rows are decoded or resized: worth prefetching and caching
    bool deep;            // some picture has more than 8 bits, so rows are floats
    bool unordered;       // the examples are in no order of class
    uint64_t fingerprint; // of the contents, not the path; set by dataset_prepare

    const struct source *source;
    void *state;
    struct label_table *table; // that lists the examples, or NULL
    int32_t *labels;           // each example's class, or NULL
    float *values;             // each example's `classes` targets, or NULL
    int32_t *groups;           // each example's group, numbered from 0; or NULL
    uint64_t *hashes;    // of each picture's bytes, once prepared; NULL if synthetic or unlabelled
    int64_t *bag_starts; // each bag's first row, then `rows`; or NULL if all have one size
    struct piece *tiles; // each row's, or NULL
    struct masks masks;
    struct pixel_range *ranges; // each channel's, or NULL; measured by dataset_prepare if need be
};

// False for `synthetic` and for the files and folders of the other formats.
bool dataset_is_pictures(const char *path);
bool dataset_is_synthetic(const char *path);
bool dataset_is_table(const char *path); // NULL is allowed

tly_status dataset_open(const struct dataset_request *request, struct dataset **dataset);
// Decodes every picture, on as many of `threads` as fit in `bytes` (pass the loader's reservation,
// before opening the loader). Counts may shrink, as unusable files are dropped.
tly_status dataset_prepare(struct dataset *dataset, int64_t bytes, int threads);
void dataset_close(struct dataset *dataset); // NULL is allowed

// An example's first row; `examples` gives `rows`.
int64_t dataset_first_row(const struct dataset *dataset, int64_t example);
struct span dataset_pictures(const struct dataset *dataset, int64_t example); // one, or a bag's
// Whether the set has the example's hash; or for a bag, those of at least half of its pictures.
bool dataset_example_in(const struct dataset *dataset, int64_t example, struct hash_set *set);
tly_status dataset_add_example(const struct dataset *dataset, int64_t example,
                               struct hash_set *set);
bool dataset_has_classes(const struct dataset *dataset); // one for each example
int32_t dataset_label(const struct dataset *dataset, int64_t example);
struct piece dataset_piece(const struct dataset *dataset, int64_t row);   // a window's is at 0, 0
struct pair dataset_size(const struct dataset *dataset, int64_t picture); // upright, as stored
// Pieces of `size` that lie `stride` apart, the last moved back to end with the picture.
int64_t pieces_along(int64_t length, int64_t size, int64_t stride);
int64_t piece_start(int64_t length, int64_t size, int64_t stride, int64_t index);
// Fills counts[classes] with the examples of each, or those that say yes to each.
void dataset_count_classes(const struct dataset *dataset, int64_t *counts);
// "2720 images in 5 classes". With the fingerprint, it tells one data set from another.
struct short_text dataset_describe(const struct dataset *dataset);

// A picture's path or a bag's folder; for the other formats, "path[index]".
struct data_name dataset_row_name(const struct dataset *dataset, int64_t row);
struct data_name dataset_example_name(const struct dataset *dataset, int64_t example);

// The table that the examples come from. Without one, there are no columns.
int64_t dataset_column_count(const struct dataset *dataset);
struct short_text dataset_column_name(const struct dataset *dataset, int64_t column);
bool dataset_column_is_used(const struct dataset *dataset, int64_t column); // for picture or label
// Reads the example's row from the file, unless it was the last. The cell lasts until another is.
tly_status dataset_cell(const struct dataset *dataset, int64_t example, int64_t column,
                        const char **cell);

// Keeps the last picture and mask open, so that their other pieces and lines come quickly. Several
// threads may read at once, each with a cursor of its own. It starts as zeros and a buffer.
enum part { PART_IMAGE, PART_MASK, PART_COUNT };
struct cursor {
    struct work_buffer buffer; // of cursor_bytes()
    const struct dataset *dataset;
    struct opened {
        struct work_buffer buffer;
        int64_t picture;
        struct picture_reader *reader;
        struct span rows; // of an array, that the buffer holds
    } parts[PART_COUNT];
};
int64_t cursor_bytes(const struct dataset *dataset);
void cursor_close(struct cursor *cursor); // it can be used again

// Some of the lines of a row, or of its mask. Beyond the picture it is black, and ignored.
tly_status dataset_read(const struct dataset *dataset, enum part part, struct piece piece,
                        struct span lines, struct cursor *cursor, void *values);
// One line of a picture's mask, as large as the picture is stored. The cursor serves only this,
// and takes stored_mask_bytes().
tly_status dataset_read_stored_mask(const struct dataset *dataset, int64_t picture, int64_t line,
                                    struct cursor *cursor, int32_t *classes);
int64_t stored_mask_bytes(const struct dataset *dataset);
struct pair dataset_mask_margin(const struct dataset *dataset); // around the label, in its frame
struct shape dataset_shape(const struct dataset *dataset, enum part part);
int64_t dataset_line_bytes(const struct dataset *dataset, enum part part);
// label_bytes of any kind but a mask.
tly_status dataset_read_label(const struct dataset *dataset, int64_t example, void *label);
