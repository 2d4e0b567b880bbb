#include "trace/read/snapshot/snapshot.h"

enum { MOST_GPUS = 256 };

// ---- Loading ----

static const struct {
    const char *name;
    enum history_action action;
    int sign;
} actions[] = {
    {"alloc", HISTORY_ALLOC, 1},
    {"free_requested", HISTORY_FREE_REQUESTED, 1},
    {"free_completed", HISTORY_FREE_COMPLETED, 1},
    {"segment_alloc", HISTORY_RESERVE, 1},
    {"segment_map", HISTORY_RESERVE, 1},
    {"segment_free", HISTORY_RESERVE, -1},
    {"segment_unmap", HISTORY_RESERVE, -1},
    {"oom", HISTORY_OUT_OF_MEMORY, 1},
};

// An event goes to the temporary file. Returns what stays in its list: its number.
static struct pickle_value store_event(struct snapshot *snapshot, struct pickle_value dict,
                                       const char *name) {
    size_t row = 0;
    while (row < COUNT_OF(actions) && strcmp(name, actions[row].name) != 0)
        row++;
    if (row == COUNT_OF(actions) ||
        (actions[row].action == HISTORY_FREE_REQUESTED && snapshot->completes_frees))
        return (struct pickle_value){.type = PICKLE_OMITTED};
    bool refused = actions[row].action == HISTORY_OUT_OF_MEMORY;
    int64_t size = pickle_integer(dict, "size", -1);
    struct pickle_value address =
        pickle_member(dict, refused ? "device_free" : "addr", PICKLE_INTEGER);
    if (size < 0 || (!address.type && !refused))
        input_reject(snapshot->input, "an event \"%s\" has no usable size or addr", name);
    struct history_entry entry = {actions[row].action, address.integer, actions[row].sign * size,
                                  pickle_integer(dict, "time_us", 0), site_of(dict)};
    snapshot->completes_frees |= entry.action == HISTORY_FREE_COMPLETED;
    snapshot->has_stacks |= entry.site != NULL;
    snapshot->has_modules |= entry.site && entry.site->module;
    snapshot->has_updates |= entry.site && entry.site->phase == PHASE_UPDATE;
    input_check_scratch(snapshot->input,
                        fwrite_unlocked(&entry, sizeof entry, 1, snapshot->entries));
    return (struct pickle_value){PICKLE_RANGE, false, 1, .integer = snapshot->entry_count++};
}

// The layouts have no version, so a dictionary is known by its keys.
static void reduce(void *snapshot, struct pickle_value *container) {
    struct pickle_value action = pickle_member(*container, "action", PICKLE_TEXT);
    if (container->type == PICKLE_LIST)
        reduce_stack(snapshot, container);
    else if (action.type)
        *container = store_event(snapshot, *container, action.text);
    else if (pickle_member(*container, "filename", PICKLE_TEXT).type)
        reduce_frame(snapshot, container);
    else if (pickle_member(*container, "stage", PICKLE_TEXT).type) // one of record_function's marks
        *container = (struct pickle_value){.type = PICKLE_OMITTED};
}

// Adds a device, unless it is known.
static struct gpu *find_gpu(struct snapshot *snapshot, int64_t index) {
    if (index < 0 || index >= MOST_GPUS)
        input_reject(snapshot->input, "it has a device past the limit of %d", MOST_GPUS);
    struct gpu *gpu =
        input_insert(snapshot->input, &snapshot->gpus, INTEGER_KEY(index), sizeof *gpu);
    gpu->snapshot = snapshot;
    gpu->index = index;
    snprintf(gpu->name, sizeof gpu->name, "cuda:%d", (int)index);
    return gpu;
}

static void load(struct snapshot *snapshot, struct input *input) {
    snapshot->input = input;
    snapshot->pickle = (struct pickle){input, reduce, .context = snapshot};
    snapshot->entries = input_open_scratch(input);
    struct pickle_value root = pickle_read(&snapshot->pickle);
    input_check_scratch(input, fflush(snapshot->entries) == 0);
    struct pickle_value histories = pickle_member(root, "device_traces", PICKLE_LIST);
    snapshot->segments = pickle_member(root, "segments", PICKLE_LIST);
    if (!snapshot->segments.type && !histories.type)
        input_reject(input, "this pickle is no CUDA memory snapshot: it has neither \"segments\" "
                            "nor \"device_traces\"");
    int64_t described = 0;
    for (uint32_t i = 0; i < histories.count; i++) {
        struct pickle_value history = histories.members[i];
        if (history.type != PICKLE_LIST || !history.count)
            continue;
        find_gpu(snapshot, i)->history = history;
        for (uint32_t range = 0; range < history.count; range++)
            described += history.members[range].count;
    }
    for (uint32_t i = 0; i < snapshot->segments.count; i++) {
        find_gpu(snapshot, pickle_integer(snapshot->segments.members[i], "device", 0));
        described += pickle_member(snapshot->segments.members[i], "blocks", PICKLE_LIST).count;
    }
    // A pickle can name one list many times, and so describe far more than it holds.
    if (described > snapshot->pickle.file_bytes)
        input_reject(input, "it describes more events and blocks than it has bytes");
}

// ---- Events ----

// The event happens at `site`, which for a free is not where its block was allocated.
static struct event block_event(struct gpu *gpu, enum event_kind kind, struct gpu_block block,
                                const struct call_site *site) {
    const struct call_site *made = block.site;
    struct event event = input_event(gpu->snapshot->input, kind);
    event.phase = gpu->cursor.phase;
    if (site && (site->module || site->function))
        event.op = site->module ? site->module : site->function;
    event.operator_name = site ? site->operator_name : NULL;
    event.tensor.id = gpu->first_id + block.id;
    event.tensor.name = made ? made->tensor_name : "(no stack)";
    event.tensor.layer = made && made->module            ? made->module
                         : block.phase == PHASE_SETUP    ? "(setup)"
                         : block.phase == PHASE_BACKWARD ? "(backward pass)"
                         : block.phase == PHASE_UPDATE   ? "(optimizer)"
                                                         : "(outside any module)";
    event.tensor.source = made ? made->source : NULL;
    event.tensor.device = gpu->name;
    event.tensor.bytes = block.bytes;
    event.tensor.offset = block.address > 0 ? block.address : -1;
    event.tensor.category = block.category;
    return event;
}

static void emit_block(struct gpu *gpu, struct event event) {
    input_emit(gpu->snapshot->input, event);
    gpu->allocated_bytes += event.kind == EVENT_ALLOC ? event.tensor.bytes : -event.tensor.bytes;
}

static void emit_pool(const struct gpu *gpu) {
    struct event event = input_event(gpu->snapshot->input, EVENT_POOL);
    event.usage.device = gpu->name;
    event.usage.in_use_bytes = gpu->allocated_bytes;
    event.usage.reserved_bytes = size_max(gpu->reserved_bytes, 0);
    input_emit(gpu->snapshot->input, event);
}

static void emit_old_blocks(struct gpu *gpu) {
    for (size_t i = 0; i < gpu->old_blocks.count; i++) {
        struct gpu_block *block = &gpu->old_blocks.items[i];
        block->id = (int64_t)(gpu->categories.count + i + 1);
        block->phase = block->site ? block->site->phase : PHASE_UNKNOWN;
        struct event event = block_event(gpu, EVENT_ALLOC, *block, NULL);
        event.tensor.why = "it was allocated before the snapshot's history began";
        if (!block->site)
            event.tensor.name = event.tensor.layer = "(before the history)";
        emit_block(gpu, event);
    }
    emit_pool(gpu);
}

static void emit_refusal(struct gpu *gpu, struct history_entry entry) {
    struct gpu_block wanted = {
        .bytes = entry.bytes, .site = entry.site, gpu->cursor.phase, CATEGORY_UNKNOWN};
    struct event event = block_event(gpu, EVENT_REFUSED, wanted, entry.site);
    event.tensor.reserved_bytes = size_max(gpu->reserved_bytes, 0);
    event.tensor.device_free_bytes = size_max(entry.address, 0);
    emit_pool(gpu);
    input_emit(gpu->snapshot->input, event);
}

// A step ends when work goes forward again after the optimizer's. If no stack shows an optimizer,
// each backward pass ends one.
static void follow_steps(struct snapshot *snapshot, enum phase phase) {
    struct input *input = snapshot->input;
    snapshot->has_gone_backward |= phase == PHASE_BACKWARD;
    snapshot->step_is_done |=
        snapshot->has_gone_backward && (phase == PHASE_UPDATE || !snapshot->has_updates);
    if (!snapshot->step_is_done || (phase != PHASE_FORWARD && phase != PHASE_LOAD))
        return;
    struct event event = input_event(input, EVENT_STEP);
    event.usage.duration_ns = input->ns - snapshot->step_ns;
    for (struct gpu *gpu = map_first(&snapshot->gpus); gpu; gpu = map_next(gpu))
        event.usage.in_use_bytes += gpu->allocated_bytes;
    input_emit(input, event);
    input->step++;
    snapshot->step_ns = input->ns;
    snapshot->has_gone_backward = snapshot->step_is_done = false;
}

static void replay_change(struct gpu *gpu, struct gpu_change change) {
    struct snapshot *snapshot = gpu->snapshot;
    struct history_entry entry = change.entry;
    if (snapshot->origin_us <= 0)
        snapshot->origin_us = entry.time_us;
    else if (entry.time_us > snapshot->origin_us)
        snapshot->input->ns =
            size_max(snapshot->input->ns, size_multiply(entry.time_us - snapshot->origin_us, 1000));
    if (entry.action == HISTORY_RESERVE) {
        gpu->reserved_bytes = size_add(gpu->reserved_bytes, entry.bytes);
        emit_pool(gpu);
        return;
    }
    if (gpu == snapshot->busiest)
        follow_steps(snapshot, gpu->cursor.phase);
    if (entry.action == HISTORY_OUT_OF_MEMORY)
        emit_refusal(gpu, entry);
    if (change.frees_old_block)
        change.freed = gpu->old_blocks.items[gpu->old_frees++];
    bool has_own_stack = !change.frees_old_block && entry.site != change.freed.site;
    if (change.freed.id)
        emit_block(gpu,
                   block_event(gpu, EVENT_FREE, change.freed, has_own_stack ? entry.site : NULL));
    if (change.allocated.id) {
        change.allocated.category = gpu->categories.items[change.allocated.id - 1];
        emit_block(gpu, block_event(gpu, EVENT_ALLOC, change.allocated, entry.site));
    }
}

// The device whose next entry comes first; NULL once all histories have ended.
static struct gpu *earliest_gpu(struct snapshot *snapshot) {
    struct gpu *earliest = NULL;
    for (struct gpu *gpu = map_first(&snapshot->gpus); gpu; gpu = map_next(gpu))
        if (gpu_peek(gpu) && (!earliest || gpu_peek(gpu)->time_us < gpu_peek(earliest)->time_us))
            earliest = gpu;
    return earliest;
}

static void free_snapshot(void *state) {
    struct snapshot *snapshot = state;
    for (struct gpu *gpu = map_first(&snapshot->gpus); gpu; gpu = map_next(gpu)) {
        map_free(&gpu->cursor.live);
        map_free(&gpu->gradient_sizes);
        free(gpu->old_blocks.items);
        free(gpu->categories.items);
    }
    if (snapshot->entries)
        fclose(snapshot->entries);
    map_free(&snapshot->gpus);
    map_free(&snapshot->frames);
    map_free(&snapshot->sites);
    pickle_free(&snapshot->pickle);
}

void read_snapshot(struct input *input) {
    struct snapshot *snapshot = input_state(input, sizeof *snapshot, free_snapshot);
    load(snapshot, input);
    int64_t ids = 0;
    for (struct gpu *gpu = map_first(&snapshot->gpus); gpu; gpu = map_next(gpu)) {
        gpu->first_id = ids;
        gpu_survey(gpu);
        emit_old_blocks(gpu);
        ids += (int64_t)(gpu->categories.count + gpu->old_blocks.count);
        if (!snapshot->busiest || gpu->entry_count > snapshot->busiest->entry_count)
            snapshot->busiest = gpu;
    }
    input->step = 1;
    for (struct gpu *gpu; (gpu = earliest_gpu(snapshot));)
        replay_change(gpu, gpu_advance(gpu));
    for (struct gpu *gpu = map_first(&snapshot->gpus); gpu; gpu = map_next(gpu))
        emit_pool(gpu);
    if (!snapshot->entry_count)
        input_emit_note(input, "This snapshot has no history, so its peak is unknown: the figures "
                               "are of what was allocated when it was taken. For a history, call "
                               "torch.cuda.memory._record_memory_history() first.");
    input_emit_note(input, "Sizes are as requested, and torch.cuda.max_memory_allocated counts "
                           "them rounded up. Phases, steps and categories are inferred. A module "
                           "is named by the line that calls it.");
    input->step--; // the last one may not be whole
    input_emit(input, input_event(input, EVENT_STOP));
}
