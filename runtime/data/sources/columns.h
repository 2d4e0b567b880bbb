// Where a table's header is, and which of its columns name pictures, labels and groups.
#ifndef DATA_SOURCES_COLUMNS_H
#define DATA_SOURCES_COLUMNS_H

#include <jansson.h>

#include "data/sources/sheet.h"

struct table_layout {
    struct data_name folder; // of the pictures, ending with a slash; or empty
    json_t *names;           // an object, for finding files in another letter case
    int64_t header;          // its row, or -1
    int64_t header_shift;    // 1 if the header has no cell over the index, as R writes it
    int64_t picture, group;  // columns; the second may be -1
    int64_t target_count;
    uint16_t targets[MOST_COLUMNS];
};

tly_status columns_find(const struct dataset *dataset, const struct sheet *sheet,
                        struct table_layout *layout);
struct short_text columns_name(const struct sheet *sheet, const struct table_layout *layout,
                               int64_t column);
// The picture, or the bag's folder, that a cell names. The error names neither table nor line.
tly_status columns_resolve(const struct dataset *dataset, const struct table_layout *layout,
                           const char *cell, struct data_name *path);
// 0 or 1, or anything between; false if it is no such thing.
bool columns_yes_or_no(const struct sheet *sheet, const char *cell, double *value);

#endif
