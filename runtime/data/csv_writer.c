#include "data/csv_writer.h"

#include <errno.h>
#include <limits.h>
#include <unistd.h>

#include "base/display.h"
#include "base/output.h"
#include "data/sources/table.h"

// A file shows that it is ours, and may be replaced, in a way that no reader minds: only its header
// ends with CRLF, and each row's first cell is quoted.
void csv_put_text(struct csv_writer *writer, const char *text) {
    double number;
    bool guarded = sheet_is_formula(text) && !(*text == '-' && text_to_number(text, &number));
    bool quoted = guarded || strpbrk(text, ",;\t\"\r\n") || (writer->rows && !writer->cells);
    fputs(writer->cells++ ? "," : "", writer->stream);
    fputs(guarded ? "\"'" : quoted ? "\"" : "", writer->stream);
    for (; *text; text++) {
        if (*text == '"')
            fputc('"', writer->stream);
        fputc(*text, writer->stream);
    }
    fputs(quoted ? "\"" : "", writer->stream);
}

void csv_end_row(struct csv_writer *writer) {
    fputs(writer->rows++ ? "\n" : TABLE_HEADER_END, writer->stream);
    writer->cells = 0;
}

// Whether a relative path in the file that is written starts from `folder`.
static bool lies_in(const struct csv_writer *writer, const char *folder) {
    return same_folder(name_format("%s.", path_folder(writer->path).text).text,
                       name_format("%s.", folder).text);
}

tly_status csv_put_file(struct csv_writer *writer, const struct dataset *dataset, int64_t example) {
    struct data_name name = dataset_example_name(dataset, example);
    char here[PATH_MAX];
    if (name.text[0] == '/' || lies_in(writer, ""))
        csv_put_text(writer, name.text);
    else if (getcwd(here, sizeof here))
        csv_put_text(writer, name_format("%s/%s", here, name.text).text);
    else
        return FAIL(TLY_FAILED, "%s: the working folder: %s", writer->path, strerror(errno));
    return TLY_OK;
}

void csv_put_columns(struct csv_writer *writer, const struct dataset *dataset,
                     bool (*is_taken)(void *context, const char *heading), void *context) {
    if (!dataset->table)
        csv_put_text(writer, "file");
    for (int64_t column = 0; dataset->table && column < dataset_column_count(dataset); column++) {
        struct short_text number = text_of_integer(column + 1);
        const char *heading =
            dataset->table->header < 0 ? number.text : columns_heading(dataset->table, column);
        bool is_renamed = is_taken && is_taken(context, heading);
        csv_put_text(writer, is_renamed ? name_format("given_%s", heading).text : heading);
    }
}

tly_status csv_put_example(struct csv_writer *writer, const struct dataset *dataset,
                           int64_t example) {
    const struct label_table *table = dataset->table;
    if (!table)
        return csv_put_file(writer, dataset, example);
    for (int64_t column = 0; column < dataset_column_count(dataset); column++) {
        const char *cell = NULL;
        TRY(dataset_cell(dataset, example, column, &cell));
        if (column == table->picture && !lies_in(writer, table->folder.text))
            TRY(csv_put_file(writer, dataset, example));
        else
            csv_put_text(writer, cell);
    }
    return TLY_OK;
}
