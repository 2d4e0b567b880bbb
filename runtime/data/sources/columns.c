#include "data/sources/columns.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <string.h>

#include "base/display.h"
#include "data/pictures/picture.h"

enum { ROWS_TRIED = 24, MOST_FOLDERS_TRIED = 64 };

// ---- From a cell to a file ----

static bool is_example(const struct dataset *dataset, const char *path) {
    return dataset->request.bags ? path_is_folder(path)
                                 : path_is_file(path) && picture_is_likely(path);
}

static struct data_name path_in(const char *folder, const char *cell, int (*change_case)(int)) {
    struct data_name path = name_format("%s%s", *cell == '/' ? "" : folder, cell);
    for (char *at = path.text + (*cell == '/' ? 0 : strlen(folder)); change_case && *at; at++)
        *at = (char)(*at == '\\' ? '/' : change_case((unsigned char)*at));
    return path;
}

static int same_case(int letter) {
    return letter;
}

// How many pictures have that path but for an extension; and one of them.
static int try_extensions(const char *stem, struct data_name *path) {
    static const char *const extensions[] = {"png",  "jpg", "jpeg", "tif", "tiff", "svs",
                                             "bmp",  "gif", "pgm",  "ppm", "PNG",  "JPG",
                                             "JPEG", "TIF", "TIFF", "BMP"};
    int count = 0;
    for (size_t index = 0; index < COUNT_OF(extensions); index++) {
        struct data_name tried = name_format("%s.%s", stem, extensions[index]);
        // Where the file system ignores case, the second spelling is the same file.
        if (path_is_file(tried.text) && !(count && text_same_word(tried.text, path->text)))
            *path = tried, count++;
    }
    return count;
}

static struct data_name key_in(const char *folder, const char *name, size_t length) {
    return path_in(folder, name_format("%.*s", (int)length, name).text, tolower);
}

// Enters each of a folder's names in small letters, with and without its extension. One that
// several share leads to null.
static void index_folder(const struct dataset *dataset, const char *folder, json_t *index) {
    DIR *stream = opendir(*folder ? folder : ".");
    json_object_set_new_nocheck(index, folder, json_null());
    for (const struct dirent *entry = NULL; stream && (entry = readdir(stream));) {
        const char *name = entry->d_name, *dot = strrchr(name, '.');
        struct data_name path = name_format("%s%s", folder, name);
        int spellings = name[0] == '.' || !is_example(dataset, path.text) ? 0 : dot ? 2 : 1;
        for (int spelling = 0; spelling < spellings; spelling++) {
            struct data_name key =
                key_in(folder, name, spelling ? (size_t)(dot - name) : strlen(name));
            json_object_set_new_nocheck(
                index, key.text,
                json_object_get(index, key.text) ? json_null() : json_string_nocheck(name));
        }
    }
    if (stream)
        closedir(stream);
}

// Takes an index of the whole folder, so it is the last resort.
static int try_any_case(const struct dataset *dataset, const char *wanted, json_t *index,
                        struct data_name *path) {
    const char *name = basename(wanted);
    struct data_name folder = name_format("%.*s", (int)(name - wanted), wanted);
    if (!json_object_get(index, folder.text))
        index_folder(dataset, folder.text, index);
    const json_t *found =
        *name ? json_object_get(index, key_in(folder.text, name, strlen(name)).text) : NULL;
    if (json_is_string(found))
        *path = name_format("%s%s", folder.text, json_string_value(found));
    return !found ? 0 : json_is_string(found) ? 1 : 2;
}

enum match { MATCH_NONE, MATCH_SEVERAL, MATCH_STEM, MATCH_WHOLE };

static enum match find_file(const struct dataset *dataset, const char *folder, const char *cell,
                            json_t *names, struct data_name *path) {
    int (*const cases[])(int) = {NULL, same_case, tolower, toupper};
    for (size_t index = 0; *cell && index < COUNT_OF(cases); index++) {
        struct data_name tried = *path = path_in(folder, cell, cases[index]);
        if (is_example(dataset, tried.text))
            return MATCH_WHOLE;
        int count = dataset->request.bags || !cases[index] ? 0 : try_extensions(tried.text, path);
        if (count)
            return count > 1 ? MATCH_SEVERAL : MATCH_STEM;
    }
    int count = *cell && names
                    ? try_any_case(dataset, path_in(folder, cell, same_case).text, names, path)
                    : 0;
    return count > 1 ? MATCH_SEVERAL : count ? MATCH_STEM : MATCH_NONE;
}

tly_status columns_resolve(const struct dataset *dataset, const struct table_layout *layout,
                           const char *cell, struct data_name *path) {
    const char *folder = layout->folder.text;
    enum match match = find_file(dataset, folder, cell, layout->names, path);
    if (match == MATCH_SEVERAL)
        return FAIL(TLY_INVALID, "several pictures are called '%s'; write its whole name", cell);
    if (match == MATCH_NONE)
        return *cell ? FAIL(TLY_INVALID, "there is no %s %s",
                            dataset->request.bags ? "bag's folder" : "picture",
                            path_in(folder, cell, NULL).text)
                     : FAIL(TLY_INVALID, "the picture's name is empty");
    return TLY_OK;
}

// ---- The column of pictures, and the header above it ----

struct search {
    const struct dataset *dataset;
    const struct sheet *sheet;
    struct table_layout *layout;
};

// An index or a label may happen to name files too, but not whole, or not each a different one.
static int score_column(const struct search *search, const char *folder, int64_t column,
                        bool thorough, int64_t *first_found) {
    const struct sheet *sheet = search->sheet;
    int score = 0;
    for (int64_t tried = size_min(sheet->row_count, ROWS_TRIED) - 1; tried >= 0; tried--) {
        struct data_name path;
        const char *cell = sheet_cell(sheet, tried, column);
        enum match match = find_file(search->dataset, folder, cell,
                                     thorough ? search->layout->names : NULL, &path);
        bool repeated = false;
        for (int64_t earlier = 0; earlier < tried; earlier++)
            repeated |= strcmp(cell, sheet_cell(sheet, earlier, column)) == 0;
        score += repeated ? 0 : (int)match;
        *first_found = match ? tried : *first_found;
    }
    return score;
}

// Its picture's name has a digit or an extension, or a later row has one of its other values.
static bool looks_like_data(const struct sheet *sheet, int64_t row, int64_t picture) {
    const char *cell = sheet_cell(sheet, row, picture);
    if (strchr(cell, '.') && picture_is_likely(cell))
        return true;
    if (row == 0 || !*sheet_cell(sheet, row - 1, picture))
        return false;
    bool is_like = !*cell || strpbrk(cell, "0123456789");
    for (int64_t column = 0; column < sheet->rows[row].count; column++) {
        double number;
        cell = sheet_cell(sheet, row, column);
        is_like |= sheet_number(sheet, cell, &number);
        for (int64_t later = row + 1; *cell && later < size_min(sheet->row_count, ROWS_TRIED);
             later++)
            is_like |= strcmp(cell, sheet_cell(sheet, later, column)) == 0;
    }
    return is_like;
}

// Rows that name missing pictures may stand between the header and the first that is found.
static void find_header(const struct sheet *sheet, struct table_layout *layout,
                        int64_t first_found) {
    for (layout->header = first_found - 1;
         layout->header >= 0 && looks_like_data(sheet, layout->header, layout->picture);)
        layout->header--;
    bool is_short = layout->header >= 0 && layout->picture > 0;
    for (int64_t row = layout->header + 1; is_short && row < sheet->row_count; row++)
        is_short = sheet->rows[row].count == sheet->rows[layout->header].count + 1;
    layout->header_shift = is_short;
}

static const char *heading(const struct sheet *sheet, const struct table_layout *layout,
                           int64_t column) {
    return layout->header < 0 || column < layout->header_shift
               ? ""
               : sheet_cell(sheet, layout->header, column - layout->header_shift);
}

struct short_text columns_name(const struct sheet *sheet, const struct table_layout *layout,
                               int64_t column) {
    struct short_text name;
    const char *cell = heading(sheet, layout, column);
    snprintf(name.text, sizeof name.text, "%s", *cell ? cell : text_of_integer(column + 1).text);
    return name;
}

static struct short_text column_name(const struct search *search, int64_t column) {
    return columns_name(search->sheet, search->layout, column);
}

static tly_status refuse_listing_columns(const struct search *search, const char *cause) {
    char list[ERROR_MESSAGE_SIZE / 2] = "";
    for (int64_t column = 0, used = 0; column < search->sheet->width && used < (int64_t)sizeof list;
         column++)
        used += snprintf(list + used, sizeof list - (size_t)used, "%s%s", column ? ", " : "",
                         column_name(search, column).text);
    return FAIL(TLY_INVALID, "%s: %s. Its columns are %s", search->dataset->request.path, cause,
                list);
}

static tly_status find_named(const struct search *search, const char *option, const char *name,
                             int64_t *found) {
    int count = 0;
    for (int64_t column = search->sheet->width - 1; column >= 0; column--)
        if (text_same_word(column_name(search, column).text, name))
            *found = column, count++;
    return count == 1 ? TLY_OK
                      : refuse_listing_columns(
                            search, name_format("%s: %s column is called '%.200s'", option,
                                                count ? "more than one" : "no", name)
                                        .text);
}

static tly_status refuse_without_pictures(const struct search *search) {
    const char *folder = search->layout->folder.text;
    const char *kind = search->dataset->request.bags ? "a bag's folder" : "a picture";
    struct data_name advice = name_format("--pictures FOLDER says where they lie");
    DIR *stream = opendir(*folder ? folder : ".");
    int tried = 0;
    for (const struct dirent *entry = NULL;
         stream && tried < MOST_FOLDERS_TRIED && (entry = readdir(stream));) {
        struct data_name inner = name_format("%s%s/", folder, entry->d_name);
        if (entry->d_name[0] == '.' || entry->d_type == DT_REG || !path_is_folder(inner.text))
            continue;
        tried++;
        for (int64_t column = 0, first = 0; column < size_min(search->sheet->width, ROWS_TRIED);
             column++)
            if (score_column(search, inner.text, column, false, &first) > 0 &&
                !strcasestr(advice.text, "train"))
                advice = name_format("try --pictures %s", text_for_shell(inner.text).text);
    }
    if (stream)
        closedir(stream);
    return refuse_listing_columns(search, name_format("no column names %s in %s; %s", kind,
                                                      *folder ? folder : "./", advice.text)
                                              .text);
}

static bool counts_rows(const struct search *search, int64_t column) {
    int64_t first = search->layout->header + 1, start = 0, value = 0;
    if (search->layout->header >= 0 &&
        (!*heading(search->sheet, search->layout, column) ||
         strncasecmp(column_name(search, column).text, "Unnamed:", 8) == 0))
        return column == 0;
    static const char *const names[] = {"index", "idx", "id",  "#", "no",
                                        "no.",   "nr",  "row", "1", NULL};
    for (int64_t row = first; row < search->sheet->row_count; row++, start = value)
        if (!text_to_integer(sheet_cell(search->sheet, row, column), &value) ||
            (row > first && value <= start))
            return false;
    return text_find_word(column_name(search, column).text, names) >= 0;
}

static tly_status find_pictures(const struct search *search) {
    struct table_layout *layout = search->layout;
    int best = 0;
    int64_t rival = -1, first_found = 0;
    for (int thorough = 0; thorough < 2 && best == 0; thorough++)
        for (int64_t column = 0, first = 0;
             column < size_min(search->sheet->width, thorough ? ROWS_TRIED : MOST_COLUMNS);
             column++) {
            int score = score_column(search, layout->folder.text, column, thorough, &first);
            rival = score > best ? -1 : score == best ? column : rival;
            if (score > best)
                best = score, layout->picture = column, first_found = first;
        }
    if (best == 0)
        return refuse_without_pictures(search);
    find_header(search->sheet, layout, first_found);
    if (search->dataset->request.columns.picture)
        return find_named(search, "--picture-column", search->dataset->request.columns.picture,
                          &layout->picture);
    if (rival >= 0 && counts_rows(search, layout->picture))
        layout->picture = rival;
    else if (rival >= 0 && !counts_rows(search, rival))
        return refuse_listing_columns(
            search,
            name_format("both '%s' and '%s' name pictures; choose with --picture-column",
                        column_name(search, layout->picture).text, column_name(search, rival).text)
                .text);
    return TLY_OK;
}

// ---- The labels' columns ----

bool columns_yes_or_no(const struct sheet *sheet, const char *cell, double *value) {
    static const char *const words[] = {"no", "yes", "false", "true", "n", "y", NULL};
    int word = text_find_word(cell, words);
    *value = word % 2;
    return word >= 0 || (sheet_number(sheet, cell, value) && *value >= 0 && *value <= 1);
}

static bool are_yes_or_no(const struct search *search) {
    const struct table_layout *layout = search->layout;
    double value;
    for (int64_t row = layout->header + 1; row < size_min(search->sheet->row_count, ROWS_TRIED);
         row++)
        for (int64_t target = 0; target < layout->target_count; target++) {
            const char *cell = sheet_cell(search->sheet, row, layout->targets[target]);
            if (*cell &&
                (!columns_yes_or_no(search->sheet, cell, &value) || (value != 0 && value != 1)))
                return false;
        }
    return true;
}

static tly_status take_named_targets(const struct search *search, const char *names) {
    struct table_layout *layout = search->layout;
    for (const char *rest = names; rest && layout->target_count < MOST_COLUMNS;) {
        const char *comma = strchr(rest, ',');
        struct data_name name =
            name_format("%.*s", (int)(comma ? (size_t)(comma - rest) : strlen(rest)), rest);
        int64_t column = 0;
        TRY(find_named(search, "--target", text_trim(name.text), &column));
        layout->targets[layout->target_count++] = (uint16_t)column;
        rest = comma ? comma + 1 : NULL;
    }
    return TLY_OK;
}

// A trained model's outputs are in the order of its names, whatever this table's or --target's is.
static bool take_trained_targets(const struct search *search) {
    const struct dataset_request *request = &search->dataset->request;
    struct table_layout *layout = search->layout;
    int64_t count = request->class_name_count;
    uint16_t found[MOST_COLUMNS];
    if (request->labels.kind != LABEL_VALUES || count == 0 || count >= search->sheet->width ||
        (layout->target_count && layout->target_count != count))
        return false;
    for (int64_t index = 0, column = 0; index < count; index++) {
        if (find_named(search, "", request->class_names[index], &column) != TLY_OK)
            return false;
        bool is_given = layout->target_count == 0;
        for (int64_t target = 0; target < layout->target_count; target++)
            is_given |= layout->targets[target] == column;
        if (!is_given)
            return false;
        found[index] = (uint16_t)column;
    }
    memcpy(layout->targets, found, (size_t)count * sizeof *found);
    layout->target_count = count;
    return true;
}

static tly_status find_targets(const struct search *search) {
    const struct dataset_request *request = &search->dataset->request;
    struct table_layout *layout = search->layout;
    if (request->columns.targets)
        TRY(take_named_targets(search, request->columns.targets));
    else if (take_named_targets(search, request->columns.usual_targets) != TLY_OK)
        layout->target_count = 0;
    if (take_trained_targets(search))
        return TLY_OK;
    bool are_named = layout->target_count > 0;
    for (int64_t column = 0; column < search->sheet->width; column++)
        if (!are_named && column != layout->picture && column != layout->group &&
            !counts_rows(search, column))
            layout->targets[layout->target_count++] = (uint16_t)column;
    if (layout->target_count == 1)
        return TLY_OK;
    if (layout->target_count == 0)
        return refuse_listing_columns(search,
                                      "no column is left for the labels; name one with --target");
    bool several_labels = are_yes_or_no(search),
         takes_values = request->labels.kind == LABEL_VALUES;
    if (takes_values &&
        (are_named ||
         (request->labels.binary ? several_labels : request->labels.count == layout->target_count)))
        return TLY_OK;
    return refuse_listing_columns(
        search, takes_values     ? "several columns could be labels; name them with --target A,B"
                : several_labels ? "it has several yes/no labels for each picture. Multi-label "
                                   "data takes --loss bce; or name one column with --target"
                                 : "several columns could be the class; name one with --target");
}

tly_status columns_find(const struct dataset *dataset, const struct sheet *sheet,
                        struct table_layout *layout) {
    const struct dataset_request *request = &dataset->request;
    const char *folder = request->columns.folder;
    struct search search = {dataset, sheet, layout};
    if (folder && !path_is_folder(folder))
        return FAIL(TLY_INVALID, "--pictures %s: there is no such folder", folder);
    if (sheet->row_count == 0)
        return FAIL(TLY_INVALID, "%s: the table is empty", request->path);
    layout->folder =
        folder ? name_format("%s%s", folder, text_ends_with(folder, "/") ? "" : "/")
               : name_format("%.*s", (int)(basename(request->path) - request->path), request->path);
    layout->group = -1;
    while (layout->header < sheet->row_count - 1 &&
           sheet->rows[layout->header].count < sheet->width)
        layout->header++; // a guess, for messages
    TRY(find_pictures(&search));
    if (request->purpose == FOR_PREDICTION)
        return TLY_OK;
    if (request->columns.group)
        TRY(find_named(&search, "--group", request->columns.group, &layout->group));
    return find_targets(&search);
}
