// A table with a picture or a bag on each row, and its labels. Four files share this struct.
#pragma once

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
    struct listing *listing; // in which each picture has its row's offset
    struct sheet sheet;

    struct data_name folder; // that paths start from, ending with a slash; or empty
    struct map indexes;      // a name_index for each folder in which other spellings were sought
    struct listing indexed;  // has the text of those names

    int64_t header;         // its row in the sample, or -1
    int64_t header_shift;   // 1 if the header has no cell over the index, as R writes it
    int64_t picture, group; // columns; the second may be -1
    ARRAY(int64_t) targets; // columns

    bool has_labels; // not if they are masks, or are to be predicted
    enum label_form form;
    char tag_separator;                  // or 0, if no cell has several
    bool has_untagged;                   // some row has none of the tags
    struct map meanings, labels, groups; // each by table_key
};

// ---- table.c: the rows ----

// Lists the pictures, and sets the dataset's table and classes. A row with a fault is unusable.
tly_status table_list(struct dataset *dataset, struct listing *listing);
tly_status table_give_labels(struct label_table *table); // and groups, to the dataset's examples
void table_free(struct label_table *table);              // NULL is allowed
struct data_name table_spelling(const struct label_table *table, const char *cell); // 1.0 is 1
// The same for cells that mean the same: `Red` and `red`, or `1.0` and `1`.
struct data_name table_key(const struct label_table *table, const char *cell);

// ---- finder.c: the picture, or the bag's folder, that a cell names ----

enum match { MATCH_NONE, MATCH_SEVERAL, MATCH_LOOSE, MATCH_EXACT }; // from worst to best

// The cell may lack the extension, or be all in upper or lower case.
enum match finder_try(const struct label_table *table, const char *cell, struct data_name *path);
// It may also differ in any letter's case or in Unicode form, which takes an index of the folder.
tly_status finder_search(struct label_table *table, const char *cell, struct data_name *path,
                         enum match *match);

// ---- columns.c: what the columns are for ----

// Finds the separator, the header and the column of pictures.
tly_status columns_find_pictures(struct label_table *table);
tly_status columns_find_labels(struct label_table *table);
tly_status columns_find_group(struct label_table *table);
const char *columns_heading(const struct label_table *table, int64_t column); // or ""

// ---- labels.c ----

tly_status labels_read_meanings(struct label_table *table, const char *rest); // --label-values
// A label's cell once --label-values is applied; NULL if it is ignored.
const char *labels_cell(const struct label_table *table, const struct sheet_row *row,
                        int64_t target);
bool labels_is_blank(const char *cell); // or NA, and the like
// Reads yes, no and the like as 1 and 0, and any number between as itself.
bool labels_yes_or_no(const struct label_table *table, const char *cell, double *value);
tly_status labels_choose_form(struct label_table *table);
// Checks the labels of sheet.row, and notes its class. `ignored` leaves the whole row out.
tly_status labels_add(struct label_table *table, bool *ignored);
tly_status labels_find_classes(struct label_table *table);          // once all rows are added
tly_status labels_give(struct label_table *table, int64_t example); // from sheet.row
