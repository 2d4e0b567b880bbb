// MNIST's format: a file of images and one of labels, either perhaps gzipped.
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "data/sources/records.h"
#include "ops/node.h"

enum { TYPE_U8 = 0x08, LAST_TYPE = 0x0E, MOST_RANK = 4, PIECE_BYTES = 32 * KIB };

#define TRAINING_IMAGES "*train[-_.]images[-_.]idx*"
#define TEST_IMAGES "*@(t10k|test)[-_.]images[-_.]idx*"

struct idx_file {
    struct data_name path;
    gzFile stream;
    int64_t file_bytes;
    int rank;
    int64_t sizes[MOST_RANK];
};

struct idx {
    struct idx_file images;
    struct records records;
};

// ---- Finding the files ----

static size_t length_without_gz(const char *path) {
    return strlen(path) - (text_ends_with(path, ".gz") ? 3 : 0);
}

// Returns how many match, a file and its gzipped copy counting as one.
static int find_in_folder(const char *folder, const char *pattern, struct data_name *found) {
    DIR *stream = opendir(folder);
    int count = 0;
    for (const struct dirent *entry = NULL; stream && (entry = readdir(stream));) {
        if (fnmatch(pattern, entry->d_name, FNM_CASEFOLD | FNM_PERIOD | FNM_EXTMATCH) != 0)
            continue;
        struct data_name path = name_format("%s/%s", folder, entry->d_name);
        struct data_name plain = name_format("%.*s", (int)length_without_gz(path.text), path.text);
        if (path_is_file(path.text) &&
            !(text_ends_with(path.text, ".gz") && path_is_file(plain.text))) {
            *found = path;
            count++;
        }
    }
    if (stream)
        closedir(stream);
    return count;
}

static tly_status find_images(struct dataset *dataset, struct data_name *images) {
    const char *path = dataset->request.path;
    *images = name_format("%s", path);
    if (!path_is_folder(path))
        return TLY_OK;
    bool training = dataset->request.purpose == FOR_TRAINING;
    dataset->has_test_files = training && find_in_folder(path, TEST_IMAGES, images) > 0;
    int count = find_in_folder(path, training ? TRAINING_IMAGES : TEST_IMAGES, images);
    if (count == 1)
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s: has %s like %s-images-idx3-ubyte", path,
                count ? "several data sets; name one file" : "no file",
                training ? "train" : "t10k");
}

static tly_status find_labels(const char *images, struct data_name *labels) {
    struct data_name plain = name_format("%.*s", (int)length_without_gz(images), images);
    char *name = basename(plain.text);
    char *word = strstr(name, "images");
    if (!word)
        return FAIL(TLY_INVALID,
                    "%s: its labels file cannot be found, as this name has no 'images' to change "
                    "to 'labels'",
                    images);
    memcpy(word, "labels", strlen("labels")); // NOLINT(bugprone-not-null-terminated-result)
    char *rank = strstr(name, "idx");
    if (rank && (rank[3] == '3' || rank[3] == '4'))
        rank[3] = '1';
    *labels = name_format("%s.gz", plain.text);
    if (path_is_file(plain.text) || !path_is_file(labels->text))
        *labels = plain;
    return TLY_OK;
}

// ---- Reading them in order ----

static tly_status stream_failure(struct idx_file *file) {
    int code = Z_OK;
    gzerror(file->stream, &code);
    if (code == Z_MEM_ERROR)
        return OUT_OF_MEMORY();
    if (code == Z_ERRNO)
        return FAIL(TLY_FAILED, "%s: %s", file->path.text, strerror(errno));
    return FAIL(TLY_INVALID, "%s: the file is %s", file->path.text,
                code == Z_DATA_ERROR ? "damaged" : "cut short");
}

static tly_status stream_read(struct idx_file *file, void *bytes, int64_t count) {
    return gzread(file->stream, bytes, (unsigned)count) == count ? TLY_OK : stream_failure(file);
}

// Reading past the last value is also what makes zlib check its sum.
static tly_status stream_finish(struct idx_file *file) {
    if (gzgetc(file->stream) >= 0)
        return FAIL(TLY_INVALID, "%s: the file is longer than its header says", file->path.text);
    int code = Z_OK;
    gzerror(file->stream, &code);
    return code == Z_OK ? TLY_OK : stream_failure(file);
}

static void stream_close(struct idx_file *file) {
    if (file->stream)
        gzclose(file->stream);
    file->stream = NULL;
}

static tly_status stream_open(struct idx_file *file) {
    int descriptor = -1;
    TRY(file_open(file->path.text, &descriptor, &file->file_bytes));
    file->stream = gzdopen(descriptor, "rb");
    if (!file->stream) {
        close(descriptor);
        return OUT_OF_MEMORY();
    }
    uint8_t magic[4];
    TRY(stream_read(file, magic, sizeof magic));
    if (magic[0] || magic[1] || magic[2] < TYPE_U8 || magic[2] > LAST_TYPE || magic[3] < 1 ||
        magic[3] > MOST_RANK)
        return FAIL(TLY_INVALID, "%s: is not an IDX file", file->path.text);
    file->rank = magic[3];
    if (magic[2] != TYPE_U8)
        return FAIL(TLY_INVALID, "%s: only IDX files of unsigned bytes are supported",
                    file->path.text);
    for (int axis = 0; axis < file->rank; axis++) {
        uint32_t size = 0;
        TRY(stream_read(file, &size, sizeof size));
        file->sizes[axis] = ntohl(size);
    }
    return TLY_OK;
}

bool is_idx(const char *path) {
    struct idx_file file = {0};
    if (path_is_folder(path))
        return find_in_folder(path, TRAINING_IMAGES, &file.path) ||
               find_in_folder(path, TEST_IMAGES, &file.path);
    if (fnmatch("*idx[1-4][-_.]ubyte?(.gz)", path, FNM_CASEFOLD | FNM_EXTMATCH) == 0)
        return true;
    file.path = name_format("%s", path);
    stream_open(&file); // sets the rank once the first bytes are right
    stream_close(&file);
    return file.rank > 0;
}

static tly_status read_labels(struct dataset *dataset, const struct idx_file *images,
                              struct idx_file *labels) {
    TRY(find_labels(images->path.text, &labels->path));
    TRY(stream_open(labels));
    if (labels->rank != 1)
        return FAIL(TLY_INVALID, "%s: has %d dimensions, but labels have one", labels->path.text,
                    labels->rank);
    if (labels->sizes[0] != dataset->rows)
        return FAIL(TLY_INVALID, "%s: has %" PRId64 " labels, but %s has %" PRId64 " images",
                    labels->path.text, labels->sizes[0], images->path.text, dataset->rows);
    TRY(source_make_labels(dataset));
    for (int64_t record = 0; record < dataset->rows; record++) {
        int label = gzgetc(labels->stream);
        if (label < 0)
            return stream_failure(labels);
        TRY(source_set_label(dataset, record, label, labels->path.text, record));
    }
    return stream_finish(labels);
}

// ---- The source ----

// Shuffling needs to seek, so gzipped images are unpacked into a file that has no name.
static tly_status unpack(struct idx *idx, int64_t bytes) {
    idx->records.offset = 0;
    if (file_open_scratch(&idx->records.descriptor) != TLY_OK)
        return FAIL(TLY_FAILED, "%s: cannot be unpacked: %s", idx->images.path.text, tly_error());
    bool written = true;
    uint8_t piece[PIECE_BYTES];
    for (int64_t left = bytes; written && left > 0; left -= PIECE_BYTES) {
        int64_t length = size_min(left, PIECE_BYTES);
        TRY(stream_read(&idx->images, piece, length));
        errno = ENOSPC; // what a short write means
        written = write(idx->records.descriptor, piece, (size_t)length) == length;
    }
    if (!written)
        return FAIL(TLY_FAILED,
                    "%s: cannot be unpacked into a temporary file: %s; set TMPDIR, or gunzip it",
                    idx->images.path.text, strerror(errno));
    return stream_finish(&idx->images);
}

static tly_status prepare(struct dataset *dataset, int64_t buffer_bytes, int threads) {
    (void)buffer_bytes, (void)threads;
    struct idx *idx = dataset->state;
    int64_t bytes = size_multiply(dataset->rows, idx->records.stride);
    if (gzdirect(idx->images.stream))
        TRY(file_open(idx->records.path, &idx->records.descriptor, &idx->images.file_bytes));
    else
        TRY(unpack(idx, bytes));
    stream_close(&idx->images);
    return records_fingerprint(&idx->records, dataset->rows, dataset->hashes, dataset);
}

static tly_status fetch(const struct dataset *dataset, enum part part, int64_t picture,
                        struct rectangle rectangle, struct opened *opened, void *values) {
    const struct idx *idx = dataset->state;
    return records_fetch(&idx->records, dataset, part, picture, rectangle, opened, values);
}

static void release(void *state) {
    struct idx *idx = state;
    stream_close(&idx->images);
    if (idx->records.descriptor >= 0)
        close(idx->records.descriptor);
    free(idx);
}

static tly_status describe_images(struct dataset *dataset, struct idx *idx) {
    const struct idx_file *images = &idx->images;
    const char *path = images->path.text;
    if (images->rank < 3)
        return FAIL(TLY_INVALID, "%s: does not hold images; give the images file, or its folder",
                    path);
    struct records *records = &idx->records;
    records->shape = (struct shape){images->sizes[1], images->sizes[2],
                                    images->rank == MOST_RANK ? images->sizes[3] : 1};
    records->offset = 4 + 4 * images->rank;
    records->stride = shape_size(records->shape);
    dataset->rows = dataset->examples = images->sizes[0];
    if (dataset->rows == 0 || records->stride == 0 || dataset->rows > MOST_ROWS)
        return FAIL(TLY_INVALID, "%s: must have 1 to %d images, each with pixels", path, MOST_ROWS);
    int64_t described = size_add(records->offset, size_multiply(dataset->rows, records->stride));
    if (gzdirect(images->stream) && described != images->file_bytes)
        return FAIL(TLY_INVALID,
                    "%s: the file is %s: it has %" PRId64
                    " bytes and its header describes %" PRId64,
                    path, images->file_bytes < described ? "cut short" : "too long",
                    images->file_bytes, described);
    return records_adapt(records, PART_IMAGE, dataset);
}

tly_status open_idx(struct dataset *dataset) {
    static const struct source source = {.fetch = fetch, .prepare = prepare, .release = release};
    struct idx *idx = calloc(1, sizeof *idx);
    if (!idx)
        return OUT_OF_MEMORY();
    idx->records = (struct records){.descriptor = -1, .path = idx->images.path.text};
    dataset->source = &source;
    dataset->state = idx;
    TRY(find_images(dataset, &idx->images.path));
    TRY(stream_open(&idx->images));
    TRY(describe_images(dataset, idx));
    if (dataset->request.purpose == FOR_PREDICTION)
        return TLY_OK;
    struct idx_file labels = {0};
    tly_status status = read_labels(dataset, &idx->images, &labels);
    stream_close(&labels);
    return status;
}
