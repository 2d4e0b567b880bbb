// PyTorch's CUDA memory snapshot. load.c reads the file, and stacks.c tells what each call stack
// was doing. Each device's history is then read twice: survey.c learns what was allocated before it
// began and what each block is for, and replay.c emits the events.
#ifndef TRACE_READ_SNAPSHOT_SNAPSHOT_H
#define TRACE_READ_SNAPSHOT_SNAPSHOT_H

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

enum { TAG_FRAME = 1, TAG_SITE }; // of a PICKLE_POINTER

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

// Begins as all zeros.
struct snapshot {
    struct pickle pickle;
    struct map frames, sites;
    struct pickle_value segments;  // as the file has them, but that each `frames` is a call_site
    struct pickle_value histories; // for each device, a list of ranges of `entries`
    FILE *entries;                 // a scratch file, since they may not fit in memory
    int64_t entry_count;
    bool completes_frees; // a file may leave out either kind of free
    bool has_stacks, has_modules, has_updates;
};

struct gpu_block {
    int64_t address, bytes;
    int64_t id;    // from 1, among the device's allocations or among its old blocks
    int64_t stage; // in which it was allocated
    const struct call_site *site;
    enum phase phase;
    enum category category; // of an old block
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
    struct pickle_value history;
    struct history_cursor cursor;

    // What the survey finds.
    ARRAY(struct gpu_block)
    old_blocks;                // from before the history: first those that it frees, in order
    ARRAY(uint8_t) categories; // of each allocation
    int64_t entry_count;
    int64_t reserved_bytes; // when the history began

    // While replaying.
    size_t old_frees;
    int64_t first_id, allocated_bytes;
};

// Each returns false or NULL after a failure, which is in the input.
bool snapshot_load(struct snapshot *snapshot, struct input *input);
void snapshot_free(struct snapshot *snapshot);
bool reduce_frame(struct snapshot *snapshot, struct pickle_value *dict);
bool reduce_stack(struct snapshot *snapshot, struct pickle_value *list);
const struct call_site *site_of(struct pickle_value dict); // by its `frames`, if it has any

bool gpu_survey(struct gpu *gpu);                      // leaves the cursor at the start again
const struct history_entry *gpu_peek(struct gpu *gpu); // NULL at the end; cursor.next++ passes it
struct gpu_block *gpu_allocate(struct gpu *gpu, const struct history_entry *entry);
// Moves cursor.phase on to an entry. `block` is the live one at its address, or NULL.
void gpu_follow_phase(struct gpu *gpu, const struct history_entry *entry,
                      const struct gpu_block *block);

#endif
