#include "trace/query/ledger.h"

#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"

bool replace_text(char **place, const char *text) {
    if (*place && text && !strcmp(*place, text))
        return true;
    char *copy = text ? strdup(text) : NULL;
    if (text && !copy)
        return false;
    free(*place);
    *place = copy;
    return true;
}

bool moment_set(struct moment *moment, const struct event *event) {
    if (!replace_text(&moment->op, event->op))
        return false;
    *moment = (struct moment){event->line, event->ns, event->step, event->phase, moment->op};
    return true;
}

struct tensor *tensor_keep(struct tensor *tensor) {
    tensor->references++;
    return tensor;
}

void tensor_release(struct tensor *tensor) {
    if (!tensor || --tensor->references)
        return;
    free(tensor->made.op);
    free(tensor->last_read.op);
    free(tensor->freed.op);
    free(tensor->read_why);
    free(tensor);
}

// A layer's name may hold dots, so the longest one that the trace declared wins.
static void cut_to_layer(const struct ledger *ledger, char *name, const char *op) {
    size_t op_length = strlen(op);
    if (!ledger->layers.count && op_length && !strchr(op, '/') && !strncmp(name, op, op_length) &&
        name[op_length] == '.') {
        name[op_length] = '\0';
        return;
    }
    for (char *dot; !map_find(&ledger->layers, text_key(name)); *dot = '\0')
        if (!ledger->layers.count || !(dot = strrchr(name, '.'))) {
            name[strcspn(name, "./")] = '\0';
            return;
        }
}

struct tensor *tensor_create(const struct ledger *ledger, const struct event *event) {
    struct tensor draft = {.about = event->tensor,
                           .layer = event->tensor.layer ? event->tensor.layer : event->tensor.name,
                           .maker = event->operator_name,
                           .session = event->session,
                           .order = ledger->allocations,
                           .references = 1};
    const char **texts[] = {&draft.about.name,     &draft.about.dtype,    &draft.about.device,
                            &draft.about.kept_for, &draft.about.why,      &draft.maker,
                            &draft.about.source,   &draft.about.variable, &draft.layer};
    size_t size = sizeof draft;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        size += *texts[i] ? strlen(*texts[i]) + 1 : 0;
    struct tensor *tensor = malloc(size);
    if (!tensor)
        return NULL;
    char *next = (char *)(tensor + 1), *last = next;
    for (size_t i = 0; i < COUNT_OF(texts); i++)
        if (*texts[i]) {
            last = next;
            next = stpcpy(last, *texts[i]) + 1;
            *texts[i] = last;
        }
    if (event->tensor.layer)
        draft.about.layer = draft.layer;
    else
        cut_to_layer(ledger, last, event->op);
    *tensor = draft;
    if (moment_set(&tensor->made, event))
        return tensor;
    tensor_release(tensor);
    return NULL;
}

struct tensor *ledger_find(const struct ledger *ledger, int64_t id) {
    struct tensor **entry = map_find(&ledger->live, INTEGER_KEY(id));
    return entry ? *entry : NULL;
}

// TensorFlow's logs name allocators, which have no colon, and not devices.
const char *memory_name(const char *device) {
    return !strchr(device, ':') || !strncmp(device, "cpu:", 4) ? "cpu" : device;
}

static bool becomes_main(const struct ledger *ledger, const struct memory_use *memory) {
    const struct memory_use *leader = ledger->memory;
    if (ledger->device)
        return !strcmp(memory->name, strncmp(ledger->device, "cpu:", 4) ? ledger->device : "cpu");
    return !leader || (!memory->is_host && (leader->is_host || memory->bytes > leader->peak_bytes));
}

static void count(struct ledger *ledger, const struct tensor *tensor, int sign) {
    struct memory_use *memory = tensor->memory;
    memory->count += sign;
    memory->bytes += sign * tensor->about.bytes;
    memory->category_bytes[tensor->about.category] += sign * tensor->about.bytes;
    memory->peak_bytes = size_max(memory->peak_bytes, memory->bytes);
    if (memory != ledger->memory && !becomes_main(ledger, memory))
        return;
    ledger->memory = memory;
    ledger->live_count = memory->count;
    ledger->live_bytes = memory->bytes;
    memcpy(ledger->category_bytes, memory->category_bytes, sizeof ledger->category_bytes);
}

static bool apply_alloc(struct ledger *ledger, const struct event *event) {
    if (event->kind == EVENT_ALLOC && ledger_find(ledger, event->tensor.id))
        return true;
    ledger->allocations++;
    struct tensor *tensor = ledger->touched = tensor_create(ledger, event);
    if (!tensor || event->kind == EVENT_UNPAIRED_ALLOC)
        return tensor;
    const char *name = memory_name(tensor->about.device);
    tensor->memory = map_insert(&ledger->memories, text_key(name), sizeof *tensor->memory, NULL);
    if (!tensor->memory)
        return false;
    tensor->memory->name = map_key_of(tensor->memory);
    tensor->memory->is_host = !strcmp(name, "cpu");
    struct tensor **entry =
        map_insert(&ledger->live, INTEGER_KEY(tensor->about.id), sizeof *entry, NULL);
    if (!entry)
        return false;
    *entry = tensor_keep(tensor);
    count(ledger, tensor, 1);
    return true;
}

static bool apply_free(struct ledger *ledger, const struct event *event) {
    struct tensor **entry = map_find(&ledger->live, INTEGER_KEY(event->tensor.id));
    if (!entry)
        return true;
    struct tensor *tensor = ledger->touched = *entry;
    map_remove(&ledger->live, entry);
    count(ledger, tensor, -1);
    if (tensor->order <= ledger->marked_allocations) {
        tensor->next_marked = ledger->freed_since_mark;
        ledger->freed_since_mark = tensor_keep(tensor);
    }
    return moment_set(&tensor->freed, event);
}

static bool apply_reads(struct ledger *ledger, const struct event *event) {
    for (size_t i = 0; i < event->operation.read_count; i++) {
        const struct event_access *read = &event->operation.reads[i];
        struct tensor *tensor = ledger_find(ledger, read->id);
        if (tensor &&
            !(moment_set(&tensor->last_read, event) && replace_text(&tensor->read_why, read->why)))
            return false;
    }
    return true;
}

bool ledger_apply(struct ledger *ledger, const struct event *event) {
    tensor_release(ledger->touched);
    ledger->touched = NULL;
    ledger->last_ns = size_max(ledger->last_ns, event->ns);
    switch (event->kind) {
    case EVENT_ALLOC:
    case EVENT_UNPAIRED_ALLOC:
        return apply_alloc(ledger, event);
    case EVENT_FREE:
        return apply_free(ledger, event);
    case EVENT_OP:
        return apply_reads(ledger, event);
    case EVENT_LAYER:
        return map_intern(&ledger->layers, event->layer.name);
    default:
        return true;
    }
}

// What was alive at the mark is whatever is older and still lives, and what has been freed since.
static void drop_freed_since_mark(struct ledger *ledger) {
    while (ledger->freed_since_mark) {
        struct tensor *tensor = ledger->freed_since_mark;
        ledger->freed_since_mark = tensor->next_marked;
        tensor_release(tensor);
    }
}

bool ledger_mark(struct ledger *ledger, const struct event *event) {
    drop_freed_since_mark(ledger);
    ledger->marked_allocations = ledger->allocations;
    ledger->marked_bytes = ledger->live_bytes;
    ledger->marked_memory = ledger->memory;
    return moment_set(&ledger->mark, event);
}

bool ledger_is_above_mark(const struct ledger *ledger) {
    return ledger->live_bytes > ledger->marked_bytes || ledger->memory != ledger->marked_memory;
}

static int compare_sizes(const void *left, const void *right) {
    const struct tensor *a = *(struct tensor *const *)left, *b = *(struct tensor *const *)right;
    if (a->about.bytes != b->about.bytes)
        return a->about.bytes > b->about.bytes ? -1 : 1;
    return a->order < b->order ? -1 : 1;
}

static bool list_tensors(const struct ledger *ledger, const struct memory_use *memory,
                         int64_t last_order, struct tensor *freed, struct tensor_list *list) {
    size_t most = ledger->live.count + 1;
    for (const struct tensor *tensor = freed; tensor; tensor = tensor->next_marked)
        most++;
    *list = (struct tensor_list){.tensors = malloc(most * sizeof *list->tensors)};
    if (!list->tensors)
        return false;
    for (struct tensor *tensor = freed; tensor; tensor = tensor->next_marked)
        if (tensor->memory == memory)
            list->tensors[list->count++] = tensor;
    for (struct tensor **entry = map_first(&ledger->live); entry; entry = map_next(entry))
        if ((*entry)->order <= last_order && (*entry)->memory == memory)
            list->tensors[list->count++] = *entry;
    qsort(list->tensors, list->count, sizeof *list->tensors, compare_sizes);
    return true;
}

bool ledger_list_marked(const struct ledger *ledger, struct tensor_list *list) {
    return list_tensors(ledger, ledger->marked_memory, ledger->marked_allocations,
                        ledger->freed_since_mark, list);
}

bool ledger_list_live(const struct ledger *ledger, struct tensor_list *list) {
    return list_tensors(ledger, ledger->memory, INT64_MAX, NULL, list);
}

void ledger_free(struct ledger *ledger) {
    tensor_release(ledger->touched);
    drop_freed_since_mark(ledger);
    for (struct tensor **entry = map_first(&ledger->live); entry; entry = map_next(entry))
        tensor_release(*entry);
    map_free(&ledger->live);
    map_free(&ledger->memories);
    map_free(&ledger->layers);
    free(ledger->mark.op);
    *ledger = (struct ledger){0};
}
