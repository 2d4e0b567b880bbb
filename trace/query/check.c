// trace check: finds leaks, and the faults of the allocator that wrote a trace.
#include <search.h>
#include <stdlib.h>

#include "trace/query/reading.h"

static const struct layout layout[] = {
    {.each = "faults", .text = "{file}:{line:integer}: {words}: {message}"},
    {.text = "{file}: no faults in {allocations} [{!complete}paired ]allocations", .when = "ok"},
    {0}};

enum fault_kind {
    FAULT_LEAK,
    FAULT_DOUBLE_FREE,
    FAULT_UNKNOWN_ID,
    FAULT_OVERLAP,
    FAULT_REUSED_ID,
    FAULT_UNFINISHED,
    FAULT_KINDS
};
static const char *const fault_keys[FAULT_KINDS] = {"leak",    "double_free", "unknown_id",
                                                    "overlap", "reused_id",   "unfinished"};
static const char *const fault_words[FAULT_KINDS] = {"leak",    "double free", "unknown id",
                                                     "overlap", "reused id",   "unfinished run"};

struct fault {
    enum fault_kind kind;
    int64_t line, id;
    int64_t other_line; // the first free, or the other tensor's allocation; or 0
};

enum { IDS_IN_BLOCK = 4096, MOST_ID_BLOCKS = 16384, REMEMBERED_FREES = 4096 };

struct check_query {
    const struct summary *summary;
    size_t limit;   // faults past it are only counted
    json_t *faults; // NULL once memory has run out
    int64_t counts[FAULT_KINDS], last_line;

    bool has_unpaired;   // then a free of an unknown id may belong to an allocation without one
    void *placed;        // a search tree of the live tensors that have an address
    struct map used_ids; // a bit for each id, in blocks. Ids mostly count up, so there are few
    struct {
        int64_t id, line;
    } recent_frees[REMEMBERED_FREES];
};

__attribute__((format(printf, 3, 4))) static void
report(struct check_query *query, struct fault fault, const char *format, ...) {
    query->counts[fault.kind]++;
    if (json_array_size(query->faults) == query->limit)
        return;
    va_list arguments;
    va_start(arguments, format);
    json_t *message = json_vsprintf(format, arguments);
    va_end(arguments);
    json_push(&query->faults,
              json_pack("{ss ss sI sI so so}", "kind", fault_keys[fault.kind], "words",
                        fault_words[fault.kind], "line", (json_int_t)fault.line, "id",
                        (json_int_t)fault.id, "other_line", json_unless_zero(fault.other_line),
                        "message", message));
}

// Whether an id was allocated before. If `is_new`, it is remembered, while there is space.
static bool was_allocated(struct check_query *query, int64_t id, bool is_new) {
    struct map_key key = INTEGER_KEY((int64_t)((uint64_t)id / IDS_IN_BLOCK));
    uint64_t *block = is_new && query->used_ids.count < MOST_ID_BLOCKS
                          ? map_insert(&query->used_ids, key, IDS_IN_BLOCK / 8, NULL)
                          : map_find(&query->used_ids, key);
    if (!block)
        return false;
    uint64_t *word = &block[(uint64_t)id % IDS_IN_BLOCK / 64], bit = UINT64_C(1) << (id & 63);
    bool was_set = *word & bit;
    *word |= is_new ? bit : 0;
    return was_set;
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
        json_push(&query->faults, NULL); // out of memory
    } else if (*node == tensor) {
        tensor->user = query;
    } else {
        const struct tensor *other = *node;
        report(query, (struct fault){FAULT_OVERLAP, tensor->made.line, about->id, other->made.line},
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
    if (was_allocated(query, id, true) || first_line)
        report(query, (struct fault){FAULT_REUSED_ID, event->line, id, first_line},
               "%s is given id %" PRId64 ", which %s", event->tensor.name, id,
               first_line ? "is still live" : "was used before");
    if (ledger->touched)
        check_place(query, ledger->touched);
}

static void check_release(struct check_query *query, struct tensor *tensor,
                          const struct event *event) {
    int64_t id = event->tensor.id;
    size_t slot = (uint64_t)id % REMEMBERED_FREES;
    int64_t first_line = query->recent_frees[slot].id == id ? query->recent_frees[slot].line : 0;
    struct fault fault = {FAULT_DOUBLE_FREE, event->line, id, first_line};
    if (tensor) {
        if (tensor->user)
            tdelete(tensor, &query->placed, compare_places);
        query->recent_frees[slot].id = id;
        query->recent_frees[slot].line = event->line;
    } else if (first_line) {
        report(query, fault, "id %" PRId64 " was already freed on line %" PRId64, id, first_line);
    } else if (was_allocated(query, id, false)) {
        report(query, fault, "id %" PRId64 " was already freed", id);
    } else {
        fault.kind = FAULT_UNKNOWN_ID;
        report(query, fault, "id %" PRId64 " is freed, but %s", id,
               query->used_ids.count == MOST_ID_BLOCKS ? "is not live" : "was never allocated");
    }
}

static bool visit(void *context, const struct ledger *ledger, const struct event *event) {
    struct check_query *query = context;
    query->last_line = event->line;
    query->has_unpaired |= event->kind == EVENT_UNPAIRED_ALLOC || event->kind == EVENT_DAMAGED;
    if (event->kind == EVENT_ALLOC)
        check_alloc(query, ledger, event);
    else if (event->kind == EVENT_FREE)
        check_release(query, ledger->touched, event);
    else if (event->kind == EVENT_NOTE && event->note.leak)
        report(query, (struct fault){FAULT_LEAK, event->line, 0, 0}, "%s", event->note.text);
    else if (event->kind == EVENT_UNPAIRED_FREE && event->tensor.id && !query->has_unpaired)
        report(query, (struct fault){FAULT_UNKNOWN_ID, event->line, event->tensor.id, 0},
               "allocation_id %" PRId64 " is freed, but the log shows no live allocation with it",
               event->tensor.id);
    return query->faults;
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

static void check_leak(struct check_query *query, const struct tensor *tensor) {
    const struct event_tensor *about = &tensor->about;
    if (strcmp(about->name, STAND_IN_NAME) != 0 &&
        (!query->summary->stopped || is_left_behind(tensor, &query->summary->growth)))
        report(query, (struct fault){FAULT_LEAK, tensor->made.line, about->id, 0},
               "%s (id %" PRId64 ", %" PRId64 " bytes) is never freed", about->name, about->id,
               about->bytes);
}

static tly_status conclude(struct trace_query *query, struct check_query *check) {
    const struct summary *summary = check->summary;
    if (summary->killed)
        report(check, (struct fault){FAULT_UNFINISHED, check->last_line, 0, 0},
               "the trace stops here, so its process was killed or is still running");
    if (!summary->started) // a recording judges its own leaks, since it sees who holds a tensor
        for (struct tensor **live = map_first(&summary->ledger.live); live; live = map_next(live))
            check_leak(check, *live);
    json_t *counts = json_object();
    struct sentence tally = {""};
    int64_t total = 0;
    for (int kind = 0; kind < FAULT_KINDS; kind++) {
        int64_t count = check->counts[kind];
        json_put(&counts, fault_keys[kind], json_integer(count));
        if (count)
            sentence_add(&tally, "%s%s %s%s", total ? ", " : "", text_of_count(count).text,
                         fault_words[kind], plural(count));
        total += count;
    }
    if (total > (int64_t)check->limit)
        sentence_add(&tally, " (the first %zu are listed)", check->limit);
    json_t *result = json_pack("{sb sb so sI so sO}", "ok", !total, "complete", summary->complete,
                               "file", json_name(query->inputs[0]), "allocations",
                               (json_int_t)(summary->allocations - summary->unpaired_allocations),
                               "counts", counts, "faults", check->faults);
    TRY(query_return(query, result, layout));
    return total ? FAIL(TLY_FAILED, "%s: %s", query->inputs[0], tally.text) : TLY_OK;
}

static void leave_to_ledger(void *tensor) {
    (void)tensor;
}

tly_status query_check(struct trace_query *query) {
    struct check_query *check = calloc(1, sizeof *check);
    if (!check)
        return OUT_OF_MEMORY();
    struct reading reading = {query->inputs[0], visit, .context = check};
    check->summary = &reading.summary;
    check->limit = (size_t)query->options.limit;
    check->faults = json_array();
    tly_status status = query_read(query, &reading);
    if (status == TLY_OK)
        status = conclude(query, check);
    tdestroy(check->placed, leave_to_ledger);
    map_free(&check->used_ids);
    json_decref(check->faults);
    free(check);
    summary_free(&reading.summary);
    return status;
}
