// Plans made without a session, for tests that look inside them.
#pragma once

#include "plan/plan.h"

// The arena has the limit, and the devices none. A plan that does not fit is still returned.
struct plan *plan_within(const tly_graph *, const struct plan_options *,
                         const struct plan_request *, int64_t arena_bytes);
