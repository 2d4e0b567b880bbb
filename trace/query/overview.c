// trace summary: the figures of summary.h, as a result.
#include <stdlib.h>

#include "base/arithmetic.h"
#include "trace/advice/advice.h"
#include "trace/query/reading.h"

enum { SHOWN_ROWS = 10, LISTED_TENSORS = 100 };

// clang-format off
const struct layout summary_headlines[] = {
    {.text = "Out of memory: {last_refused.name} was refused {last_refused.bytes} with "
             "{in_use_at_refusal_bytes} in use on {last_refused.device}[, at {last_refused.source}]."
             "[\nThe allocator had reserved {reserved_at_refusal_bytes}"
             "[, and the device had {device_free_at_refusal_bytes} more].]\n"},
    {.text = "Fragmentation[{?refusals} is the cause]: the allocator held {fragmented_bytes} "
             "[{?refusals}unused, but no piece of it was large enough|more than the tensors' peak]. "
             "Try PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True.\n"},
    {.text = "{compiled} was compiled, but had to be recorded uncompiled. The compiled code's "
             "peak is often lower than the one below.\n"},
    {.text = "The process was killed, or is still running. These are its events so far, and the "
             "unfinished step may need more.\n", .when = "killed"},
    {.each = "leaks", .text = "Leak: {.}\n"},
    {0}};

static const struct layout peak_rows[] = {
    {.text = "[{?complete}peak|most paired at once]\t" EXACT_SIZE("tensor_peak_bytes")
             "[, on {device}]"},
    {.text = "reached in\t" MOMENT("peak")},
    {.text = "live at the end\t[{?live_at_end_count}{live_at_end_bytes} in {live_at_end_count} "
             "tensor{live_at_end_count:s}|nothing][{!complete}, among the paired]"},
    {0}};

#define SHARE "{.:bytes}\t{./tensor_peak_bytes}"
#define OTHERS "  the others\t{bytes}\t{bytes/tensor_peak_bytes}"
static const struct layout tables[] = {
    {.text = "\n[{?complete}At the peak|The paired tensors at their fullest]\nby category\t",
     .when = "tensor_peak_bytes", .align = "lrrl"},
    {.each = "peak_by_category", .text = "{?.}  {@}\t" SHARE},
    {.text = "by the phase that made it\t", .when = "peak_by_phase"},
    {.each = "peak_by_phase", .text = "  {@}\t" SHARE},
    {.text = "by layer\t", .when = "peak_by_block"},
    {.each = "peak_by_block", .limit = SHOWN_ROWS, .rest = OTHERS,
     .text = "  {name}[, {times} times]\t{bytes}\t{bytes/tensor_peak_bytes}"},
    {.text = "by line\t", .when = "peak_by_line"},
    {.each = "peak_by_line", .text = "  {@}\t" SHARE, .limit = SHOWN_ROWS, .rest = OTHERS},
    {.text = "\nEach device's own peak", .when = "device", .align = "lr"},
    {.each = "device_peaks", .text = "  {@}\t{.:bytes}", .when = "device"},
    // A PyTorch program goes on, and rightly holds its weights.
    {.text = "\nStill live at the end{?live_at_end}\n" TENSOR_HEADING, .when = "!advice",
     .align = "lrl"},
    {.each = "live_at_end", .text = TENSOR_ROW, .when = "!advice", .limit = SHOWN_ROWS,
     .rest = "  {live_at_end_count} in all\t{live_at_end_bytes}"},
    {0}};

static const struct layout layout[] = {
    {.lines = summary_headlines},
    {.text = "peak\tunknown: the log is incomplete\n"
             "paired by id\t{paired.allocations} of {allocations} allocations"
             "[ ({paired.allocated_bytes/allocated_bytes} of the bytes)], "
             "{paired.frees} of {frees} frees"},
    {.within = "paired", .lines = peak_rows},
    {.text = "planned peak\t" EXACT_SIZE("planned_peak_bytes")},
    {.text = "reserved\t{reserved_bytes} at the end, {peak_reserved_bytes} at most"},
    {.text = "resident\t{resident_bytes}, for the whole process"},
    {.text = "\t{resident_before_bytes} of it was there before: Python, libraries and data\n"
             "\t{resident_other_bytes} is operators' scratch, code loaded since, and freed memory "
             "that malloc keeps"},
    {.text = "allocations\t{allocations}, of {allocated_bytes} in all\nfrees\t{frees}"},
    {.text = "steps\t{steps}"},
    {.text = "growth\t[{?growth.grows}memory grows|none] from step to step: {growth.first_bytes} "
             "live after step {growth.first_step}, {growth.last_bytes} after step {growth.last_step}",
     .when = "growth.known"},
    {.text = "growth\tunknown: it takes two whole steps to tell{!growth.known}", .when = "complete"},
    {.text = "refused\t{refusals}; the last was {last_refused.name}, of {last_refused.bytes}, "
             "in " MOMENT("last_refused.made")},
    {.text = "stopped in\t" MOMENT("stopped_in")},
    {.text = "wrong ids\t{wrong_ids}; `tensortally trace check` lists them", .when = "wrong_ids"},
    {.each = "notes", .text = "\n{.}"},
    {.within = "paired", .lines = tables},
    {.text = "", .within = "advice", .lines = advice_layout, .when = "advice"},
    {0}};
// clang-format on

static json_t *json_growth(const struct growth *growth) {
    return json_pack("{sb sb sI sI sI sI}", "known", growth->steps > 1, "grows", growth->grows,
                     "first_step", (json_int_t)growth->first_step, "first_bytes",
                     (json_int_t)growth->first_bytes, "last_step", (json_int_t)growth->last_step,
                     "last_bytes", (json_int_t)growth->last_bytes);
}

static void put_levels(json_t **object, const struct summary *summary, int64_t depth) {
    const struct ledger *ledger = &summary->ledger;
    json_put(object, "tensor_peak_bytes", json_integer(ledger->marked_bytes));
    json_put(object, "peak", json_moment(&ledger->mark));
    put_peak_groups(object, summary, depth);
    json_t *devices = json_object();
    for (struct device_use *each = map_first(&summary->devices); each; each = map_next(each))
        if (each->has_tensors)
            json_put(&devices, map_key_of(each), json_integer(each->peak_bytes));
    json_put(object, "device",
             json_object_size(devices) > 1 ? json_string(ledger->memory->name) : json_null());
    json_put(object, "device_peaks", devices);
    json_put(object, "live_at_end_bytes", json_integer(ledger->live_bytes));
    json_put(object, "live_at_end_count", json_integer(ledger->live_count));
    struct tensor_list at_end;
    json_put(object, "live_at_end",
             ledger_list_live(ledger, &at_end) ? json_tensors(&at_end, LISTED_TENSORS) : NULL);
    free(at_end.tensors);
    json_put(object, "growth", json_growth(&summary->growth));
}

// An incomplete log's levels go under "paired", so that no script takes them for the real ones.
static void put_paired_levels(json_t **object, const struct reading *reading, int64_t depth) {
    const struct summary *summary = &reading->summary;
    json_t *paired =
        json_pack("{sI sI sI}", "allocations",
                  (json_int_t)(summary->allocations - summary->unpaired_allocations), "frees",
                  (json_int_t)(summary->frees - summary->unpaired_frees), "allocated_bytes",
                  (json_int_t)(summary->allocated_bytes - summary->unpaired_bytes));
    put_levels(&paired, summary, depth);
    json_put(object, "tensor_peak_bytes", json_null());
    json_put(object, "live_at_end_bytes", json_null());
    json_put(object, "damaged_records", json_integer(reading->source.damaged_lines));
    json_put(object, "paired", paired);
}

// What the process and its allocator held beside the tensors.
static void put_overheads(json_t **object, const struct summary *summary) {
    const struct ledger *ledger = &summary->ledger;
    const struct event_tensor *refused = summary->refused ? &summary->refused->about : NULL;
    json_put(object, "reserved_bytes", json_unless_zero(summary->reserved_bytes));
    json_put(object, "peak_reserved_bytes", json_unless_zero(summary->peak_reserved_bytes));
    json_put(object, "fragmented_bytes", json_unless_zero(summary->fragmented_bytes));
    json_put(object, "reserved_at_refusal_bytes",
             json_unless_zero(refused ? refused->reserved_bytes : 0));
    json_put(object, "device_free_at_refusal_bytes",
             json_unless_zero(refused ? refused->device_free_bytes : 0));
    json_put(object, "resident_bytes", json_unless_zero(summary->resident_bytes));
    if (!summary->resident_before_bytes || !summary->resident_bytes || !ledger->memory ||
        !ledger->memory->is_host)
        return;
    int64_t gap = size_max(summary->resident_bytes - ledger->marked_bytes, 0);
    int64_t before = size_min(summary->resident_before_bytes, gap);
    json_put(object, "resident_before_bytes", json_integer(before));
    json_put(object, "resident_other_bytes", json_integer(gap - before));
}

json_t *json_summary(const struct reading *reading, int64_t depth) {
    const struct summary *summary = &reading->summary;
    json_t *object = json_pack(
        "{ss sb sI sI sI sI sI}", "format", trace_format_names[reading->source.format], "complete",
        summary->complete, "events", (json_int_t)reading->source.events, "steps",
        (json_int_t)summary->growth.steps, "allocations", (json_int_t)summary->allocations, "frees",
        (json_int_t)summary->frees, "allocated_bytes", (json_int_t)summary->allocated_bytes);
    if (summary->complete)
        put_levels(&object, summary, depth);
    else
        put_paired_levels(&object, reading, depth);
    json_put(&object, "planned_peak_bytes", json_unless_zero(summary->planned_peak_bytes));
    put_overheads(&object, summary);
    json_put(&object, "refusals", json_integer(summary->refusals));
    json_put(&object, "last_refused", json_tensor(summary->refused));
    json_put(&object, "in_use_at_refusal_bytes",
             summary->refused ? json_integer(summary->refused_beside_bytes) : json_null());
    json_put(&object, "wrong_ids", json_integer(summary->bad_ids));
    json_put(&object, "leaks", summary->leaks ? json_incref(summary->leaks) : json_array());
    json_put(&object, "notes", summary->notes ? json_incref(summary->notes) : json_array());
    json_put(&object, "stopped_in", summary->killed ? json_moment(&summary->last_op) : json_null());
    json_put(&object, "killed", json_boolean(summary->killed));
    json_put(&object, "compiled", summary->compiled ? json_string(summary->compiled) : json_null());
    json_put(&object, "cut_line", json_unless_zero(reading->source.cut_line));
    return object;
}

tly_status query_summary(struct trace_query *query) {
    struct trace_timeline timeline = {0};
    struct reading reading = {query->inputs[0], timeline_add, &timeline,
                              .summary.ledger.device = query->options.filter.device};
    tly_status status = query_read(query, &reading);
    if (status == TLY_OK) {
        json_t *result = json_summary(&reading, query->options.depth);
        json_put(&result, "advice", json_advice(&timeline, &reading.summary, 0));
        status = query_return(query, result, layout);
    }
    timeline_free(&timeline);
    summary_free(&reading.summary);
    return status;
}
