// A table's labels: classes, one-hot columns, tags or numbers.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/display.h"
#include "data/sources/table.h"

struct class_entry {
    int32_t number;
    int line;    // the first that has it
    char name[]; // as it is spelt there
};

static const struct dataset_request *request_of(const struct label_table *table) {
    return &table->dataset->request;
}

// ---- Cells ----

static bool is_blank(const char *cell) {
    static const char *const words[] = {"", "NA", "N/A", "NaN", "null", "#N/A", NULL};
    return text_find_word(cell, words) >= 0;
}

// "blank=0,-1=ignore"
tly_status labels_read_meanings(struct label_table *table) {
    for (const char *rest = request_of(table)->columns.label_values; rest;) {
        int length = (int)strcspn(rest, ",");
        struct data_name pair = name_format("%.*s", length, rest);
        char *equals = strrchr(pair.text, '=');
        const char *meaning = equals ? text_trim(equals + 1) : "";
        if (!*meaning)
            return FAIL(TLY_INVALID,
                        "--label-values: '%.100s' is not CELL=MEANING, as in blank=0,-1=ignore",
                        pair.text);
        *equals = '\0';
        const char *cell = text_trim(pair.text);
        bool added;
        char *kept = source_insert(table->dataset, &table->meanings,
                                   table_key(table, *cell ? cell : "blank").text,
                                   strlen(meaning) + 1, &added);
        if (!kept)
            return TLY_NO_MEMORY;
        if (!added)
            return FAIL(TLY_INVALID, "--label-values: '%.100s' is given twice", cell);
        memcpy(kept, meaning, strlen(meaning) + 1);
        rest = rest[length] ? rest + length + 1 : NULL;
    }
    return TLY_OK;
}

const char *labels_cell(const struct label_table *table, const struct sheet_row *row,
                        int64_t target) {
    const char *cell = sheet_cell(row, table->targets.items[target]);
    if (table->meanings.count == 0)
        return cell;
    const char *meaning = map_find(&table->meanings, text_key(table_key(table, cell).text));
    if (!meaning && is_blank(cell))
        meaning = map_find(&table->meanings, text_key("blank"));
    return !meaning ? cell : text_same_word(meaning, "ignore") ? NULL : meaning;
}

bool labels_yes_or_no(const struct label_table *table, const char *cell, double *value) {
    static const char *const words[] = {"no", "yes", "false", "true", "n", "y", NULL};
    int word = text_find_word(cell, words);
    *value = word % 2;
    return word >= 0 || (sheet_number(&table->sheet, cell, value) && *value >= 0 && *value <= 1);
}

// An ignored cell is NaN.
static tly_status read_number(const struct label_table *table, const char *cell, double *value) {
    *value = NAN;
    if (!cell)
        return TLY_OK;
    if (table->form == FORM_ONE_HOT || request_of(table)->labels.binary)
        return labels_yes_or_no(table, cell, value)
                   ? TLY_OK
                   : FAIL(TLY_INVALID,
                          "'%.100s' is not yes, no, or a number from 0 to 1; --label-values "
                          "\"%.100s=ignore\" leaves such cells out, and =0 or =1 counts them",
                          cell, cell);
    if (sheet_number(&table->sheet, cell, value) && fabs(*value) <= FLT_MAX)
        return TLY_OK;
    return FAIL(TLY_INVALID, "'%.100s' is not a number%s", cell,
                strpbrk(cell, ".,")
                    ? ", or could be either of two: write it without a mark for thousands"
                    : "");
}

// Under `bce`, a blank that --label-values calls 0 is a row with none of the tags.
static bool is_untagged(const struct label_table *table) {
    const struct sheet_row *row = &table->sheet.row;
    const char *cell = labels_cell(table, row, 0);
    return request_of(table)->labels.binary && cell && strcmp(cell, "0") == 0 &&
           is_blank(sheet_cell(row, table->targets.items[0]));
}

// Takes the next tag off `rest`, without the brackets and quotes of a list that Python printed.
static bool next_tag(const char **rest, char separator, struct data_name *tag) {
    static const char wrapping[] = " \t\n[]'\"";
    while (**rest) {
        const char *start = *rest, *end = strchrnul(start, separator);
        *rest = end + (*end != '\0');
        while (start < end && strchr(wrapping, *start))
            start++;
        while (start < end && strchr(wrapping, end[-1]))
            end--;
        *tag = name_format("%.*s", (int)(end - start), start);
        if (start < end)
            return true;
    }
    return false;
}

// ---- Going through the rows ----

static tly_status add_class(struct label_table *table, struct map *classes, const char *name,
                            int line) {
    struct data_name key = table_key(table, name);
    int64_t number;
    name = text_to_integer(key.text, &number) ? key.text : name;
    bool added;
    struct class_entry *entry =
        source_insert(table->dataset, classes, key.text, sizeof *entry + strlen(name) + 1, &added);
    if (entry && added) {
        entry->number = (int32_t)classes->count - 1;
        entry->line = line;
        memcpy(entry->name, name, strlen(name) + 1);
    }
    return entry ? TLY_OK : TLY_NO_MEMORY;
}

static struct class_entry *find_class(const struct label_table *table, const struct map *classes,
                                      const char *name) {
    return map_find(classes, text_key(table_key(table, name).text));
}

// `loss bce` also takes one column of words, such as benign and malignant, or of tags.
static bool holds_words(const struct label_table *table) {
    int64_t words = 0, filled = 0;
    bool has_lists = request_of(table)->columns.tag_separator != NULL;
    for (int64_t row = table->header + 1; row < table->sheet.sample_count; row++) {
        const char *cell = labels_cell(table, &table->sheet.sample[row], 0);
        double value;
        if (!cell || is_blank(sheet_cell(&table->sheet.sample[row], table->targets.items[0])))
            continue;
        filled++;
        words +=
            !labels_yes_or_no(table, cell, &value) && !sheet_number(&table->sheet, cell, &value);
        has_lists |= strpbrk(cell, " |;") && !cell[strspn(cell, "0123456789 |;,[]")];
    }
    return has_lists || 2 * words > filled;
}

tly_status labels_choose_form(struct label_table *table) {
    bool single = table->targets.count == 1;
    if (source_wants(table->dataset, LABEL_CLASS))
        table->form = single ? FORM_CLASS : FORM_ONE_HOT;
    else
        table->form = single && request_of(table)->labels.binary && holds_words(table)
                          ? FORM_CLASS
                          : FORM_NUMBERS;
    for (size_t target = 0; table->form != FORM_CLASS && target < table->targets.count; target++) {
        struct short_text name = dataset_column_name(table->dataset, table->targets.items[target]);
        if (table->form == FORM_ONE_HOT && find_class(table, &table->classes, name.text))
            return FAIL(TLY_INVALID, "%s: two of the classes' columns are called '%s'",
                        request_of(table)->path, name.text);
        TRY(add_class(table, &table->classes, name.text, 1));
    }
    return TLY_OK;
}

tly_status labels_add(struct label_table *table, bool *ignored) {
    const struct sheet_row *row = &table->sheet.row;
    int64_t yeses = 0;
    *ignored = false;
    for (size_t target = 0; target < table->targets.count; target++) {
        const char *cell = labels_cell(table, row, (int64_t)target);
        double value = 0;
        if (cell && is_blank(cell))
            return FAIL(TLY_INVALID,
                        "its label is empty%s%s; --label-values blank=0 or blank=ignore says what "
                        "that means",
                        *cell ? ": " : "", cell);
        if (table->form != FORM_CLASS)
            TRY(read_number(table, cell, &value));
        yeses += value > 0.5;
        *ignored |= !cell;
    }
    // One ignored number among others stays in its row.
    *ignored &= table->form == FORM_NUMBERS ? table->targets.count == 1 : yeses == 0;
    if (*ignored || table->form == FORM_NUMBERS)
        return TLY_OK;
    if (table->form == FORM_ONE_HOT)
        return yeses == 1
                   ? TLY_OK
                   : FAIL(TLY_INVALID,
                          "%" PRId64 " of its labels are yes, but a class takes exactly one. "
                          "Multi-label data takes --loss bce; or name one column with "
                          "--target",
                          yeses);
    if (!is_untagged(table))
        return add_class(table, &table->classes, labels_cell(table, row, 0), row->place.line);
    table->has_untagged = true;
    return TLY_OK;
}

// ---- Tags ----

static tly_status refuse_class(const struct label_table *table, const struct class_entry *entry,
                               const char *cause) {
    return FAIL(TLY_INVALID, "%s:%d: '%.100s' %s", request_of(table)->path, entry->line,
                entry->name, cause);
}

struct tags {
    struct map distinct;
    size_t mentions;                   // in the distinct cells
    const struct class_entry *example; // a cell with several
    bool has_words;
};

static tly_status split_cells(struct label_table *table, char separator, struct tags *tags) {
    *tags = (struct tags){0};
    for (const struct class_entry *cell = map_first(&table->classes); cell; cell = map_next(cell)) {
        struct data_name tag;
        size_t before = tags->mentions;
        double number;
        for (const char *rest = cell->name; next_tag(&rest, separator, &tag); tags->mentions++) {
            TRY(add_class(table, &tags->distinct, tag.text, cell->line));
            tags->has_words |= !sheet_number(&table->sheet, tag.text, &number);
        }
        if (!tags->example && tags->mentions > before + 1 &&
            !sheet_number(&table->sheet, cell->name, &number))
            tags->example = cell;
    }
    return TLY_OK;
}

// Bars and semicolons always separate tags. Spaces and commas also occur in the names of classes,
// as in "golden retriever", so they need more evidence: more combinations than there are words,
// words that are all numbers, a heading that says so, or a model that expects several labels.
static bool are_tags(const struct label_table *table, char separator, const struct tags *tags) {
    const struct dataset_request *request = request_of(table);
    size_t cells = table->classes.count, words = tags->distinct.count;
    const char *heading = columns_heading(table, table->targets.items[0]);
    if (!tags->example)
        return false;
    if (strchr("|;", separator) || cells > words || !tags->has_words ||
        text_ends_with(heading, "tags"))
        return true;
    return request->labels.binary &&
           (request->class_name_count > 1 || (cells > 2 && tags->mentions > words));
}

// Splits the classes into tags if they are lists. `given` is --tag-separator, or NULL.
static tly_status find_tags(struct label_table *table, const char *given) {
    const char *tried = !given ? "|;, " : text_same_word(given, "space") ? " " : given;
    if (given && strlen(tried) != 1)
        return FAIL(TLY_INVALID, "--tag-separator takes one character, space or none");
    tly_status status = TLY_OK;
    for (; status == TLY_OK && *tried && table->form != FORM_TAGS; tried++) {
        struct tags tags;
        status = split_cells(table, *tried, &tags);
        bool found = status == TLY_OK && (given || are_tags(table, *tried, &tags));
        if (found && request_of(table)->labels.binary) {
            struct map cells = table->classes;
            table->classes = tags.distinct;
            tags.distinct = cells;
            table->form = FORM_TAGS;
            table->tag_separator = *tried;
        } else if (found && tags.example) {
            status = refuse_class(table, tags.example,
                                  "is several tags, and softmax would make each combination a "
                                  "class. Give --loss bce, for an output for each tag; or "
                                  "--tag-separator none, if it is one class's name");
        }
        map_free(&tags.distinct);
    }
    return status;
}

// ---- Numbering the classes ----

static int compare_classes(const void *left, const void *right) {
    const char *one = *(const char *const *)left, *other = *(const char *const *)right;
    int64_t first, second;
    bool is_number = text_to_integer(one, &first),
         other_is_number = text_to_integer(other, &second);
    if (is_number != other_is_number)
        return other_is_number - is_number;
    return is_number ? (first > second) - (first < second) : strcasecmp(one, other);
}

// Gives each class its place among the model's `named` classes. Unless those names are numbers
// too, a whole number that the model has an output for is that class.
static tly_status match_classes(struct label_table *table, int64_t named) {
    const struct dataset_request *request = request_of(table);
    bool has_numbers = false;
    int64_t number;
    for (struct class_entry *entry = map_first(&table->classes); entry; entry = map_next(entry))
        entry->number = -1;
    for (int32_t index = 0; index < named; index++) {
        struct class_entry *entry = find_class(table, &table->classes, request->class_names[index]);
        if (entry)
            entry->number = index;
        has_numbers |= text_to_integer(request->class_names[index], &number);
    }
    for (struct class_entry *entry = map_first(&table->classes); entry; entry = map_next(entry)) {
        if (entry->number >= 0)
            continue;
        if (has_numbers || !text_to_integer(entry->name, &number) || number < 0 ||
            number >= (named ? named : request->classes))
            return refuse_class(table, entry, "is not one of the model's classes");
        entry->number = (int32_t)number;
    }
    table->dataset->classes = named ? named : request->classes;
    table->dataset->class_names = named ? request->class_names : NULL;
    return TLY_OK;
}

static tly_status number_classes(struct label_table *table, int64_t named) {
    const struct dataset_request *request = request_of(table);
    bool are_outputs = (int64_t)table->classes.count < request->classes;
    for (struct class_entry *entry = map_first(&table->classes); entry; entry = map_next(entry)) {
        int64_t number;
        double value;
        bool is_whole = text_to_integer(entry->name, &number);
        if (!is_whole && strpbrk(entry->name, ".,") &&
            sheet_number(&table->sheet, entry->name, &value))
            return refuse_class(table, entry, "is a number, not a class; numbers take --loss mse");
        are_outputs &= is_whole && number >= 0 && number < request->classes;
        if (!ARRAY_PUSH(&table->names, entry->name))
            return OUT_OF_MEMORY();
    }
    if (named || are_outputs)
        return match_classes(table, named);
    if (table->form != FORM_ONE_HOT && table->names.count > 0)
        qsort(table->names.items, table->names.count, sizeof(char *), compare_classes);
    for (size_t index = 0; index < table->names.count; index++)
        find_class(table, &table->classes, table->names.items[index])->number = (int32_t)index;
    table->dataset->classes = (int64_t)table->names.count;
    table->dataset->class_names = table->names.items;
    return TLY_OK;
}

static tly_status name_targets(struct label_table *table) {
    for (size_t target = 0; target < table->targets.count; target++) {
        struct short_text name = dataset_column_name(table->dataset, table->targets.items[target]);
        if (!ARRAY_PUSH(&table->names, find_class(table, &table->classes, name.text)->name))
            return OUT_OF_MEMORY();
    }
    table->dataset->classes = (int64_t)table->names.count;
    table->dataset->class_names = table->names.items;
    return TLY_OK;
}

tly_status labels_number(struct label_table *table) {
    const struct dataset *dataset = table->dataset;
    const struct dataset_request *request = &dataset->request;
    const char *separator = request->columns.tag_separator;
    // One yes or no has one name, but two classes.
    int64_t named =
        request->class_name_count > request->labels.binary ? request->class_name_count : 0;
    if (table->form == FORM_CLASS && !(separator && text_same_word(separator, "none")) &&
        (!named || match_classes(table, named) != TLY_OK))
        TRY(find_tags(table, separator));
    if (table->has_untagged)
        table->form = FORM_TAGS;
    TRY(table->form == FORM_NUMBERS ? name_targets(table) : number_classes(table, named));

    int64_t count = dataset->classes, outputs = request->labels.count;
    if (count == 0)
        return FAIL(TLY_INVALID, "%s: no row has a tag", request->path);
    if (table->form >= FORM_TAGS && outputs && outputs != count)
        return FAIL(TLY_INVALID,
                    "%s: gives %" PRId64 " target%s, but the model has %" PRId64
                    " output%s. `dense classes` takes its size from the data, and --target names "
                    "the columns",
                    request->path, count, plural(count), outputs, plural(outputs));
    if (!named && count > source_most_classes(dataset))
        return FAIL(TLY_INVALID,
                    "%s: has %" PRId64
                    " classes, from '%s' to '%s', but the model has outputs for %" PRId64
                    ". `dense classes` takes its size from the data",
                    request->path, count, dataset->class_names[0], dataset->class_names[count - 1],
                    source_most_classes(dataset));
    return TLY_OK;
}

// ---- Labelling an example ----

static tly_status read_class(const struct label_table *table, const char *name, int32_t *number) {
    const struct class_entry *entry = name ? find_class(table, &table->classes, name) : NULL;
    if (!entry)
        return FAIL(TLY_INVALID, "%s: has changed while it was read", request_of(table)->path);
    *number = entry->number;
    return TLY_OK;
}

tly_status labels_give(const struct label_table *table, int64_t example) {
    const struct dataset *dataset = table->dataset;
    const struct sheet_row *row = &table->sheet.row;
    const char *cell = labels_cell(table, row, 0);
    if (table->form == FORM_CLASS)
        return read_class(table, cell, &dataset->labels[example]);
    if (table->form == FORM_TAGS) {
        float *values = dataset->values + example * dataset->classes;
        memset(values, 0, (size_t)dataset->classes * sizeof *values);
        struct data_name tag;
        for (cell = !cell || is_untagged(table) ? "" : cell;
             next_tag(&cell, table->tag_separator, &tag);) {
            int32_t number = 0;
            TRY(read_class(table, table->tag_separator ? tag.text : labels_cell(table, row, 0),
                           &number));
            values[number] = 1;
        }
        return TLY_OK;
    }
    for (int64_t target = 0; target < (int64_t)table->targets.count; target++) {
        double value;
        TRY(read_number(table, labels_cell(table, row, target), &value));
        if (table->form == FORM_NUMBERS)
            dataset->values[example * dataset->classes + target] = (float)value;
        else if (value > 0.5)
            TRY(read_class(table, dataset_column_name(dataset, table->targets.items[target]).text,
                           &dataset->labels[example]));
    }
    return TLY_OK;
}
