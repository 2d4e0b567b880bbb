// trace summary: the figures of summary.h, as a result.
#include <stdlib.h>

#include "trace/query/reading.h"

enum { SHOWN_ROWS = 10, LISTED_TENSORS = 100 };

static const struct layout peak_rows[] = {
    {.text = "[{?complete}peak|most paired at once]\t" EXACT_SIZE("tensor_peak_bytes")},
    {.text = "reached in\t" MOMENT("peak")},
    {.text = "live at the end\t[{?live_at_end_count}{live_at_end_bytes} in {live_at_end_count} "
             "tensor{live_at_end_count:s}|nothing][{!complete}, among the paired]"},
    {0}};

static const struct layout growth_rows[] = {
    {.text =
         "growth\t[{?growth.grows}memory grows|none] from step to step: {growth.first_bytes} live "
         "after step {growth.first_step}, {growth.last_bytes} after step {growth.last_step}",
     .when = "growth.known"},
    {.text = "growth\tunknown: it takes two whole steps to tell", .when = "!growth.known"},
    {0}};

#define SHARE "{.:bytes}\t{./tensor_peak_bytes}"
static const struct layout tables[] = {
    {.text = "\n[{?complete}At the peak|The paired tensors at their fullest]\nby category\t",
     .when = "tensor_peak_bytes",
     .align = "lrrl"},
    {.each = "peak_by_category", .text = "{?.}  {@}\t" SHARE},
    {.text = "by layer\t", .when = "peak_by_layer"},
    {.each = "peak_by_layer",
     .text = "  {@}\t" SHARE,
     .limit = SHOWN_ROWS,
     .rest = "  the others\t{bytes}\t{bytes/tensor_peak_bytes}"},
    {.text = "by device\t", .when = "peak_by_device"},
    {.each = "peak_by_device", .text = "  {@}\t" SHARE},
    {.text = "\nStill live at the end\n" TENSOR_HEADING, .when = "live_at_end", .align = "lrl"},
    {.each = "live_at_end",
     .text = TENSOR_ROW,
     .limit = SHOWN_ROWS,
     .rest = "  {live_at_end_count} in all\t{live_at_end_bytes}"},
    {0}};

static const struct layout layout[] = {
    {.text = "Out of memory: {last_refused.name} was refused {last_refused.bytes} with "
             "{in_use_at_refusal_bytes} in use on {last_refused.device}.\n"},
    {.each = "leaks", .text = "Leak: {.}\n"},
    {.text = "peak\tunknown: the log is incomplete\n"
             "paired by id\t{paired.allocations} of {allocations} allocations"
             "[ ({paired.allocated_bytes/allocated_bytes} of the bytes)], {paired.frees} of "
             "{frees} frees"},
    {.within = "paired", .lines = peak_rows},
    {.text = "planned peak\t" EXACT_SIZE("planned_peak_bytes")},
    {.text = "reserved\t{reserved_bytes}"},
    {.text = "resident\t{resident_bytes}, for the whole process"},
    {.text =
         "allocations\t{allocations}, of {allocated_bytes} in all\nfrees\t{frees}\nsteps\t{steps}"},
    {.lines = growth_rows, .when = "complete"},
    {.text = "refused\t{refusals}; the last was {last_refused.name}, of {last_refused.bytes}, "
             "in " MOMENT("last_refused.made")},
    {.text = "stopped in\t" MOMENT("stopped_in")},
    {.text = "wrong ids\t{wrong_ids}; `tensortally trace check` lists them", .when = "wrong_ids"},
    {.each = "notes", .text = "\n{.}"},
    {.within = "paired", .lines = tables},
    {0}};

static json_t *json_totals(const struct totals *totals, bool most) {
    json_t *object = json_object();
    for (size_t i = 0; i < totals->count; i++) {
        const struct total *row = totals->rows[i];
        json_put(&object, row->name, json_integer(most ? row->most_bytes : row->bytes));
    }
    return object;
}

static json_t *json_growth(const struct growth *growth) {
    return json_pack("{sb sb sI sI sI sI}", "known", growth->steps > 1, "grows", growth->grows,
                     "first_step", (json_int_t)growth->first_step, "first_bytes",
                     (json_int_t)growth->first_bytes, "last_step", (json_int_t)growth->last_step,
                     "last_bytes", (json_int_t)growth->last_bytes);
}

static void put_levels(json_t **object, const struct summary *summary) {
    const struct ledger *ledger = &summary->ledger;
    json_put(object, "tensor_peak_bytes", json_integer(ledger->marked_bytes));
    json_put(object, "peak", json_moment(&ledger->mark));
    json_put(object, "peak_by_category", json_categories(summary->peak_by_category));
    json_put(object, "peak_by_layer", json_totals(&summary->peak_by_layer, false));
    json_put(object, "peak_by_device", json_totals(&summary->peak_by_device, false));
    json_put(object, "device_peaks", json_totals(&summary->devices, true));
    json_put(object, "live_at_end_bytes", json_integer(ledger->live_bytes));
    json_put(object, "live_at_end_count", json_integer(ledger->live_count));
    struct tensor_list at_end;
    json_put(object, "live_at_end",
             ledger_list_live(ledger, &at_end) ? json_tensors(&at_end, LISTED_TENSORS) : NULL);
    free(at_end.tensors);
    json_put(object, "growth", json_growth(&summary->growth));
}

// An incomplete log's levels go under "paired", so that no script takes them for the real ones.
static void put_paired_levels(json_t **object, const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    json_t *paired =
        json_pack("{sI sI sI}", "allocations",
                  (json_int_t)(summary->allocations - summary->unpaired_allocations), "frees",
                  (json_int_t)(summary->frees - summary->unpaired_frees), "allocated_bytes",
                  (json_int_t)(summary->allocated_bytes - summary->unpaired_bytes));
    put_levels(&paired, summary);
    json_put(object, "tensor_peak_bytes", json_null());
    json_put(object, "live_at_end_bytes", json_null());
    json_put(object, "damaged_records", json_integer(reading->source.damaged_lines));
    json_put(object, "paired", paired);
}

static json_t *json_notes(const struct summary *summary, bool leaks) {
    json_t *texts = json_array();
    for (int i = 0; i < summary->note_count; i++)
        if (summary->notes[i].leak == leaks)
            json_push(&texts, json_string(summary->notes[i].text));
    return texts;
}

static json_t *json_summary(const struct reading *reading) {
    const struct summary *summary = &reading->summary;
    json_t *object = json_pack(
        "{ss sb sI sI sI sI sI}", "format", trace_format_names[reading->source.format], "complete",
        summary->complete, "events", (json_int_t)reading->source.events, "steps",
        (json_int_t)summary->growth.steps, "allocations", (json_int_t)summary->allocations, "frees",
        (json_int_t)summary->frees, "allocated_bytes", (json_int_t)summary->allocated_bytes);
    if (summary->complete)
        put_levels(&object, summary);
    else
        put_paired_levels(&object, reading);
    json_put(&object, "planned_peak_bytes", json_unless_zero(summary->planned_peak_bytes));
    json_put(&object, "reserved_bytes", json_unless_zero(summary->reserved_bytes));
    json_put(&object, "resident_bytes", json_unless_zero(summary->resident_bytes));
    json_put(&object, "refusals", json_integer(summary->refusals));
    json_put(&object, "last_refused", json_tensor(summary->refused));
    json_put(&object, "in_use_at_refusal_bytes",
             summary->refused ? json_integer(summary->refused_beside_bytes) : json_null());
    json_put(&object, "wrong_ids", json_integer(summary->bad_ids));
    json_put(&object, "leaks", json_notes(summary, true));
    json_put(&object, "notes", json_notes(summary, false));
    json_put(&object, "stopped_in",
             summary->open_runs ? json_moment(&summary->last_op) : json_null());
    json_put(&object, "cut_line", json_unless_zero(reading->source.cut_line));
    return object;
}

tly_status query_summary(struct trace_query *query) {
    struct reading reading = {.path = query->inputs[0]};
    tly_status status = query_read(query, &reading);
    if (status == TLY_OK)
        status = query_return(query, json_summary(&reading), layout);
    summary_free(&reading.summary);
    return status;
}
