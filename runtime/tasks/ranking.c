#include "tasks/scores.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"

#define MOST_SCORES (INT64_C(1) << 30)
enum { ENTRY_BYTES = sizeof(uint64_t) };

int64_t ranking_bytes(int64_t classes, int64_t examples, int64_t batch) {
    // With a step's entries, one class's, and qsort's copy of those.
    int64_t entries = size_add(size_multiply(classes, batch), 2 * examples);
    return size_add(spill_resident_bytes(size_multiply(classes, examples * ENTRY_BYTES)),
                    size_multiply(entries, ENTRY_BYTES));
}

tly_status ranking_open(struct ranking *ranking, int64_t classes, int64_t examples, int64_t batch) {
    *ranking = (struct ranking){.classes = classes, .examples = examples, .batch = batch};
    if (size_multiply(classes, examples) > MOST_SCORES)
        return FAIL(TLY_INVALID, "it would take more than the limit of %lld scores",
                    (long long)MOST_SCORES);
    TRY(spill_open(classes * examples * ENTRY_BYTES, &ranking->spill));
    ranking->step_entries = calloc((size_t)(classes * batch), ENTRY_BYTES);
    return ranking->step_entries ? TLY_OK : OUT_OF_MEMORY();
}

// An entry sorts as its score does, and is never 0, which stands for no entry. The label takes the
// last bit of the double, which a score that came from floats does not need.
void ranking_set(struct ranking *ranking, int64_t class_index, int64_t position, double score,
                 bool is_positive) {
    const uint64_t sign = UINT64_C(1) << 63;
    uint64_t bits;
    score += 0; // so that -0 ties with 0
    memcpy(&bits, &score, sizeof bits);
    bits = bits & sign ? ~bits : bits | sign;
    if (ranking->step_entries)
        ranking->step_entries[class_index * ranking->batch + position] =
            (bits & ~UINT64_C(1)) | is_positive;
}

tly_status ranking_store(struct ranking *ranking, int64_t first, int64_t count) {
    for (int64_t index = 0; ranking->step_entries && index < ranking->classes; index++) {
        uint64_t *entries = ranking->step_entries + index * ranking->batch;
        TRY(spill_write(&ranking->spill, (index * ranking->examples + first) * ENTRY_BYTES,
                        count * ENTRY_BYTES, entries));
        memset(entries, 0, (size_t)count * ENTRY_BYTES);
    }
    return TLY_OK;
}

static int compare_entries(const void *left, const void *right) {
    uint64_t one = *(const uint64_t *)left, other = *(const uint64_t *)right;
    return (one > other) - (one < other);
}

// The share of pairs in which the positive scores higher; a tie counts half.
static double area_of(uint64_t *entries, int64_t count) {
    qsort(entries, (size_t)count, ENTRY_BYTES, compare_entries);
    double negatives = 0, positives = 0, wins = 0, tied_negatives = 0;
    for (int64_t at = 0; at < count; at++) {
        if (at == 0 || entries[at] >> 1 != entries[at - 1] >> 1)
            tied_negatives = 0;
        if (entries[at] & 1) {
            positives++;
            wins += negatives - tied_negatives / 2;
        } else if (entries[at] != 0) {
            negatives++;
            tied_negatives++;
        }
    }
    return positives > 0 && negatives > 0 ? wins / (positives * negatives) : NAN;
}

// Lowers the threshold through the sorted entries. Ties pass it together.
static void trace_curve(const uint64_t *entries, int64_t count, struct roc_curve *curve) {
    double totals[2] = {0}, passed[2] = {0}, drawn = 0; // of negatives, and of positives
    for (int64_t at = 0; at < count; at++)
        totals[entries[at] & 1] += entries[at] != 0;
    *curve = (struct roc_curve){.count = 1};
    for (int64_t at = count; at-- > 0 && entries[at] != 0;) {
        passed[entries[at] & 1]++;
        double length = passed[0] / totals[0] + passed[1] / totals[1];
        bool is_tied = at > 0 && entries[at - 1] >> 1 == entries[at] >> 1;
        if (length < 2 && (is_tied || length < drawn + 1.0 / ROC_STEPS))
            continue;
        drawn = length;
        for (int side = 0; side < 2; side++)
            curve->points[curve->count][side] = (float)(passed[side] / totals[side]);
        curve->count++;
    }
}

tly_status ranking_area(const struct ranking *ranking, int64_t class_index, struct ranks *ranks,
                        double *area, struct roc_curve *curve) {
    *area = NAN;
    if (!ranking->step_entries)
        return TLY_OK;
    int64_t bytes = ranking->examples * ENTRY_BYTES;
    uint64_t *entries = malloc((size_t)bytes);
    tly_status status = entries ? spill_read(&ranking->spill, class_index * bytes, bytes, entries)
                                : OUT_OF_MEMORY();
    if (status == TLY_OK) // all ranks but one hold 0 for an example, so its halves can be summed
        status = ranks_sum(ranks, TLY_I32, entries, 2 * ranking->examples);
    if (status == TLY_OK)
        *area = area_of(entries, ranking->examples);
    if (status == TLY_OK && curve && !isnan(*area))
        trace_curve(entries, ranking->examples, curve);
    free(entries);
    return status;
}

void ranking_close(struct ranking *ranking) {
    spill_close(&ranking->spill);
    free(ranking->step_entries);
    ranking->step_entries = NULL;
}
