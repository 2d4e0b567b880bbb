#include <stdlib.h>
#include <string.h>

#include "base/display.h"
#include "base/error.h"

enum { MOST_COLUMNS = 64, GAP = 2 };

void table_row(struct table *table, const char *format, ...) {
    // Only the format's tabs separate cells: one in a name must not shift the columns.
    char *marked = strdup(format);
    for (char *tab = marked; tab && (tab = strchr(tab, '\t'));)
        *tab = TABLE_SEPARATOR;
    va_list arguments;
    va_start(arguments, format);
    if (marked && ARRAY_RESERVE(&table->rows, table->rows.count + 1) &&
        vasprintf(&table->rows.items[table->rows.count], marked, arguments) >= 0)
        table->rows.count++;
    else
        table->failed = true;
    va_end(arguments);
    free(marked);
}

static size_t cell_size(const char *cell) {
    return (size_t)(strchrnul(cell, TABLE_SEPARATOR) - cell);
}

static const char *next_cell(const char *cell) {
    const char *end = strchr(cell, TABLE_SEPARATOR);
    return end ? end + 1 : NULL;
}

static void print_row(const struct table *table, const char *cell, const int *widths,
                      FILE *stream) {
    const char *alignment = table->alignment;
    fputs(table->indent ? table->indent : "", stream);
    // Padding waits for the next text, so that no line ends in spaces.
    for (int column = 0, padding = 0; cell && column < MOST_COLUMNS; column++) {
        size_t size = cell_size(cell);
        int spare = widths[column] - print_text(NULL, cell, size);
        if (size > 0) {
            fprintf(stream, "%*s", padding + (*alignment == 'r' ? spare : 0), "");
            print_text(stream, cell, size);
            padding = *alignment == 'r' ? GAP : spare + GAP;
        } else {
            padding += spare + GAP;
        }
        alignment += alignment[1] != '\0';
        cell = next_cell(cell);
    }
    fputc('\n', stream);
}

tly_status table_print(struct table *table, FILE *stream) {
    int widths[MOST_COLUMNS] = {0};
    for (size_t row = 0; row < table->rows.count; row++) {
        const char *cell = table->rows.items[row];
        for (int column = 0; cell && column < MOST_COLUMNS; column++, cell = next_cell(cell)) {
            int width = print_text(NULL, cell, cell_size(cell));
            widths[column] = width > widths[column] ? width : widths[column];
        }
    }
    for (size_t row = 0; row < table->rows.count; row++) {
        if (!table->failed)
            print_row(table, table->rows.items[row], widths, stream);
        free(table->rows.items[row]);
    }
    free(table->rows.items);
    bool failed = table->failed;
    *table = (struct table){0};
    return failed ? OUT_OF_MEMORY() : TLY_OK;
}
