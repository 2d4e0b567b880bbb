// PyTorch's profiler. Each [memory] event gives the device's total, which includes blocks that the
// profile never shows being allocated. One stand-in tensor a device makes up that difference, so
// that the events add up to the profiler's own totals.
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "trace/read/blocks.h"
#include "trace/read/profile.h"

#define BACKWARD_PREFIX "autograd::engine::evaluate_function: "

enum { MOST_THREADS = 1024 };
enum { STAND_IN = -1, DEVICE_TOTAL = -2 }; // keys of blocks, which no address can be

struct replay {
    struct input *input;
    struct blocks blocks;
    struct entry operators[MOST_THREADS]; // each thread's latest outermost one
    size_t thread_count;
    int64_t origin_ns, step, optimizer_end_ns;
    struct event now; // the time, place and device of the entry in hand
};

// Past the limit, a thread's tensors only lack the name of their operator.
static struct entry *operator_of(struct replay *replay, int64_t thread) {
    for (size_t i = 0; i < replay->thread_count; i++)
        if (replay->operators[i].thread == thread)
            return &replay->operators[i];
    if (replay->thread_count == MOST_THREADS)
        return NULL;
    replay->operators[replay->thread_count].thread = thread;
    return &replay->operators[replay->thread_count++];
}

static void move_to(struct replay *replay, const struct entry *entry,
                    const struct entry *operator) {
    struct event *now = &replay->now;
    *now = (struct event){.ns = entry->ns - replay->origin_ns,
                          .step = replay->step,
                          .op = "",
                          .phase = PHASE_UNKNOWN,
                          .line = entry->position};
    if (operator&& operator->name && entry->ns - operator->ns <= operator->duration_ns) {
        bool backward = !strncmp(operator->name, BACKWARD_PREFIX, strlen(BACKWARD_PREFIX));
        now->op = operator->name +(backward ? strlen(BACKWARD_PREFIX) : 0);
        now->phase = backward ? PHASE_BACKWARD : PHASE_FORWARD;
    }
    if (entry->ns < replay->optimizer_end_ns)
        now->phase = PHASE_UPDATE;
}

static bool emit_block(struct replay *replay, enum event_kind kind, const struct block *block) {
    struct event event = replay->now;
    const char *name = *event.op ? event.op : "(outside any operator)";
    bool stands_in = block->key == STAND_IN;
    event.kind = kind;
    event.tensor =
        (struct event_tensor){.id = block->id,
                              .name = stands_in             ? STAND_IN_NAME
                                      : kind == EVENT_ALLOC ? name
                                                            : "",
                              .dtype = "",
                              .device = block->device,
                              .rank = -1,
                              .bytes = block->bytes,
                              .offset = block->key > 0 ? block->key : -1,
                              .category = CATEGORY_UNKNOWN,
                              .why = stands_in ? "it stands for the blocks that PyTorch counts but "
                                                 "did not see allocated in this profile"
                                               : NULL};
    return input_emit(replay->input, &event);
}

static bool allocate(struct replay *replay, struct block *total, int64_t key, int64_t bytes) {
    struct block *block = blocks_add(&replay->blocks, total->device, key);
    if (!block)
        return input_out_of_memory(replay->input);
    block->bytes = bytes;
    if (!emit_block(replay, EVENT_ALLOC, block))
        return false;
    total->bytes += bytes;
    return true;
}

static bool release(struct replay *replay, struct block *total, int64_t key) {
    struct block *block = blocks_find(&replay->blocks, total->device, key);
    if (!block)
        return true;
    total->bytes -= block->bytes;
    bool emitted = emit_block(replay, EVENT_FREE, block);
    blocks_remove(&replay->blocks, block);
    return emitted;
}

static bool reconcile(struct replay *replay, struct block *total, int64_t bytes) {
    if (total->bytes == bytes)
        return true;
    return release(replay, total, STAND_IN) &&
           (total->bytes >= bytes || allocate(replay, total, STAND_IN, bytes - total->bytes));
}

static struct block *device_total(struct replay *replay, const json_t *arguments) {
    int64_t type = profile_integer(arguments, "Device Type", 0);
    int64_t index = profile_integer(arguments, "Device Id", 0);
    char device[64];
    if (type == 0 || type == 1)
        snprintf(device, sizeof device, "%s:%" PRId64, type ? "cuda" : "cpu",
                 index < 0 ? 0 : index);
    else
        snprintf(device, sizeof device, "type%" PRId64 ":%" PRId64, type, index);
    struct block *total = blocks_find(&replay->blocks, device, DEVICE_TOTAL);
    return total ? total : blocks_add(&replay->blocks, device, DEVICE_TOTAL);
}

static bool replay_memory(struct replay *replay, const struct entry *entry) {
    const json_t *arguments = json_object_get(entry->object, "args");
    int64_t bytes = profile_integer(arguments, "Bytes", INT64_MIN);
    int64_t address = profile_integer(arguments, "Addr", -1);
    int64_t allocated = profile_integer(arguments, "Total Allocated", -1);
    if (bytes == INT64_MIN || address < 0)
        return input_reject(replay->input,
                            "event %" PRId64 " is a [memory] event without a usable Bytes and Addr",
                            entry->position);
    struct block *total = device_total(replay, arguments);
    if (!total)
        return input_out_of_memory(replay->input);
    move_to(replay, entry, operator_of(replay, entry->thread));
    // An allocation at a live address shows that the profiler missed a free.
    if (bytes && !release(replay, total, address))
        return false;
    if (allocated >= 0 && !reconcile(replay, total, bytes > 0 ? allocated - bytes : allocated))
        return false;
    return bytes <= 0 || allocate(replay, total, address, bytes);
}

static bool replay_operator(struct replay *replay, const struct entry *entry) {
    struct entry *outermost = operator_of(replay, entry->thread);
    if (!outermost || entry->ns - outermost->ns < outermost->duration_ns)
        return true;
    *outermost = *entry;
    move_to(replay, entry, entry);
    replay->now.kind = EVENT_OP;
    replay->now.operation = (struct event_operation){.duration_ns = entry->duration_ns};
    return input_emit(replay->input, &replay->now);
}

static bool replay_entry(struct replay *replay, const struct entry *entry) {
    if (entry->kind == ENTRY_MEMORY)
        return replay_memory(replay, entry);
    if (entry->kind == ENTRY_OPERATOR)
        return replay_operator(replay, entry);
    if (entry->kind == ENTRY_STEP)
        replay->step = strtoll(entry->name + strlen(PROFILE_STEP_PREFIX), NULL, 10);
    else
        replay->optimizer_end_ns = entry->ns + entry->duration_ns;
    return true;
}

void read_pytorch(struct input *input) {
    struct profile profile = {0};
    struct replay *replay = calloc(1, sizeof *replay);
    if (!replay) {
        input_out_of_memory(input);
        return;
    }
    replay->input = input;
    if (profile_load(input, &profile)) {
        replay->origin_ns = profile.entries[0].ns;
        for (size_t i = 0; i < profile.count; i++)
            if (!replay_entry(replay, &profile.entries[i]))
                break;
    }
    blocks_free(&replay->blocks);
    free(replay);
    profile_free(&profile);
}
