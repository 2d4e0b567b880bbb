// CIFAR's binary files: records of labels and three planes, with no header. Of CIFAR-100's two
// labels, the second and finer one is used.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/file.h"
#include "data/sources/records.h"

enum { SIDE = 32, IMAGE_BYTES = 3 * SIDE * SIDE, MOST_BATCHES = 5, MOST_NAMES = 100 };

static const struct edition {
    const char *name;
    int label_bytes, classes;
    const char *training[MOST_BATCHES], *test, *names;
} editions[] = {
    {"CIFAR-10",
     1,
     10,
     {"data_batch_1.bin", "data_batch_2.bin", "data_batch_3.bin", "data_batch_4.bin",
      "data_batch_5.bin"},
     "test_batch.bin",
     "batches.meta.txt"},
    {"CIFAR-100", 2, MOST_NAMES, {"train.bin"}, "test.bin", "fine_label_names.txt"},
};

struct cifar {
    const struct edition *edition;
    struct {
        struct data_name path;
        struct records records;
        int64_t rows;
    } batches[MOST_BATCHES];
    int batch_count;
    struct short_text names[MOST_NAMES];
    const char *name_list[MOST_NAMES];
    int name_count;
};

static bool has_file(const char *folder, const char *name) {
    return name && path_is_file(name_format("%s/%s", folder, name).text);
}

static int last_training_batch(const char *folder, const struct edition *edition) {
    int number = MOST_BATCHES;
    while (number > 0 && !has_file(folder, edition->training[number - 1]))
        number--;
    return number;
}

static bool holds_records(const char *path, const struct edition *edition) {
    struct stat facts;
    return stat(path, &facts) == 0 && facts.st_size > 0 &&
           facts.st_size % (edition->label_bytes + IMAGE_BYTES) == 0;
}

// CIFAR-100's files have such common names that their sizes must agree too.
static const struct edition *edition_of(const char *path) {
    const struct edition *ten = &editions[0], *hundred = &editions[1];
    if (!path_is_folder(path) && !text_ends_with(path, ".bin"))
        return NULL;
    if (!path_is_folder(path))
        return holds_records(path, hundred) && !holds_records(path, ten) ? hundred : ten;
    if (last_training_batch(path, ten) > 0 || has_file(path, ten->test))
        return ten;
    bool found = has_file(path, hundred->names) ||
                 holds_records(name_format("%s/%s", path, hundred->training[0]).text, hundred) ||
                 holds_records(name_format("%s/%s", path, hundred->test).text, hundred);
    return found ? hundred : NULL;
}

bool is_cifar(const char *path) {
    return edition_of(path) != NULL;
}

static tly_status add_batch(struct dataset *dataset, const char *path) {
    struct cifar *cifar = dataset->state;
    int index = cifar->batch_count;
    cifar->batches[index].path = name_format("%s", path);
    struct records *records = &cifar->batches[index].records;
    *records = (struct records){
        .path = cifar->batches[index].path.text,
        .offset = cifar->edition->label_bytes,
        .stride = cifar->edition->label_bytes + IMAGE_BYTES,
        .shape = {SIDE, SIDE, 3},
        .planar = true,
    };
    int64_t bytes = 0;
    TRY(file_open(path, &records->descriptor, &bytes));
    cifar->batch_count++;
    if (bytes == 0 || bytes % records->stride != 0)
        return FAIL(TLY_INVALID,
                    "%s: is cut short or not CIFAR: %" PRId64
                    " bytes are not whole records of %d (CIFAR-10) or %d (CIFAR-100)",
                    path, bytes, 1 + IMAGE_BYTES, 2 + IMAGE_BYTES);
    cifar->batches[index].rows = bytes / records->stride;
    dataset->examples = dataset->rows += bytes / records->stride;
    if (dataset->rows > MOST_ROWS)
        return FAIL(TLY_INVALID, "%s: has more than %d images", path, MOST_ROWS);
    return records_adapt(records, PART_IMAGE, dataset);
}

static tly_status add_batches(struct dataset *dataset) {
    const char *path = dataset->request.path;
    if (!path_is_folder(path))
        return add_batch(dataset, path);
    const struct edition *edition = ((const struct cifar *)dataset->state)->edition;
    if (dataset->request.purpose != FOR_TRAINING)
        return add_batch(dataset, name_format("%s/%s", path, edition->test).text);
    dataset->has_test_files = has_file(path, edition->test);
    int64_t count = size_max(last_training_batch(path, edition), 1);
    for (int index = 0; index < count; index++)
        TRY(add_batch(dataset, name_format("%s/%s", path, edition->training[index]).text));
    return TLY_OK;
}

static tly_status read_labels(struct dataset *dataset) {
    const struct cifar *cifar = dataset->state;
    int64_t example = 0;
    for (int index = 0; index < cifar->batch_count; index++) {
        const struct records *records = &cifar->batches[index].records;
        for (int64_t record = 0; record < cifar->batches[index].rows; record++) {
            uint8_t label = 0;
            TRY(file_read_at(records->descriptor, records->path,
                             records->offset - 1 + record * records->stride, 1, &label));
            if (label >= cifar->edition->classes && cifar->name_count > 0)
                return FAIL(TLY_INVALID,
                            "%s: record %" PRId64 " has the label %d, and %s's end at %d",
                            records->path, record, label, cifar->edition->name,
                            cifar->edition->classes - 1);
            TRY(source_set_label(dataset, example++, label, records->path, record));
        }
    }
    return TLY_OK;
}

static tly_status add_name(void *context, char *line, int number) {
    (void)number;
    struct cifar *cifar = context;
    line = text_trim(line);
    if (!*line)
        return TLY_OK;
    if (cifar->name_count == cifar->edition->classes)
        return FAIL(TLY_INVALID, "%s has only %d classes", cifar->edition->name, cifar->name_count);
    struct short_text *name = &cifar->names[cifar->name_count];
    snprintf(name->text, sizeof name->text, "%s", line);
    cifar->name_list[cifar->name_count++] = name->text;
    return TLY_OK;
}

// The names are used if they cover the labels and the model has an output for each.
static tly_status read_classes(struct dataset *dataset) {
    struct cifar *cifar = dataset->state;
    struct data_name path = name_format("%s/%s", dataset->request.path, cifar->edition->names);
    if (path_is_file(path.text))
        TRY(text_read_lines(path.text, 64 * KIB, add_name, cifar));
    TRY(read_labels(dataset));
    if (cifar->name_count >= dataset->classes &&
        (!dataset->request.classes || cifar->name_count <= dataset->request.classes)) {
        dataset->classes = cifar->name_count;
        dataset->class_names = cifar->name_list;
    }
    return TLY_OK;
}

static tly_status prepare(struct dataset *dataset, int64_t bytes, int threads) {
    (void)bytes, (void)threads;
    const struct cifar *cifar = dataset->state;
    for (int64_t index = 0, first = 0; index < cifar->batch_count; index++) {
        int64_t count = cifar->batches[index].rows;
        TRY(records_fingerprint(&cifar->batches[index].records, count,
                                dataset->hashes ? dataset->hashes + first : NULL, dataset));
        first += count;
    }
    return TLY_OK;
}

static tly_status fetch(const struct dataset *dataset, enum part part, int64_t picture,
                        struct rectangle rectangle, struct opened *opened, void *values) {
    const struct cifar *cifar = dataset->state;
    int index = 0;
    while (picture >= cifar->batches[index].rows)
        picture -= cifar->batches[index++].rows;
    return records_fetch(&cifar->batches[index].records, dataset, part, picture, rectangle, opened,
                         values);
}

static void release(void *state) {
    struct cifar *cifar = state;
    for (int index = 0; index < cifar->batch_count; index++)
        close(cifar->batches[index].records.descriptor);
    free(cifar);
}

tly_status open_cifar(struct dataset *dataset) {
    static const struct source source = {.fetch = fetch, .prepare = prepare, .release = release};
    dataset->source = &source;
    struct cifar *cifar = dataset->state = calloc(1, sizeof *cifar);
    if (!cifar)
        return OUT_OF_MEMORY();
    const struct edition *edition = edition_of(dataset->request.path);
    cifar->edition = edition ? edition : editions;
    TRY(add_batches(dataset));
    TRY(source_make_labels(dataset));
    return dataset->labels ? read_classes(dataset) : TLY_OK;
}
