// What to tell someone whose run does not fit, or pays much to fit.
#ifndef BUDGET_ADVICE_H
#define BUDGET_ADVICE_H

#include "budget/estimate.h"

// The largest batch that fits lies from `fits` to below `fails`.
struct batch_range {
    int64_t fits, fails;
};
// Narrows that range with at most `probes` estimates. It looks no further than LARGEST_BATCH.
tly_status advice_find_batch(const struct scenario *scenario, const struct estimate *estimate,
                             int64_t probes, struct batch_range *range);

// Says so if a limit that the user did not give has changed the plan.
void advice_note_limit(const struct scenario *scenario, const struct estimate *estimate,
                       struct console *console);
// It makes a second estimate, if that seems worth it.
tly_status advice_suggest_freezing(const struct scenario *scenario, const struct estimate *estimate,
                                   struct console *console);
// Explains an estimate that does not fit, and adds its figures to `result`.
tly_status advice_explain_refusal(const struct scenario *scenario, const struct estimate *estimate,
                                  struct console *console, json_t **result);

#endif
