// Which examples are related. Each relation gives the examples keys, and those that share a key are
// joined, in a union-find forest whose roots are the groups' first examples.
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"
#include "data/sources/source.h"
#include "data/split.h"

struct forest {
    const struct dataset *dataset;
    int32_t *parents;
    uint64_t *keys; // 0 relates an example to no other
    int32_t *sorted;
};

static int32_t root_of(int32_t *parents, int32_t example) {
    while (parents[example] != example) {
        parents[example] = parents[parents[example]];
        example = parents[example];
    }
    return example;
}

static int compare_keys(const void *left, const void *right, void *context) {
    const uint64_t *keys = context;
    uint64_t one = keys[*(const int32_t *)left], other = keys[*(const int32_t *)right];
    return (one > other) - (one < other);
}

// Returns how many examples repeat another's key.
static int64_t join_by_keys(const struct forest *forest) {
    int64_t count = 0, repeats = 0;
    for (int32_t example = 0; example < forest->dataset->examples; example++)
        if (forest->keys[example])
            forest->sorted[count++] = example;
    qsort_r(forest->sorted, (size_t)count, sizeof *forest->sorted, compare_keys, forest->keys);
    for (int64_t at = 1; at < count; at++) {
        if (forest->keys[forest->sorted[at]] != forest->keys[forest->sorted[at - 1]])
            continue;
        int32_t one = root_of(forest->parents, forest->sorted[at - 1]);
        int32_t other = root_of(forest->parents, forest->sorted[at]);
        forest->parents[size_max(one, other)] = (int32_t)size_min(one, other);
        repeats++;
    }
    return repeats;
}

static uint64_t key_of_text(const char *text) {
    return random_mix_text(0, name_key(text).text);
}

static int64_t join_copies(const struct forest *forest) {
    for (int64_t example = 0; example < forest->dataset->examples; example++) {
        struct span pictures = dataset_pictures(forest->dataset, example);
        forest->keys[example] = 0; // a sum, so that the order within a bag does not matter
        for (int64_t picture = pictures.first; picture < pictures.end; picture++)
            forest->keys[example] += random_mix(0, forest->dataset->hashes[picture]);
    }
    return join_by_keys(forest);
}

// Folders of one name are one group: a patient may have pictures in two classes.
static int64_t join_folders(const struct forest *forest) {
    const struct dataset *dataset = forest->dataset;
    for (int64_t example = 0; example < dataset->examples; example++)
        forest->keys[example] = key_of_text(dataset->source->folder(dataset, example));
    return join_by_keys(forest);
}

// "Patient", "subject_id", "bcr_patient_barcode" or "ID case", but not "patient_age".
static bool names_identifier(const char *name, const char *noun) {
    static const char *const endings[] = {"id",    "ids", "uid",    "uuid",    "identifier",  "no",
                                          "nr",    "num", "number", "name",    "nbr",         "key",
                                          "index", "idx", "code",   "barcode", "submitterid", NULL};
    char letters[64] = "";
    for (size_t length = 0; *name && length < sizeof letters - 1; name++)
        if (isalpha((unsigned char)*name))
            letters[length++] = (char)tolower((unsigned char)*name);
    const char *found = strstr(letters, noun);
    if (!found)
        return false;
    const char *rest = found + strlen(noun);
    if (*rest)
        return text_find_word(rest, endings) >= 0;
    return found == letters || (found == letters + 2 && strncmp(letters, "id", 2) == 0);
}

// The widest identifier comes first: a patient has cases, and a case has slides.
static tly_status join_by_identifier(const struct forest *forest, struct short_text *grouped_by) {
    static const char *const nouns[] = {
        "patient",  "pid",    "mrn",    "subject", "subj", "participant", "person",
        "donor",    "animal", "mouse",  "rat",     "case", "studyid",     "studyinstanceuid",
        "specimen", "slide",  "lesion", NULL};
    const struct dataset *dataset = forest->dataset;
    for (const char *const *noun = nouns; *noun; noun++)
        for (int64_t column = 0; column < dataset_column_count(dataset); column++) {
            struct short_text name = dataset_column_name(dataset, column);
            if (dataset_column_is_used(dataset, column) || !names_identifier(name.text, *noun))
                continue;
            for (int64_t example = 0; example < dataset->examples; example++) {
                const char *cell;
                TRY(dataset_cell(dataset, example, column, &cell));
                forest->keys[example] = key_of_text(cell);
            }
            if (join_by_keys(forest) == 0)
                continue;
            snprintf(grouped_by->text, sizeof grouped_by->text, "the column '%.100s'", name.text);
            return TLY_OK;
        }
    return TLY_OK;
}

// A table's pictures may lie in a folder for each patient. A few folders, or about one for each
// class, say nothing of that kind.
static bool join_folders_if_many(const struct forest *forest) {
    enum { FEWEST_FOLDERS = 20 };
    const struct dataset *dataset = forest->dataset;
    int64_t folders = dataset->examples - join_folders(forest);
    if (folders < dataset->examples && folders >= size_max(FEWEST_FOLDERS, 2 * dataset->classes))
        return true;
    for (int32_t example = 0; example < dataset->examples; example++)
        forest->parents[example] = example;
    return false;
}

static tly_status join_related(const struct forest *forest, const struct split_request *request,
                               struct split_summary *summary) {
    const struct dataset *dataset = forest->dataset;
    struct short_text *grouped_by = &summary->grouped_by;
    bool is_table = dataset_is_table(dataset->request.path);
    bool chooses = !request->group && !request->first_version;
    bool by_folder = chooses ? !is_table && !source_wants(dataset, LABEL_FILES)
                             : request->group && text_same_word(request->group, "folder");
    if (dataset->groups) {
        for (int64_t example = 0; example < dataset->examples; example++)
            forest->keys[example] = (uint64_t)dataset->groups[example] + 1;
        join_by_keys(forest);
        snprintf(grouped_by->text, sizeof grouped_by->text, "the column '%.100s'",
                 dataset->request.columns.group);
    } else if (by_folder && dataset->source->folder && join_folders(forest) > 0) {
        *grouped_by = (struct short_text){"folder"};
    } else if (chooses && is_table) {
        TRY(join_by_identifier(forest, grouped_by));
        if (!*grouped_by->text && dataset->source->folder && join_folders_if_many(forest))
            *grouped_by = (struct short_text){"folder"};
    }
    if (dataset->hashes && !request->first_version)
        summary->copies = join_copies(forest);
    return TLY_OK;
}

tly_status groups_find(const struct dataset *dataset, const struct split_request *request,
                       int32_t *first, struct split_summary *summary) {
    size_t count = (size_t)dataset->examples;
    struct forest forest = {dataset, first, calloc(count, sizeof *forest.keys),
                            calloc(count, sizeof *forest.sorted)};
    for (int32_t example = 0; example < dataset->examples; example++)
        first[example] = example;
    tly_status status =
        forest.keys && forest.sorted ? join_related(&forest, request, summary) : OUT_OF_MEMORY();
    for (int32_t example = 0; example < dataset->examples; example++) {
        first[example] = root_of(first, example);
        summary->groups += first[example] == example;
    }
    free(forest.keys);
    free(forest.sorted);
    return status;
}
