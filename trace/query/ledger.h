// The tensors that are alive at each point of a trace. Freed ones are forgotten.
#pragma once

#include "base/map.h"
#include "trace/event.h"

struct moment {
    int64_t line; // 0 if it has not happened
    int64_t ns, step;
    enum phase phase;
    char *op;
};

// Both free what was there and keep a copy. False if memory ran out.
bool moment_set(struct moment *moment, const struct event *event);
bool replace_text(char **place, const char *text); // `text` may be NULL

// Devices are kept apart, but for CPUs: those share the host's memory, which is named "cpu".
struct memory_use {
    const char *name;
    bool is_host;
    int64_t bytes, count, category_bytes[CATEGORY_COUNT + 1], peak_bytes;
};

const char *memory_name(const char *device);

struct tensor {
    struct event_tensor about; // as allocated; the strings are the tensor's own
    const char *layer;         // "conv1" for conv1.weight.grad
    const char *maker;         // PyTorch's operator, or NULL
    struct memory_use *memory;
    int session;
    int span; // its place in a timeline
    struct moment made, last_read, freed;
    char *read_why; // the sentence that the last read gave, or NULL
    void *user;     // free for the ledger's client
    int64_t order;  // among the file's allocations, from 1
    int references;
    struct tensor *next_marked;
};

// A tensor outlives its place in the ledger for as long as someone keeps it.
struct tensor *tensor_keep(struct tensor *tensor);
void tensor_release(struct tensor *tensor); // NULL is allowed

// Begins as all zeros, with `device` set if one is wanted.
struct ledger {
    const char *device;
    // The figures and lists are of this memory: that of `device`, or else the accelerator with the
    // highest peak so far, or else the host's. NULL until it has a tensor.
    const struct memory_use *memory;
    int64_t live_bytes, live_count, category_bytes[CATEGORY_COUNT + 1];
    int64_t last_ns;

    // What the last event allocated or freed. NULL for other events, for a free of an id that is
    // not live, and for an allocation under an id that is. An UNPAIRED_ALLOC gives a tensor that
    // never counts as live.
    struct tensor *touched;

    struct moment mark;
    int64_t marked_bytes;
    const struct memory_use *marked_memory;

    struct map live;             // from ids to pointers to tensors, oldest first
    struct map memories, layers; // by name
    int64_t allocations, marked_allocations;
    struct tensor *freed_since_mark;
};

bool ledger_apply(struct ledger *ledger, const struct event *event); // false if memory ran out
struct tensor *ledger_find(const struct ledger *ledger, int64_t id); // NULL unless it is live
void ledger_free(struct ledger *ledger);

// The tensor of an event, outside the ledger, for the caller to release. NULL if memory ran out.
struct tensor *tensor_create(const struct ledger *ledger, const struct event *event);

// Remembers what is alive after `event`, in place of the last mark, in amortised constant time.
bool ledger_mark(struct ledger *ledger, const struct event *event);
bool ledger_is_above_mark(const struct ledger *ledger);

// Largest first. The caller frees `tensors`; each lasts until the ledger next changes.
struct tensor_list {
    struct tensor **tensors;
    size_t count;
};
bool ledger_list_marked(const struct ledger *ledger, struct tensor_list *list);
bool ledger_list_live(const struct ledger *ledger, struct tensor_list *list);

// ---- reason.c: why a tensor lives as long as it does

struct sentence {
    char text[1024];
};

// What does not fit is cut off between two characters.
void sentence_add(struct sentence *sentence, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// "conv1, maxpool1, relu1"
struct sentence layer_words(const struct event_operation *operation);

// "conv2's backward step", "teardown"
struct sentence moment_words(const struct moment *moment);

// The trace's own sentence if it has one, else what its reads and its free show. Ask once the
// tensor is freed, or the trace has ended. No full stop.
struct sentence tensor_reason(const struct tensor *tensor);
