#include "trace/query/peak.h"

#include <ctype.h>
#include <string.h>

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

static json_t *json_blocks(const struct totals *layers) {
    struct totals repeats = {0}, blocks = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < layers->count; i++)
        ok = totals_add(&repeats, shorten_path(layers->rows[i]->name, 0, true).text, 0);
    for (size_t i = 0; ok && i < layers->count; i++) {
        const struct total *layer = layers->rows[i];
        const struct total *repeat = totals_find(&repeats, shorten_path(layer->name, 0, true).text);
        ok = totals_add(&blocks, repeat->count > 1 ? repeat->name : layer->name, layer->bytes);
    }
    totals_sort(&blocks);
    json_t *list = ok ? json_array() : NULL;
    for (size_t i = 0; i < blocks.count; i++) {
        const struct total *block = blocks.rows[i];
        json_push(&list,
                  json_pack("{ss sI so*}", "name", block->name, "bytes", (json_int_t)block->bytes,
                            "times", block->count > 1 ? json_integer(block->count) : NULL));
    }
    totals_free(&repeats);
    totals_free(&blocks);
    return list;
}

void put_peak_groups(json_t **object, const struct summary *finished, int64_t depth) {
    const struct tensor_list *list = &finished->at_peak;
    struct totals groups[GROUPINGS] = {0};
    bool has_lines = false, ok = true;
    for (size_t i = 0; i < list->count; i++)
        has_lines |= list->tensors[i]->about.source != NULL;
    for (size_t i = 0; i < list->count; i++) {
        const struct tensor *tensor = list->tensors[i];
        struct sentence layer = shorten_path(tensor->layer, depth, false);
        const char *line = tensor->about.source ? tensor->about.source : "(unknown)";
        const char *names[GROUPINGS] = {phase_names[tensor->made.phase], tensor->about.device,
                                        has_lines ? line : NULL, layer.text};
        for (int by = 0; by < GROUPINGS; by++)
            ok = ok && (!names[by] || totals_add(&groups[by], names[by], tensor->about.bytes));
    }
    json_put(object, "peak_by_category", json_categories(finished->peak_by_category));
    json_put(object, "peak_by_block", ok ? json_blocks(&groups[BY_LAYER]) : NULL);
    for (int by = 0; by < GROUPINGS; by++) {
        json_t *bytes = json_object();
        totals_sort(&groups[by]);
        for (size_t i = 0; i < groups[by].count; i++)
            json_put(&bytes, groups[by].rows[i]->name, json_integer(groups[by].rows[i]->bytes));
        json_put(object, keys[by], bytes);
        totals_free(&groups[by]);
    }
}
