#include <math.h>

#include "trace/read/snapshot/snapshot.h"

enum { MOST_GPUS = 256 };

struct snapshot_replay {
    struct input *input;
    struct snapshot snapshot;
    struct map gpus;
    const struct gpu *busiest; // its phases mark the steps

    int64_t origin_us, ns, step, step_ns;
    bool has_gone_backward, step_is_done;
};

static struct event event_now(const struct snapshot_replay *replay, enum event_kind kind) {
    return (struct event){.kind = kind,
                          .ns = replay->ns,
                          .step = replay->step,
                          .op = "",
                          .phase = PHASE_UNKNOWN,
                          .line = replay->input->source->events + 1};
}

// The event happens at `site`, which for a free is not where its block was allocated.
static struct event block_event(const struct snapshot_replay *replay, const struct gpu *gpu,
                                enum event_kind kind, const struct gpu_block *block,
                                const struct call_site *site) {
    static const char *const outside_modules[PHASE_COUNT + 1] = {[PHASE_SETUP] = "(setup)",
                                                                 [PHASE_BACKWARD] =
                                                                     "(backward pass)",
                                                                 [PHASE_UPDATE] = "(optimizer)"};
    const struct call_site *made = block->site;
    const char *layer = made && made->module ? made->module : outside_modules[block->phase];
    struct event event = event_now(replay, kind);
    event.phase = gpu->cursor.phase;
    if (site && (site->module || site->function))
        event.op = site->module ? site->module : site->function;
    event.operator_name = site ? site->operator_name : NULL;
    event.tensor = (struct event_tensor){.id = gpu->first_id + block->id,
                                         .name = made ? made->tensor_name : "(no stack)",
                                         .layer = layer ? layer : "(outside any module)",
                                         .source = made ? made->source : NULL,
                                         .dtype = "",
                                         .device = gpu->name,
                                         .rank = -1,
                                         .bytes = block->bytes,
                                         .offset = block->address > 0 ? block->address : -1,
                                         .category = block->category};
    return event;
}

static bool emit_pool(struct snapshot_replay *replay, const struct gpu *gpu) {
    struct event event = event_now(replay, EVENT_POOL);
    event.usage = (struct event_usage){.device = gpu->name,
                                       .in_use_bytes = gpu->allocated_bytes,
                                       .reserved_bytes = size_max(gpu->reserved_bytes, 0),
                                       .loss = NAN};
    return input_emit(replay->input, &event);
}

static bool emit_old_blocks(struct snapshot_replay *replay, struct gpu *gpu) {
    for (size_t i = 0; i < gpu->old_blocks.count; i++) {
        struct gpu_block *block = &gpu->old_blocks.items[i];
        block->id = (int64_t)(gpu->categories.count + i + 1);
        block->phase = block->site ? block->site->phase : PHASE_UNKNOWN;
        struct event event = block_event(replay, gpu, EVENT_ALLOC, block, NULL);
        event.tensor.why = "it was allocated before the snapshot's history began";
        if (!block->site)
            event.tensor.name = event.tensor.layer = "(before the history)";
        if (!input_emit(replay->input, &event))
            return false;
        gpu->allocated_bytes += block->bytes;
    }
    return emit_pool(replay, gpu);
}

// A step ends when work goes forward again after the optimizer's. If no stack shows an optimizer,
// each backward pass ends one.
static bool follow_steps(struct snapshot_replay *replay, enum phase phase) {
    replay->has_gone_backward |= phase == PHASE_BACKWARD;
    replay->step_is_done |=
        replay->has_gone_backward && (phase == PHASE_UPDATE || !replay->snapshot.has_updates);
    if (!replay->step_is_done || (phase != PHASE_FORWARD && phase != PHASE_LOAD))
        return true;
    struct event event = event_now(replay, EVENT_STEP);
    event.usage = (struct event_usage){.loss = NAN, .duration_ns = replay->ns - replay->step_ns};
    for (struct gpu *gpu = map_first(&replay->gpus); gpu; gpu = map_next(gpu))
        event.usage.in_use_bytes += gpu->allocated_bytes;
    replay->step++;
    replay->step_ns = replay->ns;
    replay->has_gone_backward = replay->step_is_done = false;
    return input_emit(replay->input, &event);
}

static bool emit_refusal(struct snapshot_replay *replay, struct gpu *gpu,
                         const struct history_entry *entry) {
    struct gpu_block wanted = {.bytes = entry->bytes,
                               .site = entry->site,
                               .phase = gpu->cursor.phase,
                               .category = CATEGORY_UNKNOWN};
    struct event event = block_event(replay, gpu, EVENT_REFUSED, &wanted, entry->site);
    event.tensor.reserved_bytes = size_max(gpu->reserved_bytes, 0);
    event.tensor.device_free_bytes = size_max(entry->address, 0);
    return emit_pool(replay, gpu) && input_emit(replay->input, &event);
}

static bool emit_free(struct snapshot_replay *replay, struct gpu *gpu,
                      const struct gpu_block *block, const struct call_site *site) {
    struct event event =
        block_event(replay, gpu, EVENT_FREE, block, site == block->site ? NULL : site);
    gpu->allocated_bytes -= block->bytes;
    return input_emit(replay->input, &event);
}

static bool emit_allocation(struct snapshot_replay *replay, struct gpu *gpu,
                            const struct history_entry *entry) {
    struct gpu_block *block = gpu_allocate(gpu, entry);
    if (!block)
        return false;
    block->category = gpu->categories.items[block->id - 1];
    struct event event = block_event(replay, gpu, EVENT_ALLOC, block, entry->site);
    gpu->allocated_bytes = size_add(gpu->allocated_bytes, block->bytes);
    return input_emit(replay->input, &event);
}

static bool replay_entry(struct snapshot_replay *replay, struct gpu *gpu,
                         const struct history_entry *entry) {
    if (replay->origin_us <= 0)
        replay->origin_us = entry->time_us;
    else if (entry->time_us > replay->origin_us)
        replay->ns = size_max(replay->ns, size_multiply(entry->time_us - replay->origin_us, 1000));
    if (entry->action == HISTORY_RESERVE) {
        gpu->reserved_bytes = size_add(gpu->reserved_bytes, entry->bytes);
        return emit_pool(replay, gpu);
    }
    struct gpu_block *block = map_find(&gpu->cursor.live, INTEGER_KEY(entry->address));
    gpu_follow_phase(gpu, entry, block);
    if (gpu == replay->busiest && !follow_steps(replay, gpu->cursor.phase))
        return false;
    if (entry->action == HISTORY_OUT_OF_MEMORY)
        return emit_refusal(replay, gpu, entry);
    if (block) {
        if (!emit_free(replay, gpu, block, entry->site))
            return false;
        map_remove(&gpu->cursor.live, block);
    } else if (entry->action != HISTORY_ALLOC) {
        return emit_free(replay, gpu, &gpu->old_blocks.items[gpu->old_frees++], NULL);
    }
    return entry->action != HISTORY_ALLOC || emit_allocation(replay, gpu, entry);
}

// The histories are merged by time.
static bool replay_histories(struct snapshot_replay *replay) {
    for (;;) {
        struct gpu *earliest = NULL;
        const struct history_entry *first = NULL;
        for (struct gpu *gpu = map_first(&replay->gpus); gpu; gpu = map_next(gpu)) {
            const struct history_entry *entry = gpu_peek(gpu);
            if (entry && (!first || entry->time_us < first->time_us)) {
                earliest = gpu;
                first = entry;
            }
        }
        if (replay->input->status || !first || !replay_entry(replay, earliest, first))
            return !replay->input->status;
        earliest->cursor.next++;
    }
}

// Adds a device, unless it is known.
static struct gpu *find_gpu(struct snapshot_replay *replay, int64_t index) {
    if (index < 0 || index >= MOST_GPUS) {
        input_reject(replay->input, "it has a device past the limit of %d", MOST_GPUS);
        return NULL;
    }
    struct gpu *gpu = map_insert(&replay->gpus, INTEGER_KEY(index), sizeof *gpu, NULL);
    if (!gpu) {
        input_out_of_memory(replay->input);
        return NULL;
    }
    gpu->snapshot = &replay->snapshot;
    gpu->index = index;
    snprintf(gpu->name, sizeof gpu->name, "cuda:%d", (int)index);
    return gpu;
}

static bool find_gpus(struct snapshot_replay *replay) {
    const struct snapshot *snapshot = &replay->snapshot;
    int64_t described = 0;
    for (uint32_t i = 0; i < snapshot->histories.count && !replay->input->status; i++) {
        struct pickle_value history = snapshot->histories.members[i];
        struct gpu *gpu = history.type == PICKLE_LIST && history.count ? find_gpu(replay, i) : NULL;
        if (gpu)
            gpu->history = history;
        for (uint32_t range = 0; gpu && range < history.count; range++)
            described += history.members[range].count;
    }
    for (uint32_t i = 0; i < snapshot->segments.count && !replay->input->status; i++) {
        struct pickle_value segment = snapshot->segments.members[i];
        find_gpu(replay, pickle_member(segment, "device", PICKLE_INTEGER).integer);
        described += pickle_member(segment, "blocks", PICKLE_LIST).count;
    }
    // A pickle can name one list many times, and so describe far more than it holds.
    if (described > snapshot->pickle.file_bytes)
        input_reject(replay->input, "it describes more events and blocks than it has bytes");
    return !replay->input->status;
}

static bool emit_ending(struct snapshot_replay *replay) {
    bool has_history = replay->snapshot.entry_count > 0;
    const char *const notes[] = {
        has_history ? NULL
                    : "This snapshot has no history, so its peak is unknown: the figures are of "
                      "what was allocated when it was taken. For a history, call "
                      "torch.cuda.memory._record_memory_history() first.",
        "Sizes are as requested, and torch.cuda.max_memory_allocated counts them rounded up. "
        "Phases, steps and categories are inferred. A module is named by the line that calls it."};
    for (size_t i = 0; i < COUNT_OF(notes); i++) {
        struct event event = event_now(replay, EVENT_NOTE);
        event.note = (struct event_note){.text = notes[i]};
        if (notes[i] && !input_emit(replay->input, &event))
            return false;
    }
    struct event stop = event_now(replay, EVENT_STOP);
    stop.step--;
    return input_emit(replay->input, &stop);
}

static bool replay_all(struct snapshot_replay *replay) {
    int64_t ids = 0;
    for (struct gpu *gpu = map_first(&replay->gpus); gpu; gpu = map_next(gpu)) {
        gpu->first_id = ids;
        if (!gpu_survey(gpu) || !emit_old_blocks(replay, gpu))
            return false;
        ids += (int64_t)(gpu->categories.count + gpu->old_blocks.count);
        if (!replay->busiest || gpu->entry_count > replay->busiest->entry_count)
            replay->busiest = gpu;
    }
    replay->step = 1;
    if (!replay_histories(replay))
        return false;
    for (struct gpu *gpu = map_first(&replay->gpus); gpu; gpu = map_next(gpu))
        if (!emit_pool(replay, gpu))
            return false;
    return emit_ending(replay);
}

void read_snapshot(struct input *input) {
    struct snapshot_replay replay = {.input = input};
    if (snapshot_load(&replay.snapshot, input) && find_gpus(&replay))
        replay_all(&replay);
    for (struct gpu *gpu = map_first(&replay.gpus); gpu; gpu = map_next(gpu)) {
        map_free(&gpu->cursor.live);
        free(gpu->old_blocks.items);
        free(gpu->categories.items);
    }
    map_free(&replay.gpus);
    snapshot_free(&replay.snapshot);
}
