// Random pixels and labels, each a function of the seed and its number, and never stored.
#include "base/random.h"
#include "data/sources/source.h"

static uint64_t key_of(const struct dataset *dataset, const char *what, int64_t index) {
    return random_mix(random_mix_text(dataset->request.seed, what), (uint64_t)index);
}

// Bytes [first, end) of a picture, which come eight to a draw.
static void invent_bytes(uint64_t key, int64_t first, int64_t end, uint8_t *bytes) {
    enum { WORD = sizeof key };
    for (int64_t at = first; at < end;) {
        uint64_t bits = random_mix(key, (uint64_t)at / WORD);
        int64_t count = size_min(WORD - at % WORD, end - at);
        if (count == WORD)
            memcpy(bytes + at - first, &bits, WORD);
        else
            memcpy(bytes + at - first, (uint8_t *)&bits + at % WORD, (size_t)count);
        at += count;
    }
}

static tly_status fetch(const struct dataset *dataset, struct view view, int64_t picture,
                        struct rectangle rectangle, struct opened *opened, void *values) {
    (void)opened;
    int64_t line = rectangle.width * view.shape.channels;
    int64_t first = rectangle.top * line, count = rectangle.height * line;
    uint64_t key = key_of(dataset, view.mask ? "labels" : "pixels", picture);
    if (!view.mask)
        invent_bytes(key, size_max(first, 0), size_max(first, 0) + count, values);
    for (int64_t at = 0; view.mask && at < count; at++)
        ((int32_t *)values)[at] =
            dataset->masks.classes->values[random_mix(key, (uint64_t)(first + at)) %
                                           (uint64_t)dataset->masks.classes->count];
    return TLY_OK;
}

static tly_status read_label(const struct dataset *dataset, int64_t example, void *label) {
    const struct wanted_labels *wanted = &dataset->request.labels;
    uint64_t key = key_of(dataset, "labels", example);
    if (wanted->kind == LABEL_FILES)
        wanted->labeller->invent(wanted->labeller->context, key, label);
    if (wanted->kind == LABEL_CLASS)
        *(int32_t *)label = (int32_t)(key % (uint64_t)dataset->classes);
    for (int64_t index = 0; wanted->kind == LABEL_VALUES && index < wanted->count; index++) {
        float value = random_unit(random_mix(key, (uint64_t)index));
        ((float *)label)[index] = wanted->binary ? (float)(value < 0.5F) : value;
    }
    return TLY_OK;
}

bool dataset_is_synthetic(const char *path) {
    return strcmp(path, "synthetic") == 0;
}

tly_status open_synthetic(struct dataset *dataset) {
    static const struct source source = {.fetch = fetch, .read_label = read_label};
    const struct dataset_request *request = &dataset->request;
    dataset->source = &source;
    dataset->rows = size_multiply(request->batch, SYNTHETIC_STEPS);
    dataset->examples = request->bags ? SYNTHETIC_STEPS : dataset->rows;
    dataset->largest_example = request->bags ? request->batch : 1;
    if (source_wants(dataset, LABEL_CLASS) || source_wants(dataset, LABEL_MASK))
        dataset->classes =
            request->classes ? size_min(request->classes, INT32_MAX) : SYNTHETIC_CLASSES;
    if (keeps_scale(request->resize) || request->labels.kind == LABEL_MASK)
        dataset->summary.smallest = dataset->summary.largest =
            (struct pair){request->shape.height, request->shape.width};
    dataset->masks.surveyed = true;
    dataset->fingerprint = request->seed;
    return TLY_OK;
}
