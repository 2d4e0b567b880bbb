// Pictures and their masks in two folders, paired by name.
#include <ctype.h>
#include <dirent.h>

#include "data/sources/listing.h"

enum { NAMES_TRIED = 16 };

bool pairs_find(const char *path, struct data_name folders[PART_COUNT]) {
    static const char *const names[] = {"images", "masks", NULL};
    folders[PART_IMAGE].text[0] = folders[PART_MASK].text[0] = '\0';
    DIR *stream = opendir(path);
    for (const struct dirent *entry = NULL; stream && (entry = readdir(stream));) {
        int part = text_find_word(entry->d_name, names);
        if (part >= 0)
            folders[part] = path_join(path, entry->d_name);
    }
    if (stream)
        closedir(stream);
    return path_is_folder(folders[PART_IMAGE].text) && path_is_folder(folders[PART_MASK].text);
}

static tly_status choose_folders(const struct dataset_request *request,
                                 struct data_name folders[PART_COUNT]) {
    static const char *const options[] = {"--pictures", "--mask-folder"};
    const char *given[] = {request->columns.folder, request->columns.mask_folder};
    pairs_find(request->path, folders);
    for (int part = 0; part < PART_COUNT; part++) {
        if (!given[part])
            continue;
        struct data_name inside = path_join(request->path, given[part]);
        // A folder that does not start from the data's own would give --eval the training pictures.
        if (*given[part] != '/' && path_is_folder(inside.text))
            folders[part] = inside;
        else if (!request->training_set && path_is_folder(given[part]))
            folders[part] = name_format("%s", given[part]);
        else if (!request->training_set)
            return FAIL(TLY_INVALID, "%s %s: there is no such folder, here or in %s", options[part],
                        given[part], request->path);
    }
    if (!*folders[PART_IMAGE].text && given[PART_MASK])
        folders[PART_IMAGE] = name_format("%s", request->path);
    if (!path_is_folder(folders[PART_IMAGE].text) || !path_is_folder(folders[PART_MASK].text))
        return FAIL(TLY_INVALID,
                    "%s: the model needs masks. Give a folder with images/ and masks/, or name the "
                    "two with --pictures and --mask-folder. " MASKS_ARE_PICTURES,
                    request->path);
    return TLY_OK;
}

// A table's pictures lie in an images/ that has masks/ beside it, or else in the first one's
// folder.
static tly_status choose_folders_of_table(const struct dataset *dataset,
                                          const struct listing *images,
                                          struct data_name folders[PART_COUNT]) {
    const struct dataset_request *request = &dataset->request;
    // The training pictures' masks would be wrong for others of the same names.
    const char *given =
        request->training_set && !request->columns.folder ? NULL : request->columns.mask_folder;
    struct data_name first = path_folder(listing_path(images, 0).text), above = first;
    bool is_found = false;
    for (char *slash; !is_found && (slash = strrchr(above.text, '/'));) {
        slash[1] = '\0';
        is_found = pairs_find(name_format("%s..", above.text).text, folders) &&
                   same_folder(folders[PART_IMAGE].text, above.text);
        *slash = is_found ? '/' : '\0';
    }
    folders[PART_IMAGE] = is_found ? above : first;
    if (given && path_is_folder(given))
        folders[PART_MASK] = name_format("%s", given);
    else if (given)
        folders[PART_MASK] = name_format("%s%s", path_folder(request->path).text, given);
    else if (!is_found)
        return FAIL(TLY_INVALID,
                    "%s: has no masks, which the model needs; --mask-folder says where they "
                    "lie. " MASKS_ARE_PICTURES,
                    request->path);
    if (!path_is_folder(folders[PART_MASK].text))
        return FAIL(TLY_INVALID, "--mask-folder %s: there is no such folder", given);
    return TLY_OK;
}

// ---- Names ----

struct pairing {
    struct dataset *dataset;
    struct listing *listings; // of each part
    struct data_name folders[PART_COUNT];
    struct name_index stems; // of the masks
};

// What follows the shared part of a picture's name and its mask's, such as "" and "_mask", or comes
// before it, as "image_" and "mask_" do.
struct affixes {
    struct short_text before[PART_COUNT], after[PART_COUNT];
};

static int64_t count_of(const struct pairing *pairing, enum part part) {
    return listing_count(&pairing->listings[part]);
}

// The path below the part's folder, less its extension. A table may name a picture elsewhere.
static struct data_name stem_of(const struct pairing *pairing, enum part part, int64_t picture) {
    struct data_name path = listing_path(&pairing->listings[part], picture);
    size_t top = strlen(pairing->folders[part].text);
    bool is_below = strncmp(path.text, pairing->folders[part].text, top) == 0;
    return path_stem(is_below ? path.text + top : path.text);
}

// Returns how many masks go by the picture's name, and finds one of them.
static int64_t find_mask(struct pairing *pairing, const struct affixes *affixes, int64_t picture,
                         uint32_t *found) {
    struct data_name stem = stem_of(pairing, PART_IMAGE, picture);
    const char *before = affixes->before[PART_IMAGE].text, *after = affixes->after[PART_IMAGE].text;
    const char *rest = stem.text + strlen(before);
    if (strncmp(stem.text, before, strlen(before)) != 0 || !text_ends_with(rest, after))
        return 0;
    stem = name_format("%s%.*s%s", affixes->before[PART_MASK].text,
                       (int)(strlen(rest) - strlen(after)), rest, affixes->after[PART_MASK].text);
    return name_index_find(&pairing->stems, stem.text, stem.text, found);
}

static int64_t count_pairs(struct pairing *pairing, const struct affixes *affixes) {
    int64_t count = 0;
    uint32_t mask;
    for (int64_t picture = 0; picture < count_of(pairing, PART_IMAGE); picture++)
        count += find_mask(pairing, affixes, picture, &mask) > 0;
    return count;
}

// Takes the endings from the file of the other part whose name begins most like this one's. Names
// that part at a digit, as img1 and img12_mask do, are of different pictures.
static struct affixes guess_endings(const struct pairing *pairing, enum part part, int64_t file) {
    enum part other_part = part == PART_MASK ? PART_IMAGE : PART_MASK;
    struct data_name name = stem_of(pairing, part, file);
    struct affixes affixes = {0};
    size_t longest = 0;
    for (int64_t picture = 0; picture < count_of(pairing, other_part); picture++) {
        struct data_name other = stem_of(pairing, other_part, picture);
        size_t shared = 0;
        while (name.text[shared] && name.text[shared] == other.text[shared])
            shared++;
        if (shared <= longest || isdigit((unsigned char)name.text[shared]) ||
            isdigit((unsigned char)other.text[shared]) || strchr(name.text + shared, '/'))
            continue;
        longest = shared;
        snprintf(affixes.after[part].text, sizeof affixes.after->text, "%.100s",
                 name.text + shared);
        snprintf(affixes.after[other_part].text, sizeof affixes.after->text, "%.100s",
                 other.text + shared);
    }
    return affixes;
}

// What comes before the number, in the first name of each part.
static struct affixes guess_beginnings(const struct pairing *pairing) {
    struct affixes affixes = {0};
    for (enum part part = 0; part < PART_COUNT; part++) {
        struct data_name name = stem_of(pairing, part, 0);
        size_t length = strcspn(name.text, "0123456789");
        snprintf(affixes.before[part].text, sizeof affixes.before->text, "%.*s",
                 name.text[length] ? (int)size_min((int64_t)length, 100) : 0, name.text);
    }
    return affixes;
}

// Names are the same unless that makes at most half of the possible pairs, and some affixes make
// more than half.
static struct affixes choose_affixes(struct pairing *pairing) {
    enum part fewer =
        count_of(pairing, PART_IMAGE) < count_of(pairing, PART_MASK) ? PART_IMAGE : PART_MASK;
    int64_t possible = count_of(pairing, fewer), tries = size_min(possible, NAMES_TRIED);
    struct affixes affixes = {0};
    for (int64_t tried = 0; 2 * count_pairs(pairing, &affixes) <= possible; tried++) {
        if (tried > tries)
            return (struct affixes){0};
        affixes = tried < tries ? guess_endings(pairing, fewer, tried * possible / tries)
                                : guess_beginnings(pairing);
    }
    return affixes;
}

// ---- Pairs ----

static tly_status pair_up(struct pairing *pairing) {
    struct dataset *dataset = pairing->dataset;
    struct listing *images = &pairing->listings[PART_IMAGE], *masks = &pairing->listings[PART_MASK];
    dataset->index_bytes += listing_count(masks) * INDEXED_NAME_BYTES;
    for (uint32_t mask = 0; mask < listing_count(masks); mask++) {
        struct data_name stem = stem_of(pairing, PART_MASK, mask);
        if (!name_index_add(&pairing->stems, stem.text, stem.text, mask))
            return OUT_OF_MEMORY();
        masks->pictures.items[mask].failed = !dataset->table; // until a picture takes it
    }
    struct affixes affixes = choose_affixes(pairing);
    for (int64_t picture = 0; picture < listing_count(images); picture++) {
        struct listed_picture *image = &images->pictures.items[picture];
        if (image->failed) // a table's repeated row
            continue;
        int64_t count = find_mask(pairing, &affixes, picture, &image->mask);
        if (count > 0)
            masks->pictures.items[image->mask].failed = false;
        image->failed = count != 1;
        // Sets such as Pascal VOC keep all their pictures in one folder, and have masks for some.
        if (count == 0 && dataset->request.columns.mask_folder && !dataset->table) {
            dataset->summary.unlabelled++;
        } else if (count != 1) {
            error_set("%s: has %s of the same name in %s", listing_path(images, picture).text,
                      count ? "several masks" : "no mask", pairing->folders[PART_MASK].text);
            report_unusable(dataset);
        }
    }
    for (int64_t mask = 0; mask < listing_count(masks); mask++)
        if (masks->pictures.items[mask].failed) {
            error_set("%s: no picture has this mask's name", listing_path(masks, mask).text);
            report_unusable(dataset);
        }
    return TLY_OK;
}

tly_status pairs_list(struct dataset *dataset, struct listing listings[PART_COUNT]) {
    struct pairing pairing = {dataset, .listings = listings};
    struct data_name *folders = pairing.folders;
    if (dataset->table && count_of(&pairing, PART_IMAGE) == 0)
        return TLY_OK;
    TRY(dataset->table ? choose_folders_of_table(dataset, &listings[PART_IMAGE], folders)
                       : choose_folders(&dataset->request, folders));
    if (same_folder(folders[PART_IMAGE].text, folders[PART_MASK].text))
        return FAIL(TLY_INVALID,
                    "%s: pictures and masks in one folder cannot be told apart; move the masks "
                    "into a folder of their own",
                    folders[PART_MASK].text);
    for (int part = dataset->table ? PART_MASK : PART_IMAGE; part < PART_COUNT; part++) {
        TRY(listing_add_folder(&listings[part], folders[part].text, dataset));
        if (listing_count(&listings[part]) == 0)
            return FAIL(TLY_INVALID, "%s: has no pictures", folders[part].text);
        folders[part] = path_join(folders[part].text, "");
    }
    tly_status status = pair_up(&pairing);
    free(pairing.stems.entries.items);
    return status;
}
