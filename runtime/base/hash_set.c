#include "base/hash_set.h"

#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"

tly_status hash_set_reserve(struct hash_set *set, int64_t more) {
    return array_reserve(&set->hashes, &set->capacity, set->count + (size_t)more, sizeof(uint64_t))
               ? TLY_OK
               : OUT_OF_MEMORY();
}

tly_status hash_set_add(struct hash_set *set, const uint64_t *hashes, int64_t count) {
    if (count == 0)
        return TLY_OK;
    TRY(hash_set_reserve(set, count));
    memcpy(set->hashes + set->count, hashes, (size_t)count * sizeof *hashes);
    set->count += (size_t)count;
    set->unsorted = true;
    return TLY_OK;
}

static int compare_hashes(const void *left, const void *right) {
    uint64_t one = *(const uint64_t *)left, other = *(const uint64_t *)right;
    return (one > other) - (one < other);
}

void hash_set_sort(struct hash_set *set) {
    if (!set->unsorted)
        return;
    qsort(set->hashes, set->count, sizeof *set->hashes, compare_hashes);
    size_t kept = 0;
    for (size_t index = 0; index < set->count; index++)
        if (kept == 0 || set->hashes[index] != set->hashes[kept - 1])
            set->hashes[kept++] = set->hashes[index];
    set->count = kept;
    set->unsorted = false;
}

bool hash_set_has(struct hash_set *set, uint64_t hash) {
    hash_set_sort(set);
    return set->count > 0 && bsearch(&hash, set->hashes, set->count, sizeof hash, compare_hashes);
}

void hash_set_free(struct hash_set *set) {
    free(set->hashes);
    *set = (struct hash_set){0};
}
