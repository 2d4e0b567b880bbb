// PyTorch's profiler JSON. profile.c reads its entries, and sort.c puts them in order of time.
// replay.c then follows what is running, memory.c pairs allocations with frees, and queue.c delays
// each allocation until its free shows what the tensor was for.
#pragma once

#include "trace/read/input.h"
#include "trace/read/items.h"

enum { MOST_SHAPES = 6 };

struct profile_shape {
    const char *dtype;
    int64_t bytes, rank, sizes[5];
};

struct operator_shapes {
    int64_t count;
    int64_t results; // how many of the first are the operator's result, not its inputs
    struct profile_shape items[MOST_SHAPES];
};

// Among spans that begin and end together, the enclosing kinds come first.
enum entry_kind {
    ENTRY_STEP,      // profiler.step()
    ENTRY_OPTIMIZER, // optimizer.step()
    ENTRY_ZERO_GRAD,
    ENTRY_LOADER,
    ENTRY_LABEL, // record_function
    ENTRY_MODULE,
    ENTRY_BACKWARD, // a function of the backward pass
    ENTRY_OPERATOR,
    ENTRY_MEMORY,
    ENTRY_REFUSAL,
};

struct profile_entry {
    int64_t ns, thread;
    int64_t position; // in traceEvents, from 1
    enum entry_kind kind;
    union {
        struct {
            int64_t duration_ns;
            int64_t number; // a step's, or what links an operator to its backward function; or -1
            const char *name;
            const struct operator_shapes *shapes; // or NULL
        };
        struct {
            int64_t bytes, address;
            int64_t total; // the device's, afterwards; -1 if it is not given
            int16_t device_type, device_index;
            bool has_address;
        };
    };
};

// What is running on a thread.
struct activity {
    enum phase phase;
    const char *layer;         // the innermost module or label, or NULL
    const char *operator_name; // the outermost operator or the backward function, or NULL
    int64_t call;              // numbers those calls from 1; 0 outside any
    int64_t pass;              // the number of the latest backward pass
};

// An event that has not been emitted yet.
struct queued_event {
    enum event_kind kind;
    int64_t ns, step, line, duration_ns;
    struct activity during;

    int64_t id, bytes, offset;
    const char *device;
    const struct profile_shape *shape;
    bool stands_in, on_cpu, is_output, is_freed;
    struct activity freed;
};

struct torch_profile {
    struct input *input;
    struct parser *parser;
    int64_t events, counts[ENTRY_REFUSAL + 1];
    bool has_shapes, lacks_addresses;
    struct interned { // each name, or list of shapes, once
        struct map map;
        size_t bytes;
    } names, shapes;

    // sort.c
    struct profile_entry *held;
    size_t held_count, taken;
    ARRAY(struct sorted_run) runs;

    // memory.c
    struct map devices;
    int64_t last_id;

    // queue.c
    struct queued_event *ring;
    int64_t first, end; // serial numbers
    int64_t failed_pass;
    int64_t pass, pass_gradient_bytes;
    int64_t gradient_bytes; // the most that one backward pass made for the weights
    int64_t weight_bytes, stand_in_bytes;
};

void profile_load(struct torch_profile *profile);

// Returns how many bytes of `shapes` are in use, or 0 if the arguments give no shape.
size_t shapes_read(struct operator_shapes *shapes, const char *operator_name,
                   const struct item *arguments);
// The first from `first` on that fits the tensor's size, or NULL.
const struct profile_shape *shapes_find(const struct operator_shapes *shapes, int64_t first,
                                        const struct queued_event *tensor);

void sort_add(struct torch_profile *profile, const struct profile_entry *entry);
void sort_finish(struct torch_profile *profile); // once, after adding at least one
bool sort_take(struct torch_profile *profile, struct profile_entry *entry); // false at the end
void sort_free(struct torch_profile *profile);

// `now` has the time and the activity of the events that the entry leads to. An allocation's own
// event comes last.
void memory_replay(struct torch_profile *profile, const struct profile_entry *entry,
                   struct queued_event now);
int64_t memory_in_use(const struct torch_profile *profile);
void memory_free(struct torch_profile *profile);

void queue_add(struct torch_profile *profile, const struct queued_event *event); // as number `end`
struct queued_event *queue_find(const struct torch_profile *profile,
                                int64_t serial); // NULL once emitted
// Emits the rest, and notes on what the profile does not show.
void queue_finish(struct torch_profile *profile, int64_t ns, int64_t last_whole_step);
