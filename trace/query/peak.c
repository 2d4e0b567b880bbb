// The peak, summed in several ways.
#include <ctype.h>
#include <stdlib.h>

#include "trace/query/reading.h"

enum { BY_PHASE, BY_DEVICE, BY_LINE, BY_LAYER, GROUPINGS };
static const char *const keys[GROUPINGS] = {"peak_by_phase", "peak_by_device", "peak_by_line",
                                            "peak_by_layer"};

// The first `depth` parts of a path. If it `folds`, a number becomes a star, where it is a whole
// part or follows an underscore.
static struct sentence shorten_path(const char *path, int64_t depth, bool folds) {
    struct sentence result = {""};
    for (int64_t part = 1;; part++) {
        int length = (int)strcspn(path, "./");
        int stem = length;
        while (folds && stem > 0 && isdigit((unsigned char)path[stem - 1]))
            stem--;
        bool starred = stem < length && (stem == 0 || path[stem - 1] == '_');
        sentence_add(&result, "%.*s%s", starred ? stem : length, path, starred ? "*" : "");
        if (!path[length] || part == depth)
            return result;
        sentence_add(&result, "%c", path[length]);
        path += length + 1;
    }
}

static json_int_t sum_of(const json_t *sums, const char *name) {
    return json_integer_value(json_object_get(sums, name));
}

static void add_to_sum(json_t **sums, const char *name, json_int_t amount) {
    json_put(sums, name, json_integer(sum_of(*sums, name) + amount));
}

static int compare_sums(const void *left, const void *right, void *sums) {
    const char *a = *(const char *const *)left, *b = *(const char *const *)right;
    json_int_t excess = sum_of(sums, a) - sum_of(sums, b);
    return excess > 0 ? -1 : excess < 0 ? 1 : strcmp(a, b);
}

// Takes over `sums`.
static json_t *largest_first(json_t *sums) {
    const char **names = sums ? calloc(json_object_size(sums) + 1, sizeof *names) : NULL;
    json_t *sorted = names ? json_object() : NULL;
    size_t count = 0;
    for (void *at = json_object_iter(sums); names && at; at = json_object_iter_next(sums, at))
        names[count++] = json_object_iter_key(at);
    if (count)
        qsort_r(names, count, sizeof *names, compare_sums, sums);
    for (size_t i = 0; i < count; i++)
        add_to_sum(&sorted, names[i], sum_of(sums, names[i]));
    free(names);
    json_decref(sums);
    return sorted;
}

static json_t *json_blocks(json_t *layers) {
    json_t *repeats = json_object(), *blocks = json_object(), *bytes;
    const char *name;
    json_object_foreach(layers, name, bytes) {
        add_to_sum(&repeats, shorten_path(name, 0, true).text, 1);
    }
    json_object_foreach(layers, name, bytes) {
        struct sentence folded = shorten_path(name, 0, true);
        add_to_sum(&blocks, sum_of(repeats, folded.text) > 1 ? folded.text : name,
                   json_integer_value(bytes));
    }
    blocks = largest_first(blocks);
    json_t *list = repeats && blocks ? json_array() : NULL;
    json_object_foreach(blocks, name, bytes) {
        json_int_t times = sum_of(repeats, name);
        json_push(&list, json_pack("{ss sO so*}", "name", name, "bytes", bytes, "times",
                                   times > 1 ? json_integer(times) : NULL));
    }
    json_decref(repeats);
    json_decref(blocks);
    return list;
}

void put_peak_groups(json_t **object, const struct summary *finished, int64_t depth) {
    const struct tensor_list *list = &finished->at_peak;
    json_t *sums[GROUPINGS] = {json_object(), json_object(), json_object(), json_object()};
    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = list->tensors[i];
        struct sentence layer = shorten_path(tensor->layer, depth, false);
        const char *line = tensor->about.source ? tensor->about.source : "(unknown)";
        const char *names[GROUPINGS] = {phase_names[tensor->made.phase], tensor->about.device, line,
                                        layer.text};
        for (int by = 0; by < GROUPINGS; by++)
            add_to_sum(&sums[by], names[by], tensor->about.bytes);
    }
    if (json_object_size(sums[BY_LINE]) == 1)
        json_object_del(sums[BY_LINE], "(unknown)");
    json_put(object, "peak_by_category", json_categories(finished->peak_by_category));
    json_put(object, "peak_by_block", json_blocks(sums[BY_LAYER]));
    for (int by = 0; by < GROUPINGS; by++)
        json_put(object, keys[by], largest_first(sums[by]));
}
