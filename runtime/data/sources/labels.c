// A table's labels: classes, one-hot columns, tags or numbers.
#include <float.h>
#include <inttypes.h>
#include <math.h>

#include "base/display.h"
#include "data/sources/table.h"

// One of the different classes, tags or lists of tags that the rows have.
struct distinct_label {
    int line;    // the first that has it
    char name[]; // as it is spelt there
};

static const struct dataset_request *request_of(const struct label_table *table) {
    return &table->dataset->request;
}

// ---- Cells ----

bool labels_is_blank(const char *cell) {
    static const char *const words[] = {"", "NA", "N/A", "NaN", "null", "#N/A", NULL};
    return text_find_word(cell, words) >= 0;
}

// "blank=0,-1=ignore"
tly_status labels_read_meanings(struct label_table *table, const char *rest) {
    while (rest) {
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
    if (!meaning && labels_is_blank(cell))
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

static tly_status add_label(struct label_table *table, struct map *labels, const char *cell,
                            int line) {
    struct data_name name = table_spelling(table, cell);
    size_t size = strlen(name.text) + 1;
    bool added;
    struct distinct_label *label = source_insert(table->dataset, labels, name_key(name.text).text,
                                                 sizeof *label + size, &added);
    if (!label || !added)
        return label ? TLY_OK : TLY_NO_MEMORY;
    label->line = line;
    memcpy(label->name, name.text, size);
    return source_check_budget(table->dataset, 0);
}

// `loss bce` also takes one column of words, such as benign and malignant, or of tags.
static bool holds_words(const struct label_table *table) {
    int64_t words = 0, filled = 0;
    const struct dataset_request *request = request_of(table);
    bool has_lists = request->columns.tag_separator ||
                     (request->labels.count > 1 && request->class_name_count > 1);
    for (int64_t row = table->header + 1; row < table->sheet.sample_count; row++) {
        const char *cell = labels_cell(table, &table->sheet.sample[row], 0);
        double value;
        if (!cell ||
            labels_is_blank(sheet_cell(&table->sheet.sample[row], table->targets.items[0])))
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
        TRY(table->form == FORM_NUMBERS ? classes_add(table->dataset, name.text)
                                        : add_label(table, &table->labels, name.text, 1));
        if (table->form == FORM_ONE_HOT && table->labels.count == target)
            return FAIL(TLY_INVALID, "%s: two of the classes' columns are called '%s'",
                        request_of(table)->path, name.text);
    }
    return TLY_OK;
}

struct row_label {
    bool ignored;
    struct data_name name; // its class, or its list of tags, which may be empty
};

// Reads sheet.row. Its numbers go into `values`, unless that is NULL.
static tly_status read_label(const struct label_table *table, struct row_label *label,
                             float *values) {
    const struct sheet_row *row = &table->sheet.row;
    int64_t yeses = 0;
    label->ignored = false;
    label->name.text[0] = '\0';
    for (size_t target = 0; target < table->targets.count; target++) {
        int64_t column = table->targets.items[target];
        const char *cell = labels_cell(table, row, (int64_t)target);
        double value = 0;
        if (cell && labels_is_blank(cell))
            return FAIL(TLY_INVALID,
                        "its label is empty%s%s; --label-values blank=0 or blank=ignore says what "
                        "that means",
                        *cell ? ": " : "", cell);
        // Under `bce`, a blank that --label-values calls 0 is a row with none of the tags.
        if (table->form == FORM_ONE_HOT || table->form == FORM_NUMBERS)
            TRY(read_number(table, cell, &value));
        else if (cell && !(request_of(table)->labels.binary && strcmp(cell, "0") == 0 &&
                           labels_is_blank(sheet_cell(row, column))))
            label->name = name_format("%s", cell);
        if (table->form == FORM_ONE_HOT && value > 0.5)
            label->name = name_format("%s", dataset_column_name(table->dataset, column).text);
        if (values)
            values[target] = (float)value;
        yeses += value > 0.5;
        label->ignored |= !cell;
    }
    // One ignored number among others stays in its row.
    label->ignored &= table->form == FORM_NUMBERS ? table->targets.count == 1 : yeses == 0;
    if (table->form != FORM_ONE_HOT || label->ignored || yeses == 1)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%" PRId64 " of its labels are yes, but a class takes exactly one. Multi-label "
                "data takes --loss bce; or name one column with --target",
                yeses);
}

tly_status labels_add(struct label_table *table, bool *ignored) {
    struct row_label label;
    TRY(read_label(table, &label, NULL));
    *ignored = label.ignored;
    if (label.ignored || table->form != FORM_CLASS)
        return TLY_OK;
    table->has_untagged |= !*label.name.text;
    return *label.name.text
               ? add_label(table, &table->labels, label.name.text, table->sheet.row.place.line)
               : TLY_OK;
}

// ---- Tags ----

static tly_status refuse_label(const struct label_table *table, const struct distinct_label *label,
                               const char *cause) {
    return FAIL(TLY_INVALID, "%s:%d: '%.100s' %s", request_of(table)->path, label->line,
                label->name, cause);
}

struct tags {
    struct map distinct;
    size_t mentions;                      // in the distinct cells
    const struct distinct_label *example; // a cell with several
    bool has_words;
};

static tly_status split_cells(struct label_table *table, char separator, struct tags *tags) {
    *tags = (struct tags){0};
    for (const struct distinct_label *cell = map_first(&table->labels); cell;
         cell = map_next(cell)) {
        struct data_name tag;
        size_t before = tags->mentions;
        double number;
        for (const char *rest = cell->name; next_tag(&rest, separator, &tag); tags->mentions++) {
            TRY(add_label(table, &tags->distinct, tag.text, cell->line));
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
    size_t cells = table->labels.count, words = tags->distinct.count;
    const char *heading = columns_heading(table, table->targets.items[0]);
    if (!tags->example)
        return false;
    if (strchr("|;", separator) || cells > words || !tags->has_words ||
        text_ends_with(heading, "tags"))
        return true;
    return request->labels.binary &&
           (request->class_name_count > 1 || (cells > 2 && tags->mentions > words));
}

// Makes the tags the classes, if the cells are lists with that separator or `is_certain`.
static tly_status try_tags(struct label_table *table, char separator, bool is_certain) {
    struct tags tags;
    tly_status status = split_cells(table, separator, &tags);
    bool found = status == TLY_OK && (is_certain || are_tags(table, separator, &tags));
    if (found && request_of(table)->labels.binary) {
        map_free(&table->labels);
        table->labels = tags.distinct;
        table->form = FORM_TAGS;
        table->tag_separator = separator;
        return TLY_OK;
    }
    if (found && tags.example)
        status = refuse_label(table, tags.example,
                              "is several tags, and softmax would make each combination a class. "
                              "Give --loss bce, for an output for each tag; or --tag-separator "
                              "none, if it is one class's name");
    map_free(&tags.distinct);
    return status;
}

static tly_status find_tags(struct label_table *table) {
    const char *given = request_of(table)->columns.tag_separator;
    if (given && text_same_word(given, "none"))
        return TLY_OK;
    const char *marks = !given ? "|;, " : text_same_word(given, "space") ? " " : given;
    if (given && strlen(marks) != 1)
        return FAIL(TLY_INVALID, "--tag-separator takes one character, space or none");
    for (; *marks && table->form == FORM_CLASS; marks++)
        TRY(try_tags(table, *marks, given));
    return TLY_OK;
}

// ---- Classes ----

// Unless some class is called by a number, a whole number is the class in that position.
static int32_t find_class(const struct label_table *table, const char *cell) {
    struct dataset *dataset = table->dataset;
    struct data_name name = table_spelling(table, cell);
    int64_t number;
    if (!dataset->class_index.has_numbers && text_to_integer(name.text, &number))
        return number >= 0 && number < dataset->classes ? (int32_t)number : -1;
    return classes_find(dataset, name.text);
}

// The first label that is none of the dataset's classes, or NULL.
static const struct distinct_label *find_stray(const struct label_table *table) {
    const struct distinct_label *label = map_first(&table->labels);
    while (label && find_class(table, label->name) >= 0)
        label = map_next(label);
    return label;
}

static tly_status choose_classes(struct label_table *table, const char **names) {
    int64_t count = 0;
    for (struct distinct_label *label = map_first(&table->labels); label; label = map_next(label)) {
        if (strpbrk(label->name, ".,") && sheet_number(&table->sheet, label->name, &(double){0}))
            return refuse_label(table, label, "is a number, not a class; numbers take --loss mse");
        names[count++] = label->name;
    }
    if (count == 0)
        return FAIL(TLY_INVALID, "%s: no row has a tag", request_of(table)->path);
    if (table->form != FORM_ONE_HOT)
        classes_sort(names, count);
    TRY(classes_choose(table->dataset, names, count));
    const struct distinct_label *stray = find_stray(table);
    return stray ? refuse_label(table, stray, "is not one of the model's classes") : TLY_OK;
}

tly_status labels_find_classes(struct label_table *table) {
    struct dataset *dataset = table->dataset;
    const struct dataset_request *request = &dataset->request;
    if (table->form == FORM_CLASS) {
        // Cells that are all the model's own classes are no lists, whatever they look like.
        TRY(classes_set(dataset, request->class_names, request->class_name_count));
        TRY(find_stray(table) ? find_tags(table) : TLY_OK);
    }
    if (table->form == FORM_CLASS && table->has_untagged)
        TRY(try_tags(table, '\0', true));
    if (table->form != FORM_NUMBERS) {
        const char **names = calloc(table->labels.count + 1, sizeof *names);
        tly_status status = names ? choose_classes(table, names) : OUT_OF_MEMORY();
        free(names);
        TRY(status);
    }
    int64_t count = dataset->classes, outputs = request->labels.count;
    if (table->form < FORM_TAGS || !outputs || outputs == count)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s: gives %" PRId64 " target%s, but the model has %" PRId64
                " output%s. `dense classes` takes its size from the data, and --target names "
                "the columns",
                request->path, count, plural(count), outputs, plural(outputs));
}

static tly_status read_class(const struct label_table *table, const char *name, int32_t *number) {
    *number = find_class(table, name);
    return *number >= 0
               ? TLY_OK
               : FAIL(TLY_INVALID, "%s: has changed while it was read", request_of(table)->path);
}

tly_status labels_give(struct label_table *table, int64_t example) {
    const struct dataset *dataset = table->dataset;
    float *values = dataset->values ? dataset->values + example * dataset->classes : NULL;
    struct row_label label;
    TRY(read_label(table, &label, table->form == FORM_NUMBERS ? values : NULL));
    if (!values)
        return read_class(table, label.name.text, &dataset->labels[example]);
    if (table->form == FORM_TAGS)
        memset(values, 0, (size_t)dataset->classes * sizeof *values);
    struct data_name tag;
    for (const char *rest = label.name.text; next_tag(&rest, table->tag_separator, &tag);) {
        int32_t number = 0;
        TRY(read_class(table, tag.text, &number));
        values[number] = 1;
    }
    return TLY_OK;
}
