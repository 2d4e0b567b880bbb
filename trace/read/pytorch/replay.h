// Turns a profile's entries into events, in order of time. replay.c follows what is running,
// memory.c pairs allocations with frees, and backlog.c delays each allocation until its free shows
// what the tensor was for.
#ifndef TRACE_READ_PYTORCH_REPLAY_H
#define TRACE_READ_PYTORCH_REPLAY_H

#include "trace/read/pytorch/profile.h"

// What is running on a thread.
struct place {
    enum phase phase;
    const char *layer;         // the innermost module or label, or NULL
    const char *operator_name; // the outermost operator or the backward function, or NULL
    int64_t call;              // numbers those calls from 1; 0 outside any
    int64_t pass;              // the number of the latest backward pass
};

// An event that has not been emitted yet.
struct pending {
    enum event_kind kind;
    int64_t ns, step, line, duration_ns;
    struct place place;

    int64_t id, bytes, offset;
    const char *device;
    const struct shape *shape;
    bool stands_in, on_cpu, is_output, is_freed;
    struct place freed;
};

// Set `profile` and leave the rest zero.
struct backlog {
    const struct profile *profile;
    struct pending *ring;
    int64_t first, end; // serial numbers
    int64_t failed_pass;

    // Of the events that have been emitted.
    int64_t pass, pass_gradient_bytes;
    int64_t gradient_bytes; // the most that one backward pass made for the weights
    int64_t weight_bytes, stand_in_bytes;
};

// Adds an event as number `end`. False after a failure, which is in the input.
bool backlog_add(struct backlog *backlog, const struct pending *event);
struct pending *backlog_find(const struct backlog *backlog, int64_t serial); // NULL once emitted
// Emits the rest, and notes on what the profile does not show.
bool backlog_finish(struct backlog *backlog, int64_t ns, int64_t last_whole_step);

// Begins as all zeros.
struct memory {
    struct map devices;
    int64_t last_id;
};

// `now` gives the time and the place of the events that the entry leads to. An allocation's own
// event comes last.
bool memory_replay(struct memory *memory, struct backlog *backlog,
                   const struct profile_entry *entry, const struct pending *now);
int64_t memory_in_use(const struct memory *memory);
void memory_free(struct memory *memory);

#endif
