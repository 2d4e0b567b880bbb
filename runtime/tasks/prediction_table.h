// The table of --predictions: a row for each example. Rows wait in a temporary file, so that a run
// that does not finish leaves an earlier table as it was.
#ifndef TASKS_PREDICTION_TABLE_H
#define TASKS_PREDICTION_TABLE_H

#include "base/ranks.h"
#include "data/csv_writer.h"
#include "tasks/task.h"

struct prediction_table {
    struct csv_writer writer; // has no stream unless the table is open
    int64_t fold;             // from 1, for a column of that name; or 0
};

// For tasks.
void cells_put_number(struct cells cells, const char *column, double number);
// The column is PREFIX_NAME, or PREFIX_INDEX if `name` is NULL.
void cells_put_for_class(struct cells cells, const char *prefix, const char *name, int64_t index,
                         double number);

// These do nothing without --predictions. Opening does nothing the second time.
tly_status prediction_table_open(struct prediction_table *table, const struct model *model,
                                 const struct settings *settings, const struct ranks *ranks);
tly_status prediction_table_add(struct prediction_table *table, struct judged_example judged);
tly_status prediction_table_write(struct prediction_table *table, struct console *console);
void prediction_table_close(struct prediction_table *table);

#endif
