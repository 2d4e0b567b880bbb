#include <unistd.h>

#include "trace/read/snapshot/snapshot.h"
#include "trace/schema.h"

// How many weight gradients of one size a backward pass has made, and the most that any has.
struct gradient_count {
    int64_t stage, count, most;
};

static bool read_entries(struct gpu *gpu) {
    struct history_cursor *cursor = &gpu->cursor;
    while (cursor->range < gpu->history.count &&
           (gpu->history.members[cursor->range].type != PICKLE_RANGE ||
            gpu->history.members[cursor->range].count == cursor->offset)) {
        cursor->range++;
        cursor->offset = 0;
    }
    if (cursor->range == gpu->history.count)
        return false;
    struct pickle_value range = gpu->history.members[cursor->range];
    cursor->next = 0;
    cursor->count = (size_t)size_min(range.count - cursor->offset, COUNT_OF(cursor->entries));
    size_t bytes = cursor->count * sizeof *cursor->entries;
    off_t place = (range.integer + cursor->offset) * (off_t)sizeof *cursor->entries;
    cursor->offset += (uint32_t)cursor->count;
    ssize_t got = pread(fileno(gpu->snapshot->entries), cursor->entries, bytes, place);
    input_check_scratch(gpu->snapshot->input, got == (ssize_t)bytes);
    return true;
}

const struct history_entry *gpu_peek(struct gpu *gpu) {
    struct history_cursor *cursor = &gpu->cursor;
    for (; cursor->next < cursor->count || read_entries(gpu); cursor->next++) {
        const struct history_entry *entry = &cursor->entries[cursor->next];
        if (entry->action != HISTORY_FREE_REQUESTED || !gpu->snapshot->completes_frees)
            return entry;
    }
    return NULL;
}

// Outside any module, a copy to the device or a draw at random makes the next batch.
static bool may_load(const struct call_site *site) {
    const char *name = site->operator_name;
    return !name || !strncmp(name, "aten::to", 8) || !strncmp(name, "aten::rand", 10);
}

// `block` is the live one at the entry's address, or NULL.
static void follow_phase(struct gpu *gpu, const struct history_entry *entry,
                         const struct gpu_block *block) {
    struct history_cursor *cursor = &gpu->cursor;
    const struct call_site *site = entry->site;
    enum phase phase = site ? site->phase : PHASE_UNKNOWN;
    if (entry->action != HISTORY_ALLOC && entry->action != HISTORY_OUT_OF_MEMORY) {
        // A free may repeat the stack of its allocation, which says nothing of the present.
        if (phase == PHASE_UNKNOWN || !block || site == block->site)
            return;
    } else if (!site) { // the backward pass has a thread of its own, without Python
        phase = gpu->snapshot->has_stacks ? PHASE_BACKWARD : PHASE_UNKNOWN;
    } else if (phase == PHASE_UNKNOWN) {
        bool loads = gpu->snapshot->has_modules && cursor->phase != PHASE_FORWARD && may_load(site);
        phase = loads ? PHASE_LOAD : PHASE_FORWARD;
    }
    cursor->stage +=
        phase != cursor->phase && !(phase_is_backward(phase) && phase_is_backward(cursor->phase));
    cursor->phase = phase;
}

struct gpu_change gpu_advance(struct gpu *gpu) {
    struct history_cursor *cursor = &gpu->cursor;
    struct history_entry entry = cursor->entries[cursor->next++];
    struct gpu_change change = {.entry = entry};
    if (entry.action == HISTORY_RESERVE)
        return change;
    struct gpu_block *block = map_find(&cursor->live, INTEGER_KEY(entry.address));
    follow_phase(gpu, &entry, block);
    if (entry.action == HISTORY_OUT_OF_MEMORY)
        return change;
    if (block) { // an allocation at a live address, too, shows that its block was freed
        change.freed = *block;
        map_remove(&cursor->live, block);
    }
    change.frees_old_block = !change.freed.id && entry.action != HISTORY_ALLOC;
    if (entry.action == HISTORY_ALLOC) {
        block = input_insert(gpu->snapshot->input, &cursor->live, INTEGER_KEY(entry.address),
                             sizeof *block);
        change.allocated = *block =
            (struct gpu_block){entry.address, entry.bytes,   ++cursor->allocations, cursor->stage,
                               entry.site,    cursor->phase, CATEGORY_UNKNOWN};
    }
    return change;
}

// What a block is for shows in the phase that made it, and in whether it outlasts that phase.
static enum category category_of(enum phase phase, bool outlasts) {
    switch (phase) {
    case PHASE_SETUP:
        return CATEGORY_WEIGHT;
    case PHASE_LOAD:
        return CATEGORY_INPUT;
    case PHASE_FORWARD:
    case PHASE_RECOMPUTE:
        return CATEGORY_ACTIVATION;
    case PHASE_BACKWARD:
        return outlasts ? CATEGORY_WEIGHT_GRADIENT : CATEGORY_GRADIENT;
    case PHASE_UPDATE:
        return outlasts ? CATEGORY_OPTIMIZER : CATEGORY_WORKSPACE;
    default:
        return CATEGORY_UNKNOWN;
    }
}

static void categorize(struct gpu *gpu, const struct gpu_block *block, bool is_freed) {
    bool outlasts = !is_freed || block->stage != gpu->cursor.stage;
    bool is_unfinished = block->stage == gpu->failed_stage && phase_is_backward(block->phase);
    enum category category = category_of(block->phase, outlasts && !is_unfinished);
    if (category == CATEGORY_ACTIVATION && !outlasts && block->id == (int64_t)gpu->categories.count)
        category = CATEGORY_WORKSPACE; // freed before anything could be computed from it
    gpu->categories.items[block->id - 1] = (uint8_t)category;
    if (category != CATEGORY_WEIGHT_GRADIENT)
        return;
    struct gradient_count *size = input_insert(gpu->snapshot->input, &gpu->gradient_sizes,
                                               INTEGER_KEY(block->bytes), sizeof *size);
    size->count = size->stage == block->stage ? size->count + 1 : 1;
    size->stage = block->stage;
    size->most = size_max(size->most, size->count);
}

// An old block that the history frees is known by who frees it. Between steps that is zero_grad.
static enum category freed_category(const struct history_cursor *cursor,
                                    const struct history_entry *entry) {
    if (entry->site && entry->site->phase == PHASE_UPDATE)
        return cursor->phase == PHASE_UPDATE ? CATEGORY_OPTIMIZER : CATEGORY_WEIGHT_GRADIENT;
    return phase_is_backward(cursor->phase) ? CATEGORY_ACTIVATION : CATEGORY_UNKNOWN;
}

static void survey_change(struct gpu *gpu, struct gpu_change change) {
    struct history_entry entry = change.entry;
    struct gpu_block old = {entry.address, entry.bytes,
                            .category = freed_category(&gpu->cursor, &entry)};
    if (entry.action == HISTORY_RESERVE)
        gpu->reserved_bytes = size_add(gpu->reserved_bytes, -entry.bytes);
    if (entry.action == HISTORY_OUT_OF_MEMORY)
        gpu->failed_stage = gpu->cursor.stage;
    if (change.freed.id)
        categorize(gpu, &change.freed, true);
    if (change.frees_old_block)
        input_check_memory(gpu->snapshot->input, ARRAY_PUSH(&gpu->old_blocks, old));
    if (change.allocated.id)
        input_check_memory(gpu->snapshot->input, ARRAY_PUSH(&gpu->categories, CATEGORY_UNKNOWN));
}

// Without a stack, a lasting block of a weight gradient's size is taken for that weight, and any
// more of that size for the optimizer's state.
static enum category lasting_category(struct gpu *gpu, const struct gpu_block *block) {
    if (block->site && block->site->phase != PHASE_UNKNOWN)
        return category_of(block->site->phase, true);
    struct gradient_count *size = map_find(&gpu->gradient_sizes, INTEGER_KEY(block->bytes));
    if (size && size->most-- > 0)
        return CATEGORY_WEIGHT;
    return size && gpu->snapshot->has_updates ? CATEGORY_OPTIMIZER : CATEGORY_UNKNOWN;
}

// An active block that no allocation explains is older than the history. PyTorch 2.0 gives a block
// no address, and keeps its stack and its requested size in `history`.
static void survey_segment(struct gpu *gpu, struct pickle_value segment) {
    gpu->reserved_bytes = size_add(gpu->reserved_bytes, pickle_integer(segment, "total_size", 0));
    struct pickle_value blocks = pickle_member(segment, "blocks", PICKLE_LIST);
    int64_t address = pickle_integer(segment, "address", 0);
    for (uint32_t i = 0; i < blocks.count; i++) {
        struct pickle_value dict = blocks.members[i];
        struct pickle_value history = pickle_member(dict, "history", PICKLE_LIST);
        struct pickle_value origin = history.count ? *history.members : dict;
        struct pickle_value state = pickle_member(dict, "state", PICKLE_TEXT);
        int64_t size = pickle_integer(dict, "size", 0);
        struct gpu_block block = {
            .address = pickle_integer(dict, "address", address),
            .bytes =
                pickle_integer(dict, "requested_size", pickle_integer(origin, "real_size", size)),
            .site = site_of(origin)};
        address = size_add(block.address, size);
        bool is_active = state.type && (gpu->snapshot->completes_frees || !gpu->entry_count
                                            ? !strncmp(state.text, "active", strlen("active"))
                                            : !strcmp(state.text, "active_allocated"));
        if (!is_active || map_find(&gpu->cursor.live, INTEGER_KEY(block.address)))
            continue;
        block.category = lasting_category(gpu, &block);
        input_check_memory(gpu->snapshot->input, ARRAY_PUSH(&gpu->old_blocks, block));
    }
}

void gpu_survey(struct gpu *gpu) {
    gpu->failed_stage = -1;
    for (; gpu_peek(gpu); gpu->entry_count++)
        survey_change(gpu, gpu_advance(gpu));
    for (struct gpu_block *block = map_first(&gpu->cursor.live); block; block = map_next(block))
        categorize(gpu, block, false);
    struct pickle_value segments = gpu->snapshot->segments;
    for (uint32_t i = 0; i < segments.count; i++)
        if (pickle_integer(segments.members[i], "device", 0) == gpu->index)
            survey_segment(gpu, segments.members[i]);
    map_free(&gpu->cursor.live);
    gpu->cursor = (struct history_cursor){0};
}
