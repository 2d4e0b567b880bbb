#include "trace/query/summary.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

enum { MOST_NOTES = 32 };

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

static struct device_use *device_named(struct summary *summary, const char *name) {
    return map_insert(&summary->devices, text_key(name), sizeof(struct device_use), NULL);
}

static bool change_live_bytes(struct summary *summary, const struct event *event, int64_t sign) {
    const struct event_tensor *tensor = &summary->ledger.touched->about;
    struct device_use *device = device_named(summary, tensor->device);
    if (!device)
        return false;
    device->has_tensors = true;
    device->bytes += sign * tensor->bytes;
    device->peak_bytes = size_max(device->peak_bytes, device->bytes);
    follow_growth(summary, event);
    return true;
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
    if (summary->started && !event->step && ledger->touched->memory->is_host)
        summary->resident_before_bytes -=
            size_min(summary->resident_before_bytes, event->tensor.bytes);
    return change_live_bytes(summary, event, 1) &&
           (!ledger_is_above_mark(ledger) || ledger_mark(ledger, event));
}

static bool add_free(struct summary *summary, const struct event *event) {
    summary->frees++;
    summary->unpaired_frees += event->kind == EVENT_UNPAIRED_FREE;
    summary->bad_ids += event->kind == EVENT_FREE && !summary->ledger.touched;
    return !summary->ledger.touched || change_live_bytes(summary, event, -1);
}

static bool add_refusal(struct summary *summary, const struct event *event) {
    const struct device_use *device = device_named(summary, event->tensor.device);
    summary->refusals++;
    tensor_release(summary->refused);
    summary->refused = tensor_create(&summary->ledger, event);
    if (!device || !summary->refused)
        return false;
    summary->refused_beside_bytes = device->bytes;
    if (!event->tensor.reserved_bytes)
        summary->refused->about.reserved_bytes = device->reserved_bytes;
    return true;
}

static bool add_note(struct summary *summary, const struct event_note *note) {
    json_t **texts = note->leak ? &summary->leaks : &summary->notes;
    if (!*texts)
        *texts = json_array();
    return json_array_size(*texts) == MOST_NOTES ||
           json_array_append_new(*texts, json_string(note->text)) == 0;
}

static bool add_usage(struct summary *summary, const struct event_usage *usage) {
    summary->resident_bytes = size_max(summary->resident_bytes, usage->resident_bytes);
    if (usage->peak_resident_bytes > summary->stale_peak_resident_bytes)
        summary->resident_bytes = size_max(summary->resident_bytes, usage->peak_resident_bytes);
    if (!usage->device || !strcmp(memory_name(usage->device), "cpu")) {
        summary->reserved_bytes = size_max(summary->reserved_bytes, usage->reserved_bytes);
        return true;
    }
    struct device_use *device = device_named(summary, usage->device);
    if (device) {
        device->reserved_bytes = size_max(usage->reserved_bytes, 0);
        device->peak_reserved_bytes = size_max(device->peak_reserved_bytes, device->reserved_bytes);
    }
    return device;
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
        return add_note(summary, &event->note);
    case EVENT_STOP:
        summary->stopped = true;
        summary->growth.step_is_open &= summary->growth.open_step <= event->step;
        return true;
    case EVENT_PLAN:
        summary->planned_peak_bytes =
            size_max(summary->planned_peak_bytes, event->plan.tensor_peak_bytes);
        return true;
    case EVENT_RUN:
        summary->open_runs++;
        return true;
    case EVENT_STEP:
    case EVENT_POOL:
        summary->open_runs -= event->kind == EVENT_STEP && summary->open_runs;
        return add_usage(summary, &event->usage);
    case EVENT_START:
        summary->started = true;
        summary->resident_before_bytes = size_max(event->usage.resident_bytes, 0);
        summary->stale_peak_resident_bytes = event->usage.peak_resident_bytes;
        return true;
    case EVENT_MODULE:
        return summary->compiled || !event->module.compiled ||
               replace_text(&summary->compiled, event->module.name);
    default:
        return true;
    }
}

// One rise among many steps is a one-off, such as a graph that was extended.
static void finish_growth(struct summary *summary, const struct trace_source *source) {
    struct growth *growth = &summary->growth;
    if (!summary->killed && !source->cut_line)
        close_step(growth);
    // A recording sees who holds each tensor, so it tells a leak from a list of losses.
    bool leaks = !summary->started || summary->leaks;
    growth->grows = leaks && growth->last_bytes > growth->first_bytes &&
                    (growth->rises > 1 || growth->steps == 2);
}

static void finish_reserved(struct summary *summary) {
    const struct memory_use *memory = summary->ledger.memory;
    summary->peak_reserved_bytes = summary->reserved_bytes;
    const struct device_use *device =
        memory && !memory->is_host ? map_find(&summary->devices, text_key(memory->name)) : NULL;
    if (device && device->peak_reserved_bytes) {
        summary->reserved_bytes = device->reserved_bytes;
        summary->peak_reserved_bytes = device->peak_reserved_bytes;
        // A few half-empty segments of 20 MiB are normal.
        int64_t unused = device->peak_reserved_bytes - summary->ledger.marked_bytes;
        if (unused > device->peak_reserved_bytes / 4 && unused > 128 * MIB)
            summary->fragmented_bytes = unused;
    }
    if (summary->refused) {
        const struct event_tensor *wanted = &summary->refused->about;
        int64_t unused = size_max(wanted->reserved_bytes, 0) - summary->refused_beside_bytes;
        int64_t unreserved = size_max(wanted->device_free_bytes, 0);
        bool would_fit = unused >= wanted->bytes - unreserved;
        summary->fragmented_bytes = would_fit && unused > unreserved ? unused : 0;
    }
}

bool summary_finish(struct summary *summary, const struct trace_source *source) {
    summary->killed = summary->open_runs || (summary->started && !summary->stopped);
    summary->complete =
        !summary->unpaired_allocations && !summary->unpaired_frees && !source->damaged_lines;
    finish_growth(summary, source);
    finish_reserved(summary);
    if (!ledger_list_marked(&summary->ledger, &summary->at_peak))
        return false;
    for (size_t i = 0; i < summary->at_peak.count; i++) {
        const struct event_tensor *tensor = &summary->at_peak.tensors[i]->about;
        summary->peak_by_category[tensor->category] += tensor->bytes;
    }
    return true;
}

void summary_free(struct summary *summary) {
    free(summary->at_peak.tensors);
    free(summary->last_op.op);
    json_decref(summary->notes);
    json_decref(summary->leaks);
    tensor_release(summary->refused);
    map_free(&summary->devices);
    free(summary->compiled);
    ledger_free(&summary->ledger);
    *summary = (struct summary){0};
}
