#include "data/dataset.h"

#include <errno.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "base/display.h"
#include "base/random.h"
#include "data/sources/table.h"
#include "ops/node.h"

// NULL for a path that is none of the formats, and so can only be a picture.
static source_opener *recognise(const char *path) {
    if (dataset_is_synthetic(path))
        return open_synthetic;
    if (is_idx(path))
        return open_idx;
    if (is_cifar(path))
        return open_cifar;
    if (path_is_folder(path) || dataset_is_table(path))
        return open_pictures;
    return text_ends_with(path, ".safetensors") ? open_tensors : NULL;
}

bool dataset_is_pictures(const char *path) {
    source_opener *opener = recognise(path);
    return !opener || (opener == open_pictures && !dataset_is_table(path));
}

static tly_status open_source(struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    source_opener *opener = recognise(request->path);
    if (opener == open_synthetic)
        return open_synthetic(dataset);
    if (request->bags && (opener == open_idx || opener == open_cifar))
        return FAIL(TLY_INVALID, "%s: is IDX or CIFAR, and has no bags, which the model needs",
                    request->path);
    if (request->purpose == FOR_PREDICTION)
        return opener ? opener(dataset) : open_pictures(dataset);
    if (access(request->path, R_OK) != 0)
        return FAIL(TLY_INVALID, "%s: %s", request->path, strerror(errno));
    if (source_wants(dataset, LABEL_FILES))
        return dataset_is_pictures(request->path) || text_ends_with(request->path, ".txt")
                   ? open_pictures(dataset)
                   : FAIL(TLY_INVALID,
                          "%s: has classes, but the model needs pictures with label files",
                          request->path);
    if (source_wants(dataset, LABEL_MASK) && opener != open_tensors && opener != open_pictures)
        return FAIL(TLY_INVALID,
                    "%s: has no masks, which the model needs: give a folder with images/ and "
                    "masks/, or a .safetensors file. " MASKS_ARE_PICTURES,
                    request->path);
    if (!opener)
        return FAIL(
            TLY_INVALID,
            "%s: is not data: give a folder of class folders, a .csv table, IDX or CIFAR files, a "
            ".safetensors file, or 'synthetic'",
            request->path);
    return opener(dataset);
}

// A source reads pictures whole, or in bags that it knows of. Tiles are cut afterwards.
static void undo_tiles(struct dataset *dataset) {
    if (dataset->request.resize != INPUT_TILES)
        return;
    free(dataset->tiles);
    free(dataset->bag_starts);
    dataset->tiles = NULL, dataset->bag_starts = NULL;
    dataset->request.bags = false;
    dataset->rows = dataset->examples;
    dataset->largest_example = 1;
}

static tly_status size_labels(struct dataset *dataset) {
    const struct wanted_labels *wanted = &dataset->request.labels;
    int64_t count = wanted->kind == LABEL_CLASS  ? 1
                    : wanted->kind == LABEL_MASK ? shape_size(dataset_shape(dataset, PART_MASK))
                    : wanted->count              ? wanted->count
                                                 : dataset->classes;
    dataset->label_bytes =
        dataset->request.purpose == FOR_PREDICTION ? 0 : size_multiply(count, sizeof(float));
    if (source_wants(dataset, LABEL_VALUES) && dataset->labels && count > dataset->classes &&
        dataset->class_names && dataset->request.purpose == FOR_TRAINING)
        return FAIL(TLY_INVALID,
                    "%s: has %" PRId64 " classes, but the loss takes %" PRId64 " targets",
                    dataset->request.path, dataset->classes, count);
    return TLY_OK;
}

static bool has_hashes(const struct dataset *dataset) {
    return dataset->source->prepare && dataset->request.purpose != FOR_PREDICTION;
}

static tly_status open_dataset(struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    // Synthetic pictures have the input's size, so tiles would make bags of one.
    if (recognise(request->path) == open_synthetic && request->resize == INPUT_TILES)
        dataset->request.resize = INPUT_STRETCH;
    undo_tiles(dataset);
    TRY(ranges_read(dataset));
    TRY(open_source(dataset));
    dataset->summary.widest = size_max(dataset->summary.widest, dataset->summary.largest.width);
    dataset->row_bytes =
        size_multiply(shape_size(request->shape), source_view(dataset, PART_IMAGE).depth);
    if (source_wants(dataset, LABEL_MASK))
        TRY(masks_open(dataset));
    TRY(size_labels(dataset));
    if (has_hashes(dataset))
        dataset->index_bytes += dataset->rows * (int64_t)sizeof *dataset->hashes;
    return request->resize == INPUT_TILES ? tiles_cut(dataset, false) : TLY_OK;
}

tly_status dataset_open(const struct dataset_request *request, struct dataset **dataset) {
    *dataset = malloc(sizeof **dataset);
    if (!*dataset)
        return OUT_OF_MEMORY();
    **dataset = (struct dataset){
        .request = *request,
        .type = TLY_U8,
        .largest_example = 1,
    };
    tly_status status = open_dataset(*dataset);
    if (status != TLY_OK) {
        dataset_close(*dataset);
        *dataset = NULL;
    }
    return status;
}

tly_status dataset_prepare(struct dataset *dataset, int64_t bytes, int threads) {
    undo_tiles(dataset);
    free(dataset->hashes);
    dataset->hashes = has_hashes(dataset) ? calloc((size_t)dataset->rows, sizeof(uint64_t)) : NULL;
    if (has_hashes(dataset) && !dataset->hashes)
        return OUT_OF_MEMORY();
    if (dataset->source->prepare)
        TRY(dataset->source->prepare(dataset, bytes, threads));
    TRY(ranges_measure(dataset));
    if (source_wants(dataset, LABEL_MASK))
        TRY(masks_survey(dataset));
    if (dataset->request.resize == INPUT_TILES)
        TRY(tiles_cut(dataset, true));
    uint64_t key = random_mix(dataset->fingerprint, (uint64_t)dataset->rows);
    for (int64_t example = 0; dataset->labels && example < dataset->examples; example++)
        key = random_mix(random_mix(key, (uint64_t)dataset->labels[example]),
                         (uint64_t)dataset_first_row(dataset, example));
    if (dataset->values)
        key = random_mix(key, crc32_z(0, (Bytef *)dataset->values,
                                      (size_t)(dataset->examples * dataset->label_bytes)));
    if (dataset->groups)
        key = random_mix(
            key, crc32_z(0, (Bytef *)dataset->groups, (size_t)dataset->examples * sizeof(int32_t)));
    dataset->fingerprint = key;
    return TLY_OK;
}

void dataset_close(struct dataset *dataset) {
    if (!dataset)
        return;
    if (dataset->state)
        dataset->source->release(dataset->state);
    table_free(dataset->table);
    classes_clear(dataset);
    free(dataset->masks.classes);
    free(dataset->masks.shares);
    free(dataset->labels);
    free(dataset->values);
    free(dataset->groups);
    free(dataset->hashes);
    free(dataset->ranges);
    free(dataset->tiles);
    free(dataset->bag_starts);
    free(dataset);
}

int64_t dataset_first_row(const struct dataset *dataset, int64_t example) {
    return dataset->bag_starts ? dataset->bag_starts[example]
                               : size_multiply(example, dataset->largest_example);
}

struct span dataset_pictures(const struct dataset *dataset, int64_t example) {
    if (dataset->tiles)
        return (struct span){example, example + 1};
    return (struct span){dataset_first_row(dataset, example),
                         dataset_first_row(dataset, example + 1)};
}

// One blank picture that many bags share does not make them the same bag.
bool dataset_example_in(const struct dataset *dataset, int64_t example, struct hash_set *set) {
    struct span pictures = dataset_pictures(dataset, example);
    int64_t found = 0;
    for (int64_t picture = pictures.first; dataset->hashes && picture < pictures.end; picture++)
        found += hash_set_has(set, dataset->hashes[picture]);
    return 2 * found >= span_length(pictures);
}

tly_status dataset_add_example(const struct dataset *dataset, int64_t example,
                               struct hash_set *set) {
    struct span pictures = dataset_pictures(dataset, example);
    return dataset->hashes
               ? hash_set_add(set, dataset->hashes + pictures.first, span_length(pictures))
               : TLY_OK;
}

bool dataset_has_classes(const struct dataset *dataset) {
    return dataset->labels || source_wants(dataset, LABEL_CLASS);
}

int32_t dataset_label(const struct dataset *dataset, int64_t example) {
    int32_t label = 0;
    if (dataset->labels)
        label = dataset->labels[example];
    else if (dataset_has_classes(dataset))
        dataset->source->read_label(dataset, example, &label);
    return label;
}

struct piece dataset_piece(const struct dataset *dataset, int64_t row) {
    return dataset->tiles ? dataset->tiles[row] : (struct piece){.picture = row};
}

struct pair dataset_size(const struct dataset *dataset, int64_t picture) {
    return dataset->source->size ? dataset->source->size(dataset, picture)
                                 : dataset->summary.largest;
}

void dataset_count_classes(const struct dataset *dataset, int64_t *counts) {
    for (int64_t class_index = 0; class_index < dataset->classes; class_index++)
        counts[class_index] = 0;
    for (int64_t example = 0; dataset_has_classes(dataset) && example < dataset->examples;
         example++)
        counts[dataset_label(dataset, example)]++;
    for (int64_t at = 0; dataset->values && at < dataset->examples * dataset->classes; at++)
        counts[at % dataset->classes] += dataset->values[at] >= 0.5F;
}

struct short_text dataset_describe(const struct dataset *dataset) {
    struct short_text result;
    char *end = result.text; // three numbers and these words fit
    end += sprintf(end, "%" PRId64 " %s%s", dataset->rows, dataset->tiles ? "tile" : "image",
                   plural(dataset->rows));
    if (dataset->request.bags)
        end += sprintf(end, " in %" PRId64 " bag%s", dataset->examples, plural(dataset->examples));
    if (dataset->classes && source_wants(dataset, LABEL_VALUES) && !dataset->labels)
        sprintf(end, " with %" PRId64 " target%s", dataset->classes, plural(dataset->classes));
    else if (dataset->classes)
        sprintf(end, " in %" PRId64 " class%s", dataset->classes,
                dataset->classes == 1 ? "" : "es");
    return result;
}

struct data_name dataset_row_name(const struct dataset *dataset, int64_t row) {
    return source_name(dataset, PART_IMAGE, dataset_piece(dataset, row).picture);
}

struct data_name dataset_example_name(const struct dataset *dataset, int64_t example) {
    if (dataset->request.bags && !dataset->tiles && dataset->source->name_bag)
        return dataset->source->name_bag(dataset, example);
    return source_name(dataset, PART_IMAGE, example);
}
