// A table with a picture or a bag on each row, and its labels. Three files share this struct:
// columns.c finds what the columns are for, labels.c reads the labels, and table.c the rows.
#ifndef DATA_SOURCES_TABLE_H
#define DATA_SOURCES_TABLE_H

#include "data/sources/finder.h"
#include "data/sources/listing.h"
#include "data/sources/sheet.h"

enum label_form {
    FORM_CLASS,   // one column names the class
    FORM_ONE_HOT, // each class has a column, and one of them says yes
    FORM_TAGS,    // one column lists the outputs that are yes
    FORM_NUMBERS, // each output has a column
};

struct label_table {
    struct dataset *dataset;
    struct sheet sheet;
    struct finder finder;

    int64_t header;         // its row in the sample, or -1
    int64_t header_shift;   // 1 if the header has no cell over the index, as R writes it
    int64_t picture, group; // columns; the second may be -1
    ARRAY(int64_t) targets; // columns

    enum label_form form;
    char tag_separator;                   // or 0, if no cell has several
    bool has_untagged;                    // some row has none of the tags
    struct map meanings, classes, groups; // each by table_key
    ARRAY(const char *) names;            // of the classes or the outputs
    uint32_t *offsets;                    // of each example's row
};

// Lists the pictures, each with its row's offset as partner, and sets the dataset's table and
// classes. A row with a fault is unusable.
tly_status table_list(struct dataset *dataset, struct listing *listing);
// Allocates the labels and groups of dataset->examples.
tly_status table_make_labels(struct label_table *table);
tly_status table_give_label(struct label_table *table, uint32_t offset, int64_t example);
void table_free(struct label_table *table); // NULL is allowed
// The same for cells that mean the same: `Red` and `red`, or `1.0` and `1`.
struct data_name table_key(const struct label_table *table, const char *cell);

// ---- columns.c ----

// Finds the separator, the header and the column of pictures.
tly_status columns_find_pictures(struct label_table *table);
tly_status columns_find_labels(struct label_table *table); // the targets and the group
const char *columns_heading(const struct label_table *table, int64_t column); // or ""

// ---- labels.c ----

tly_status labels_read_meanings(struct label_table *table); // of --label-values
// A label's cell once --label-values is applied; NULL if it is ignored.
const char *labels_cell(const struct label_table *table, const struct sheet_row *row,
                        int64_t target);
// Reads yes, no and the like as 1 and 0, and any number between as itself.
bool labels_yes_or_no(const struct label_table *table, const char *cell, double *value);
tly_status labels_choose_form(struct label_table *table);
// Checks the labels of sheet.row, and adds its class. `ignored` leaves the whole row out.
tly_status labels_add(struct label_table *table, bool *ignored);
tly_status labels_number(struct label_table *table);                      // once all rows are added
tly_status labels_give(const struct label_table *table, int64_t example); // from sheet.row

#endif
