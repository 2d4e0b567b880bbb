// The names of many pictures, in a fixed order, and the ways in which they get their labels.
#pragma once

#include "data/sources/source.h"

struct listed_folder {
    uint32_t prefix, name; // in the text. The first is its path and a slash.
    int depth;
    uint32_t class_folder, bag_folder; // itself or what it lies in, at depths 1 and 2
    int32_t label;                     // of a class folder
};

struct listed_picture {
    uint32_t folder : 31, failed : 1;
    uint32_t name; // in the text
    uint32_t mask; // among the masks' pictures
    uint32_t row;  // its offset in a table
    int32_t height, width;
};

struct listing {
    ARRAY(char) text;
    ARRAY(struct listed_folder) folders;
    ARRAY(struct listed_picture) pictures;
};

static inline int64_t listing_count(const struct listing *listing) {
    return (int64_t)listing->pictures.count;
}

static inline struct listed_folder *listing_folder(const struct listing *listing, int64_t picture) {
    return &listing->folders.items[listing->pictures.items[picture].folder];
}

static inline const char *listing_folder_name(const struct listing *listing, uint32_t folder) {
    return listing->text.items + listing->folders.items[folder].name;
}

tly_status listing_add_text(struct listing *listing, const char *text, uint32_t *offset);
// A folder's own pictures come first, then its folders', each in byte order of their names. What
// is left out goes into the dataset's summary.
tly_status listing_add_folder(struct listing *listing, const char *path, struct dataset *dataset);
tly_status listing_add_file(struct listing *listing, const char *path);
// A text file with a picture's path on each line.
tly_status listing_add_list(struct listing *listing, const char *path);
void listing_free(struct listing *listing);

struct data_name listing_path(const struct listing *listing, int64_t picture);
int64_t listing_bytes(const struct listing *listing);

// Counts the file that the current error names, and tells the request's listener.
void report_unusable(struct dataset *dataset);

// ---- folders.c: a folder for each class ----

tly_status folders_find_classes(struct dataset *dataset, struct listing *listing);
tly_status folders_give_labels(struct dataset *dataset, const struct listing *listing);
tly_status folders_check_none_empty(const struct dataset *dataset, const struct listing *listing);

// ---- pairs.c: pictures and their masks in two folders ----

#define MASKS_ARE_PICTURES                                                                       \
    "Masks are read from picture files: run lengths or polygons in a table must first be drawn " \
    "as PNGs"

// Whether `path` has images/ and masks/, in any letter case.
bool pairs_find(const char *path, struct data_name folders[PART_COUNT]);
// Lists the masks, and the pictures unless a table has, and gives each picture its mask. A file
// that is left over is unusable.
tly_status pairs_list(struct dataset *dataset, struct listing listings[PART_COUNT]);
