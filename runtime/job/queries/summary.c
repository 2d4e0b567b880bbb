#include <stdlib.h>

#include "job/queries/common.h"

enum { SHOWN_ROWS = 10, LISTED_TENSORS = 100 };

static json_t *json_totals(const struct totals *totals, bool most) {
    json_t *object = json_object();
    for (size_t i = 0; i < totals->count; i++) {
        const struct total *row = totals->rows[i];
        json_put(&object, row->name, json_integer(most ? row->most_bytes : row->bytes));
    }
    return object;
}

static json_t *json_growth(const struct growth *growth) {
    return json_pack("{sb sI sI sI sI}", "grows", growth->grows, "first_step",
                     (json_int_t)growth->first_step, "first_bytes", (json_int_t)growth->first_bytes,
                     "last_step", (json_int_t)growth->last_step, "last_bytes",
                     (json_int_t)growth->last_bytes);
}

static void put_levels(json_t **object, const struct summary *summary,
                       const struct tensor_list *at_end) {
    const struct ledger *ledger = &summary->ledger;
    json_put(object, "tensor_peak_bytes", json_integer(ledger->marked_bytes));
    json_put(object, "peak", json_moment(&ledger->mark));
    json_put(object, "peak_by_category", json_categories(summary->peak_by_category));
    json_put(object, "peak_by_layer", json_totals(&summary->peak_by_layer, false));
    json_put(object, "peak_by_device", json_totals(&summary->peak_by_device, false));
    json_put(object, "device_peaks", json_totals(&summary->devices, true));
    json_put(object, "live_at_end_bytes", json_integer(ledger->live_bytes));
    json_put(object, "live_at_end_count", json_integer(ledger->live_count));
    json_put(object, "live_at_end", json_tensors(at_end, LISTED_TENSORS));
    json_put(object, "growth", json_growth(&summary->growth));
}

// An incomplete log's levels go under "paired", so that no script takes them for the real ones.
static void put_paired_levels(json_t **object, const struct reading *reading,
                              const struct tensor_list *at_end) {
    const struct summary *summary = &reading->summary;
    json_t *paired =
        json_pack("{sI sI sI}", "allocations",
                  (json_int_t)(summary->allocations - summary->unpaired_allocations), "frees",
                  (json_int_t)(summary->frees - summary->unpaired_frees), "allocated_bytes",
                  (json_int_t)(summary->allocated_bytes - summary->unpaired_bytes));
    put_levels(&paired, summary, at_end);
    json_put(object, "tensor_peak_bytes", json_null());
    json_put(object, "live_at_end_bytes", json_null());
    json_put(object, "damaged_records", json_integer(reading->source.damaged_lines));
    json_put(object, "paired", paired);
}

static json_t *json_if_told(int64_t value) {
    return value ? json_integer(value) : json_null();
}

static json_t *json_notes(const struct summary *summary, bool leaks) {
    json_t *texts = json_array();
    for (int i = 0; i < summary->note_count; i++)
        if (summary->notes[i].leak == leaks)
            json_push(&texts, json_string(summary->notes[i].text));
    return texts;
}

static tly_status print_object(const struct job *job, const struct reading *reading,
                               const struct tensor_list *at_end) {
    const struct summary *summary = &reading->summary;
    json_t *object = json_pack(
        "{ss sb sI sI sI sI sI}", "format", trace_format_names[reading->source.format], "complete",
        summary->complete, "events", (json_int_t)reading->source.events, "steps",
        (json_int_t)summary->growth.steps, "allocations", (json_int_t)summary->allocations, "frees",
        (json_int_t)summary->frees, "allocated_bytes", (json_int_t)summary->allocated_bytes);
    if (summary->complete)
        put_levels(&object, summary, at_end);
    else
        put_paired_levels(&object, reading, at_end);
    json_put(&object, "planned_peak_bytes", json_if_told(summary->planned_peak_bytes));
    json_put(&object, "reserved_bytes", json_if_told(summary->reserved_bytes));
    json_put(&object, "resident_bytes", json_if_told(summary->resident_bytes));
    json_put(&object, "refusals", json_integer(summary->refusals));
    json_put(&object, "last_refused",
             summary->refused ? json_tensor(summary->refused) : json_null());
    json_put(&object, "in_use_at_refusal_bytes",
             summary->refused ? json_integer(summary->refused_beside_bytes) : json_null());
    json_put(&object, "leaks", json_notes(summary, true));
    json_put(&object, "notes", json_notes(summary, false));
    json_put(&object, "stopped_in",
             summary->open_runs ? json_moment(&summary->last_op) : json_null());
    json_put(&object, "cut_line", json_if_told(reading->source.cut_line));
    return job_print_json(job, object);
}

static double percent(int64_t part, int64_t whole) {
    return whole ? 100.0 * (double)part / (double)whole : 0;
}

static void add_peak_rows(struct table *table, const struct summary *summary) {
    const struct ledger *ledger = &summary->ledger;
    if (!summary->complete) {
        table_row(table, "peak\tunknown: the log is incomplete");
        table_row(
            table, "paired by id\t%s of %s allocations (%.1f%% of the bytes), %s of %s frees",
            text_of_count(summary->allocations - summary->unpaired_allocations).text,
            text_of_count(summary->allocations).text,
            percent(summary->allocated_bytes - summary->unpaired_bytes, summary->allocated_bytes),
            text_of_count(summary->frees - summary->unpaired_frees).text,
            text_of_count(summary->frees).text);
    }
    table_row(table, "%s\t%s (%s bytes)", summary->complete ? "peak" : "most paired at once",
              text_of_bytes(ledger->marked_bytes).text, text_of_count(ledger->marked_bytes).text);
    if (ledger->mark.line)
        table_row(table, "reached in\t%s", describe_moment(&ledger->mark).text);
    if (summary->planned_peak_bytes)
        table_row(table, "planned peak\t%s (%s bytes)",
                  text_of_bytes(summary->planned_peak_bytes).text,
                  text_of_count(summary->planned_peak_bytes).text);
    if (summary->reserved_bytes)
        table_row(table, "reserved\t%s", text_of_bytes(summary->reserved_bytes).text);
    if (summary->resident_bytes)
        table_row(table, "resident\t%s, for the whole process",
                  text_of_bytes(summary->resident_bytes).text);
}

static void add_growth_row(struct table *table, const struct growth *growth) {
    if (growth->steps < 2)
        table_row(table, "growth\tunknown: it takes two whole steps to tell");
    else
        table_row(table, "growth\t%s: %s live after step %" PRId64 ", %s after step %" PRId64,
                  growth->grows ? "memory grows from step to step" : "none from step to step",
                  text_of_bytes(growth->first_bytes).text, growth->first_step,
                  text_of_bytes(growth->last_bytes).text, growth->last_step);
}

static tly_status print_overview(const struct job *job, const struct summary *summary) {
    struct table table = {.alignment = "l"};
    const char *scope = summary->complete ? "" : ", among the paired";
    add_peak_rows(&table, summary);
    table_row(&table, "allocations\t%s, of %s in all", text_of_count(summary->allocations).text,
              text_of_bytes(summary->allocated_bytes).text);
    table_row(&table, "frees\t%s", text_of_count(summary->frees).text);
    if (summary->ledger.live_count)
        table_row(&table, "live at the end\t%s in %s tensor%s%s",
                  text_of_bytes(summary->ledger.live_bytes).text,
                  text_of_count(summary->ledger.live_count).text,
                  summary->ledger.live_count == 1 ? "" : "s", scope);
    else
        table_row(&table, "live at the end\tnothing%s", scope);
    table_row(&table, "steps\t%s", text_of_count(summary->growth.steps).text);
    if (summary->complete)
        add_growth_row(&table, &summary->growth);
    if (summary->refused)
        table_row(&table, "refused\t%s; the last was %s, of %s, in %s",
                  text_of_count(summary->refusals).text, summary->refused->about.name,
                  text_of_bytes(summary->refused->about.bytes).text,
                  describe_moment(&summary->refused->made).text);
    if (summary->open_runs && summary->last_op.line)
        table_row(&table, "stopped in\t%s", describe_moment(&summary->last_op).text);
    if (summary->bad_ids)
        table_row(&table, "wrong ids\t%s; `tensortally trace check` lists them",
                  text_of_count(summary->bad_ids).text);
    return table_print(&table, job->results);
}

static void add_share_row(struct table *table, const char *name, int64_t bytes,
                          const struct summary *summary) {
    table_row(table, "  %s\t%s\t%.1f%%", name, text_of_bytes(bytes).text,
              percent(bytes, summary->ledger.marked_bytes));
}

static tly_status print_shares(const struct job *job, const struct summary *summary) {
    struct table table = {.alignment = "lrrl"};
    const struct totals *layers = &summary->peak_by_layer;
    table_row(&table, "by category");
    for (int category = 0; category <= CATEGORY_UNKNOWN; category++)
        if (summary->peak_by_category[category])
            add_share_row(&table, category_names[category], summary->peak_by_category[category],
                          summary);
    table_row(&table, "by layer");
    int64_t rest = summary->ledger.marked_bytes;
    for (size_t i = 0; i < layers->count && i < SHOWN_ROWS; i++) {
        add_share_row(&table, layers->rows[i]->name, layers->rows[i]->bytes, summary);
        rest -= layers->rows[i]->bytes;
    }
    if (layers->count > SHOWN_ROWS)
        add_share_row(&table, "the others", rest, summary);
    table_row(&table, "by device");
    for (size_t i = 0; i < summary->devices.count; i++) {
        const struct total *device = summary->devices.rows[i];
        const struct total *share = totals_find(&summary->peak_by_device, device->name);
        int64_t bytes = share ? share->bytes : 0;
        if (summary->devices.count == 1)
            add_share_row(&table, device->name, bytes, summary);
        else
            table_row(&table, "  %s\t%s\t%.1f%%\tits own peak is %s", device->name,
                      text_of_bytes(bytes).text, percent(bytes, summary->ledger.marked_bytes),
                      text_of_bytes(device->most_bytes).text);
    }
    fprintf(job->results, "\n%s\n",
            summary->complete ? "At the peak" : "The paired tensors at their fullest");
    return table_print(&table, job->results);
}

static void print_headlines(const struct job *job, const struct summary *summary) {
    const struct tensor *refused = summary->refused;
    if (refused)
        say(job, "Out of memory: %s was refused %s with %s in use on %s.", refused->about.name,
            text_of_bytes(refused->about.bytes).text,
            text_of_bytes(summary->refused_beside_bytes).text, refused->about.device);
    bool any = refused;
    for (int i = 0; i < summary->note_count; i++)
        if (summary->notes[i].leak) {
            say(job, "Leak: %s", summary->notes[i].text);
            any = true;
        }
    if (any)
        say(job, "%s", "");
}

static tly_status print_tables(const struct job *job, const struct summary *summary,
                               const struct tensor_list *at_end) {
    print_headlines(job, summary);
    TRY(print_overview(job, summary));
    for (int i = 0, shown = 0; i < summary->note_count; i++)
        if (!summary->notes[i].leak) {
            fputs(shown++ ? "" : "\n", job->results);
            say(job, "%s", summary->notes[i].text);
        }
    if (summary->ledger.marked_bytes)
        TRY(print_shares(job, summary));
    if (!at_end->count)
        return TLY_OK;
    fprintf(job->results, "\nStill live at the end\n");
    return print_tensors(job, at_end, SHOWN_ROWS);
}

tly_status run_summary(struct job *job) {
    struct reading reading = {job, .path = job->inputs[0]};
    struct tensor_list at_end = {0};
    tly_status status = reading_run(&reading, NULL, NULL);
    if (status == TLY_OK && !ledger_list_live(&reading.summary.ledger, &at_end))
        status = OUT_OF_MEMORY();
    if (status == TLY_OK)
        status = job->json ? print_object(job, &reading, &at_end)
                           : print_tables(job, &reading.summary, &at_end);
    free(at_end.tensors);
    summary_free(&reading.summary);
    return status;
}
