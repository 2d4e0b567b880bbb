// Writes a CSV file a cell at a time. A spreadsheet runs none of its cells, and it can be given as
// --data from wherever it lies. A failed write is left in the stream's ferror.
#pragma once

#include "data/dataset.h"

struct csv_writer {
    FILE *stream;
    const char *path;
    int64_t rows, cells; // written so far; the second in this row
};

static inline struct csv_writer csv_writer_start(FILE *stream, const char *path) {
    return (struct csv_writer){.stream = stream, .path = path};
}

void csv_put_text(struct csv_writer *writer, const char *text);
void csv_end_row(struct csv_writer *writer);

// The path of an example's picture, or of its bag's folder.
tly_status csv_put_file(struct csv_writer *writer, const struct dataset *dataset, int64_t example);
// The header and an example's cells of the dataset's own table; without one, just `file`. A heading
// for which `is_taken` is true, if that is not NULL, becomes given_HEADING.
void csv_put_columns(struct csv_writer *writer, const struct dataset *dataset,
                     bool (*is_taken)(void *context, const char *heading), void *context);
tly_status csv_put_example(struct csv_writer *writer, const struct dataset *dataset,
                           int64_t example);
