// What `plan` prints.
#ifndef COMMANDS_PLAN_RESULT_H
#define COMMANDS_PLAN_RESULT_H

#include "budget/estimate.h"

// Release the result even if this fails.
tly_status plan_result(const struct scenario *scenario, const struct estimate *estimate,
                       struct result *result);
json_t *plan_outline(const tly_graph *graph); // for a model whose bytes are too many to count

#endif
