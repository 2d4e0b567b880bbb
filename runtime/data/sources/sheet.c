#include "data/sources/sheet.h"

#include <csv.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char delimiters[] = "\t;,";

bool dataset_is_table(const char *path) {
    return path && (text_ends_with(path, ".csv") || text_ends_with(path, ".tsv")) &&
           !path_is_folder(path);
}

// The delimiter is on more lines than a decimal comma or a title's punctuation.
static tly_status count_delimiters(void *context, char *line, int number) {
    (void)number;
    for (size_t index = 0; delimiters[index]; index++)
        ((int *)context)[index] += strchr(line, delimiters[index]) != NULL;
    return TLY_OK;
}

// A number's one point or comma, and whether it could as well group thousands; or NULL.
static const char *find_mark(const char *cell, bool *may_group) {
    static const char digits[] = "0123456789";
    const char *start = cell + (*cell == '-'), *mark = start + strspn(start, digits);
    size_t after = *mark == '.' || *mark == ',' ? strspn(mark + 1, digits) : 0;
    *may_group = after == 3 && mark > start && mark - start <= 3 && *start != '0' && !mark[4];
    return after && !mark[1 + after] ? mark : NULL;
}

struct reading {
    struct sheet *sheet;
    struct csv_parser parser;
    struct sheet_row row; // so far
    bool failed, has_ditto;
};

static void add_cell(void *bytes, size_t size, void *context) {
    struct reading *reading = context;
    struct sheet *sheet = reading->sheet;
    char *text =
        with_room(sheet->text, &sheet->text_capacity, sheet->text_bytes + (int64_t)size + 1, 1);
    sheet->text = text ? text : sheet->text;
    uint32_t *cells =
        with_room(sheet->cells, &sheet->cell_capacity, sheet->cell_count + 1, sizeof *cells);
    sheet->cells = cells ? cells : sheet->cells;
    if ((reading->failed |= !text || !cells))
        return;
    char *cell = text + sheet->text_bytes;
    *(char *)mempcpy(cell, size ? bytes : "", size) = '\0';
    // Two ditto marks would swallow the rows between them.
    reading->has_ditto |= (*cell == '\n' || *cell == (char)sheet->delimiter) &&
                          strchr(cell, '\n') && strchr(cell, sheet->delimiter);
    cell = text_trim(cell);
    bool may_group;
    const char *mark = find_mark(cell, &may_group);
    if (mark && !may_group)
        *(*mark == '.' ? &sheet->decimal_point : &sheet->decimal_comma) = true;
    cells[sheet->cell_count++] = (uint32_t)(cell - text);
    sheet->text_bytes += (int64_t)size + 1;
    reading->row.count =
        *cell ? (uint32_t)sheet->cell_count - reading->row.first : reading->row.count;
}

static void end_row(int terminator, void *context) {
    (void)terminator;
    struct reading *reading = context;
    struct sheet *sheet = reading->sheet;
    struct sheet_row *rows =
        with_room(sheet->rows, &sheet->row_capacity, sheet->row_count + 1, sizeof *rows);
    sheet->rows = rows ? rows : sheet->rows;
    reading->failed |= !rows;
    if (rows && reading->row.count)
        rows[sheet->row_count++] = reading->row;
    sheet->width = size_max(sheet->width, reading->row.count);
    reading->row = (struct sheet_row){.first = (uint32_t)sheet->cell_count};
}

static tly_status parse_line(void *context, char *line, int number) {
    struct reading *reading = context;
    size_t size = strlen(line);
    if (!reading->row.line && line[strspn(line, " \t")])
        reading->row.line = number;
    int first_line = reading->row.line;
    if (csv_parse(&reading->parser, line, size, add_cell, end_row, reading) != size ||
        csv_parse(&reading->parser, "\n", 1, add_cell, end_row, reading) != 1 || reading->failed)
        return OUT_OF_MEMORY();
    if (reading->has_ditto)
        return FAIL(TLY_INVALID,
                    "this ends a cell that a lone quotation mark on line %d began, and that holds "
                    "the rows between",
                    first_line);
    if (reading->sheet->width > MOST_COLUMNS)
        return FAIL(TLY_INVALID, "has more than the limit of %d columns", MOST_COLUMNS);
    return TLY_OK;
}

tly_status sheet_read(const char *path, struct sheet *sheet) {
    *sheet = (struct sheet){.delimiter = ','};
    int counts[sizeof delimiters] = {0}, most = 0;
    TRY(text_read_lines(path, MOST_SHEET_BYTES, count_delimiters, counts));
    for (size_t index = 0; delimiters[index]; index++)
        if (counts[index] > most + (most > 0)) // a title may have one that the rest lacks
            most = counts[index], sheet->delimiter = (unsigned char)delimiters[index];
    struct reading reading = {.sheet = sheet};
    csv_init(&reading.parser, 0);
    csv_set_delim(&reading.parser, sheet->delimiter);
    tly_status status = text_read_lines(path, MOST_SHEET_BYTES, parse_line, &reading);
    csv_free(&reading.parser);
    if (status == TLY_OK && reading.row.line)
        return FAIL(TLY_INVALID, "%s:%d: a quotation mark is never closed", path, reading.row.line);
    return status;
}

void sheet_free(struct sheet *sheet) {
    free(sheet->text);
    free(sheet->cells);
    free(sheet->rows);
}

int64_t sheet_bytes(const struct sheet *sheet) {
    // The text was held twice while it was read.
    return 2 * sheet->text_bytes + sheet->cell_count * (int64_t)sizeof *sheet->cells +
           sheet->row_count * (int64_t)sizeof *sheet->rows;
}

const char *sheet_cell(const struct sheet *sheet, int64_t row, int64_t column) {
    struct sheet_row cells = sheet->rows[row];
    return column < cells.count ? sheet->text + sheet->cells[cells.first + column] : "";
}

bool sheet_number(const struct sheet *sheet, const char *cell, double *value) {
    struct short_text copy;
    snprintf(copy.text, sizeof copy.text, "%s", cell);
    bool may_group;
    const char *mark = find_mark(cell, &may_group);
    if (may_group &&
        (*mark == '.' ? sheet->decimal_comma && !sheet->decimal_point
                      : !sheet->decimal_comma && (sheet->decimal_point || sheet->delimiter != ';')))
        return false;
    char *comma = strchr(copy.text, ',');
    if (comma)
        *comma = '.';
    return text_to_number(copy.text, value);
}
