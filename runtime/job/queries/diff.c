#include "trace/query/diff.h"

#include <stdlib.h>

#include "job/queries/common.h"

static json_t *json_pair(int64_t a, int64_t b) {
    return json_pack("{sI sI sI}", "a", (json_int_t)a, "b", (json_int_t)b, "change",
                     (json_int_t)(b - a));
}

static void put_peaks(json_t **object, const struct summary *a, const struct summary *b) {
    json_t *categories = json_object();
    for (int category = 0; category <= CATEGORY_UNKNOWN; category++)
        if (a->peak_by_category[category] || b->peak_by_category[category])
            json_put(&categories, category_names[category],
                     json_pair(a->peak_by_category[category], b->peak_by_category[category]));
    json_put(object, "tensor_peak_bytes",
             json_pair(a->ledger.marked_bytes, b->ledger.marked_bytes));
    json_put(object, "peak_by_category", categories);
    json_put(object, "live_at_end_bytes", json_pair(a->ledger.live_bytes, b->ledger.live_bytes));
}

static tly_status print_object(const struct job *job, const struct summary *a,
                               const struct summary *b, const struct changes *changes) {
    json_t *object = json_pack("{sb so}", "complete", changes->peaks_known, "allocations",
                               json_pair(a->allocations, b->allocations));
    if (changes->peaks_known)
        put_peaks(&object, a, b);
    else
        json_put(&object, "tensor_peak_bytes",
                 json_pack("{so so sn}", "a", json_peak(a), "b", json_peak(b), "change"));
    json_t *tensors = json_array();
    for (const struct change *row = changes->rows; row < changes->rows + changes->count; row++)
        json_push(
            &tensors,
            json_pack("{ss so so}", "name", row->name, "bytes",
                      changes->sizes_known ? json_pair(row->bytes[0], row->bytes[1]) : json_null(),
                      "at_peak_bytes",
                      changes->peaks_known ? json_pair(row->at_peak_bytes[0], row->at_peak_bytes[1])
                                           : json_null()));
    json_put(&object, "tensors", tensors);
    return job_print_json(job, object);
}

static struct sentence change_words(int64_t a, int64_t b) {
    struct sentence words = {""};
    if (a != b)
        sentence_add(&words, "%c%s", b > a ? '+' : '-', text_of_bytes(llabs(b - a)).text);
    return words;
}

static struct short_text size_words(int64_t bytes) {
    return bytes ? text_of_bytes(bytes) : (struct short_text){"-"};
}

static void add_row(struct table *table, const char *name, int64_t a, int64_t b) {
    table_row(table, "%s\t%s\t%s\t%s", name, text_of_bytes(a).text, text_of_bytes(b).text,
              change_words(a, b).text);
}

static tly_status print_totals(const struct job *job, const struct summary *a,
                               const struct summary *b) {
    struct table table = {.alignment = "lr"};
    table_row(&table, "\tA\tB\tchange");
    if (a->complete && b->complete) {
        add_row(&table, "peak", a->ledger.marked_bytes, b->ledger.marked_bytes);
        for (int category = 0; category <= CATEGORY_UNKNOWN; category++) {
            struct sentence label = {"  "};
            sentence_add(&label, "%s", category_names[category]);
            if (a->peak_by_category[category] || b->peak_by_category[category])
                add_row(&table, label.text, a->peak_by_category[category],
                        b->peak_by_category[category]);
        }
        add_row(&table, "live at the end", a->ledger.live_bytes, b->ledger.live_bytes);
    } else {
        table_row(&table, "peak\t%s\t%s",
                  a->complete ? text_of_bytes(a->ledger.marked_bytes).text : "unknown",
                  b->complete ? text_of_bytes(b->ledger.marked_bytes).text : "unknown");
    }
    table_row(&table, "allocations\t%s\t%s", text_of_count(a->allocations).text,
              text_of_count(b->allocations).text);
    return table_print(&table, job->results);
}

static tly_status print_changes(const struct job *job, const struct changes *changes,
                                size_t limit) {
    struct table table = {.alignment = "lr"};
    if (!changes->count) {
        say(job, "\nNo tensor changed.");
        return TLY_OK;
    }
    table_row(&table, "tensor\tsize in A\tin B\tchange\tat A's peak\tat B's\tchange");
    for (size_t i = 0; i < changes->count && i < limit; i++) {
        const int64_t *bytes = changes->rows[i].bytes, *at_peak = changes->rows[i].at_peak_bytes;
        table_row(&table, "%s\t%s\t%s\t%s\t%s\t%s\t%s", changes->rows[i].name,
                  size_words(bytes[0]).text, size_words(bytes[1]).text,
                  change_words(bytes[0], bytes[1]).text, size_words(at_peak[0]).text,
                  size_words(at_peak[1]).text, change_words(at_peak[0], at_peak[1]).text);
    }
    if (changes->count > limit)
        table_row(&table, "%zu more", changes->count - limit);
    fputc('\n', job->results);
    return table_print(&table, job->results);
}

static bool visit(void *sizes, const struct ledger *ledger, const struct event *event) {
    (void)ledger;
    return sizes_add(sizes, event);
}

static tly_status answer(const struct job *job, struct reading readings[2], struct sizes sizes[2],
                         struct changes *changes) {
    const struct summary *const summaries[2] = {&readings[0].summary, &readings[1].summary};
    for (int side = 0; side < 2; side++)
        TRY(reading_run(&readings[side], visit, &sizes[side]));
    if (!diff_compare(summaries, sizes, changes))
        return OUT_OF_MEMORY();
    if (!changes->sizes_known)
        job_note(job, "with more than %d names, only the tensors at the peaks are compared",
                 MOST_SIZED_NAMES);
    if (job->json)
        return print_object(job, summaries[0], summaries[1], changes);
    TRY(print_totals(job, summaries[0], summaries[1]));
    return print_changes(job, changes, (size_t)job->options.query.limit);
}

tly_status run_diff(struct job *job) {
    struct sizes sizes[2] = {0};
    struct reading readings[2] = {{job, .path = job->inputs[0]}, {job, .path = job->inputs[1]}};
    struct changes changes = {0};
    tly_status status = answer(job, readings, sizes, &changes);
    free(changes.rows);
    for (int side = 0; side < 2; side++) {
        totals_free(&sizes[side].names);
        summary_free(&readings[side].summary);
    }
    return status;
}
