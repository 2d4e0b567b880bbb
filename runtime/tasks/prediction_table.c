#include "tasks/scores.h"

#include <errno.h>
#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/file.h"

// A number that came from a float gets only the digits that a float has.
void cells_put_number(struct cells cells, const char *column, double number) {
    char text[32] = "";
    for (int digits = number == (float)number ? FLT_DIG : DBL_DIG; !isnan(number); digits++) {
        snprintf(text, sizeof text, "%.*g", digits, number);
        if (digits >= DBL_DIG || strtof(text, NULL) == number)
            break;
    }
    cells.put(cells.context, column, text);
}

void cells_put_for_class(struct cells cells, const char *prefix, const char *name, int64_t index,
                         double number) {
    cells_put_number(cells,
                     name_format("%s_%s", prefix, name ? name : text_of_integer(index).text).text,
                     number);
}

tly_status prediction_table_open(struct prediction_table *table, const struct model *model,
                                 const struct settings *settings, const struct ranks *ranks) {
    if (!settings->predictions || table->writer.stream)
        return TLY_OK;
    if (ranks->count > 1)
        return FAIL(TLY_INVALID, "--predictions is written by one process; give it to `eval`, "
                                 "without MPI");
    if (!model->task->tabulate)
        return FAIL(TLY_INVALID, "--predictions has one row for a picture, so it cannot hold a "
                                 "detector's boxes; `predict --json` lists them");
    TRY(atomic_file_try(settings->predictions));
    int descriptor;
    TRY(file_open_scratch(&descriptor));
    table->writer = csv_writer_start(fdopen(descriptor, "w+"), settings->predictions);
    if (table->writer.stream)
        return TLY_OK;
    close(descriptor);
    return OUT_OF_MEMORY();
}

// ---- Rows

struct prediction_row {
    struct prediction_table *table;
    struct judged_example judged;
    const char *sought; // a column's name, until it has been found
};

static void list_cells(struct prediction_row *row,
                       void (*put)(void *, const char *, const char *)) {
    struct cells cells = {put, .context = row};
    if (row->table->fold)
        cells_put_number(cells, "fold", (double)row->table->fold);
    row->judged.example->model->task->tabulate(row->judged, cells);
}

static void put_heading(void *row, const char *column, const char *text) {
    (void)text;
    csv_put_text(&((struct prediction_row *)row)->table->writer, column);
}

static void put_value(void *row, const char *column, const char *text) {
    (void)column;
    csv_put_text(&((struct prediction_row *)row)->table->writer, text);
}

static void seek_column(void *context, const char *column, const char *text) {
    (void)text;
    struct prediction_row *row = context;
    if (row->sought && text_same_word(row->sought, column))
        row->sought = NULL;
}

// A table that we wrote may be the data, and then it has our columns' names already.
static bool is_our_column(void *context, const char *name) {
    struct prediction_row *row = context;
    row->sought = name;
    list_cells(row, seek_column);
    return !row->sought;
}

tly_status prediction_table_add(struct prediction_table *table, struct judged_example judged) {
    if (!table || !table->writer.stream)
        return TLY_OK;
    const struct dataset *dataset = judged.example->order->dataset;
    struct prediction_row row = {table, .judged = judged};
    if (table->writer.rows == 0) {
        csv_put_columns(&table->writer, dataset, is_our_column, &row);
        list_cells(&row, put_heading);
        csv_end_row(&table->writer);
    }
    TRY(csv_put_example(&table->writer, dataset, example_index(judged.example)));
    list_cells(&row, put_value);
    csv_end_row(&table->writer);
    return TLY_OK;
}

// ---- The file

static tly_status copy_rows(void *rows, FILE *stream, const char *path) {
    char buffer[BUFSIZ];
    if (fflush(rows) == 0 && fseek(rows, 0, SEEK_SET) == 0)
        for (size_t size; (size = fread(buffer, 1, sizeof buffer, rows)) > 0;)
            fwrite(buffer, 1, size, stream);
    return ferror(rows) ? FAIL(TLY_FAILED, "%s: its temporary file failed: %s; set TMPDIR", path,
                               strerror(errno))
                        : TLY_OK;
}

tly_status prediction_table_write(struct prediction_table *table, struct console *console) {
    if (!table->writer.stream)
        return TLY_OK;
    TRY(atomic_file_write(table->writer.path, copy_rows, table->writer.stream));
    console_note(console, "Wrote %s.", table->writer.path);
    return TLY_OK;
}

void prediction_table_close(struct prediction_table *table) {
    if (table->writer.stream)
        fclose(table->writer.stream);
    *table = (struct prediction_table){0};
}
