// Finds the largest batch that fits.
#include <math.h>

#include "base/error.h"
#include "budget/estimate.h"

// A batch and the smallest budget that it works in.
struct probe {
    int64_t batch, need;
};

// Under a budget of one byte, the planner goes straight to its smallest plan. A pool's limit has no
// such measure, and gives just yes or no.
static tly_status probe_batch(struct scenario scenario, int64_t limit, int64_t batch,
                              struct probe *probe) {
    bool limits_pools = settings_limit_pools(&scenario.settings.session);
    scenario.batch = batch;
    scenario.settings.session.budget = limits_pools ? limit : 1;
    struct footprint footprint;
    tly_status status = estimate_footprint(&scenario, &footprint);
    *probe = (struct probe){batch, TOO_LARGE};
    if (status == TLY_OK && footprint.fits)
        probe->need = 0;
    else if (status == TLY_OK && !limits_pools)
        probe->need = footprint.smallest_budget_bytes;
    return status == TLY_NO_MEMORY ? TLY_OK : status; // that batch has too many bytes to count
}

// Memory grows almost linearly with the batch, so the line through two probes is a good guess.
static double batch_on_line(struct probe first, struct probe second, int64_t limit) {
    double slope = (double)(second.need - first.need) / (double)(second.batch - first.batch);
    return slope > 0 ? (double)first.batch + (double)(limit - first.need) / slope : LARGEST_BATCH;
}

static bool is_measured(struct probe probe) {
    return probe.need > 0 && probe.need < TOO_LARGE;
}

tly_status advice_find_batch(const struct scenario *scenario, const struct estimate *estimate,
                             int64_t probes, struct batch_range *range) {
    enum { GUESSES_PER_HALVING = 4, GROWTH = 16 };
    const struct footprint *footprint = &estimate->footprint;
    int64_t limit = footprint->limit_bytes;
    struct probe earlier = {0}, latest = {0};
    *range = (struct batch_range){0, LARGEST_BATCH + 1};
    if (footprint->smallest_budget_bytes > limit && scenario->model->graph->subdivisions == 1) {
        latest = (struct probe){estimate->plans[0]->request.rows, footprint->smallest_budget_bytes};
        range->fails = size_min(range->fails, latest.batch);
    }
    for (int round = 0; range->fits + 1 < range->fails && round < probes; round++) {
        double guess = (double)size_min(range->fits * GROWTH, (range->fits + range->fails) / 2);
        if (is_measured(earlier) && is_measured(latest) && round % GUESSES_PER_HALVING != 0)
            guess = batch_on_line(earlier, latest, limit);
        int64_t next =
            (int64_t)fmax((double)range->fits + 1, fmin(guess, (double)range->fails - 1));
        earlier = latest;
        TRY(probe_batch(*scenario, limit, next, &latest));
        if (latest.need <= limit)
            range->fits = next;
        else
            range->fails = next;
    }
    return TLY_OK;
}
