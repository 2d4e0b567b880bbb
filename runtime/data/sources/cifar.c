// CIFAR's binary files: records of labels and three planes, with no header. Of CIFAR-100's two
// labels, the second and finer one is used.
#include <inttypes.h>
#include <sys/stat.h>

#include "base/file.h"
#include "data/sources/records.h"

enum { SIDE = 32, IMAGE_BYTES = 3 * SIDE * SIDE };

static const struct edition {
    int label_bytes, training_files;
    const char *test, *names;
} editions[] = {
    {1, MOST_IMAGE_FILES, "test_batch.bin", "batches.meta.txt"},
    {2, 1, "test.bin", "fine_label_names.txt"},
};

static struct data_name training_file(const char *folder, const struct edition *edition,
                                      int number) {
    return path_join(folder, edition->training_files > 1
                                 ? name_format("data_batch_%d.bin", number).text
                                 : "train.bin");
}

static int last_training_file(const char *folder, const struct edition *edition) {
    int number = edition->training_files;
    while (number > 0 && !path_is_file(training_file(folder, edition, number).text))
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
    if (last_training_file(path, ten) > 0 || path_is_file(path_join(path, ten->test).text))
        return ten;
    bool found = path_is_file(path_join(path, hundred->names).text) ||
                 holds_records(training_file(path, hundred, 1).text, hundred) ||
                 holds_records(path_join(path, hundred->test).text, hundred);
    return found ? hundred : NULL;
}

bool is_cifar(const char *path) {
    return edition_of(path) != NULL;
}

static tly_status add_file(struct dataset *dataset, const struct edition *edition,
                           struct records *images) {
    int64_t bytes = 0;
    TRY(file_open(images->path.text, &images->descriptor, &bytes));
    images->offset = edition->label_bytes;
    images->stride = edition->label_bytes + IMAGE_BYTES;
    images->count = bytes / images->stride;
    images->shape = (struct shape){SIDE, SIDE, 3};
    images->planar = true;
    if (bytes == 0 || bytes % images->stride != 0)
        return FAIL(TLY_INVALID,
                    "%s: is cut short or not CIFAR: %" PRId64
                    " bytes are not whole records of %d (CIFAR-10) or %d (CIFAR-100)",
                    images->path.text, bytes, 1 + IMAGE_BYTES, 2 + IMAGE_BYTES);
    TRY(records_add_images(dataset, images));
    if (dataset->request.purpose == FOR_PREDICTION)
        return TLY_OK;
    images->offset--; // each label lies just before its image
    return records_read_labels(dataset, images);
}

static tly_status add_name(void *dataset, char *line, int number) {
    (void)number;
    line = text_trim(line);
    return *line ? classes_add(dataset, line) : TLY_OK;
}

tly_status open_cifar(struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    const char *path = request->path;
    const struct edition *edition = edition_of(path) ? edition_of(path) : editions;
    struct data_name names = path_join(path, edition->names), test = path_join(path, edition->test);
    if (request->purpose != FOR_PREDICTION && path_is_file(names.text))
        TRY(text_read_lines(names.text, 64 * KIB, add_name, dataset));
    if (request->classes && dataset->classes > request->classes) // it was made for some of them
        classes_clear(dataset);

    bool is_folder = path_is_folder(path), trains = is_folder && request->purpose == FOR_TRAINING;
    dataset->has_test_files = trains && path_is_file(test.text);
    int64_t count = trains ? size_max(last_training_file(path, edition), 1) : 1;
    tly_status status = TLY_OK;
    for (int number = 1; status == TLY_OK && number <= count; number++) {
        struct records images = {trains      ? training_file(path, edition, number)
                                 : is_folder ? test
                                             : name_format("%s", path),
                                 .descriptor = -1};
        status = add_file(dataset, edition, &images);
        records_close(&images);
    }
    return status;
}
