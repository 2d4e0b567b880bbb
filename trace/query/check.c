#include "trace/query/check.h"

#include <inttypes.h>
#include <search.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

const char *const fault_names[FAULT_KINDS] = {"leak", "double_free", "unknown_id", "overlap",
                                              "reused_id"};

__attribute__((format(printf, 3, 4))) static void
report(struct check_query *query, struct fault fault, const char *format, ...) {
    query->counts[fault.kind]++;
    if (query->count == query->limit)
        return;
    if (!query->faults)
        query->faults = calloc(query->limit, sizeof *query->faults);
    va_list arguments;
    va_start(arguments, format);
    if (query->faults && vasprintf(&fault.message, format, arguments) >= 0)
        query->faults[query->count++] = fault;
    else
        query->failed = true;
    va_end(arguments);
}

// The first range that does not end before `id`.
static size_t find_range(const struct check_query *query, int64_t id) {
    size_t low = 0, high = query->range_count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (query->ranges[middle].last < id)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool was_allocated(const struct check_query *query, int64_t id) {
    size_t at = find_range(query, id);
    return at < query->range_count && query->ranges[at].first <= id;
}

static void remember_new_id(struct check_query *query, int64_t id) {
    size_t at = find_range(query, id), after = query->range_count - at;
    struct id_range *next = &query->ranges[at];
    bool joins_previous = at && next[-1].last == id - 1,
         joins_next = after && next->first == id + 1;
    if (joins_previous && joins_next) {
        next[-1].last = next->last;
        memmove(next, next + 1, (after - 1) * sizeof *next);
        query->range_count--;
    } else if (joins_previous) {
        next[-1].last = id;
    } else if (joins_next) {
        next->first = id;
    } else if (query->range_count < MOST_ID_RANGES) {
        memmove(next + 1, next, after * sizeof *next);
        *next = (struct id_range){id, id};
        query->range_count++;
    } else {
        query->ranges_overflowed = true;
    }
}

// Tensors that overlap compare as equal, so inserting one finds the other.
static int compare_places(const void *left, const void *right) {
    const struct tensor *a = left, *b = right;
    if (a->session != b->session)
        return a->session < b->session ? -1 : 1;
    int devices = strcmp(a->about.device, b->about.device);
    if (devices)
        return devices;
    int64_t distance = b->about.offset - a->about.offset;
    return distance >= a->about.bytes ? -1 : -distance >= b->about.bytes;
}

static void check_place(struct check_query *query, struct tensor *tensor) {
    const struct event_tensor *about = &tensor->about;
    if (about->offset < 0 || !about->bytes)
        return;
    struct tensor **node = tsearch(tensor, &query->placed, compare_places);
    if (!node) {
        query->failed = true;
    } else if (*node == tensor) {
        tensor->user = query;
    } else {
        const struct tensor *other = *node;
        report(query,
               (struct fault){FAULT_OVERLAP, tensor->made.line, about->id, other->made.line, NULL},
               "%s (%" PRId64 " bytes at %" PRId64 " on %s) overlaps %s (%" PRId64
               " bytes at %" PRId64 "), allocated on line %" PRId64,
               about->name, about->bytes, about->offset, about->device, other->about.name,
               other->about.bytes, other->about.offset, other->made.line);
    }
}

static void check_alloc(struct check_query *query, const struct ledger *ledger,
                        const struct event *event) {
    int64_t id = event->tensor.id;
    int64_t first_line = ledger->touched ? 0 : ledger_find(ledger, id)->made.line;
    if (first_line || was_allocated(query, id))
        report(query, (struct fault){FAULT_REUSED_ID, event->line, id, first_line, NULL},
               "%s is given id %" PRId64 ", which %s", event->tensor.name, id,
               first_line ? "is still live" : "was used before");
    else
        remember_new_id(query, id);
    if (ledger->touched)
        check_place(query, ledger->touched);
}

static void check_release(struct check_query *query, struct tensor *tensor,
                          const struct event *event) {
    int64_t id = event->tensor.id;
    size_t slot = (uint64_t)id % REMEMBERED_FREES;
    int64_t first_line = query->recent_frees[slot].id == id ? query->recent_frees[slot].line : 0;
    struct fault fault = {FAULT_DOUBLE_FREE, event->line, id, first_line, NULL};
    if (tensor) {
        if (tensor->user)
            tdelete(tensor, &query->placed, compare_places);
        query->recent_frees[slot].id = id;
        query->recent_frees[slot].line = event->line;
    } else if (first_line) {
        report(query, fault, "id %" PRId64 " was already freed on line %" PRId64, id, first_line);
    } else if (was_allocated(query, id)) {
        report(query, fault, "id %" PRId64 " was already freed", id);
    } else {
        fault.kind = FAULT_UNKNOWN_ID;
        report(query, fault, "id %" PRId64 " is freed, but %s", id,
               query->ranges_overflowed ? "is not live" : "was never allocated");
    }
}

bool check_add(struct check_query *query, const struct ledger *ledger, const struct event *event) {
    query->has_unpaired |= event->kind == EVENT_UNPAIRED_ALLOC || event->kind == EVENT_DAMAGED;
    if (event->kind == EVENT_ALLOC)
        check_alloc(query, ledger, event);
    else if (event->kind == EVENT_FREE)
        check_release(query, ledger->touched, event);
    else if (event->kind == EVENT_NOTE && event->note.leak)
        report(query, (struct fault){FAULT_LEAK, event->line, 0, 0, NULL}, "%s", event->note.text);
    else if (event->kind == EVENT_UNPAIRED_FREE && event->tensor.id && !query->has_unpaired)
        report(query, (struct fault){FAULT_UNKNOWN_ID, event->line, event->tensor.id, 0, NULL},
               "allocation_id %" PRId64 " is freed, but the log shows no live allocation with it",
               event->tensor.id);
    return !query->failed;
}

// A program that goes on rightly holds its model, its data and the last step's results. What it
// leaks is what earlier steps left behind, if memory grows.
static bool is_left_behind(const struct tensor *tensor, const struct growth *growth) {
    enum category category = tensor->about.category;
    int64_t first_step = growth->first_step + (category != CATEGORY_ACTIVATION);
    return growth->grows && tensor->made.step >= first_step &&
           tensor->made.step < growth->last_step && tensor->made.phase != PHASE_SETUP &&
           category != CATEGORY_WEIGHT && category != CATEGORY_OPTIMIZER &&
           category != CATEGORY_WEIGHT_GRADIENT;
}

struct ending {
    struct check_query *query;
    const struct summary *summary;
};

static void report_leak(struct tensor *tensor, void *context) {
    const struct ending *ending = context;
    const struct event_tensor *about = &tensor->about;
    if (strcmp(about->name, STAND_IN_NAME) != 0 &&
        (!ending->summary->stopped || is_left_behind(tensor, &ending->summary->growth)))
        report(ending->query, (struct fault){FAULT_LEAK, tensor->made.line, about->id, 0, NULL},
               "%s (id %" PRId64 ", %" PRId64 " bytes) is never freed", about->name, about->id,
               about->bytes);
}

bool check_finish(struct check_query *query, const struct summary *summary) {
    ledger_visit_live(&summary->ledger, report_leak, &(struct ending){query, summary});
    return !query->failed;
}

static void leave_to_ledger(void *tensor) {
    (void)tensor;
}

void check_free(struct check_query *query) {
    tdestroy(query->placed, leave_to_ledger);
    for (size_t i = 0; i < query->count; i++)
        free(query->faults[i].message);
    free(query->faults);
}
