// Goes through a table's rows, and serves their cells afterwards.
#include "data/sources/table.h"

#include <math.h>
#include <sys/stat.h>

#include "base/display.h"
#include "base/random.h"

// What finds the rows that name one picture twice. A map of the paths would take four times as
// much.
struct listed_row {
    uint64_t file, labels; // hashes
    int line;
    uint32_t picture; // its first, in the listing
};

struct rows {
    struct label_table *table;
    ARRAY(struct listed_row) listed;
};

struct data_name table_spelling(const struct label_table *table, const char *cell) {
    double number;
    // Without a decimal mark, 1E2 is somebody's code and not 100.
    bool is_whole = (!strpbrk(cell, "eE") || strpbrk(cell, ".,")) &&
                    sheet_number(&table->sheet, cell, &number) && number == floor(number) &&
                    fabs(number) < 1e15;
    return name_format("%s", is_whole ? text_of_integer((int64_t)number).text : cell);
}

struct data_name table_key(const struct label_table *table, const char *cell) {
    return name_key(table_spelling(table, cell).text);
}

// ---- Listing the rows ----

// The same however the path to its folder is spelt.
static uint64_t hash_file(const char *path) {
    struct stat folder = {0};
    stat(name_format("%s.", path_folder(path).text).text, &folder);
    return random_mix_text(random_mix(folder.st_dev, folder.st_ino), basename(path));
}

static uint64_t hash_labels(const struct label_table *table) {
    uint64_t hash = 0;
    for (size_t target = 0; target < table->targets.count; target++) {
        const char *cell = labels_cell(table, &table->sheet.row, (int64_t)target);
        hash = random_mix_text(random_mix(hash, target), table_key(table, cell ? cell : "").text);
    }
    return hash;
}

static tly_status find_picture(struct label_table *table, struct data_name *path) {
    const char *cell = sheet_cell(&table->sheet.row, table->picture);
    if (!*cell)
        return FAIL(TLY_INVALID, "the picture's name is empty");
    enum match match;
    TRY(finder_search(table, cell, path, &match));
    if (match == MATCH_SEVERAL)
        return FAIL(TLY_INVALID, "several pictures are called '%s'; write its whole name", cell);
    if (match == MATCH_NONE)
        return FAIL(TLY_INVALID, "there is no %s %s",
                    table->dataset->request.bags ? "bag's folder" : "picture", path->text);
    return TLY_OK;
}

static tly_status add_row(struct rows *rows) {
    struct label_table *table = rows->table;
    struct dataset *dataset = table->dataset;
    struct listing *listing = table->listing;
    const struct sheet_row *row = &table->sheet.row;
    bool is_example = dataset->request.purpose != FOR_PREDICTION, ignored = false;
    struct data_name path;
    TRY(find_picture(table, &path));
    if (is_example && table->header >= 0 &&
        row->count > table->sheet.sample[table->header].count + table->header_shift)
        return FAIL(
            TLY_INVALID,
            "it has more cells than the header; a cell with '%c' in it needs quotation marks",
            table->sheet.parser.delim_char);
    if (table->has_labels)
        TRY(labels_add(table, &ignored));
    dataset->summary.unlabelled += ignored;
    if (ignored)
        return TLY_OK;
    if (table->group >= 0 && !*sheet_cell(row, table->group))
        return FAIL(TLY_INVALID, "its group is empty");

    int64_t first = listing_count(listing);
    TRY(dataset->request.bags ? listing_add_folder(listing, path.text, dataset)
                              : listing_add_file(listing, path.text));
    if (listing_count(listing) == first)
        return FAIL(TLY_INVALID, "%s has no pictures", path.text);
    for (int64_t picture = first; picture < listing_count(listing); picture++)
        listing->pictures.items[picture].row = row->place.offset;
    if (is_example &&
        !ARRAY_PUSH(&rows->listed, (struct listed_row){hash_file(path.text), hash_labels(table),
                                                       row->place.line, (uint32_t)first}))
        return OUT_OF_MEMORY();
    dataset->index_bytes += is_example ? (int64_t)sizeof(struct listed_row) : 0;
    return source_check_budget(dataset, listing_bytes(listing));
}

static tly_status add_rows(struct rows *rows) {
    struct label_table *table = rows->table;
    const struct sheet_row *row = &table->sheet.row;
    const char *path = table->dataset->request.path;
    struct sheet_place place =
        table->header < 0 ? table->sheet.sample[0].place : table->sheet.sample[table->header].next;
    for (;; place = row->next) {
        TRY(sheet_read(&table->sheet, place));
        if (row->count == 0)
            return TLY_OK;
        tly_status status = add_row(rows);
        if (status == TLY_NO_MEMORY)
            return FAIL(status, "%s. That is at line %d, after %.0f%% of the table", tly_error(),
                        row->place.line, 100.0 * row->next.offset / (double)table->sheet.bytes);
        if (status != TLY_OK) {
            error_set("%s:%d: %s", path, row->place.line, tly_error());
            report_unusable(table->dataset);
        }
    }
}

static int compare_rows(const void *left, const void *right) {
    const struct listed_row *one = left, *other = right;
    if (one->file != other->file)
        return one->file < other->file ? -1 : 1;
    return one->line - other->line;
}

// A repeated row counts once, since its copy could fall on the other side of a split.
static void drop_repeats(struct rows *rows) {
    struct listing *listing = rows->table->listing;
    const struct listed_row *first = rows->listed.items;
    qsort(rows->listed.items, rows->listed.count, sizeof *first, compare_rows);
    for (size_t index = 1; index < rows->listed.count; index++) {
        const struct listed_row *row = &rows->listed.items[index];
        if (row->file != first->file) {
            first = row;
            continue;
        }
        struct listed_picture *pictures = listing->pictures.items;
        for (int64_t at = row->picture;
             at < listing_count(listing) && pictures[at].row == pictures[row->picture].row; at++)
            pictures[at].failed = true;
        if (row->labels != first->labels) {
            error_set("%s:%d: %s has another label on line %d", rows->table->dataset->request.path,
                      row->line, listing_path(listing, row->picture).text, first->line);
            report_unusable(rows->table->dataset);
        }
    }
}

tly_status table_list(struct dataset *dataset, struct listing *listing) {
    struct label_table *table = dataset->table = calloc(1, sizeof *table);
    if (!table)
        return OUT_OF_MEMORY();
    table->dataset = dataset;
    table->listing = listing;
    table->group = -1;
    table->has_labels =
        dataset->request.purpose != FOR_PREDICTION && !source_wants(dataset, LABEL_MASK);
    dataset->unordered = true;
    TRY(sheet_open(&dataset->request, &table->sheet));
    TRY(columns_find_pictures(table));
    dataset->index_bytes += (int64_t)sizeof *table + sheet_bytes(&table->sheet);
    if (dataset->request.purpose != FOR_PREDICTION)
        TRY(columns_find_group(table));
    if (table->has_labels) {
        TRY(labels_read_meanings(table, dataset->request.columns.label_values));
        TRY(columns_find_labels(table));
        TRY(labels_choose_form(table));
    }
    struct rows rows = {.table = table};
    tly_status status = add_rows(&rows);
    if (status == TLY_OK && rows.listed.count > 0) {
        drop_repeats(&rows);
        status = table->has_labels ? labels_find_classes(table) : TLY_OK;
    }
    free(rows.listed.items);
    return status;
}

void table_free(struct label_table *table) {
    if (!table)
        return;
    sheet_close(&table->sheet);
    for (struct name_index *index = map_first(&table->indexes); index; index = map_next(index))
        free(index->entries.items);
    map_free(&table->indexes);
    listing_free(&table->indexed);
    map_free(&table->meanings);
    map_free(&table->labels);
    map_free(&table->groups);
    free(table->targets.items);
    free(table);
}

// ---- Examples ----

static tly_status read_example(struct label_table *table, int64_t example) {
    int64_t picture = dataset_pictures(table->dataset, example).first;
    uint32_t offset = table->listing->pictures.items[picture].row;
    if (table->sheet.row.count > 0 && table->sheet.row.place.offset == offset)
        return TLY_OK;
    return sheet_read(&table->sheet, (struct sheet_place){.offset = offset});
}

static tly_status give_group(struct label_table *table, int64_t example) {
    struct data_name key = table_key(table, sheet_cell(&table->sheet.row, table->group));
    bool added;
    int32_t *number =
        source_insert(table->dataset, &table->groups, key.text, sizeof *number, &added);
    if (!number)
        return TLY_NO_MEMORY;
    *number = added ? (int32_t)table->groups.count - 1 : *number;
    table->dataset->groups[example] = *number;
    return added ? source_check_budget(table->dataset, 0) : TLY_OK;
}

tly_status table_give_labels(struct label_table *table) {
    struct dataset *dataset = table->dataset;
    int64_t bytes = dataset->classes * (int64_t)sizeof *dataset->values;
    if (table->group >= 0 && !dataset->groups)
        TRY(source_allocate(dataset, sizeof *dataset->groups, &dataset->groups));
    if (table->has_labels && table->form < FORM_TAGS && !dataset->labels)
        TRY(source_allocate(dataset, sizeof *dataset->labels, &dataset->labels));
    if (table->form >= FORM_TAGS && !dataset->values) {
        TRY(source_check_budget(dataset, dataset->examples * bytes));
        TRY(source_allocate(dataset, bytes, &dataset->values));
    }
    for (int64_t example = 0; example < dataset->examples; example++) {
        TRY(read_example(table, example));
        TRY(dataset->groups ? give_group(table, example) : TLY_OK);
        TRY(table->has_labels ? labels_give(table, example) : TLY_OK);
    }
    return TLY_OK;
}

int64_t dataset_column_count(const struct dataset *dataset) {
    return dataset->table ? dataset->table->sheet.width : 0;
}

struct short_text dataset_column_name(const struct dataset *dataset, int64_t column) {
    struct short_text name;
    const char *heading = columns_heading(dataset->table, column);
    snprintf(name.text, sizeof name.text, "%s",
             *heading ? heading : text_of_integer(column + 1).text);
    return name;
}

bool dataset_column_is_used(const struct dataset *dataset, int64_t column) {
    const struct label_table *table = dataset->table;
    bool is_used = column == table->picture;
    for (size_t target = 0; target < table->targets.count; target++)
        is_used |= column == table->targets.items[target];
    return is_used;
}

tly_status dataset_cell(const struct dataset *dataset, int64_t example, int64_t column,
                        const char **cell) {
    TRY(read_example(dataset->table, example));
    *cell = sheet_cell(&dataset->table->sheet.row, column);
    return TLY_OK;
}
