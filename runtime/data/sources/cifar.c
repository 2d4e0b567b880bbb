// CIFAR-10's binary batches: records of a label and three planes, with no header.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/file.h"
#include "data/sources/records.h"

enum { SIDE = 32, RECORD_BYTES = 1 + 3 * SIDE * SIDE, MOST_BATCHES = 5, CLASSES = 10 };

#define TEST_BATCH "%s/test_batch.bin"
#define TRAINING_BATCH "%s/data_batch_%d.bin"

struct cifar {
    struct {
        struct data_name path;
        struct records records;
        int64_t rows;
    } batches[MOST_BATCHES];
    int batch_count;
    struct short_text names[CLASSES];
    const char *name_list[CLASSES];
    int name_count;
};

static int last_training_batch(const char *folder) {
    int number = MOST_BATCHES;
    while (number > 0 && !path_is_file(name_format(TRAINING_BATCH, folder, number).text))
        number--;
    return number;
}

static bool has_test_batch(const char *folder) {
    return path_is_file(name_format(TEST_BATCH, folder).text);
}

bool is_cifar(const char *path) {
    if (path_is_folder(path))
        return last_training_batch(path) > 0 || has_test_batch(path);
    return text_ends_with(path, ".bin");
}

static tly_status add_batch(struct dataset *dataset, const char *path) {
    struct cifar *cifar = dataset->state;
    int index = cifar->batch_count;
    cifar->batches[index].path = name_format("%s", path);
    struct records *records = &cifar->batches[index].records;
    *records = (struct records){
        .path = cifar->batches[index].path.text,
        .offset = 1,
        .stride = RECORD_BYTES,
        .shape = {SIDE, SIDE, 3},
        .planar = true,
    };
    int64_t bytes = 0;
    TRY(file_open(path, &records->descriptor, &bytes));
    cifar->batch_count++;
    if (bytes == 0 || bytes % RECORD_BYTES != 0)
        return FAIL(TLY_INVALID,
                    "%s: is cut short or not CIFAR-10: %" PRId64
                    " bytes are not whole records of %d",
                    path, bytes, RECORD_BYTES);
    cifar->batches[index].rows = bytes / RECORD_BYTES;
    dataset->examples = dataset->rows += bytes / RECORD_BYTES;
    if (dataset->rows > MOST_ROWS)
        return FAIL(TLY_INVALID, "%s: has more than %d images", path, MOST_ROWS);
    return records_adapt(records, dataset);
}

static tly_status add_batches(struct dataset *dataset) {
    const char *path = dataset->request.path;
    if (!path_is_folder(path))
        return add_batch(dataset, path);
    if (dataset->request.purpose != FOR_TRAINING)
        return add_batch(dataset, name_format(TEST_BATCH, path).text);
    dataset->has_test_files = has_test_batch(path);
    int64_t last = size_max(last_training_batch(path), 1);
    for (int number = 1; number <= last; number++)
        TRY(add_batch(dataset, name_format(TRAINING_BATCH, path, number).text));
    return TLY_OK;
}

static tly_status read_labels(struct dataset *dataset) {
    const struct cifar *cifar = dataset->state;
    int64_t example = 0;
    for (int index = 0; index < cifar->batch_count; index++) {
        const struct records *records = &cifar->batches[index].records;
        for (int64_t record = 0; record < cifar->batches[index].rows; record++) {
            uint8_t label = 0;
            TRY(file_read_at(records->descriptor, records->path, record * RECORD_BYTES, 1, &label));
            if (label >= CLASSES && cifar->name_count > 0)
                return FAIL(TLY_INVALID,
                            "%s: record %" PRId64 " has the label %d, and CIFAR-10's end at %d",
                            records->path, record, label, CLASSES - 1);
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
    if (cifar->name_count == CLASSES)
        return FAIL(TLY_INVALID, "CIFAR-10 has only %d classes", CLASSES);
    struct short_text *name = &cifar->names[cifar->name_count];
    snprintf(name->text, sizeof name->text, "%s", line);
    cifar->name_list[cifar->name_count++] = name->text;
    return TLY_OK;
}

// The names are used if they cover the labels and the model has an output for each.
static tly_status read_classes(struct dataset *dataset) {
    struct cifar *cifar = dataset->state;
    struct data_name path = name_format("%s/batches.meta.txt", dataset->request.path);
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
    for (int index = 0; index < cifar->batch_count; index++)
        TRY(records_fingerprint(&cifar->batches[index].records,
                                cifar->batches[index].rows * RECORD_BYTES - 1, dataset));
    return TLY_OK;
}

static tly_status read_row(const struct dataset *dataset, int64_t row, struct room room,
                           void *values) {
    const struct cifar *cifar = dataset->state;
    int index = 0;
    while (row >= cifar->batches[index].rows)
        row -= cifar->batches[index++].rows;
    return records_read(&cifar->batches[index].records, dataset, row, room, values);
}

static void release(void *state) {
    struct cifar *cifar = state;
    for (int index = 0; index < cifar->batch_count; index++)
        close(cifar->batches[index].records.descriptor);
    free(cifar);
}

tly_status open_cifar(struct dataset *dataset) {
    static const struct source source = {
        .read_row = read_row, .prepare = prepare, .release = release};
    if (dataset->request.bags)
        return FAIL(TLY_INVALID, "%s: CIFAR-10 has no bags, which the model needs",
                    dataset->request.path);
    dataset->source = &source;
    dataset->state = calloc(1, sizeof(struct cifar));
    if (!dataset->state)
        return OUT_OF_MEMORY();
    TRY(add_batches(dataset));
    TRY(source_make_labels(dataset));
    return dataset->labels ? read_classes(dataset) : TLY_OK;
}
