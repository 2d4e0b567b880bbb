#include "trace/query/summary.h"

#include <stdlib.h>
#include <string.h>

static void raise_to(int64_t *most, int64_t value) {
    if (value > *most)
        *most = value;
}

static void close_step(struct growth *growth) {
    if (!growth->step_is_open)
        return;
    growth->step_is_open = false;
    if (!growth->steps++) {
        growth->first_step = growth->open_step;
        growth->first_bytes = growth->open_bytes;
    } else {
        growth->rises += growth->open_bytes > growth->last_bytes;
    }
    growth->last_step = growth->open_step;
    growth->last_bytes = growth->open_bytes;
}

// Not every log marks where a step ends, so a step lasts until a later one begins.
static void follow_growth(struct summary *summary, const struct event *event) {
    struct growth *growth = &summary->growth;
    bool within_step =
        event->step > 0 && event->phase != PHASE_SETUP && event->phase != PHASE_TEARDOWN;
    if (!within_step)
        return;
    if (event->step > growth->open_step) {
        close_step(growth);
        growth->open_step = event->step;
        growth->step_is_open = true;
    }
    growth->open_bytes = summary->ledger.live_bytes;
}

static bool add_alloc(struct summary *summary, const struct event *event) {
    struct ledger *ledger = &summary->ledger;
    summary->allocations++;
    summary->allocated_bytes += event->tensor.bytes;
    if (event->kind == EVENT_UNPAIRED_ALLOC) {
        summary->unpaired_allocations++;
        summary->unpaired_bytes += event->tensor.bytes;
        return true;
    }
    if (!ledger->touched) {
        summary->bad_ids++;
        return true;
    }
    follow_growth(summary, event);
    if (!totals_add(&summary->devices, event->tensor.device, event->tensor.bytes))
        return false;
    return ledger->live_bytes <= ledger->marked_bytes || ledger_mark(ledger, event);
}

static bool add_free(struct summary *summary, const struct event *event) {
    const struct tensor *tensor = summary->ledger.touched;
    summary->frees++;
    if (!tensor) {
        summary->unpaired_frees += event->kind == EVENT_UNPAIRED_FREE;
        summary->bad_ids += event->kind == EVENT_FREE;
        return true;
    }
    follow_growth(summary, event);
    return totals_add(&summary->devices, tensor->about.device, -tensor->about.bytes);
}

static bool add_refusal(struct summary *summary, const struct event *event) {
    const struct total *device = totals_find(&summary->devices, event->tensor.device);
    summary->refusals++;
    summary->refused_beside_bytes = device ? device->bytes : 0;
    tensor_release(summary->refused);
    summary->refused = tensor_create(&summary->ledger, event);
    return summary->refused;
}

static bool add_note(struct summary *summary, const struct event *event) {
    if (summary->note_count == MOST_NOTES)
        return true;
    struct note note = {strdup(event->note.text), event->note.leak, event->line};
    if (note.text)
        summary->notes[summary->note_count++] = note;
    return note.text;
}

bool summary_add(void *context, const struct event *event) {
    struct summary *summary = context;
    if (!ledger_apply(&summary->ledger, event))
        return false;
    switch (event->kind) {
    case EVENT_ALLOC:
    case EVENT_UNPAIRED_ALLOC:
        return add_alloc(summary, event);
    case EVENT_FREE:
    case EVENT_UNPAIRED_FREE:
        return add_free(summary, event);
    case EVENT_OP:
        follow_growth(summary, event);
        return moment_set(&summary->last_op, event);
    case EVENT_REFUSED:
        return add_refusal(summary, event);
    case EVENT_NOTE:
        return add_note(summary, event);
    case EVENT_STOP:
        summary->stopped = true;
        summary->growth.step_is_open &= summary->growth.open_step <= event->step;
        return true;
    case EVENT_PLAN:
        raise_to(&summary->planned_peak_bytes, event->plan.tensor_peak_bytes);
        return true;
    case EVENT_RUN:
        summary->open_runs++;
        return true;
    case EVENT_STEP:
    case EVENT_POOL:
        summary->open_runs -= event->kind == EVENT_STEP && summary->open_runs;
        raise_to(&summary->reserved_bytes, event->usage.reserved_bytes);
        raise_to(&summary->resident_bytes, event->usage.resident_bytes);
        return true;
    default:
        return true;
    }
}

// One rise among many steps is a one-off, such as a graph that was extended.
static void finish_growth(struct summary *summary, const struct trace_source *source) {
    struct growth *growth = &summary->growth;
    if (!summary->open_runs && !source->cut_line)
        close_step(growth);
    growth->grows =
        growth->last_bytes > growth->first_bytes && (growth->rises > 1 || growth->steps == 2);
}

bool summary_finish(struct summary *summary, const struct trace_source *source) {
    finish_growth(summary, source);
    summary->complete =
        !summary->unpaired_allocations && !summary->unpaired_frees && !source->damaged_lines;
    if (!ledger_list_marked(&summary->ledger, &summary->at_peak))
        return false;
    for (size_t i = 0; i < summary->at_peak.count; i++) {
        const struct tensor *tensor = summary->at_peak.tensors[i];
        int64_t bytes = tensor->about.bytes;
        summary->peak_by_category[tensor->about.category] += bytes;
        if (!totals_add(&summary->peak_by_layer, tensor->layer, bytes) ||
            !totals_add(&summary->peak_by_device, tensor->about.device, bytes) ||
            !totals_add(&summary->peak_by_name, tensor->about.name, bytes))
            return false;
    }
    totals_sort(&summary->peak_by_layer);
    totals_sort(&summary->peak_by_device);
    totals_sort(&summary->peak_by_name);
    return true;
}

void summary_free(struct summary *summary) {
    free(summary->at_peak.tensors);
    free(summary->last_op.op);
    for (int i = 0; i < summary->note_count; i++)
        free(summary->notes[i].text);
    tensor_release(summary->refused);
    totals_free(&summary->devices);
    totals_free(&summary->peak_by_layer);
    totals_free(&summary->peak_by_device);
    totals_free(&summary->peak_by_name);
    ledger_free(&summary->ledger);
    *summary = (struct summary){0};
}
