// The cells of a CSV or TSV file, as a spreadsheet saves them.
#ifndef DATA_SOURCES_SHEET_H
#define DATA_SOURCES_SHEET_H

#include "data/sources/listing.h"

enum { MOST_SHEET_BYTES = 256 << 20, MOST_COLUMNS = 16384 };

struct sheet {
    char *text;
    uint32_t *cells; // in the text
    struct sheet_row {
        int line;
        uint32_t first, count; // of the cells
    } * rows;                  // those that are not empty
    int64_t text_bytes, cell_count, row_count, width;
    int64_t text_capacity, cell_capacity, row_capacity;
    unsigned char delimiter;
    bool decimal_point, decimal_comma; // some number can only be read so
};

tly_status sheet_read(const char *path, struct sheet *sheet); // free it either way
void sheet_free(struct sheet *sheet);
int64_t sheet_bytes(const struct sheet *sheet);
const char *sheet_cell(const struct sheet *sheet, int64_t row, int64_t column); // "" past its end
// With a decimal comma too, unless it may be one that groups thousands.
bool sheet_number(const struct sheet *sheet, const char *cell, double *value);

#endif
