// The classes' names and numbers, whatever kind of data they come from.
#include <inttypes.h>

#include "base/display.h"
#include "data/sources/source.h"

// A name that has been through a checkpoint has U+FFFD for each byte that was not UTF-8.
static struct data_name loose_form(const char *name) {
    int64_t number;
    struct data_name loose =
        name_format("%s", text_to_integer(name, &number) ? text_of_integer(number).text : name);
    utf8_repair(loose.text);
    for (char *at = loose.text; (at = strstr(at, "\uFFFD")); *at = '?')
        memmove(at, at + 2, strlen(at + 2) + 1);
    return loose;
}

bool classes_are_alike(const char *name, const char *other) {
    return strcmp(loose_form(name).text, loose_form(other).text) == 0;
}

tly_status classes_add(struct dataset *dataset, const char *name) {
    struct class_index *index = &dataset->class_index;
    const void *entry = source_insert(dataset, &index->texts, name, 0, &(bool){false});
    if (!entry ||
        !name_index_add(&index->numbers, name, loose_form(name).text,
                        (uint32_t)index->names.count) ||
        !ARRAY_PUSH(&index->names, map_key_of(entry)))
        return OUT_OF_MEMORY();
    index->has_numbers |= text_to_integer(name, &(int64_t){0});
    dataset->index_bytes += INDEXED_NAME_BYTES + (int64_t)sizeof name;
    dataset->class_names = index->names.items;
    dataset->classes = (int64_t)index->names.count;
    return TLY_OK;
}

void classes_clear(struct dataset *dataset) {
    free(dataset->class_index.names.items);
    free(dataset->class_index.numbers.entries.items);
    map_free(&dataset->class_index.texts);
    dataset->class_index = (struct class_index){0};
    dataset->class_names = NULL;
    dataset->classes = 0;
}

tly_status classes_set(struct dataset *dataset, const char *const *names, int64_t count) {
    classes_clear(dataset);
    for (int64_t index = 0; index < count; index++)
        TRY(classes_add(dataset, names[index]));
    return TLY_OK;
}

int32_t classes_find(struct dataset *dataset, const char *name) {
    uint32_t number = 0;
    int64_t count =
        name_index_find(&dataset->class_index.numbers, name, loose_form(name).text, &number);
    return count == 1 ? (int32_t)number : -1;
}

static int compare_names(const void *left, const void *right) {
    const char *one = *(const char *const *)left, *other = *(const char *const *)right;
    int64_t first, second;
    bool is_number = text_to_integer(one, &first),
         other_is_number = text_to_integer(other, &second);
    if (is_number != other_is_number)
        return other_is_number - is_number;
    return is_number && first != second ? (first < second ? -1 : 1) : strcasecmp(one, other);
}

void classes_sort(const char **names, int64_t count) {
    if (count > 0)
        qsort(names, (size_t)count, sizeof *names, compare_names);
}

// Whole numbers go by value, and are their own labels if the model has those outputs and some to
// spare.
static tly_status take_found(struct dataset *dataset, const char **found, int64_t count) {
    int64_t outputs = dataset->request.classes, value;
    bool are_outputs = count < outputs && outputs <= MOST_CLASSES;
    for (int64_t index = 0; index < count; index++) {
        if (!text_to_integer(found[index], &value))
            return classes_set(dataset, found, count);
        are_outputs &= value >= 0 && value < outputs;
    }
    classes_sort(found, count);
    TRY(classes_set(dataset, found, are_outputs ? 0 : count));
    for (int64_t output = 0; are_outputs && output < outputs; output++)
        TRY(classes_add(dataset, text_of_integer(output).text));
    return TLY_OK;
}

tly_status classes_choose(struct dataset *dataset, const char **found, int64_t count) {
    const struct dataset_request *request = &dataset->request;
    // One yes or no has one name, but two classes, and is not matched.
    if (request->class_name_count > (request->labels.kind == LABEL_VALUES)) {
        TRY(classes_set(dataset, request->class_names, request->class_name_count));
    } else {
        bool are_earlier = request->earlier_name_count == count;
        TRY(classes_set(dataset, request->earlier_names, are_earlier ? count : 0));
        for (int64_t index = 0; are_earlier && index < count; index++)
            are_earlier = classes_find(dataset, found[index]) >= 0;
        if (!are_earlier)
            TRY(take_found(dataset, found, count));
    }
    int64_t most = source_most_classes(dataset);
    if (!dataset->class_names || dataset->classes <= most)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s: has %" PRId64 " classes, but the model has outputs for %" PRId64
                "; '%s' is the first past them. `dense classes` takes its size from the data",
                request->path, dataset->classes, most, dataset->class_names[most]);
}
