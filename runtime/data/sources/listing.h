// The names of many pictures, in a fixed order: eight bytes each, and the file's own name.
#ifndef DATA_SOURCES_LISTING_H
#define DATA_SOURCES_LISTING_H

#include "data/sources/source.h"

enum { MOST_FOLDER_DEPTH = 64, MOST_FOLDERS = 1 << 22 };

struct listed_folder {
    uint32_t prefix; // in the text: its path and a slash
    uint32_t name;
    int depth;
    uint32_t class_folder, bag_folder; // itself or what it lies in, at depths 1 and 2
    int32_t label;                     // of a class folder
};

struct listed_picture {
    uint32_t folder : 31, failed : 1;
    uint32_t name; // in the text
};

// What some kinds of data know of a picture besides.
struct picture_details {
    int32_t height, width;
    uint32_t partner; // its mask, among the masks' pictures; or its row's offset in a table
};

struct listing {
    char *text;
    struct listed_folder *folders;
    struct listed_picture *pictures;
    struct picture_details *details; // one for each picture, or NULL
    const char **class_names;        // in the text, once it is complete
    int64_t text_bytes, folder_count, picture_count, detail_count;
    size_t text_capacity, folder_capacity, picture_capacity, detail_capacity;
};

// A folder's own pictures come first, then its folders', each in byte order of their names. What
// is left out goes into the dataset's summary.
tly_status listing_add_folder(struct listing *listing, const char *path, struct dataset *dataset);
tly_status listing_add_file(struct listing *listing, const char *path);
// A text file with a picture's path on each line.
tly_status listing_add_list(struct listing *listing, const char *path);
// Gives the pictures that have no details yet these.
tly_status listing_add_details(struct listing *listing, struct picture_details details);
void listing_free(struct listing *listing);

struct data_name listing_path(const struct listing *listing, int64_t picture);
int64_t listing_bytes(const struct listing *listing);

// Counts the file that the current error names, and tells the request's listener.
void report_unusable(struct dataset *dataset);

#endif
