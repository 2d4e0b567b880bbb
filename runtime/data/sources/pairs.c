#include "data/sources/pairs.h"

#include <dirent.h>
#include <stdlib.h>
#include <string.h>

bool pairs_find(const char *path, struct data_name folders[PART_COUNT]) {
    static const char *const names[] = {"images", "masks", NULL};
    folders[PART_IMAGE].text[0] = folders[PART_MASK].text[0] = '\0';
    DIR *stream = opendir(path);
    for (const struct dirent *entry = NULL; stream && (entry = readdir(stream));) {
        int part = text_find_word(entry->d_name, names);
        if (part >= 0)
            folders[part] =
                name_format("%s%s%s", path, text_ends_with(path, "/") ? "" : "/", entry->d_name);
    }
    if (stream)
        closedir(stream);
    return path_is_folder(folders[PART_IMAGE].text) && path_is_folder(folders[PART_MASK].text);
}

// The path below images/ or masks/, less its extension.
static struct data_name stem_of(const struct listing *listing, int64_t picture) {
    struct data_name path = listing_path(listing, picture);
    const char *start = path.text + strlen(listing->text + listing->folders[0].prefix);
    const char *dot = strrchr(basename(start), '.');
    return name_format("%.*s", (int)(dot ? (size_t)(dot - start) : strlen(start)), start);
}

static int compare_stems(const void *left, const void *right, void *listing) {
    return strcasecmp(stem_of(listing, *(const uint32_t *)left).text,
                      stem_of(listing, *(const uint32_t *)right).text);
}

// How many of the masks, in the order `sorted`, go by that name; and the last of them.
static int find_masks(const struct listing *masks, const uint32_t *sorted, const char *stem,
                      uint32_t *found) {
    int64_t low = 0;
    for (int64_t high = masks->picture_count; low < high;) {
        int64_t middle = low + (high - low) / 2;
        if (strcasecmp(stem_of(masks, sorted[middle]).text, stem) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    int count = 0, exact = 0;
    for (; low < masks->picture_count && strcasecmp(stem_of(masks, sorted[low]).text, stem) == 0;
         low++, count++) {
        bool same = strcmp(stem_of(masks, sorted[low]).text, stem) == 0;
        *found = same || !exact ? sorted[low] : *found;
        exact += same;
    }
    return exact ? exact : count;
}

static void match(struct dataset *dataset, struct listing *images, struct listing *masks,
                  const uint32_t *sorted) {
    for (int64_t mask = 0; mask < masks->picture_count; mask++)
        masks->pictures[mask].failed = true;
    for (int64_t picture = 0; picture < images->picture_count; picture++) {
        uint32_t *partner = &images->details[picture].partner;
        int count = find_masks(masks, sorted, stem_of(images, picture).text, partner);
        if (count > 0)
            masks->pictures[*partner].failed = false;
        if (count == 1)
            continue;
        error_set("%s: has %s of the same name in %s", listing_path(images, picture).text,
                  count ? "several masks" : "no mask", masks->text + masks->folders[0].prefix);
        images->pictures[picture].failed = true;
        report_unusable(dataset);
    }
    for (int64_t mask = 0; mask < masks->picture_count; mask++)
        if (masks->pictures[mask].failed) {
            error_set("%s: no picture has this mask's name", listing_path(masks, mask).text);
            report_unusable(dataset);
        }
}

tly_status pairs_list(struct dataset *dataset, struct listing listings[PART_COUNT]) {
    struct data_name folders[PART_COUNT];
    if (!pairs_find(dataset->request.path, folders))
        return FAIL(TLY_INVALID,
                    "%s: the model needs masks, so the folder must hold images/ and masks/, with a "
                    "mask named as each picture is",
                    dataset->request.path);
    for (int part = 0; part < PART_COUNT; part++) {
        TRY(listing_add_folder(&listings[part], folders[part].text, dataset));
        if (listings[part].picture_count == 0)
            return FAIL(TLY_INVALID, "%s: has no pictures", folders[part].text);
    }
    struct listing *masks = &listings[PART_MASK];
    TRY(listing_add_details(&listings[PART_IMAGE], (struct picture_details){0}));
    uint32_t *sorted = calloc((size_t)masks->picture_count, sizeof *sorted);
    if (!sorted)
        return OUT_OF_MEMORY();
    for (uint32_t mask = 0; mask < masks->picture_count; mask++)
        sorted[mask] = mask;
    qsort_r(sorted, (size_t)masks->picture_count, sizeof *sorted, compare_stems, masks);
    match(dataset, &listings[PART_IMAGE], masks, sorted);
    free(sorted);
    return TLY_OK;
}
