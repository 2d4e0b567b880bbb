// Where a table's header is, and which of its columns name pictures, labels and groups. All of it
// is judged from the first rows.
#include <dirent.h>

#include "base/display.h"
#include "data/pictures/picture.h"
#include "data/sources/table.h"

enum { MOST_FOLDERS_TRIED = 64, MOST_COLUMNS_TRIED = 24 };

static const char *sampled(const struct label_table *table, int64_t row, int64_t column) {
    return sheet_cell(&table->sheet.sample[row], column);
}

const char *columns_heading(const struct label_table *table, int64_t column) {
    return table->header < 0 || column < table->header_shift
               ? ""
               : sampled(table, table->header, column - table->header_shift);
}

static struct short_text column_name(const struct label_table *table, int64_t column) {
    return dataset_column_name(table->dataset, column);
}

static tly_status refuse_listing_columns(const struct label_table *table, const char *cause) {
    char list[ERROR_MESSAGE_SIZE / 2] = "";
    for (int64_t column = 0, used = 0; column < table->sheet.width && used < (int64_t)sizeof list;
         column++)
        used += snprintf(list + used, sizeof list - (size_t)used, "%s%s", column ? ", " : "",
                         column_name(table, column).text);
    return FAIL(TLY_INVALID, "%s: %s. Its columns are %s", table->dataset->request.path, cause,
                list);
}

static tly_status find_named(const struct label_table *table, const char *option, const char *name,
                             int64_t *found) {
    struct data_name key = name_key(name);
    int count = 0;
    for (int64_t column = 0; column < table->sheet.width; column++)
        if (strcmp(name_key(column_name(table, column).text).text, key.text) == 0) {
            *found = column;
            count++;
        }
    if (count == 1)
        return TLY_OK;
    return refuse_listing_columns(table, name_format("%s: %s column is called '%.200s'", option,
                                                     count ? "more than one" : "no", name)
                                             .text);
}

// ---- The column of pictures ----

struct picture_column {
    int score;             // 0 if no column names a picture
    int64_t column, rival; // the second scores as well, or is -1
    int64_t first_row;     // that names a picture
};

// An index or a label may happen to name files too, but not exactly, or not each a different one.
static tly_status score_column(struct label_table *table, bool search,
                               struct picture_column *candidate) {
    for (int64_t row = table->sheet.sample_count - 1; row >= 0; row--) {
        const char *cell = sampled(table, row, candidate->column);
        struct data_name path;
        enum match match = search ? MATCH_NONE : finder_try(table, cell, &path);
        TRY(search ? finder_search(table, cell, &path, &match) : TLY_OK);
        bool repeated = false;
        for (int64_t earlier = 0; earlier < row; earlier++)
            repeated |= strcmp(cell, sampled(table, earlier, candidate->column)) == 0;
        candidate->score += repeated ? 0 : (int)match;
        candidate->first_row = match ? row : candidate->first_row;
    }
    return TLY_OK;
}

static tly_status best_column(struct label_table *table, bool search, int64_t most,
                              struct picture_column *best) {
    int64_t width = 0;
    for (int64_t row = 0; row < table->sheet.sample_count; row++)
        width = size_max(width, table->sheet.sample[row].count);
    *best = (struct picture_column){0};
    for (int64_t column = 0; column < size_min(width, most); column++) {
        struct picture_column candidate = {.column = column, .rival = -1};
        TRY(score_column(table, search, &candidate));
        if (candidate.score > best->score)
            *best = candidate;
        else if (candidate.score == best->score)
            best->rival = column;
    }
    return TLY_OK;
}

// The right separator is the one that cuts out the pictures' names. If none does, the one that cuts
// the most rows serves for the message.
static tly_status choose_separator(struct label_table *table, bool search,
                                   struct picture_column *best) {
    char chosen = ',';
    int most = 0;
    for (const char *separator = "\t;,"; *separator; separator++) {
        struct picture_column candidate;
        TRY(sheet_sample(&table->sheet, *separator));
        TRY(best_column(table, search, search ? MOST_COLUMNS_TRIED : MOST_COLUMNS, &candidate));
        int merit = 1 + candidate.score * (SAMPLE_ROWS + 1);
        for (int64_t row = 0; row < table->sheet.sample_count; row++)
            merit += table->sheet.sample[row].count > 1;
        if (merit > most) {
            most = merit;
            chosen = *separator;
            *best = candidate;
        }
    }
    return sheet_sample(&table->sheet, chosen);
}

// Looks in the folders beside the table for what to suggest.
static tly_status refuse_without_pictures(struct label_table *table) {
    struct data_name folder = table->folder;
    struct data_name advice = name_format("--pictures FOLDER says where they lie");
    DIR *stream = opendir(*folder.text ? folder.text : ".");
    int tried = 0;
    for (const struct dirent *entry;
         stream && tried < MOST_FOLDERS_TRIED && (entry = readdir(stream));) {
        table->folder = name_format("%s%s/", folder.text, entry->d_name);
        const char *other = table->folder.text;
        if (entry->d_type == DT_REG || !path_is_folder(other))
            continue;
        tried++;
        struct picture_column best;
        if (best_column(table, false, MOST_COLUMNS_TRIED, &best) == TLY_OK && best.score > 0 &&
            !strcasestr(advice.text, "train"))
            advice = name_format("try --pictures %s", text_for_shell(other).text);
    }
    if (stream)
        closedir(stream);
    return refuse_listing_columns(
        table, name_format("no column names %s in %s; %s",
                           table->dataset->request.bags ? "a bag's folder" : "a picture",
                           *folder.text ? folder.text : "./", advice.text)
                   .text);
}

// Tells a row whose picture is missing from the header. Such a row names a picture file; or it lies
// under another filled row, and has a digit, a number, or a value that a later row repeats.
static bool looks_like_data(const struct label_table *table, int64_t row) {
    const char *cell = sampled(table, row, table->picture);
    if (strchr(cell, '.') && picture_is_likely(cell))
        return true;
    if (row == 0 || !*sampled(table, row - 1, table->picture))
        return false;
    bool is_like = !*cell || strpbrk(cell, "0123456789");
    for (int64_t column = 0; column < table->sheet.sample[row].count; column++) {
        double number;
        cell = sampled(table, row, column);
        is_like |= sheet_number(&table->sheet, cell, &number);
        for (int64_t later = row + 1; *cell && later < table->sheet.sample_count; later++)
            is_like |= strcmp(cell, sampled(table, later, column)) == 0;
    }
    return is_like;
}

static void find_header(struct label_table *table, int64_t first_picture_row) {
    const struct sheet *sheet = &table->sheet;
    table->header = first_picture_row - 1;
    while (table->header >= 0 && looks_like_data(table, table->header))
        table->header--;
    bool is_short = table->header >= 0 && table->picture > 0;
    for (int64_t row = table->header + 1; is_short && row < sheet->sample_count; row++)
        is_short = sheet->sample[row].count == sheet->sample[table->header].count + 1;
    table->header_shift = is_short;
}

// Whether a column only numbers the rows, as pandas, R and people do.
static bool is_index(const struct label_table *table, int64_t column) {
    static const char *const names[] = {"index", "idx", "id",  "#", "no",
                                        "no.",   "nr",  "row", "1", NULL};
    const char *heading = columns_heading(table, column);
    if (table->header >= 0 && (!*heading || strncasecmp(heading, "Unnamed:", 8) == 0))
        return column == 0;
    int64_t previous = INT64_MIN, value = 0;
    for (int64_t row = table->header + 1; row < table->sheet.sample_count; row++, previous = value)
        if (!text_to_integer(sampled(table, row, column), &value) || value <= previous)
            return false;
    return text_find_word(column_name(table, column).text, names) >= 0;
}

// Whether the column's first picture lies within the folder.
static bool leads_into(const struct label_table *table, const struct picture_column *found,
                       const char *folder) {
    struct data_name path;
    finder_try(table, sampled(table, found->first_row, found->column), &path);
    for (char *slash; (slash = strrchr(path.text, '/'));) {
        *slash = '\0';
        if (same_folder(path.text, folder))
            return true;
    }
    return false;
}

// Paths start from --pictures, which is taken from the working folder or else the table's. Without
// it they start from the table's folder, or as in CheXpert, from the one above. The tables that we
// write start from their own folder, and lead into --pictures.
static tly_status search_folders(struct label_table *table, struct picture_column *best) {
    const char *given = table->dataset->request.columns.folder;
    struct data_name own = path_folder(table->dataset->request.path);
    struct data_name first = given ? path_join(given, "") : own;
    struct data_name second = name_format("%s%s", own.text, given ? first.text : "../");
    if (given && !path_is_folder(given))
        first = second;
    if (given && !path_is_folder(first.text))
        return FAIL(TLY_INVALID, "--pictures %s: there is no such folder", given);
    if (given) {
        table->folder = own;
        TRY(choose_separator(table, false, best));
        if (best->score > 0 && leads_into(table, best, first.text))
            return TLY_OK;
        best->score = 0;
    }
    // Other spellings come last, as they take an index of the folder.
    for (int attempt = 0; attempt < 3 && best->score == 0; attempt++) {
        table->folder = attempt == 1 ? second : first;
        TRY(choose_separator(table, attempt == 2, best));
    }
    return TLY_OK;
}

tly_status columns_find_pictures(struct label_table *table) {
    const struct dataset_request *request = &table->dataset->request;
    struct sheet *sheet = &table->sheet;
    struct picture_column best = {0};
    TRY(search_folders(table, &best));
    TRY(sheet_check(sheet));
    if (sheet->sample_count == 0)
        return FAIL(TLY_INVALID, "%s: the table is empty", request->path);
    if (best.score == 0) {
        for (int64_t row = 0; row < sheet->sample_count; row++)
            if (sheet->sample[row].count > sheet->sample[table->header].count)
                table->header = row; // a guess, for the message
        return refuse_without_pictures(table);
    }
    table->picture = best.column;
    if (best.first_row > 1) // the rows above may name pictures in another spelling
        TRY(score_column(table, true, &best));
    find_header(table, best.first_row);
    if (request->columns.picture)
        return find_named(table, "--picture-column", request->columns.picture, &table->picture);
    if (best.rival >= 0 && is_index(table, best.column))
        table->picture = best.rival;
    else if (best.rival >= 0 && !is_index(table, best.rival))
        return refuse_listing_columns(
            table,
            name_format("both '%s' and '%s' name pictures; choose with --picture-column",
                        column_name(table, best.column).text, column_name(table, best.rival).text)
                .text);
    return TLY_OK;
}

// ---- The columns of labels ----

static bool are_yes_or_no(const struct label_table *table) {
    for (int64_t row = table->header + 1; row < table->sheet.sample_count; row++)
        for (size_t target = 0; target < table->targets.count; target++) {
            const char *cell = labels_cell(table, &table->sheet.sample[row], (int64_t)target);
            double value;
            if (cell && !labels_is_blank(cell) &&
                (!labels_yes_or_no(table, cell, &value) || (value != 0 && value != 1)))
                return false;
        }
    return true;
}

static tly_status add_target(struct label_table *table, const char *name) {
    int64_t column = 0;
    TRY(find_named(table, "--target", name, &column));
    return ARRAY_PUSH(&table->targets, column) ? TLY_OK : OUT_OF_MEMORY();
}

static tly_status take_named_targets(struct label_table *table, const char *names) {
    table->targets.count = 0;
    if (!names || add_target(table, names) == TLY_OK) // a heading may have a comma in it
        return TLY_OK;
    do {
        int length = (int)strcspn(names, ",");
        struct data_name name = name_format("%.*s", length, names);
        TRY(add_target(table, text_trim(name.text)));
        names += length;
    } while (*names++);
    return TLY_OK;
}

// A trained model's outputs are in the order of its names, whatever this table's or --target's is.
// The columns of those names are put after the targets, and replace them if they are the same set.
static bool take_trained_targets(struct label_table *table) {
    const struct dataset_request *request = &table->dataset->request;
    size_t count = (size_t)request->class_name_count, given = table->targets.count;
    bool fits = request->labels.kind == LABEL_VALUES && count > 0 &&
                request->class_name_count < table->sheet.width && (given == 0 || given == count);
    for (size_t index = 0; fits && index < count; index++) {
        fits = add_target(table, request->class_names[index]) == TLY_OK;
        bool is_given = given == 0;
        for (size_t target = 0; fits && target < given; target++)
            is_given |= table->targets.items[target] == table->targets.items[given + index];
        fits &= is_given;
    }
    if (fits)
        memmove(table->targets.items, table->targets.items + given, count * sizeof(int64_t));
    table->targets.count = fits ? count : given;
    return fits;
}

tly_status columns_find_labels(struct label_table *table) {
    const struct dataset_request *request = &table->dataset->request;
    if (request->columns.targets)
        TRY(take_named_targets(table, request->columns.targets));
    else if (take_named_targets(table, request->columns.usual_targets) != TLY_OK)
        table->targets.count = 0;
    if (take_trained_targets(table))
        return TLY_OK;
    // What --predictions writes. There, a row that has none of the tags is blank.
    if (table->targets.count == 0 && find_named(table, "", "prediction", &(int64_t){0}) == TLY_OK &&
        add_target(table, "truth") == TLY_OK && request->labels.binary && !table->meanings.count)
        TRY(labels_read_meanings(table, "blank=0"));
    bool are_named = table->targets.count > 0;
    for (int64_t column = 0; !are_named && column < table->sheet.width; column++)
        if (column != table->picture && column != table->group && !is_index(table, column) &&
            !ARRAY_PUSH(&table->targets, column))
            return OUT_OF_MEMORY();
    int64_t count = (int64_t)table->targets.count;
    if (count == 0)
        return refuse_listing_columns(table,
                                      "no column is left for the labels; name one with --target");
    if (count == 1)
        return TLY_OK;
    if (request->labels.kind != LABEL_VALUES)
        return are_yes_or_no(table)
                   ? TLY_OK
                   : refuse_listing_columns(
                         table, "several columns could be the class; name one with --target");
    if (are_named ||
        (request->labels.binary ? are_yes_or_no(table) : request->labels.count == count))
        return TLY_OK;
    return refuse_listing_columns(table,
                                  "several columns could be labels; name them with --target A,B");
}

tly_status columns_find_group(struct label_table *table) {
    // Unless a column has that name, these say how to split without one.
    static const char *const not_columns[] = {"none", "folder", NULL};
    const char *group = table->dataset->request.columns.group;
    if (group && find_named(table, "--group", group, &table->group) != TLY_OK &&
        text_find_word(group, not_columns) < 0)
        return TLY_INVALID;
    return TLY_OK;
}
