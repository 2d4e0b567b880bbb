#include "data/sources/table.h"

#include <ctype.h>
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/display.h"
#include "data/sources/columns.h"

enum { ENTRY_BYTES = 200 }; // of a dictionary below, beside its key

struct label_table {
    const struct dataset *dataset;
    struct sheet sheet;
    struct table_layout layout;
    bool has_classes;                // otherwise numbers
    json_t *rows, *classes, *groups; // by file; and by key_of() a cell
    json_t *names;                   // what name_list points into
    const char **name_list;
};

static const char *target_cell(const struct label_table *table, int64_t row, int64_t target) {
    return sheet_cell(&table->sheet, row, table->layout.targets[target]);
}

// `Red` is `red`, and `1.0` is `1`.
static struct data_name key_of(const struct label_table *table, const char *cell) {
    double number;
    bool is_whole = sheet_number(&table->sheet, cell, &number) && number == floor(number) &&
                    fabs(number) < 1e15;
    struct data_name key =
        name_format("%s", is_whole ? text_of_integer((int64_t)number).text : cell);
    for (char *at = key.text; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    return key;
}

static int64_t look_up(const struct label_table *table, const json_t *dictionary,
                       const char *cell) {
    const json_t *entry = json_object_get(dictionary, key_of(table, cell).text);
    return entry ? json_integer_value(entry) : -1;
}

static tly_status enter(json_t *dictionary, const char *key, int64_t value) {
    return json_object_set_new_nocheck(dictionary, key, json_integer(value)) == 0 ? TLY_OK
                                                                                  : OUT_OF_MEMORY();
}

static int64_t dictionary_bytes(json_t *dictionary) {
    int64_t bytes = 0;
    const char *key;
    json_t *value;
    json_object_foreach(dictionary, key, value) {
        bytes += ENTRY_BYTES + (int64_t)(strlen(key) + json_string_length(value));
    }
    return bytes;
}

static bool read_target(const struct label_table *table, const char *cell, double *value) {
    if (table->dataset->request.labels.binary)
        return columns_yes_or_no(&table->sheet, cell, value);
    return sheet_number(&table->sheet, cell, value) && fabs(*value) <= FLT_MAX;
}

// ---- Rows ----

static bool is_missing(const char *cell) {
    static const char *const words[] = {"", "NA", "N/A", "NaN", "null", "#N/A", NULL};
    return text_find_word(cell, words) >= 0;
}

static tly_status check_labels(const struct label_table *table, int64_t row) {
    const struct table_layout *layout = &table->layout;
    if (layout->header >= 0 && table->sheet.rows[row].count >
                                   table->sheet.rows[layout->header].count + layout->header_shift)
        return FAIL(
            TLY_INVALID,
            "it has more cells than the header; a cell with '%c' in it needs quotation marks",
            table->sheet.delimiter);
    if (layout->group >= 0 && !*sheet_cell(&table->sheet, row, layout->group))
        return FAIL(TLY_INVALID, "its group is empty");
    for (int64_t target = 0; target < layout->target_count; target++) {
        const char *cell = target_cell(table, row, target);
        double value;
        if (is_missing(cell))
            return FAIL(TLY_INVALID, "its label is empty%s%s", *cell ? ": " : "", cell);
        if (!table->has_classes && !read_target(table, cell, &value))
            return FAIL(
                TLY_INVALID, "'%.100s' is not %s", cell,
                table->dataset->request.labels.binary ? "yes, no, or a number from 0 to 1"
                : strpbrk(cell, ".,")
                    ? "a number, or could be either of two: write it without a mark for thousands"
                    : "a number");
    }
    return TLY_OK;
}

static bool same_labels(const struct label_table *table, int64_t row, int64_t other) {
    for (int64_t target = 0; target < table->layout.target_count; target++)
        if (strcmp(key_of(table, target_cell(table, row, target)).text,
                   key_of(table, target_cell(table, other, target)).text) != 0)
            return false;
    return true;
}

static tly_status add_row(struct label_table *table, int64_t row, struct dataset *dataset,
                          struct listing *listing) {
    const struct table_layout *layout = &table->layout;
    struct data_name path;
    TRY(columns_resolve(dataset, layout, sheet_cell(&table->sheet, row, layout->picture), &path));
    if (dataset->request.purpose != FOR_PREDICTION) {
        TRY(check_labels(table, row));
        struct stat file = {0}; // its folder, which may be spelt in several ways
        const char *name = basename(path.text);
        stat(name_format("%.*s.", (int)(name - path.text), path.text).text, &file);
        struct data_name key =
            name_format("%jx %jx %s", (uintmax_t)file.st_dev, (uintmax_t)file.st_ino, name);
        const json_t *twin = json_object_get(table->rows, key.text);
        if (twin && !same_labels(table, row, json_integer_value(twin)))
            return FAIL(TLY_INVALID, "%s has another label on line %d", path.text,
                        table->sheet.rows[json_integer_value(twin)].line);
        if (twin) // a copy could fall on the other side of a split
            return TLY_OK;
        TRY(enter(table->rows, key.text, row));
    }
    int64_t before = listing->picture_count;
    TRY(dataset->request.bags ? listing_add_folder(listing, path.text, dataset)
                              : listing_add_file(listing, path.text));
    if (listing->picture_count == before)
        return FAIL(TLY_INVALID, "%s has no pictures", path.text);
    const char *group = layout->group < 0 ? NULL : sheet_cell(&table->sheet, row, layout->group);
    if (group && look_up(table, table->groups, group) < 0)
        TRY(enter(table->groups, key_of(table, group).text,
                  (int64_t)json_object_size(table->groups)));
    if (table->has_classes && look_up(table, table->classes, target_cell(table, row, 0)) < 0)
        TRY(enter(table->classes, key_of(table, target_cell(table, row, 0)).text, row));
    return listing_add_details(listing, (struct picture_details){.partner = (uint32_t)row});
}

// ---- Classes: each maps to its first row, until it gets its number ----

static int compare_classes(const void *left, const void *right) {
    const char *one = *(const char *const *)left, *other = *(const char *const *)right;
    int64_t first, second;
    bool counts = text_to_integer(one, &first), other_counts = text_to_integer(other, &second);
    if (counts != other_counts)
        return other_counts - counts;
    return counts ? (first > second) - (first < second) : strcasecmp(one, other);
}

static tly_status keep_name(struct label_table *table, int64_t index, const char *name) {
    if (json_array_append_new(table->names, json_string_nocheck(name)) != 0)
        return OUT_OF_MEMORY();
    table->name_list[index] =
        json_string_value(json_array_get(table->names, json_array_size(table->names) - 1));
    return TLY_OK;
}

static tly_status refuse_class(const struct label_table *table, int64_t row, const char *cause) {
    return FAIL(TLY_INVALID, "%s:%d: '%.100s' %s", table->dataset->request.path,
                table->sheet.rows[row].line, target_cell(table, row, 0), cause);
}

// By the model's names if it has them; or a whole number that it has an output for is that class.
static tly_status match_classes(struct label_table *table, int64_t named) {
    const struct dataset_request *request = &table->dataset->request;
    json_t *known = json_object(), *row;
    tly_status status = known ? TLY_OK : OUT_OF_MEMORY();
    bool has_numbers = false;
    for (int64_t index = 0, number; status == TLY_OK && index < named; index++) {
        status = enter(known, key_of(table, request->class_names[index]).text, index);
        has_numbers |= text_to_integer(request->class_names[index], &number);
    }
    const char *key;
    json_object_foreach(table->classes, key, row) {
        int64_t class_index = look_up(table, known, key);
        if (status == TLY_OK && class_index < 0 &&
            (has_numbers || !text_to_integer(key, &class_index) || class_index < 0 ||
             class_index >= (named ? named : request->classes)))
            status =
                refuse_class(table, json_integer_value(row), "is not one of the model's classes");
        json_integer_set(row, class_index);
    }
    json_decref(known);
    return status;
}

static tly_status number_classes(struct label_table *table, struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    int64_t count = 0, number;
    bool are_outputs = request->classes > 0;
    const char *key;
    json_t *row;
    json_object_foreach(table->classes, key, row) {
        const char *cell = target_cell(table, json_integer_value(row), 0);
        double value;
        bool counts = text_to_integer(key, &number);
        if (!counts && sheet_number(&table->sheet, cell, &value))
            return refuse_class(table, json_integer_value(row),
                                "is a number, not a class; numbers take --loss mse");
        if (request->labels.binary && strchr(cell, '|'))
            return refuse_class(table, json_integer_value(row),
                                "is several labels; give each a column of its own");
        are_outputs &= counts && number >= 0 && number < request->classes;
        TRY(keep_name(table, count++, counts ? key : cell));
    }
    // One yes or no has one name, but two classes.
    int64_t named =
        request->class_name_count > request->labels.binary ? request->class_name_count : 0;
    if (named || (are_outputs && count < request->classes)) {
        dataset->classes = named ? named : request->classes;
        dataset->class_names = named ? request->class_names : NULL;
        return match_classes(table, named);
    }
    qsort(table->name_list, (size_t)count, sizeof *table->name_list, compare_classes);
    for (int64_t class_index = 0; class_index < count; class_index++)
        json_integer_set(
            json_object_get(table->classes, key_of(table, table->name_list[class_index]).text),
            class_index);
    dataset->classes = count;
    if (count <= source_most_classes(dataset))
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s: has %" PRId64
                " classes, from '%s' to '%s', but the model has outputs for %" PRId64
                ". `dense classes` takes its size from the data",
                request->path, count, table->name_list[0], table->name_list[count - 1],
                source_most_classes(dataset));
}

static tly_status name_targets(struct label_table *table, struct dataset *dataset) {
    const struct table_layout *layout = &table->layout;
    int64_t wanted = dataset->request.labels.count;
    dataset->classes = layout->target_count;
    if (wanted && wanted != layout->target_count)
        return FAIL(TLY_INVALID,
                    "%s: gives %" PRId64 " target%s, but the model has %" PRId64
                    " output%s. `dense classes` takes its size from the data, and --target names "
                    "the columns",
                    dataset->request.path, layout->target_count, plural(layout->target_count),
                    wanted, plural(wanted));
    for (int64_t target = 0; target < layout->target_count; target++)
        TRY(keep_name(table, target,
                      columns_name(&table->sheet, layout, layout->targets[target]).text));
    return TLY_OK;
}

// `loss bce` also takes one column of classes, such as benign and malignant.
static bool holds_classes(const struct label_table *table) {
    const struct wanted_labels *wanted = &table->dataset->request.labels;
    int64_t words = 0, rows = table->sheet.row_count - table->layout.header - 1;
    double value;
    for (int64_t row = table->layout.header + 1;
         wanted->binary && table->layout.target_count == 1 && row < table->sheet.row_count; row++)
        words += !is_missing(target_cell(table, row, 0)) &&
                 !read_target(table, target_cell(table, row, 0), &value) &&
                 !sheet_number(&table->sheet, target_cell(table, row, 0), &value);
    return source_wants(table->dataset, LABEL_CLASS) || 2 * words > rows;
}

tly_status table_list(struct dataset *dataset, struct listing *listing, struct label_table **made) {
    struct label_table *table = *made = calloc(1, sizeof *table);
    if (!table)
        return OUT_OF_MEMORY();
    table->dataset = dataset;
    table->rows = json_object(), table->classes = json_object(), table->groups = json_object(),
    table->names = json_array();
    table->layout.names = json_object();
    if (!table->layout.names || !table->rows || !table->classes || !table->groups || !table->names)
        return OUT_OF_MEMORY();
    TRY(sheet_read(dataset->request.path, &table->sheet));
    TRY(columns_find(dataset, &table->sheet, &table->layout));
    dataset->index_bytes += (int64_t)sizeof *table + sheet_bytes(&table->sheet);
    dataset->unordered = true;
    table->has_classes = holds_classes(table);
    for (int64_t row = table->layout.header + 1; row < table->sheet.row_count; row++) {
        tly_status status = add_row(table, row, dataset, listing);
        if (status != TLY_INVALID) {
            TRY(status);
            continue;
        }
        error_set("%s:%d: %s", dataset->request.path, table->sheet.rows[row].line, tly_error());
        report_unusable(dataset);
    }
    json_t *dictionaries[] = {table->rows, table->classes, table->groups, table->layout.names};
    for (size_t index = 0; index < COUNT_OF(dictionaries); index++)
        dataset->index_bytes += dictionary_bytes(dictionaries[index]);
    if (dataset->request.purpose == FOR_PREDICTION || listing->picture_count == 0)
        return TLY_OK;
    table->name_list = calloc(json_object_size(table->classes) + (size_t)table->layout.target_count,
                              sizeof(char *));
    dataset->class_names = table->name_list;
    return !table->name_list    ? OUT_OF_MEMORY()
           : table->has_classes ? number_classes(table, dataset)
                                : name_targets(table, dataset);
}

tly_status table_make_labels(const struct label_table *table, struct dataset *dataset) {
    size_t examples = (size_t)dataset->examples;
    if (dataset->request.purpose == FOR_PREDICTION || examples == 0)
        return TLY_OK;
    if (table->layout.group >= 0 && !(dataset->groups = calloc(examples, sizeof *dataset->groups)))
        return OUT_OF_MEMORY();
    if (table->has_classes)
        return source_make_labels(dataset);
    dataset->values = calloc(examples, (size_t)dataset->classes * sizeof *dataset->values);
    dataset->index_bytes += dataset->examples * dataset->classes * (int64_t)sizeof *dataset->values;
    return dataset->values ? TLY_OK : OUT_OF_MEMORY();
}

void table_give_label(const struct label_table *table, int64_t row, struct dataset *dataset,
                      int64_t example) {
    if (dataset->groups)
        dataset->groups[example] = (int32_t)look_up(
            table, table->groups, sheet_cell(&table->sheet, row, table->layout.group));
    if (dataset->labels)
        dataset->labels[example] =
            (int32_t)look_up(table, table->classes, target_cell(table, row, 0));
    for (int64_t target = 0; dataset->values && target < dataset->classes; target++) {
        double value = 0;
        read_target(table, target_cell(table, row, target), &value);
        dataset->values[example * dataset->classes + target] = (float)value;
    }
}

void table_free(struct label_table *table) {
    if (!table)
        return;
    sheet_free(&table->sheet);
    json_decref(table->rows), json_decref(table->classes), json_decref(table->groups),
        json_decref(table->names);
    json_decref(table->layout.names);
    free(table->name_list);
    free(table);
}
