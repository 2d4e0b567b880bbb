// Picture files: in class folders, in bag folders, listed for a labeller, or named for prediction.
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

#include "base/file.h"
#include "base/random.h"
#include "data/pictures/picture.h"
#include "data/sources/classes.h"
#include "kernels/processor.h"

static struct listing *listing_of(const struct dataset *dataset) {
    return dataset->state;
}

static bool has_class_folders(const struct dataset *dataset) {
    return dataset->request.purpose != FOR_PREDICTION && !dataset->request.labeller;
}

static const struct listed_folder *folder_of(const struct listing *listing, int64_t picture) {
    return &listing->folders[listing->pictures[picture].folder];
}

static const struct listed_folder *bag_of(const struct dataset *dataset, int64_t picture) {
    const struct listing *listing = listing_of(dataset);
    const struct listed_folder *folder = folder_of(listing, picture);
    return has_class_folders(dataset) ? &listing->folders[folder->bag_folder] : folder;
}

// ---- The index ----

static tly_status unusable_files(const struct dataset *dataset) {
    int64_t count = dataset->summary.unusable;
    return FAIL(TLY_INVALID, "%s: %" PRId64 " file%s cannot be used%s",
                dataset->request.more_path_count ? "of the inputs" : dataset->request.path, count,
                count == 1 ? "" : "s",
                dataset->rows ? "; --skip-bad leaves such files out"
                              : ", which leaves no pictures");
}

// Drops the pictures that failed, and works out the examples from the rest.
static tly_status index_pictures(struct dataset *dataset) {
    struct listing *listing = listing_of(dataset);
    dataset->rows = dataset->examples = 0;
    for (int64_t index = 0; index < listing->picture_count; index++)
        if (!listing->pictures[index].failed)
            listing->pictures[dataset->rows++] = listing->pictures[index];
    listing->picture_count = dataset->rows;
    if (dataset->rows == 0)
        return dataset->summary.unusable
                   ? unusable_files(dataset)
                   : FAIL(TLY_INVALID,
                          "%s: has no pictures, and no IDX or CIFAR-10 files at its top",
                          dataset->request.path);

    int64_t start = 0;
    dataset->largest_example = 1;
    for (int64_t end = 1; end <= dataset->rows; end++) {
        if (dataset->bag_starts && end < dataset->rows &&
            bag_of(dataset, end) == bag_of(dataset, start))
            continue;
        if (dataset->labels)
            dataset->labels[dataset->examples] =
                listing->folders[folder_of(listing, start)->class_folder].label;
        dataset->examples++;
        if (dataset->bag_starts)
            dataset->bag_starts[dataset->examples] = end;
        dataset->largest_example = size_max(dataset->largest_example, end - start);
        start = end;
    }
    return TLY_OK;
}

static tly_status inspect_picture(struct dataset *dataset, int64_t picture) {
    const struct dataset_request *request = &dataset->request;
    struct data_name path = listing_path(listing_of(dataset), picture);
    int depth = folder_of(listing_of(dataset), picture)->depth;
    if (has_class_folders(dataset) && depth < (request->bags ? 2 : 1))
        return FAIL(TLY_INVALID, "%s: is not in a %s", path.text,
                    request->bags ? "bag's folder, as in class/bag/picture" : "class folder");
    struct picture_facts facts;
    TRY(picture_inspect(path.text, &facts));
    if (resize_allowed(facts.height, facts.width, request->shape, request->resize) != TLY_OK)
        return FAIL(TLY_INVALID, "%s: %s", path.text, tly_error());

    dataset->decoder_bytes = size_max(
        dataset->decoder_bytes,
        size_add(facts.decoder_bytes, resize_bytes(facts.height, facts.width, request->shape)));
    struct pair *smallest = &dataset->summary.smallest;
    struct pair *largest = &dataset->summary.largest;
    if (!smallest->height || facts.height * facts.width < smallest->height * smallest->width)
        *smallest = (struct pair){facts.height, facts.width};
    if (facts.height * facts.width > largest->height * largest->width)
        *largest = (struct pair){facts.height, facts.width};
    return TLY_OK;
}

// A file's own fault marks and reports it; any other ends the run.
static tly_status judge(struct dataset *dataset, int64_t picture, tly_status status) {
    listing_of(dataset)->pictures[picture].failed = status != TLY_OK;
    if (status == TLY_INVALID)
        report_unusable(dataset);
    return status == TLY_INVALID ? TLY_OK : status;
}

static tly_status list_pictures(struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    for (int index = 0; index <= request->more_path_count; index++) {
        const char *path = index ? request->more_paths[index - 1] : request->path;
        if (path_is_folder(path))
            TRY(listing_add_folder(listing_of(dataset), path, dataset));
        else if (request->purpose == FOR_PREDICTION || picture_is_likely(path))
            TRY(listing_add_file(listing_of(dataset), path));
        else
            TRY(listing_add_list(listing_of(dataset), path));
    }
    return TLY_OK;
}

// ---- Decoding everything once ----

struct check {
    struct dataset *dataset;
    struct room room;
    atomic_int_fast64_t next;
    atomic_uint_fast64_t fingerprint; // a sum, so that the threads' order does not matter
};

static tly_status check_picture(struct check *check, int64_t picture, int thread) {
    const struct listing *listing = listing_of(check->dataset);
    struct data_name path = listing_path(listing, picture);
    int64_t share = check->dataset->decoder_bytes;
    uint8_t pixel = 0;
    TRY(picture_read(path.text, (struct shape){1, 1, 1}, INPUT_STRETCH,
                     (struct room){check->room.start + thread * share, share}, &pixel));

    int descriptor = -1;
    int64_t size = 0;
    uint32_t checksum = 0;
    TRY(file_open(path.text, &descriptor, &size));
    tly_status status = file_checksum(descriptor, path.text, 0, size, &checksum);
    close(descriptor);
    TRY(status);
    const struct listed_folder *folder = folder_of(listing, picture);
    uint64_t key = random_mix_text(checksum, folder->depth ? listing->text + folder->name : "");
    check->fingerprint += random_mix_text(key, listing->text + listing->pictures[picture].name);
    return TLY_OK;
}

static void check_pictures(void *context, int thread, int threads) {
    (void)threads;
    struct check *check = context;
    struct listing *listing = listing_of(check->dataset);
    for (int64_t picture = 0; (picture = check->next++) < listing->picture_count;)
        listing->pictures[picture].failed = check_picture(check, picture, thread) != TLY_OK;
}

static tly_status decode_all(struct check *check, int threads) {
    struct dataset *dataset = check->dataset;
    struct processor processor = {.set = SET_PORTABLE, .threads = threads};
    if (!processor_start(&processor))
        return OUT_OF_MEMORY();
    processor_run(&processor, check_pictures, check);
    processor_stop(&processor);
    // The failures again, to report them in order without having kept their messages.
    for (int64_t picture = 0; picture < dataset->rows; picture++)
        if (listing_of(dataset)->pictures[picture].failed)
            TRY(judge(dataset, picture, check_picture(check, picture, 0)));
    dataset->fingerprint = check->fingerprint;
    return TLY_OK;
}

static tly_status check_labeller(struct dataset *dataset) {
    int64_t count = dataset->request.labeller->count;
    float *row = calloc((size_t)count, sizeof *row);
    tly_status status = row ? TLY_OK : OUT_OF_MEMORY();
    for (int64_t example = 0; status == TLY_OK && example < dataset->examples; example++) {
        status = dataset_read_label(dataset, example, row);
        dataset->fingerprint =
            random_mix(dataset->fingerprint, crc32_z(0, (Bytef *)row, (size_t)count * sizeof *row));
    }
    free(row);
    return status;
}

static tly_status prepare(struct dataset *dataset, int64_t bytes, int threads) {
    const struct dataset_request *request = &dataset->request;
    int64_t others =
        (bytes - dataset->decoder_bytes) / size_add(dataset->decoder_bytes, READER_THREAD_BYTES);
    threads = (int)size_min(size_min(threads, dataset->rows), 1 + size_max(others, 0));
    struct check check = {.dataset = dataset};
    TRY(room_reserve(size_multiply(threads, dataset->decoder_bytes), &check.room));
    tly_status status = decode_all(&check, threads);
    room_release(&check.room);
    TRY(status);
    TRY(index_pictures(dataset));

    if (dataset->summary.unusable && !request->skip_unusable)
        return unusable_files(dataset);
    if (request->labeller && request->purpose != FOR_PREDICTION)
        return check_labeller(dataset);
    if (request->purpose == FOR_TRAINING && !request->skip_unusable && !request->class_name_count)
        return classes_check_none_empty(dataset);
    return TLY_OK;
}

// ---- The source ----

static struct data_name name_row(const struct dataset *dataset, int64_t row) {
    return listing_path(listing_of(dataset), row);
}

static struct data_name name_bag(const struct dataset *dataset, int64_t bag) {
    const char *prefix =
        listing_of(dataset)->text + bag_of(dataset, dataset->bag_starts[bag])->prefix;
    return prefix[0] ? name_format("%.*s", (int)size_max((int64_t)strlen(prefix) - 1, 1), prefix)
                     : name_format(".");
}

static tly_status read_row(const struct dataset *dataset, int64_t row, struct room room,
                           void *values) {
    return picture_read(name_row(dataset, row).text, dataset->request.shape,
                        dataset->request.resize, room, values);
}

static tly_status read_label(const struct dataset *dataset, int64_t example, void *label) {
    const struct labeller *labeller = dataset->request.labeller;
    return labeller->read(labeller->context, dataset_example_name(dataset, example).text, label);
}

static void release(void *state) {
    listing_free(state);
    free(state);
}

// Sized for every picture, or every folder, being an example.
static tly_status make_tables(struct dataset *dataset) {
    const struct listing *listing = listing_of(dataset);
    dataset->index_bytes += listing_bytes(listing);
    dataset->examples = dataset->request.bags ? listing->folder_count : listing->picture_count;
    if (has_class_folders(dataset) && dataset->examples > 0)
        TRY(source_make_labels(dataset));
    if (!dataset->request.bags)
        return TLY_OK;
    dataset->bag_starts = calloc((size_t)dataset->examples + 1, sizeof *dataset->bag_starts);
    dataset->index_bytes += dataset->examples * (int64_t)sizeof *dataset->bag_starts;
    return dataset->bag_starts ? TLY_OK : OUT_OF_MEMORY();
}

tly_status open_pictures(struct dataset *dataset) {
    static const struct source source = {read_row, read_label, name_row,
                                         name_bag, prepare,    release};
    if (dataset->request.shape.channels > MOST_PICTURE_CHANNELS)
        return FAIL(TLY_INVALID,
                    "%s: pictures have at most %d channels, but the model's input has %" PRId64,
                    dataset->request.path, MOST_PICTURE_CHANNELS, dataset->request.shape.channels);
    dataset->source = &source;
    dataset->slow = true;
    dataset->state = calloc(1, sizeof(struct listing));
    if (!dataset->state)
        return OUT_OF_MEMORY();
    TRY(list_pictures(dataset));
    if (has_class_folders(dataset))
        TRY(classes_number(dataset, listing_of(dataset)));
    for (int64_t picture = 0; picture < listing_of(dataset)->picture_count; picture++)
        TRY(judge(dataset, picture, inspect_picture(dataset, picture)));
    TRY(make_tables(dataset));
    return index_pictures(dataset);
}
