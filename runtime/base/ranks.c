#include "base/ranks.h"

#include <string.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/random.h"

tly_status ranks_sum(void *context, tly_type type, void *values, int64_t count) {
    struct ranks *ranks = context;
    if (ranks->count == 1)
        return TLY_OK;
    ranks->bytes += count * (int64_t)(type == TLY_F64 ? sizeof(double) : sizeof(float));
    ranks->exchanges++;
    tly_status status = ranks->sum(ranks->context, type, values, count);
    ranks->another_failed = status != TLY_OK;
    return status == TLY_OK ? TLY_OK : FAIL(status, "another rank has failed");
}

// A sum is all that ranks can do together, so each puts its value in a place of its own.
static tly_status gather(struct ranks *ranks, double own, double all[MOST_RANKS]) {
    memset(all, 0, MOST_RANKS * sizeof *all);
    all[ranks->rank] = own;
    return ranks_sum(ranks, TLY_F64, all, ranks->count);
}

tly_status ranks_agree(struct ranks *ranks, const char *what, uint64_t hash) {
    double all[MOST_RANKS];
    TRY(gather(ranks, (double)(random_mix(hash, 0) >> 11), all)); // a double holds 53 bits
    for (int rank = 1; rank < ranks->count; rank++)
        if (all[rank] != all[0])
            return FAIL(TLY_INVALID, "ranks 0 and %d differ in %s", rank, what);
    return TLY_OK;
}

tly_status ranks_choose(struct ranks *ranks, int64_t (*choose)(int64_t, int64_t), int64_t *value) {
    double all[MOST_RANKS];
    TRY(gather(ranks, (double)*value, all));
    *value = size_of_double(all[0]);
    for (int rank = 1; rank < ranks->count; rank++)
        *value = choose(*value, size_of_double(all[rank]));
    return TLY_OK;
}
