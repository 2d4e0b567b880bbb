// Opens a job's session and plans it within the limit on the whole process.
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "cli/output.h"
#include "cli/overhead.h"
#include "execution/state.h"

static tly_status set_device(tly_session *session, const char *setting) {
    char key[64];
    const char *equals = strchr(setting, '=');
    if (!equals || strncmp(setting, "cpu:", 4) != 0)
        return FAIL(TLY_INVALID, "--device %s: write it as in cpu:1.pool_size=64MiB", setting);
    snprintf(key, sizeof key, "%.*s", (int)(equals - setting), setting);
    return tly_session_set(session, key, equals + 1);
}

static tly_status set_options(const struct job *job) {
    const struct options *options = &job->options;
    const struct {
        const char *key;
        int64_t value;
    } numbers[] = {
        {"budget", job->footprint.limit_bytes},
        {"overhead", job->footprint.overhead_bytes},
        {"seed", options->seed},
        {"threads", job_threads(job)},
        {"devices", options->devices},
    };
    const char *const words[][2] = {
        {"policy", options->policy},
        {"pool", options->pool},
        {"pool_size", options->pool_size},
        {"kernels", options->kernels},
        {"convolution", options->convolution},
        {"fusion", options->no_fusion ? "no" : NULL},
        {"split", options->no_split ? "no" : NULL},
        {"poison", options->poison ? "yes" : NULL},
        {"profile", options->profile ? "yes" : NULL},
        {"trace_steps", options->trace_steps},
        {"trace", options->trace},
    };
    for (size_t index = 0; index < COUNT_OF(numbers); index++)
        if (numbers[index].value > 0)
            TRY(tly_session_set(job->session, numbers[index].key,
                                text_of_integer(numbers[index].value).text));
    for (int index = 0; index < options->device_settings.count; index++)
        TRY(set_device(job->session, options->device_settings.items[index]));
    for (size_t index = 0; index < COUNT_OF(words); index++)
        if (words[index][1])
            TRY(tly_session_set(job->session, words[index][0], words[index][1]));
    return TLY_OK;
}

static struct footprint empty_footprint(const struct job *job, bool blas) {
    int64_t budget = job->options.budget, addresses = overhead_address_limit(job, blas);
    int64_t limit = budget ? budget : machine_memory_available();
    return (struct footprint){.limit_bytes = size_min(limit, addresses),
                              .limit_name = addresses < limit ? "the room that ulimit leaves"
                                            : budget          ? "the budget"
                                                              : "the memory available",
                              .overhead_bytes = overhead_bytes(job, blas),
                              .fits = true};
}

// The arena, or more where a device reserves its whole pool.
static int64_t pooled_bytes(const tly_session *session, const struct plan *plan) {
    int64_t bytes = 0;
    for (int device = 0; device < plan->device_count; device++) {
        const struct pool_options *pool = &session->settings.pools[device];
        int64_t arena = plan->devices[device].arena_bytes;
        bytes = size_add(bytes, pool->reserves && arena > 0 ? size_max(pool->bytes, arena) : arena);
    }
    return bytes;
}

static int64_t slot_bytes(const struct plan *plan) {
    int64_t bytes = 0;
    for (int index = 0; index < plan->variable_count; index++)
        if (plan->variables[index].role != ROLE_WEIGHT)
            bytes += round_up(plan->variables[index].bytes, ALIGNMENT);
    return bytes;
}

// Plans an order and takes in its figures, which a plan that does not fit has too. `unseen` is what
// the session will hold, but does not know of: the optimizer's slots, if training was refused.
static tly_status count_plan(struct job *job, int order, int64_t unseen) {
    tly_status status = job_plan_order(job, order);
    const struct plan *plan = session_plan(job->session);
    struct footprint *footprint = &job->footprint;
    if (status != TLY_OK && (status != TLY_NO_MEMORY || !plan))
        return status;
    int64_t smallest, arena = pooled_bytes(job->session, plan), search = overhead_search_bytes(job);
    TRY(tly_session_statistic(job->session, "smallest_budget_bytes", &smallest));
    // The session knows nothing of the planner's own memory, and does not shrink a reserved pool.
    int64_t room = plan->fitted && order == 0 ? size_max(arena, search) : arena;
    int64_t need = size_add(footprint->overhead_bytes, room);
    if (need > footprint->limit_bytes && room > plan->arena_bytes)
        smallest = need;
    else if (smallest > 0)
        smallest = size_add(size_min(size_max(smallest, footprint->overhead_bytes + search), need),
                            unseen);
    footprint->arena_bytes = size_max(footprint->arena_bytes, arena);
    footprint->tensor_peak_bytes = size_max(footprint->tensor_peak_bytes, plan->peak_bytes);
    footprint->smallest_budget_bytes = size_max(footprint->smallest_budget_bytes, smallest);
    footprint->needed_bytes = size_max(footprint->needed_bytes, need);
    footprint->fits &= status == TLY_OK && need <= footprint->limit_bytes;
    footprint->calls_blas |= plan_uses_blas(plan);
    return TLY_OK;
}

static tly_status plan_orders(struct job *job, bool blas) {
    TRY(job_close_session(job));
    job->footprint = empty_footprint(job, blas);
    TRY(tly_session_open(job->graph, &job->session));
    TRY(set_options(job));
    TRY(count_plan(job, 0, 0));
    if (job->loading.order_count == 1)
        return TLY_OK;
    TRY(count_plan(job, 1, job->footprint.fits ? 0 : slot_bytes(session_plan(job->session))));
    // Asking again makes training's plan the one that session_plan() gives.
    return job->trial_rows ? TLY_OK : count_plan(job, 0, 0);
}

static void share_the_rest(struct job *job) {
    struct footprint *footprint = &job->footprint;
    int64_t least = loader_bytes(&job->loading, 0);
    int64_t needed = footprint->needed_bytes;
    int64_t spare = footprint->fits ? size_max(footprint->limit_bytes - needed, 0) : 0;
    footprint->loader_bytes = loader_bytes(&job->loading, size_add(least, spare));
    footprint->optional_bytes = footprint->loader_bytes - least;
    footprint->process_peak_bytes = size_add(needed, footprint->optional_bytes);
}

// Only a plan says whether OpenBLAS's buffers are needed, so one that needs them is made again.
tly_status job_plan(struct job *job) {
    TRY(plan_orders(job, job->options.profile));
    if (job->footprint.calls_blas && !job->options.profile)
        TRY(plan_orders(job, true));
    share_the_rest(job);
    return job->footprint.fits ? TLY_OK : TLY_NO_MEMORY;
}

bool job_has_plan(const struct job *job) {
    return job->footprint.process_peak_bytes > 0;
}

void job_note_fitting(const struct job *job) {
    const struct footprint *footprint = &job->footprint;
    const struct plan *plan = session_plan(job->session);
    if (plan->fitted && footprint->limit_bytes != job->options.budget &&
        !options_limit_pools(&job->options))
        note("Taking %s, %s, as the budget; that changes the plan, at %.1f%% extra FLOPs.",
             footprint->limit_name, text_of_bytes(footprint->limit_bytes).text,
             plan->flops > 0 ? 100 * plan->recomputed_flops / plan->flops : 0);
}
