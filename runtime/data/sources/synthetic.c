// Random pixels and labels, each a function of the seed and its number, and never stored.
#include <string.h>

#include "base/random.h"
#include "data/sources/source.h"

static uint64_t key_of(const struct dataset *dataset, const char *what, int64_t index) {
    return random_mix(random_mix_text(dataset->request.seed, what), (uint64_t)index);
}

static tly_status read_row(const struct dataset *dataset, int64_t row, struct room room,
                           void *values) {
    (void)room;
    uint64_t key = key_of(dataset, "pixels", row);
    uint64_t words = (uint64_t)dataset->row_bytes / sizeof key;
    uint8_t *next = values;
    for (uint64_t word = 0; word < words; word++, next += sizeof key) {
        uint64_t bits = random_mix(key, word);
        memcpy(next, &bits, sizeof bits);
    }
    uint64_t bits = random_mix(key, words);
    memcpy(next, &bits, (size_t)dataset->row_bytes % sizeof bits);
    return TLY_OK;
}

static tly_status read_label(const struct dataset *dataset, int64_t example, void *label) {
    const struct labeller *labeller = dataset->request.labeller;
    uint64_t key = key_of(dataset, "labels", example);
    if (labeller)
        labeller->invent(labeller->context, key, label);
    else
        *(int32_t *)label = (int32_t)(key % (uint64_t)dataset->classes);
    return TLY_OK;
}

tly_status open_synthetic(struct dataset *dataset) {
    static const struct source source = {.read_row = read_row, .read_label = read_label};
    const struct dataset_request *request = &dataset->request;
    dataset->source = &source;
    dataset->rows = size_multiply(request->batch, SYNTHETIC_STEPS);
    dataset->examples = request->bags ? SYNTHETIC_STEPS : dataset->rows;
    dataset->largest_example = request->bags ? request->batch : 1;
    if (!request->labeller && request->purpose != FOR_PREDICTION)
        dataset->classes =
            request->classes ? size_min(request->classes, INT32_MAX) : SYNTHETIC_CLASSES;
    dataset->fingerprint = request->seed;
    return TLY_OK;
}
