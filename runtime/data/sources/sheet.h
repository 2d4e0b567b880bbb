// The rows of a CSV or TSV file. Only the first few stay in memory; any other is read from the file
// when it is wanted, so a table's size does not count against the budget.
#pragma once

#include <csv.h>

#include "data/sources/source.h"

enum { MOST_SHEET_BYTES = 256 << 20, MOST_ROW_BYTES = 1 << 20, MOST_COLUMNS = 16384 };
enum { SAMPLE_ROWS = 24 };

struct sheet_place {
    uint32_t offset;
    int line;
};

struct sheet_row {
    struct sheet_place place, next;
    int64_t count; // of cells, up to the last that is not empty; 0 past the end of the file
    ARRAY(char) text;
    ARRAY(uint32_t) starts; // of each cell in the text
};

struct sheet {
    const struct dataset_request *request;
    FILE *file;
    int64_t bytes, position;
    struct csv_parser parser;
    struct sheet_row sample[SAMPLE_ROWS]; // the first rows
    int64_t sample_count;
    struct sheet_row row; // the one that was read last

    // Set by sheet_check.
    int64_t width, longest_row_bytes;
    bool decimal_point, decimal_comma; // some number in the file can only be read with that mark
};

tly_status sheet_open(const struct dataset_request *request, struct sheet *sheet);
void sheet_close(struct sheet *sheet); // also after a failure to open

int64_t sheet_bytes(const struct sheet *sheet); // of memory, once it is checked

// Chooses the separator, and reads the first rows with it. A bad row just ends the sample.
tly_status sheet_sample(struct sheet *sheet, char separator);
// Parses the whole file once, so that a bad one is refused before any of its rows is used.
tly_status sheet_check(struct sheet *sheet);
// Reads the first row at or after `place` that is not empty, into sheet->row.
tly_status sheet_read(struct sheet *sheet, struct sheet_place place);

const char *sheet_cell(const struct sheet_row *row, int64_t column); // "" past the row's end
// Accepts a decimal comma too. False for "1,500" or "1.500" if the mark may separate thousands.
bool sheet_number(const struct sheet *sheet, const char *cell, double *value);
// Whether a spreadsheet would run the cell, once any apostrophes in front were taken off.
bool sheet_is_formula(const char *cell);
