// Opens a job's session and plans it within the limit on the whole process.
#include <string.h>

#include "base/error.h"
#include "job/overhead.h"

static tly_status set_device(tly_session *session, const char *setting) {
    char key[64];
    const char *equals = strchr(setting, '=');
    if (!equals || strncmp(setting, "cpu:", 4) != 0)
        return FAIL(TLY_INVALID, "--device %s: write it as in cpu:1.pool_size=64MiB", setting);
    snprintf(key, sizeof key, "%.*s", (int)(equals - setting), setting);
    return tly_session_set(session, key, equals + 1);
}

// "pool-size" is the session's "pool_size", and "no-split" its "split" set to "no".
static tly_status pass_on(const struct job *job, const struct option_row *row) {
    struct short_text room, key;
    const char *text = option_text(row, &job->options, &room);
    bool negates = strncmp(row->name, "no-", 3) == 0;
    snprintf(key.text, sizeof key.text, "%s", row->name + (negates ? 3 : 0));
    for (char *dash = key.text; (dash = strchr(dash, '-'));)
        *dash = '_';
    return text ? tly_session_set(job->session, key.text, negates ? "no" : text) : TLY_OK;
}

tly_status job_open_session(struct job *job) {
    TRY(tly_session_open(job->graph, &job->session));
    TRY(tly_session_set(job->session, "threads", text_of_integer(job_threads(job)).text));
    // Loading and saving allocate weights that no run uses.
    TRY(tly_session_set(job->session, "hold", "all"));
    for (int index = 0; index < job->options.device_settings.count; index++)
        TRY(set_device(job->session, job->options.device_settings.items[index]));
    for (const struct job_option *each = job_options; each->uses; each++)
        if (each->uses & SESSION)
            TRY(pass_on(job, &each->row));
    return TLY_OK;
}

static tly_status set_trace(const struct job *job) {
    return job->options.trace ? tly_session_set(job->session, "trace", job->options.trace) : TLY_OK;
}

static tly_status set_limit(const struct job *job) {
    const struct footprint *footprint = &job->footprint;
    TRY(tly_session_set(job->session, "budget", text_of_integer(footprint->limit_bytes).text));
    return tly_session_set(job->session, "overhead",
                           text_of_integer(footprint->overhead_bytes).text);
}

static void lower_limit(struct footprint *footprint, int64_t bytes, const char *name) {
    if (footprint->limit_name && bytes >= footprint->limit_bytes)
        return;
    footprint->limit_bytes = bytes;
    footprint->limit_name = name;
}

static struct footprint empty_footprint(const struct job *job, bool blas) {
    struct footprint footprint = {.overhead_bytes = overhead_bytes(job, blas), .fits = true};
    if (job->options.budget)
        lower_limit(&footprint, job->options.budget, "the budget");
    int64_t excluded = job->options.exclude_host ? job->host.resident_bytes : 0;
    if (!job->options.budget || job->runs)
        lower_limit(&footprint, size_max(job->host.available_bytes - excluded, 1),
                    "the memory available");
    lower_limit(&footprint, overhead_address_limit(job, job->host.address_space_bytes, blas),
                blas
                    ? "the room that ulimit leaves (after what OpenBLAS maps for each of --threads)"
                    : "the room that ulimit leaves (after a stack for each of --threads)");
    if (job->runs)
        lower_limit(
            &footprint, overhead_address_limit(job, job->host.commit_bytes, blas),
            "the room that strict overcommit leaves (after what is mapped for each of --threads)");
    return footprint;
}

static int64_t slot_bytes(const struct plan *plan) {
    int64_t bytes = 0;
    for (int index = 0; index < plan->variable_count; index++)
        if (plan->variables[index].role != ROLE_WEIGHT)
            bytes += round_up(plan->variables[index].bytes, ALIGNMENT);
    return bytes;
}

static void count_peak(struct footprint *footprint, const struct plan *plan) {
    if (plan->peak_bytes <= footprint->tensor_peak_bytes)
        return;
    const struct instruction *peak = &plan->instructions[plan->peak_instruction];
    footprint->tensor_peak_bytes = plan->peak_bytes;
    memcpy(footprint->peak_by_category, plan->peak_by_category, sizeof plan->peak_by_category);
    snprintf(footprint->peak_op, sizeof footprint->peak_op, "%s",
             block_node(plan, peak->block)->name);
    footprint->peak_phase = peak->phase;
}

// Plans an order and takes in its figures, which a plan that does not fit has too. `unseen` is what
// the session will hold, but does not know of: the optimizer's slots, if training was refused.
static tly_status count_plan(struct job *job, int order, int64_t unseen) {
    tly_status status = job_plan_order(job, order);
    const struct plan *plan = session_plan(job->session);
    struct footprint *footprint = &job->footprint;
    if (status != TLY_OK && (status != TLY_NO_MEMORY || !plan))
        return status;
    struct demand demand = overhead_demand(job, plan, order == 0);
    int64_t need = demand.as_planned;
    if (!plan->fits || need > footprint->limit_bytes)
        footprint->smallest_budget_bytes =
            size_max(footprint->smallest_budget_bytes, size_add(demand.least, unseen));
    footprint->arena_bytes =
        size_max(footprint->arena_bytes, session_pool_bytes(job->session, plan));
    footprint->needed_bytes = size_max(footprint->needed_bytes, need);
    count_peak(footprint, plan);
    footprint->fits &= status == TLY_OK && need <= footprint->limit_bytes;
    footprint->calls_blas |= plan_uses_blas(plan);
    return TLY_OK;
}

// A session forgets a refused plan when it makes another, so evaluation's is made in a second one.
static tly_status count_evaluation_apart(struct job *job) {
    struct job apart = *job;
    tly_status status = job_open_session(&apart);
    if (status == TLY_OK)
        status = set_limit(&apart);
    if (status == TLY_OK)
        status = count_plan(&apart, 1, slot_bytes(session_plan(job->session)));
    job->footprint = apart.footprint;
    tly_status closed = job_close_session(&apart);
    return status == TLY_OK ? closed : status;
}

static tly_status plan_orders(struct job *job, bool blas, bool traced) {
    TRY(job_close_session(job));
    job->footprint = (struct footprint){0};
    TRY(job_open_session(job));
    job->footprint = empty_footprint(job, blas);
    TRY(set_limit(job));
    if (traced)
        TRY(set_trace(job));
    TRY(count_plan(job, 0, 0));
    if (job->loading.order_count == 1)
        return TLY_OK;
    if (!session_plan(job->session)->fits)
        return count_evaluation_apart(job);
    TRY(count_plan(job, 1, 0));
    // Asking again makes training's plan the one that session_plan() gives.
    return count_plan(job, 0, 0);
}

// What was refused without OpenBLAS's buffers is refused with them, and needs that much more.
static void add_blas_to_refusal(struct job *job) {
    struct footprint *footprint = &job->footprint, with = empty_footprint(job, true);
    int64_t more = with.overhead_bytes - footprint->overhead_bytes;
    lower_limit(footprint, with.limit_bytes, with.limit_name);
    footprint->overhead_bytes = with.overhead_bytes;
    footprint->needed_bytes = size_add(footprint->needed_bytes, more);
    footprint->smallest_budget_bytes = size_add(footprint->smallest_budget_bytes, more);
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
// The trace may be a pipe, and is opened once: by the last session, and before a refusal.
tly_status job_plan(struct job *job) {
    const struct options *options = &job->options;
    TRY(plan_orders(job, options->profile, false));
    // Threads that a tight plan does without need no stacks, which leaves it more room.
    const struct plan *plan = session_plan(job->session);
    int threads = plan->options.processor.threads * plan->options.towers;
    if (job->footprint.fits && plan->fitted && threads <= job_threads(job) / 2) {
        job->options.threads = threads;
        TRY(plan_orders(job, options->profile, false));
    }
    bool fits = job->footprint.fits, lacks_blas = job->footprint.calls_blas && !options->profile;
    if ((!fits && options->trace) || (lacks_blas && (fits || options_limit_pools(options))))
        TRY(plan_orders(job, options->profile || lacks_blas, true));
    else if (lacks_blas)
        add_blas_to_refusal(job);
    else
        TRY(set_trace(job));
    share_the_rest(job);
    return job->footprint.fits ? TLY_OK : TLY_NO_MEMORY;
}

bool job_has_plan(const struct job *job) {
    return job->footprint.process_peak_bytes > 0;
}

bool job_outgrows_pool(const struct job *job) {
    return !job->footprint.fits &&
           job->footprint.smallest_budget_bytes <= job->footprint.limit_bytes;
}

void job_note_fitting(const struct job *job) {
    const struct footprint *footprint = &job->footprint;
    const struct plan *plan = session_plan(job->session);
    if (plan->fitted && footprint->limit_bytes != job->options.budget &&
        !options_limit_pools(&job->options))
        job_note(job, "Taking %s, %s, as the budget; that changes the plan, at %.1f%% extra FLOPs.",
                 footprint->limit_name, text_of_bytes(footprint->limit_bytes).text,
                 plan->flops > 0 ? 100 * plan->recomputed_flops / plan->flops : 0);
}
