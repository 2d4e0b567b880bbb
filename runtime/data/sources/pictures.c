// Picture files: in class or bag folders, beside masks, in a table or a list, or named one by one.
#include <inttypes.h>
#include <stdatomic.h>
#include <unistd.h>
#include <zlib.h>

#include "base/display.h"
#include "base/file.h"
#include "base/random.h"
#include "data/pictures/picture.h"
#include "data/sources/table.h"
#include "kernels/processor.h"

struct pictures {
    struct listing listings[PART_COUNT];
    int64_t library_bytes;
};

static struct pictures *pictures_of(const struct dataset *dataset) {
    return dataset->state;
}

static struct listing *listing_of(const struct dataset *dataset) {
    return &pictures_of(dataset)->listings[PART_IMAGE];
}

static struct listed_picture *listed(const struct dataset *dataset, int64_t picture) {
    return &listing_of(dataset)->pictures.items[picture];
}

static bool has_class_folders(const struct dataset *dataset) {
    return (source_wants(dataset, LABEL_CLASS) || source_wants(dataset, LABEL_VALUES)) &&
           !dataset->table;
}

static struct data_name name(const struct dataset *dataset, enum part part, int64_t picture) {
    return listing_path(&pictures_of(dataset)->listings[part],
                        part == PART_MASK ? listed(dataset, picture)->mask : picture);
}

static const struct listed_folder *bag_of(const struct dataset *dataset, int64_t picture) {
    const struct listing *listing = listing_of(dataset);
    const struct listed_folder *folder = listing_folder(listing, picture);
    while (dataset->table && folder->depth > 0)
        folder--;
    return has_class_folders(dataset) ? &listing->folders.items[folder->bag_folder] : folder;
}

// ---- The index ----

static tly_status unusable_files(const struct dataset *dataset) {
    int64_t count = dataset->summary.unusable;
    return FAIL(TLY_INVALID, "%s: %" PRId64 " %s%s cannot be used%s",
                dataset->request.more_path_count ? "of the inputs" : dataset->request.path, count,
                dataset->table ? "line" : "file", plural(count),
                dataset->rows ? "; --skip-bad leaves them out" : ", which leaves no pictures");
}

// Drops the pictures that failed, and works out the examples and their labels from the rest.
static tly_status index_pictures(struct dataset *dataset) {
    struct listing *listing = listing_of(dataset);
    dataset->rows = 0;
    for (int64_t index = 0; index < listing_count(listing); index++)
        if (!listed(dataset, index)->failed) {
            if (dataset->hashes)
                dataset->hashes[dataset->rows] = dataset->hashes[index];
            *listed(dataset, dataset->rows++) = *listed(dataset, index);
        }
    listing->pictures.count = (size_t)dataset->rows;
    if (dataset->rows == 0)
        return dataset->summary.unusable
                   ? unusable_files(dataset)
                   : FAIL(TLY_INVALID, "%s: has no pictures, and no IDX or CIFAR files at its top",
                          dataset->request.path);

    dataset->examples = dataset->bag_starts ? 0 : dataset->rows;
    dataset->largest_example = 1;
    for (int64_t start = 0, end = 1; dataset->bag_starts && end <= dataset->rows; end++)
        if (end == dataset->rows || bag_of(dataset, end) != bag_of(dataset, start)) {
            dataset->largest_example = size_max(dataset->largest_example, end - start);
            start = dataset->bag_starts[++dataset->examples] = end;
        }
    if (dataset->table && dataset->request.purpose != FOR_PREDICTION)
        return table_give_labels(dataset->table);
    return has_class_folders(dataset) ? folders_give_labels(dataset, listing) : TLY_OK;
}

static tly_status survey_file(struct dataset *dataset, const char *path, struct view view,
                              struct picture_facts *facts) {
    TRY(picture_survey(path, view, facts));
    int64_t *bytes = view.mask ? &dataset->mask_decoder_bytes : &dataset->decoder_bytes;
    if (facts->decoder_bytes > size_max(dataset->decoder_bytes, dataset->mask_decoder_bytes))
        dataset->summary.hardest = name_format("%s", facts->whole ? path : "");
    *bytes = size_max(*bytes, facts->decoder_bytes);
    pictures_of(dataset)->library_bytes =
        size_max(pictures_of(dataset)->library_bytes, facts->library_bytes);
    return TLY_OK;
}

// A mask is read at its own size to count its values, and at the model's size to train.
static tly_status inspect_mask(struct dataset *dataset, int64_t picture,
                               const struct picture_facts *image) {
    struct data_name path = name(dataset, PART_MASK, picture);
    struct view unscaled = source_unscaled_view(dataset, dataset->request.labels.mask_size.width);
    struct picture_facts facts;
    TRY(survey_file(dataset, path.text, source_view(dataset, PART_MASK), &facts));
    TRY(survey_file(dataset, path.text, unscaled, &facts));
    if (facts.height == image->height && facts.width == image->width)
        return TLY_OK;
    return FAIL(TLY_INVALID,
                "%s: is %" PRId64 "x%" PRId64 " (height x width), but its picture is %" PRId64
                "x%" PRId64,
                path.text, facts.height, facts.width, image->height, image->width);
}

static tly_status inspect_picture(struct dataset *dataset, int64_t picture) {
    const struct dataset_request *request = &dataset->request;
    struct data_name path = listing_path(listing_of(dataset), picture);
    int depth = listing_folder(listing_of(dataset), picture)->depth;
    if (has_class_folders(dataset) && depth < (request->bags ? 2 : 1))
        return FAIL(TLY_INVALID, "%s: is not in a %s", path.text,
                    request->bags ? "bag's folder, as in class/bag/picture" : "class folder");
    struct picture_facts facts;
    TRY(survey_file(dataset, path.text, source_view(dataset, PART_IMAGE), &facts));
    if (source_wants(dataset, LABEL_MASK))
        TRY(inspect_mask(dataset, picture, &facts));
    dataset->deep |= facts.depth != DEPTH_8;
    listed(dataset, picture)->height = (int32_t)facts.height;
    listed(dataset, picture)->width = (int32_t)facts.width;
    dataset->summary.widest = size_max(dataset->summary.widest, facts.width);
    struct pair *smallest = &dataset->summary.smallest;
    struct pair *largest = &dataset->summary.largest;
    if (!smallest->height || facts.height * facts.width < smallest->height * smallest->width)
        *smallest = (struct pair){facts.height, facts.width};
    if (facts.height * facts.width > largest->height * largest->width)
        *largest = (struct pair){facts.height, facts.width};
    return TLY_OK;
}

// A bad file is marked and reported. Any other failure, such as no memory, ends the run.
static tly_status record_outcome(struct dataset *dataset, int64_t picture, tly_status status) {
    listed(dataset, picture)->failed = status != TLY_OK;
    if (status == TLY_INVALID)
        report_unusable(dataset);
    return status == TLY_INVALID ? TLY_OK : status;
}

static tly_status list_pictures(struct dataset *dataset) {
    const struct dataset_request *request = &dataset->request;
    bool is_table = dataset_is_table(request->path) && !source_wants(dataset, LABEL_FILES);
    tly_status status = is_table ? table_list(dataset, listing_of(dataset)) : TLY_OK;
    if (status == TLY_INVALID && source_wants(dataset, LABEL_MASK))
        return FAIL(status, "%s. " MASKS_ARE_PICTURES, tly_error());
    TRY(status);
    if (source_wants(dataset, LABEL_MASK))
        return pairs_list(dataset, pictures_of(dataset)->listings);
    for (int index = 0; !is_table && index <= request->more_path_count; index++) {
        const char *path = index ? request->more_paths[index - 1] : request->path;
        struct data_name folders[PART_COUNT];
        if (request->labels.kind == LABEL_MASK && pairs_find(path, folders))
            path = folders[PART_IMAGE].text;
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

struct decoding_pass {
    struct dataset *dataset;
    struct work_buffer buffer;
    atomic_int_fast64_t next;
    atomic_uint_fast64_t fingerprint; // a sum, so that the threads' order does not matter
};

static tly_status check_file(const struct decoding_pass *check, const char *path, struct view view,
                             int thread, uint64_t *checksum) {
    int64_t share = cursor_bytes(check->dataset), size = 0;
    TRY(picture_decode(path, view,
                       (struct work_buffer){check->buffer.start + thread * share, share}, NULL));
    int descriptor = -1;
    TRY(file_open(path, &descriptor, &size));
    tly_status status = file_checksum(descriptor, path, 0, size, checksum);
    close(descriptor);
    return status;
}

static tly_status check_picture(struct decoding_pass *check, int64_t picture, int thread) {
    const struct dataset *dataset = check->dataset;
    const struct listing *listing = listing_of(dataset);
    uint64_t checksum = 0;
    for (enum part part = 0; part <= (dataset->masks.classes ? PART_MASK : PART_IMAGE); part++) {
        TRY(check_file(check, name(dataset, part, picture).text, source_view(dataset, part), thread,
                       &checksum));
        if (part == PART_IMAGE && dataset->hashes)
            dataset->hashes[picture] = checksum;
    }
    const struct listed_folder *folder = listing_folder(listing, picture);
    uint64_t key = random_mix_text((uint32_t)checksum,
                                   folder->depth ? listing->text.items + folder->name : "");
    check->fingerprint += random_mix_text(key, basename(name(dataset, PART_IMAGE, picture).text));
    return TLY_OK;
}

static void check_pictures(void *context, int thread, int threads) {
    (void)threads;
    struct decoding_pass *check = context;
    for (int64_t picture = 0; (picture = check->next++) < check->dataset->rows;)
        listed(check->dataset, picture)->failed = check_picture(check, picture, thread) != TLY_OK;
}

static tly_status decode_all(struct decoding_pass *check, int threads) {
    struct dataset *dataset = check->dataset;
    struct processor processor = {.set = SET_PORTABLE, .threads = threads};
    if (!processor_start(&processor))
        return OUT_OF_MEMORY();
    processor_run(&processor, check_pictures, check);
    processor_stop(&processor);
    // Decoding the bad files again reports them in order, with no need to keep their messages.
    for (int64_t picture = 0; picture < dataset->rows; picture++)
        if (listed(dataset, picture)->failed)
            TRY(record_outcome(dataset, picture, check_picture(check, picture, 0)));
    dataset->fingerprint = check->fingerprint;
    return TLY_OK;
}

static tly_status check_labeller(struct dataset *dataset) {
    int64_t count = dataset->request.labels.count;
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
        (bytes - cursor_bytes(dataset)) / size_add(cursor_bytes(dataset), READER_THREAD_BYTES);
    threads = (int)size_min(size_min(threads, dataset->rows), 1 + size_max(others, 0));
    struct decoding_pass check = {.dataset = dataset};
    TRY(work_buffer_reserve(size_multiply(threads, cursor_bytes(dataset)), &check.buffer));
    tly_status status = decode_all(&check, threads);
    work_buffer_release(&check.buffer);
    TRY(status);
    TRY(index_pictures(dataset));

    if (dataset->summary.unusable && !request->skip_unusable)
        return unusable_files(dataset);
    if (source_wants(dataset, LABEL_FILES))
        return check_labeller(dataset);
    if (has_class_folders(dataset) && request->purpose == FOR_TRAINING && !request->skip_unusable &&
        !request->class_name_count)
        return folders_check_none_empty(dataset, listing_of(dataset));
    return TLY_OK;
}

// ---- The source ----

static struct pair size(const struct dataset *dataset, int64_t picture) {
    return (struct pair){listed(dataset, picture)->height, listed(dataset, picture)->width};
}

static struct data_name name_bag(const struct dataset *dataset, int64_t bag) {
    const char *prefix =
        listing_of(dataset)->text.items + bag_of(dataset, dataset->bag_starts[bag])->prefix;
    return prefix[0] ? name_format("%.*s", (int)size_max((int64_t)strlen(prefix) - 1, 1), prefix)
                     : name_format(".");
}

static const char *related_folder(const struct dataset *dataset, int64_t example) {
    if (dataset->bag_starts && !dataset->tiles)
        return "";
    const struct listing *listing = listing_of(dataset);
    const struct listed_folder *folder = listing_folder(listing, example);
    if (has_class_folders(dataset))
        return folder->depth < 2 ? "" : listing_folder_name(listing, folder->bag_folder);
    if (source_wants(dataset, LABEL_MASK) && !dataset->table)
        return folder->depth < 1 ? "" : listing_folder_name(listing, folder->class_folder);
    return listing->text.items + folder->prefix;
}

static tly_status fetch(const struct dataset *dataset, struct view view, int64_t picture,
                        struct rectangle rectangle, struct opened *opened, void *values) {
    tly_status status = TLY_OK;
    if (!opened->reader || opened->picture != picture) {
        picture_close(opened->reader);
        opened->picture = picture;
        status = picture_open(name(dataset, view.mask ? PART_MASK : PART_IMAGE, picture).text, view,
                              opened->buffer, &opened->reader);
    }
    if (status == TLY_OK)
        status = picture_fetch(opened->reader, rectangle, values);
    // The reader stays open for further lines, unless it gave the whole picture or failed.
    if (status != TLY_OK || (!view.mask && rectangle.height == view.shape.height)) {
        picture_close(opened->reader);
        opened->reader = NULL;
    }
    return status;
}

static tly_status read_label(const struct dataset *dataset, int64_t example, void *label) {
    const struct labeller *labeller = dataset->request.labels.labeller;
    return labeller->read(labeller->context, dataset_example_name(dataset, example).text, label);
}

static void release(void *state) {
    struct pictures *pictures = state;
    for (int part = 0; part < PART_COUNT; part++)
        listing_free(&pictures->listings[part]);
    free(state);
}

tly_status open_pictures(struct dataset *dataset) {
    static const struct source source = {fetch,    size,    read_label, name,
                                         name_bag, prepare, release,    related_folder};
    dataset->source = &source;
    dataset->slow = true;
    dataset->state = calloc(1, sizeof(struct pictures));
    if (!dataset->state)
        return OUT_OF_MEMORY();
    struct listing *listing = listing_of(dataset);
    TRY(list_pictures(dataset));
    if (has_class_folders(dataset))
        TRY(folders_find_classes(dataset, listing));
    for (int64_t picture = 0; picture < listing_count(listing); picture++)
        if (!listed(dataset, picture)->failed)
            TRY(record_outcome(dataset, picture, inspect_picture(dataset, picture)));
    dataset->type = dataset->deep ? TLY_F32 : TLY_U8;
    dataset->index_bytes += listing_bytes(listing) +
                            listing_bytes(&pictures_of(dataset)->listings[PART_MASK]) +
                            pictures_of(dataset)->library_bytes;
    if (dataset->request.bags) {
        dataset->examples = (int64_t)listing->folders.count + 1; // at most, with the end
        TRY(source_allocate(dataset, sizeof *dataset->bag_starts, &dataset->bag_starts));
    }
    return index_pictures(dataset);
}
