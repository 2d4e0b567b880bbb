#include "tests/support/planning.h"

#include "tests/support/test.h"

struct plan *plan_within(const tly_graph *graph, const struct plan_options *options,
                         const struct plan_request *request, int64_t arena_bytes) {
    struct plan_limits limits = {.arena_bytes = arena_bytes};
    for (int device = 0; device < MOST_DEVICES; device++)
        limits.device_bytes[device] = TOO_LARGE;
    struct plan *plan = NULL;
    assert_ok(plan_compile(graph, options, request, &limits, &plan));
    return plan;
}
