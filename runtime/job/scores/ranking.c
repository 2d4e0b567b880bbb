#include "job/scores/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"

#define MOST_SCORES (INT64_C(1) << 30)
enum { ENTRY_BYTES = sizeof(uint32_t) };

int64_t ranking_bytes(int64_t classes, int64_t examples) {
    // With one class's entries, and qsort's copy of them.
    return size_add(spill_resident_bytes(size_multiply(classes, examples * ENTRY_BYTES)),
                    2 * examples * ENTRY_BYTES);
}

tly_status ranking_open(struct ranking *ranking, int64_t classes, int64_t examples) {
    *ranking = (struct ranking){.examples = examples};
    if (size_multiply(classes, examples) > MOST_SCORES)
        return FAIL(TLY_INVALID, "it would take more than the limit of %lld scores",
                    (long long)MOST_SCORES);
    TRY(spill_open(classes * examples * ENTRY_BYTES, &ranking->spill));
    return (ranking->entries = calloc((size_t)examples, ENTRY_BYTES)) ? TLY_OK : OUT_OF_MEMORY();
}

// Entries sort as their scores do. The label takes the place of the score's last bit.
uint32_t ranking_entry(float score, bool is_positive) {
    uint32_t bits;
    score += 0; // so that -0 ties with 0
    memcpy(&bits, &score, sizeof bits);
    return ((bits >> 31 ? ~bits : bits | 1U << 31) & ~1U) | is_positive;
}

tly_status ranking_add(const struct ranking *ranking, int64_t class_index, int64_t first,
                       int64_t count) {
    return spill_write(&ranking->spill, (class_index * ranking->examples + first) * ENTRY_BYTES,
                       count * ENTRY_BYTES, ranking->entries);
}

static int compare_entries(const void *left, const void *right) {
    uint32_t one = *(const uint32_t *)left, other = *(const uint32_t *)right;
    return (one > other) - (one < other);
}

// The share of pairs in which the positive scores higher; a tie counts half.
tly_status ranking_area(const struct ranking *ranking, int64_t class_index, struct ranks *ranks,
                        double *area) {
    uint32_t *entries = ranking->entries;
    *area = NAN;
    if (!entries)
        return TLY_OK;
    TRY(spill_read(&ranking->spill, class_index * ranking->examples * ENTRY_BYTES,
                   ranking->examples * ENTRY_BYTES, entries));
    TRY(ranks_sum(ranks, TLY_I32, entries, ranking->examples)); // all but one rank hold zero
    qsort(entries, (size_t)ranking->examples, ENTRY_BYTES, compare_entries);
    double negatives = 0, positives = 0, wins = 0, tied = 0;
    for (int64_t at = 0; at < ranking->examples; at++) {
        tied = at > 0 && entries[at] >> 1 == entries[at - 1] >> 1 ? tied : 0;
        if (entries[at] & 1)
            positives++, wins += negatives - tied / 2;
        else
            negatives++, tied++;
    }
    if (positives > 0 && negatives > 0)
        *area = wins / (positives * negatives);
    return TLY_OK;
}

void ranking_close(struct ranking *ranking) {
    spill_close(&ranking->spill);
    free(ranking->entries);
    ranking->entries = NULL;
}
