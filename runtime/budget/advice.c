// What to tell someone whose run does not fit, or pays much to fit.
#include "budget/estimate.h"

#include <inttypes.h>

#include "base/error.h"
#include "data/pictures/picture.h"

enum {
    TENSORS_LISTED = 6,
    PROBED_LAYERS = 1000, // over all of a refusal's probes but the first
    MOST_PAGE_TRIALS = 4,
};

static double extra_percent(const struct plan *plan) {
    return plan->flops > 0 ? 100 * plan->recomputed_flops / plan->flops : 0;
}

void advice_note_limit(const struct scenario *scenario, const struct estimate *estimate,
                       struct console *console) {
    const struct footprint *footprint = &estimate->footprint;
    const struct session_settings *given = &scenario->settings.session;
    if (estimate->plans[0]->fitted && footprint->limit_bytes != given->budget &&
        !settings_limit_pools(given))
        console_note(console,
                     "Taking %s, %s, as the budget; that changes the plan, at %.1f%% extra FLOPs.",
                     footprint->limit_name, text_of_bytes(footprint->limit_bytes).text,
                     extra_percent(estimate->plans[0]));
}

// ---- Freezing batch norm. In training it needs all of a batch before it can go on, so under a
// tight budget it is what makes a plan recompute so much.

static bool has_learning_batchnorm(const tly_graph *graph) {
    for (tly_node handle = 0; handle < graph->node_count; handle++)
        if (!graph->nodes[handle]->frozen && node_is(graph->nodes[handle], "batchnorm"))
            return true;
    return false;
}

static double total_flops(const struct plan *plan) {
    return plan->flops + plan->recomputed_flops;
}

tly_status advice_suggest_freezing(const struct scenario *scenario, const struct estimate *estimate,
                                   struct console *console) {
    const struct plan *plan = estimate->plans[0];
    bool fits = estimate->footprint.fits;
    if (scenario->settings.mode != TLY_TRAIN || !has_learning_batchnorm(plan->graph) ||
        (fits && extra_percent(plan) < 50))
        return TLY_OK;
    struct scenario changed = *scenario;
    changed.with_frozen_batchnorm = true;
    struct estimate frozen;
    tly_status status = estimate_run(&changed, &frozen);
    if (status == TLY_OK && frozen.footprint.fits && frozen.plans[0]->flops > 0 &&
        (!fits || 3 * total_flops(frozen.plans[0]) <= 2 * total_flops(plan)))
        console_note(console,
                     "With --freeze batchnorm it %s, at %.1f%% extra FLOPs. Those layers then keep "
                     "their running statistics, which suits trained weights.",
                     fits ? "is much cheaper" : "fits", extra_percent(frozen.plans[0]));
    estimate_free(&frozen);
    return status;
}

// ---- Refusals

static tly_status describe_peak(const struct plan *plan, const struct footprint *footprint,
                                struct console *console) {
    struct peak_tensor tensors[TENSORS_LISTED];
    int count = plan_largest_at_peak(plan, tensors, TENSORS_LISTED), instruction;
    const struct instruction *peak = &plan->instructions[plan->peak_instruction];
    console_note(console,
                 "The largest tensors at the peak, in the %s step of %s:", phase_names[peak->phase],
                 block_node(plan, peak->block)->name);
    struct table table = {.alignment = "lrl", .indent = "  "};
    for (const struct peak_tensor *tensor = tensors; tensor < tensors + count; tensor++)
        table_row(&table, "%s\t%s\t%s\t%s", tensor->name, text_of_bytes(tensor->bytes).text,
                  category_names[tensor->category], tensor->why ? tensor->why : "");
    TRY(table_print(&table, console_stream(console, TLY_NOTE)));

    int64_t for_tensors = footprint->limit_bytes - footprint->overhead_bytes;
    if (for_tensors <= 0) {
        console_note(console, "The fixed overhead alone is %s.",
                     text_of_bytes(footprint->overhead_bytes).text);
    } else if (plan->peak_bytes > for_tensors) {
        struct peak_tensor tensor = plan_first_past(plan, NONE, for_tensors, &instruction);
        console_note(console, "The first tensor past the limit is %s, of %s.", tensor.name,
                     text_of_bytes(tensor.bytes).text);
    }
    return TLY_OK;
}

static void name_smallest_limit(const struct plan *plan, const struct footprint *footprint,
                                struct console *console) {
    if (footprint_outgrows_pool(footprint) && plan->smallest_arena_bytes > 0)
        console_note(console,
                     "The limit is a pool's size, not the budget. The smallest plan takes %s%s "
                     "(--pool-size %" PRId64 ").",
                     text_of_bytes(plan->smallest_arena_bytes).text,
                     plan->device_count > 1 ? " over all devices" : "", plan->smallest_arena_bytes);
    int64_t search_bytes = SEARCH_BYTES_PER_LAYER * plan->graph->node_count + MIB;
    if (plan->too_deep)
        console_note(
            console,
            "The budget leaves no room to search so deep a model for a smaller plan. One of "
            "%s does, and would name the smallest budget that works.",
            text_of_bytes(footprint->overhead_bytes + search_bytes).text);
    else if (!footprint_outgrows_pool(footprint))
        console_note(
            console, "The smallest budget that works is %s (smallest_budget_bytes %" PRId64 ").",
            text_of_bytes(footprint->smallest_budget_bytes).text, footprint->smallest_budget_bytes);
}

static void name_large_pictures(const struct data *data, int64_t limit, struct console *console) {
    for (int index = 0; index < MOST_ORDERS && data->sets[index]; index++) {
        const struct dataset *dataset = data->sets[index];
        const char *picture = dataset->summary.hardest.text;
        if (*picture && cursor_bytes(dataset) > size_max(limit / 4, 4 * MIB))
            console_note(console, "%s is decoded whole, in %s; %s", picture,
                         text_of_bytes(cursor_bytes(dataset)).text,
                         picture_tiling_advice(picture).text);
    }
}

static void name_largest_batch(const char *unit, struct batch_range range,
                               struct console *console) {
    if (range.fits + 1 < range.fails)
        console_note(console,
                     "The largest %s that fits is from %" PRId64 " to %" PRId64
                     "; 'plan --max-batch' finds it.",
                     unit, range.fits, range.fails - 1);
    else
        console_note(console, "The largest %s that fits is %s%" PRId64 "%s.", unit,
                     range.fits == LARGEST_BATCH ? "at least " : "", range.fits,
                     range.fits ? "" : ": not even one image does");
}

// A fitted plan has more operations than the one that was refused, and so a larger page.
static tly_status allow_for_page(struct scenario scenario, int64_t *smallest_budget) {
    for (int round = 0; round < MOST_PAGE_TRIALS; round++) {
        struct footprint footprint;
        scenario.settings.session.budget = *smallest_budget;
        TRY(estimate_footprint(&scenario, &footprint));
        if (footprint.smallest_budget_bytes <= *smallest_budget)
            break;
        *smallest_budget = footprint.smallest_budget_bytes;
    }
    return TLY_OK;
}

tly_status advice_explain_refusal(const struct scenario *scenario, const struct estimate *estimate,
                                  struct console *console, json_t **result) {
    const struct plan *plan = estimate_main_plan(estimate);
    struct footprint footprint = estimate->footprint;
    bool has_page = scenario->host.runs_here && scenario->settings.report;
    if (has_page && !footprint_outgrows_pool(&footprint))
        TRY(allow_for_page(*scenario, &footprint.smallest_budget_bytes));
    // A refusal should be quick, and a second plan of a very deep model would break the budget.
    int64_t probes = plan->too_deep ? 0 : 1 + PROBED_LAYERS / plan->graph->node_count;
    if (scenario->settings.max_batch)
        probes = TOO_LARGE;
    struct batch_range range;
    TRY(advice_find_batch(scenario, estimate, probes, &range));

    TRY(describe_peak(plan, &footprint, console));
    name_smallest_limit(plan, &footprint, console);
    name_large_pictures(scenario->data, footprint.limit_bytes, console);
    name_largest_batch(scenario->model->bag ? "bag" : "batch", range, console);
    if (has_page)
        console_note(console, "--report is counted too; 'tensortally report' can make the page "
                              "later from a --trace.");
    if (plan->options.policy != POLICY_LEAN)
        console_note(console, "--policy %s cannot trade time for memory; --policy lean can.",
                     policy_names[plan->options.policy]);
    if (probes > 1)
        TRY(advice_suggest_freezing(scenario, estimate, console));

    json_put(result, "process_peak_bytes", json_integer(footprint.process_peak_bytes));
    json_put(result, "budget_bytes", json_integer(footprint.limit_bytes));
    json_put(result, "smallest_budget_bytes", json_integer(footprint.smallest_budget_bytes));
    if (range.fits + 1 >= range.fails)
        json_put(result, "max_batch", json_integer(range.fits));
    return TLY_OK;
}
