// A set of 64-bit hashes in one array, at eight bytes each. Zeroed, it is empty.
#pragma once

#include <stdbool.h>

#include "tensortally.h"

struct hash_set {
    uint64_t *hashes;
    size_t count, capacity;
    bool unsorted; // something was added since hash_set_sort
};

tly_status hash_set_reserve(struct hash_set *set, int64_t more);
tly_status hash_set_add(struct hash_set *set, const uint64_t *hashes, int64_t count);
void hash_set_sort(struct hash_set *set); // and drops repeats
// Sorts first if it must, so add many and then look up many.
bool hash_set_has(struct hash_set *set, uint64_t hash);
void hash_set_free(struct hash_set *set); // leaves it empty
