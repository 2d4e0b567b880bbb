#include "data/dataset.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "data/sources/source.h"
#include "ops/node.h"

// NULL for a path that is none of the formats, and so can only be a picture.
static source_opener *recognise(const char *path) {
    if (strcmp(path, "synthetic") == 0)
        return open_synthetic;
    if (is_idx(path))
        return open_idx;
    if (is_cifar(path))
        return open_cifar;
    if (path_is_folder(path))
        return open_pictures;
    return text_ends_with(path, ".safetensors") ? open_tensors : NULL;
}

bool dataset_is_pictures(const char *path) {
    source_opener *opener = recognise(path);
    return !opener || opener == open_pictures;
}

static tly_status open_source(struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    source_opener *opener = recognise(request->path);
    if (opener == open_synthetic)
        return open_synthetic(dataset);
    if (request->purpose == FOR_PREDICTION)
        return opener ? opener(dataset) : open_pictures(dataset);
    if (access(request->path, R_OK) != 0)
        return FAIL(TLY_INVALID, "%s: %s", request->path, strerror(errno));
    if (request->labeller && opener && opener != open_pictures)
        return FAIL(TLY_INVALID, "%s: has classes, but the model needs pictures with label files",
                    request->path);
    if (request->labeller)
        return open_pictures(dataset);
    if (!opener)
        return FAIL(TLY_INVALID,
                    "%s: is not data: give a folder of class folders, IDX or CIFAR-10 files, a "
                    ".safetensors file, or 'synthetic'",
                    request->path);
    return opener(dataset);
}

tly_status dataset_open(const struct dataset_request *request, struct dataset **dataset) {
    *dataset = malloc(sizeof **dataset);
    if (!*dataset)
        return OUT_OF_MEMORY();
    **dataset = (struct dataset){
        .request = *request,
        .type = TLY_U8,
        .row_bytes = shape_size(request->shape),
        .largest_example = 1,
    };
    tly_status status = open_source(*dataset);
    if (status != TLY_OK) {
        dataset_close(*dataset);
        *dataset = NULL;
    }
    return status;
}

tly_status dataset_prepare(struct dataset *dataset, int64_t bytes, int threads) {
    if (dataset->source->prepare)
        TRY(dataset->source->prepare(dataset, bytes, threads));
    uint64_t key = random_mix(dataset->fingerprint, (uint64_t)dataset->rows);
    for (int64_t example = 0; dataset->labels && example < dataset->examples; example++)
        key = random_mix(random_mix(key, (uint64_t)dataset->labels[example]),
                         (uint64_t)dataset_first_row(dataset, example));
    dataset->fingerprint = key;
    return TLY_OK;
}

void dataset_close(struct dataset *dataset) {
    if (!dataset)
        return;
    if (dataset->state)
        dataset->source->release(dataset->state);
    free(dataset->labels);
    free(dataset->bag_starts);
    free(dataset);
}

int64_t dataset_first_row(const struct dataset *dataset, int64_t example) {
    return dataset->bag_starts ? dataset->bag_starts[example]
                               : size_multiply(example, dataset->largest_example);
}

int32_t dataset_label(const struct dataset *dataset, int64_t example) {
    int32_t label = 0;
    if (dataset->labels)
        label = dataset->labels[example];
    else if (dataset->classes)
        dataset->source->read_label(dataset, example, &label);
    return label;
}

void dataset_count_classes(const struct dataset *dataset, int64_t *counts) {
    for (int64_t class = 0; class < dataset->classes; class ++)
        counts[class] = 0;
    for (int64_t example = 0; dataset->classes && example < dataset->examples; example++)
        counts[dataset_label(dataset, example)]++;
}

struct short_text dataset_describe(const struct dataset *dataset) {
    struct short_text result;
    char *end = result.text; // three numbers and these words fit
    end += sprintf(end, "%" PRId64 " image%s", dataset->rows, dataset->rows == 1 ? "" : "s");
    if (dataset->request.bags)
        end += sprintf(end, " in %" PRId64 " bag%s", dataset->examples,
                       dataset->examples == 1 ? "" : "s");
    if (dataset->classes)
        sprintf(end, " in %" PRId64 " class%s", dataset->classes,
                dataset->classes == 1 ? "" : "es");
    return result;
}

struct data_name dataset_row_name(const struct dataset *dataset, int64_t row) {
    if (dataset->source->name_row)
        return dataset->source->name_row(dataset, row);
    return name_format("%s[%" PRId64 "]", dataset->request.path, row);
}

struct data_name dataset_example_name(const struct dataset *dataset, int64_t example) {
    if (dataset->request.bags && dataset->source->name_bag)
        return dataset->source->name_bag(dataset, example);
    return dataset_row_name(dataset, example);
}

tly_status dataset_read_row(const struct dataset *dataset, int64_t row, struct room room,
                            void *values) {
    return dataset->source->read_row(dataset, row, room, values);
}

tly_status dataset_read_label(const struct dataset *dataset, int64_t example, void *label) {
    if (!dataset->labels)
        return dataset->source->read_label(dataset, example, label);
    memcpy(label, &dataset->labels[example], sizeof *dataset->labels);
    return TLY_OK;
}
