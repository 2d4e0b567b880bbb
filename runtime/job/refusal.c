// What to tell someone whose job does not fit, and the largest batch that does.
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "base/failure.h"
#include "data/pictures/picture.h"
#include "job/job.h"

enum {
    TENSORS_LISTED = 6,
    PROBED_LAYERS = 1000, // over all of a refusal's probes but the first
    MOST_PAGE_TRIALS = 4,
};

// A batch and the smallest budget that it works in.
struct probe {
    int64_t batch, need;
};

// Plans the job as --batch would make it. Under a budget of one byte, the planner goes straight to
// its smallest plan. A pool's limit has no such measure, and gives just yes or no.
static tly_status probe_batch(const struct job *job, int64_t batch, struct probe *probe) {
    tly_graph graph = *job->graph;
    struct job trial = *job;
    graph.batch = trial.trial_rows = batch;
    graph.subdivisions = 1;
    if (!job->datasets[0]->request.bags)
        trial.loading.orders[0].batch = trial.loading.orders[1].batch = batch * job->ranks->count;
    trial.graph = &graph;
    trial.session = NULL;
    trial.options.trace = NULL;
    trial.options.budget = options_limit_pools(&job->options) ? job->footprint.limit_bytes : 1;
    tly_status status = job_plan(&trial);
    *probe = (struct probe){batch, status == TLY_OK ? 0 : TOO_LARGE};
    if (job_has_plan(&trial) && !options_limit_pools(&job->options))
        probe->need = trial.footprint.smallest_budget_bytes;
    tly_status closed = job_close_session(&trial);
    return status == TLY_OK || status == TLY_NO_MEMORY ? closed : status;
}

// Need grows almost in a straight line, so the line through two probes is a good guess.
static double batch_on_line(struct probe first, struct probe second, int64_t limit) {
    double slope = (double)(second.need - first.need) / (double)(second.batch - first.batch);
    return slope > 0 ? (double)first.batch + (double)(limit - first.need) / slope : LARGEST_BATCH;
}

static bool is_measured(struct probe probe) {
    return probe.need > 0 && probe.need < TOO_LARGE;
}

// `fits` and `fails` close in on the answer, until they meet or the probes run out.
static tly_status search_batches(const struct job *job, int64_t probes, int64_t *fits,
                                 int64_t *fails) {
    enum { GUESSES_PER_HALVING = 4, GROWTH = 16 };
    int64_t limit = job->footprint.limit_bytes, rows = job_rows(job, 0);
    struct probe earlier = {0}, latest = {0};
    *fits = 0, *fails = LARGEST_BATCH + 1;
    if (job->footprint.smallest_budget_bytes > limit && job->graph->subdivisions == 1) {
        latest = (struct probe){rows, job->footprint.smallest_budget_bytes};
        *fails = size_min(*fails, rows);
    }
    for (int round = 0; *fits + 1 < *fails && round < probes; round++) {
        double guess = (double)size_min(*fits * GROWTH, (*fits + *fails) / 2);
        if (is_measured(earlier) && is_measured(latest) && round % GUESSES_PER_HALVING != 0)
            guess = batch_on_line(earlier, latest, limit);
        int64_t next = (int64_t)fmax((double)*fits + 1, fmin(guess, (double)*fails - 1));
        earlier = latest;
        TRY(probe_batch(job, next, &latest));
        *(latest.need <= limit ? fits : fails) = next;
    }
    return TLY_OK;
}

tly_status job_largest_batch(const struct job *job, int64_t *batch) {
    int64_t fails;
    return search_batches(job, TOO_LARGE, batch, &fails);
}

static tly_status list_largest_tensors(const struct job *job) {
    const struct plan *plan = session_plan(job->session);
    struct peak_tensor tensors[TENSORS_LISTED];
    int count = plan_largest_at_peak(plan, tensors, TENSORS_LISTED);
    const struct instruction *peak = &plan->instructions[plan->peak_instruction];
    job_note(job,
             "The largest tensors at the peak, in the %s step of %s:", phase_names[peak->phase],
             block_node(plan, peak->block)->name);
    struct table table = {.alignment = "lrl", .indent = "  "};
    for (const struct peak_tensor *tensor = tensors; tensor < tensors + count; tensor++)
        table_row(&table, "%s\t%s\t%s\t%s", tensor->name, text_of_bytes(tensor->bytes).text,
                  category_names[tensor->category], tensor->why ? tensor->why : "");
    return table_print(&table, job->notes);
}

static void name_first_past(const struct job *job) {
    const struct plan *plan = session_plan(job->session);
    int64_t room = job->footprint.limit_bytes - job->footprint.overhead_bytes;
    int instruction;
    if (room <= 0) {
        job_note(job, "The fixed overhead alone is %s.",
                 text_of_bytes(job->footprint.overhead_bytes).text);
    } else if (plan->peak_bytes > room) {
        struct peak_tensor tensor = plan_first_past(plan, NONE, room, &instruction);
        job_note(job, "The first tensor past the limit is %s, of %s.", tensor.name,
                 text_of_bytes(tensor.bytes).text);
    }
}

static void advise(const struct job *job, int64_t fits, int64_t fails) {
    const struct footprint *footprint = &job->footprint;
    const char *unit = job->datasets[0]->request.bags ? "bag" : "batch";
    const struct plan *plan = session_plan(job->session);
    if (job_outgrows_pool(job) && plan->smallest_arena_bytes > 0)
        job_note(job,
                 "The limit is a pool's size, not the budget. The smallest plan takes %s%s "
                 "(--pool-size %" PRId64 ").",
                 text_of_bytes(plan->smallest_arena_bytes).text,
                 plan->device_count > 1 ? " over all devices" : "", plan->smallest_arena_bytes);
    if (plan->too_deep)
        job_note(job,
                 "The budget leaves no room to search so deep a model for a smaller plan. One of "
                 "%s does, and would name the smallest budget that works.",
                 text_of_bytes(footprint->overhead_bytes +
                               SEARCH_BYTES_PER_LAYER * job->graph->node_count + MIB)
                     .text);
    else if (!job_outgrows_pool(job))
        job_note(job, "The smallest budget that works is %s (smallest_budget_bytes %" PRId64 ").",
                 text_of_bytes(footprint->smallest_budget_bytes).text,
                 footprint->smallest_budget_bytes);
    for (int index = 0; index < MOST_ORDERS && job->datasets[index]; index++) {
        const struct dataset *dataset = job->datasets[index];
        if (*dataset->summary.hardest.text &&
            cursor_bytes(dataset) > size_max(footprint->limit_bytes / 4, 4 * MIB))
            job_note(job, "%s is decoded whole, in %s; %s", dataset->summary.hardest.text,
                     text_of_bytes(cursor_bytes(dataset)).text,
                     picture_tiling_advice(dataset->summary.hardest.text).text);
    }
    if (fits + 1 < fails)
        job_note(job,
                 "The largest %s that fits is from %" PRId64 " to %" PRId64
                 "; 'plan --max-batch' finds it.",
                 unit, fits, fails - 1);
    else
        job_note(job, "The largest %s that fits is %s%" PRId64 "%s.", unit,
                 fits == LARGEST_BATCH ? "at least " : "", fits,
                 fits ? "" : ": not even one image does");
    if (job->runs && job->options.report)
        job_note(job,
                 "--report is counted too; 'tensortally report' can make the page later from a "
                 "--trace.");
    if (plan->options.policy != POLICY_LEAN)
        job_note(job, "--policy %s cannot trade time for memory; --policy lean can.",
                 policy_names[plan->options.policy]);
}

// A fitted plan has more operations than the one that was refused, and so a larger page.
static tly_status make_room_for_page(struct job *job) {
    int64_t *smallest = &job->footprint.smallest_budget_bytes;
    for (int round = 0; round < MOST_PAGE_TRIALS; round++) {
        struct job trial = *job;
        trial.session = NULL;
        trial.options.trace = NULL;
        trial.options.budget = *smallest;
        job_plan(&trial); // only its figures matter
        TRY(job_close_session(&trial));
        if (trial.footprint.smallest_budget_bytes <= *smallest)
            break;
        *smallest = trial.footprint.smallest_budget_bytes;
    }
    return TLY_OK;
}

tly_status job_refuse(struct job *job, bool patient, json_t *figures) {
    struct failure failure = failure_keep(TLY_NO_MEMORY);
    const struct footprint *footprint = &job->footprint;
    if (job->runs && job->options.report &&
        footprint->smallest_budget_bytes > footprint->limit_bytes)
        TRY(make_room_for_page(job));
    int64_t fits, fails;
    int64_t probes = patient ? TOO_LARGE : 1 + PROBED_LAYERS / job->graph->node_count;
    if (!patient && session_plan(job->session)->too_deep)
        probes = 0; // a second plan beside this one would break the budget
    TRY(search_batches(job, probes, &fits, &fails));
    TRY(list_largest_tensors(job));
    name_first_past(job);
    advise(job, fits, fails);
    if (probes > 1)
        TRY(job_suggest_freezing(job));
    if (figures &&
        json_object_update_new(
            figures, json_pack("{sIsIsIso*}", "process_peak_bytes",
                               (json_int_t)footprint->process_peak_bytes, "budget_bytes",
                               (json_int_t)footprint->limit_bytes, "smallest_budget_bytes",
                               (json_int_t)footprint->smallest_budget_bytes, "max_batch",
                               fits + 1 < fails ? NULL : json_integer(fits))) != 0)
        return OUT_OF_MEMORY();
    if (job_outgrows_pool(job))
        return failure_restore(&failure);
    return FAIL(TLY_NO_MEMORY, "%s does not fit: it needs %s (%s bytes), and %s is %s (%s bytes)",
                job->options.model, text_of_bytes(footprint->process_peak_bytes).text,
                text_of_count(footprint->process_peak_bytes).text, footprint->limit_name,
                text_of_bytes(footprint->limit_bytes).text,
                text_of_count(footprint->limit_bytes).text);
}
