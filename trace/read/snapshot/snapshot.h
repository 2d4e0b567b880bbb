// PyTorch's CUDA memory snapshot. replay.c loads the file, and stacks.c tells what each call stack
// was doing. Each device's history is then read twice: history.c learns what was allocated before
// it began and what each block is for, and replay.c emits the events.
#pragma once

#include "trace/read/snapshot/pickle.h"

// What a call stack shows. Each text is NULL if it does not.
struct call_site {
    enum phase phase;
    const char *source;        // the user's "file:line"
    const char *module;        // the lines that called each module in turn: "model:253.model:382"
    const char *function;      // the backward function, or else the one that `source` is in
    const char *operator_name; // "aten::mm"
    const char *tensor_name;   // the last two together; never NULL
};

enum history_action {
    HISTORY_ALLOC,
    HISTORY_FREE_REQUESTED,
    HISTORY_FREE_COMPLETED,
    HISTORY_RESERVE, // its bytes are negative if the allocator returns them to the device
    HISTORY_OUT_OF_MEMORY,
};

struct history_entry {
    enum history_action action;
    int64_t address; // for HISTORY_OUT_OF_MEMORY, the bytes that the device had free
    int64_t bytes, time_us;
    const struct call_site *site; // NULL if it has no stack
};

struct snapshot {
    struct input *input;
    struct pickle pickle;
    struct map frames, sites, gpus;
    struct pickle_value segments; // as in the file, with a call_site for each `frames`
    FILE *entries;                // a temporary file, since they may not fit in memory
    int64_t entry_count;
    bool completes_frees; // a file may leave out either kind of free
    bool has_stacks, has_modules, has_updates;

    // While replaying.
    const struct gpu *busiest; // its phases mark the steps
    int64_t origin_us, step_ns;
    bool has_gone_backward, step_is_done;
};

struct gpu_block {
    int64_t address, bytes;
    int64_t id;    // from 1: the device's allocations, and then its old blocks
    int64_t stage; // in which it was allocated
    const struct call_site *site;
    enum phase phase;
    enum category category;
};

// A place in a history. Begins as all zeros.
struct history_cursor {
    uint32_t range, offset; // of the next entries to be read
    struct history_entry entries[256];
    size_t next, count;

    struct map live; // gpu_blocks, by address
    int64_t allocations;
    enum phase phase;
    int64_t stage; // counts changes of phase, with recomputation as part of the backward pass
};

struct gpu {
    struct snapshot *snapshot;
    int64_t index;
    char name[16];
    struct pickle_value history; // a list of ranges of the snapshot's entries
    struct history_cursor cursor;

    // What the survey finds. The old blocks are from before the history: first those that it
    // frees, in order.
    ARRAY(struct gpu_block) old_blocks;
    ARRAY(uint8_t) categories; // of each allocation
    struct map gradient_sizes; // how many weight gradients there are of each size
    int64_t entry_count, failed_stage;
    int64_t reserved_bytes; // when the history began

    // While replaying.
    size_t old_frees;
    int64_t first_id, allocated_bytes;
};

// What one entry of a history did. A block's id is 0 if there is none.
struct gpu_change {
    struct history_entry entry;
    struct gpu_block freed, allocated;
    bool frees_old_block;
};

void reduce_frame(struct snapshot *snapshot, struct pickle_value *dict);
void reduce_stack(struct snapshot *snapshot, struct pickle_value *list); // if it is one
const struct call_site *site_of(struct pickle_value dict); // by its `frames`, if it has any

void gpu_survey(struct gpu *gpu);                      // leaves the cursor at the start again
const struct history_entry *gpu_peek(struct gpu *gpu); // NULL at the end
struct gpu_change gpu_advance(struct gpu *gpu);        // past the entry that gpu_peek gave
