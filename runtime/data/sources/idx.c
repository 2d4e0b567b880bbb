// MNIST's format: a file of images and one of labels, either perhaps gzipped.
#include <arpa/inet.h>
#include <dirent.h>
#include <errno.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "data/sources/records.h"
#include "ops/node.h"

enum { TYPE_U8 = 0x08, LAST_TYPE = 0x0E, MOST_RANK = 4, PIECE_BYTES = 32 * KIB };

#define TRAINING_IMAGES "*train[-_.]images[-_.]idx*"
#define TEST_IMAGES "*@(t10k|test)[-_.]images[-_.]idx*"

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

// ---- Reading them ----

static tly_status stream_failure(gzFile stream) {
    int code = Z_OK;
    gzerror(stream, &code);
    if (code == Z_MEM_ERROR)
        return OUT_OF_MEMORY();
    if (code == Z_ERRNO)
        return FAIL(TLY_FAILED, "%s", strerror(errno));
    return FAIL(TLY_INVALID, "the file is %s", code == Z_DATA_ERROR ? "damaged" : "cut short");
}

static tly_status read_bytes(gzFile stream, void *bytes, int64_t count) {
    return gzread(stream, bytes, (unsigned)count) == count ? TLY_OK : stream_failure(stream);
}

static bool is_magic(const uint8_t magic[4]) {
    return !magic[0] && !magic[1] && magic[2] >= TYPE_U8 && magic[2] <= LAST_TYPE &&
           magic[3] >= 1 && magic[3] <= MOST_RANK;
}

bool is_idx(const char *path) {
    struct data_name found;
    if (path_is_folder(path))
        return find_in_folder(path, TRAINING_IMAGES, &found) ||
               find_in_folder(path, TEST_IMAGES, &found);
    if (fnmatch("*idx[1-4][-_.]ubyte?(.gz)", path, FNM_CASEFOLD | FNM_EXTMATCH) == 0)
        return true;
    uint8_t magic[4];
    gzFile stream = path_is_file(path) ? gzopen(path, "rbe") : NULL;
    bool is_known = stream && read_bytes(stream, magic, sizeof magic) == TLY_OK && is_magic(magic);
    gzclose(stream);
    return is_known;
}

// Shuffling needs to seek, so gzipped records are unpacked into a file that has no name.
static tly_status unpack(gzFile stream, struct records *records) {
    records_close(records);
    records->offset = 0;
    TRY(file_open_scratch(&records->descriptor));
    uint8_t piece[PIECE_BYTES];
    for (int64_t left = size_multiply(records->count, records->stride); left > 0;
         left -= PIECE_BYTES) {
        int64_t length = size_min(left, PIECE_BYTES);
        TRY(read_bytes(stream, piece, length));
        errno = ENOSPC; // what a short write means
        if (write(records->descriptor, piece, (size_t)length) != length)
            return FAIL(TLY_FAILED,
                        "cannot be unpacked into a temporary file: %s; set TMPDIR, or gunzip it",
                        strerror(errno));
    }
    // Reading past the last value is also what makes zlib check its sum.
    if (gzgetc(stream) >= 0)
        return FAIL(TLY_INVALID, "the file is longer than its header says");
    int code = Z_OK;
    gzerror(stream, &code);
    return code == Z_OK ? TLY_OK : stream_failure(stream);
}

static tly_status read_stream(gzFile stream, int64_t file_bytes, bool has_images,
                              struct records *records) {
    uint8_t magic[4];
    TRY(read_bytes(stream, magic, sizeof magic));
    int rank = magic[3];
    if (!is_magic(magic))
        return FAIL(TLY_INVALID, "is not an IDX file");
    if (magic[2] != TYPE_U8)
        return FAIL(TLY_INVALID, "only IDX files of unsigned bytes are supported");
    if (has_images && rank < 3)
        return FAIL(TLY_INVALID, "does not hold images; give the images file, or its folder");
    if (!has_images && rank != 1)
        return FAIL(TLY_INVALID, "has %d dimensions, but labels have one", rank);
    uint32_t sizes[MOST_RANK] = {0, htonl(1), htonl(1), htonl(1)};
    TRY(read_bytes(stream, sizes, rank * (int64_t)sizeof *sizes));
    records->count = ntohl(sizes[0]);
    records->shape = (struct shape){ntohl(sizes[1]), ntohl(sizes[2]), ntohl(sizes[3])};
    records->offset = gztell(stream);
    records->stride = shape_size(records->shape);
    if (!gzdirect(stream))
        return unpack(stream, records);
    int64_t described = size_add(records->offset, size_multiply(records->count, records->stride));
    if (described == file_bytes)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "the file is %s: it has %" PRId64 " bytes and its header describes %" PRId64,
                file_bytes < described ? "cut short" : "longer than its header says", file_bytes,
                described);
}

static tly_status open_file(struct records *records, bool has_images) {
    int64_t bytes = 0;
    TRY(file_open(records->path.text, &records->descriptor, &bytes));
    gzFile stream = gzopen(records->path.text, "rbe");
    tly_status status = stream ? read_stream(stream, bytes, has_images, records) : OUT_OF_MEMORY();
    gzclose(stream);
    return status == TLY_OK ? TLY_OK : FAIL(status, "%s: %s", records->path.text, tly_error());
}

static tly_status add_files(struct dataset *dataset, struct records *images,
                            struct records *labels) {
    TRY(find_images(dataset, &images->path));
    TRY(open_file(images, true));
    TRY(records_add_images(dataset, images));
    if (dataset->request.purpose == FOR_PREDICTION)
        return TLY_OK;
    TRY(find_labels(images->path.text, &labels->path));
    TRY(open_file(labels, false));
    if (labels->count != images->count)
        return FAIL(TLY_INVALID, "%s: has %" PRId64 " labels, but %s has %" PRId64 " images",
                    labels->path.text, labels->count, images->path.text, images->count);
    return records_read_labels(dataset, labels);
}

tly_status open_idx(struct dataset *dataset) {
    struct records images = {.descriptor = -1}, labels = {.descriptor = -1};
    tly_status status = add_files(dataset, &images, &labels);
    records_close(&images);
    records_close(&labels);
    return status;
}
