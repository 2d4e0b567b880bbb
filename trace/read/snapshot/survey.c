#include <unistd.h>

#include "trace/read/snapshot/snapshot.h"

struct survey {
    struct gpu *gpu;
    struct input *input;
    struct map gradient_sizes; // gradient_counts, by bytes
    int64_t failed_stage;      // in which memory ran out
};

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
    return pread(fileno(gpu->snapshot->entries), cursor->entries, bytes, place) == (ssize_t)bytes ||
           input_scratch_failed(gpu->snapshot->pickle.input);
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

static bool is_backward(enum phase phase) {
    return phase == PHASE_BACKWARD || phase == PHASE_RECOMPUTE;
}

// Outside any module, a copy to the device or a draw at random makes the next batch.
static bool may_load(const struct call_site *site) {
    const char *name = site->operator_name;
    return !name || !strncmp(name, "aten::to", 8) || !strncmp(name, "aten::rand", 10);
}

void gpu_follow_phase(struct gpu *gpu, const struct history_entry *entry,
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
    cursor->stage += phase != cursor->phase && !(is_backward(phase) && is_backward(cursor->phase));
    cursor->phase = phase;
}

struct gpu_block *gpu_allocate(struct gpu *gpu, const struct history_entry *entry) {
    struct history_cursor *cursor = &gpu->cursor;
    struct gpu_block *block =
        map_insert(&cursor->live, INTEGER_KEY(entry->address), sizeof *block, NULL);
    if (block)
        *block =
            (struct gpu_block){entry->address, entry->bytes,  ++cursor->allocations, cursor->stage,
                               entry->site,    cursor->phase, CATEGORY_UNKNOWN};
    else
        input_out_of_memory(gpu->snapshot->pickle.input);
    return block;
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

static bool categorize(struct survey *survey, const struct gpu_block *block, bool is_freed) {
    const struct history_cursor *cursor = &survey->gpu->cursor;
    bool outlasts = !is_freed || block->stage != cursor->stage;
    bool is_unfinished = block->stage == survey->failed_stage && is_backward(block->phase);
    enum category category = category_of(block->phase, outlasts && !is_unfinished);
    if (category == CATEGORY_ACTIVATION && !outlasts && block->id == cursor->allocations)
        category = CATEGORY_WORKSPACE; // freed before anything could be computed from it
    survey->gpu->categories.items[block->id - 1] = (uint8_t)category;
    if (category != CATEGORY_WEIGHT_GRADIENT)
        return true;
    struct gradient_count *size =
        map_insert(&survey->gradient_sizes, INTEGER_KEY(block->bytes), sizeof *size, NULL);
    if (!size)
        return input_out_of_memory(survey->input);
    size->count = size->stage == block->stage ? size->count + 1 : 1;
    size->stage = block->stage;
    size->most = size_max(size->most, size->count);
    return true;
}

static bool add_old_block(struct survey *survey, struct gpu_block block) {
    return ARRAY_PUSH(&survey->gpu->old_blocks, block) || input_out_of_memory(survey->input);
}

// An old block that the history frees is known by who frees it. Between steps that is zero_grad.
static enum category freed_category(const struct history_cursor *cursor,
                                    const struct history_entry *entry) {
    if (entry->site && entry->site->phase == PHASE_UPDATE)
        return cursor->phase == PHASE_UPDATE ? CATEGORY_OPTIMIZER : CATEGORY_WEIGHT_GRADIENT;
    return is_backward(cursor->phase) ? CATEGORY_ACTIVATION : CATEGORY_UNKNOWN;
}

static bool survey_entry(struct survey *survey, const struct history_entry *entry) {
    struct gpu *gpu = survey->gpu;
    struct history_cursor *cursor = &gpu->cursor;
    if (entry->action == HISTORY_RESERVE) {
        gpu->reserved_bytes = size_add(gpu->reserved_bytes, -entry->bytes);
        return true;
    }
    struct gpu_block *block = map_find(&cursor->live, INTEGER_KEY(entry->address));
    gpu_follow_phase(gpu, entry, block);
    if (entry->action == HISTORY_OUT_OF_MEMORY) {
        survey->failed_stage = cursor->stage;
        return true;
    }
    if (block) { // an allocation at a live address, too, shows that its block was freed
        if (!categorize(survey, block, true))
            return false;
        map_remove(&cursor->live, block);
    } else if (entry->action != HISTORY_ALLOC) {
        return add_old_block(survey, (struct gpu_block){entry->address, entry->bytes,
                                                        .category = freed_category(cursor, entry)});
    }
    return entry->action != HISTORY_ALLOC ||
           (gpu_allocate(gpu, entry) &&
            (ARRAY_PUSH(&gpu->categories, CATEGORY_UNKNOWN) || input_out_of_memory(survey->input)));
}

// Without a stack, a lasting block of a weight gradient's size is taken for that weight, and any
// more of that size for the optimizer's state.
static enum category lasting_category(struct survey *survey, const struct gpu_block *block) {
    if (block->site && block->site->phase != PHASE_UNKNOWN)
        return category_of(block->site->phase, true);
    struct gradient_count *size = map_find(&survey->gradient_sizes, INTEGER_KEY(block->bytes));
    if (size && size->most-- > 0)
        return CATEGORY_WEIGHT;
    return size && survey->gpu->snapshot->has_updates ? CATEGORY_OPTIMIZER : CATEGORY_UNKNOWN;
}

static int64_t integer_or(struct pickle_value dict, const char *key, int64_t fallback) {
    struct pickle_value value = pickle_member(dict, key, PICKLE_INTEGER);
    return value.type ? value.integer : fallback;
}

// An active block that no allocation explains is older than the history. PyTorch 2.0 gives a block
// no address, and keeps its stack and its requested size in `history`.
static bool survey_segment(struct survey *survey, struct pickle_value segment) {
    struct gpu *gpu = survey->gpu;
    gpu->reserved_bytes = size_add(gpu->reserved_bytes, integer_or(segment, "total_size", 0));
    struct pickle_value blocks = pickle_member(segment, "blocks", PICKLE_LIST);
    int64_t address = integer_or(segment, "address", 0);
    for (uint32_t i = 0; i < blocks.count; i++) {
        struct pickle_value dict = blocks.members[i];
        struct pickle_value history = pickle_member(dict, "history", PICKLE_LIST);
        struct pickle_value origin = history.count ? *history.members : dict;
        struct pickle_value state = pickle_member(dict, "state", PICKLE_TEXT);
        int64_t size = integer_or(dict, "size", 0);
        struct gpu_block block = {
            .address = integer_or(dict, "address", address),
            .bytes = integer_or(dict, "requested_size", integer_or(origin, "real_size", size)),
            .site = site_of(origin)};
        address = size_add(block.address, size);
        bool is_active = state.type && (gpu->snapshot->completes_frees || !gpu->entry_count
                                            ? !strncmp(state.text, "active", strlen("active"))
                                            : !strcmp(state.text, "active_allocated"));
        if (!is_active || map_find(&gpu->cursor.live, INTEGER_KEY(block.address)))
            continue;
        block.category = lasting_category(survey, &block);
        if (!add_old_block(survey, block))
            return false;
    }
    return true;
}

bool gpu_survey(struct gpu *gpu) {
    struct survey survey = {gpu, gpu->snapshot->pickle.input, .failed_stage = -1};
    for (const struct history_entry *entry; !survey.input->status && (entry = gpu_peek(gpu));) {
        gpu->entry_count++;
        survey_entry(&survey, entry);
        gpu->cursor.next++;
    }
    for (struct gpu_block *block = map_first(&gpu->cursor.live); block && !survey.input->status;
         block = map_next(block))
        categorize(&survey, block, false);
    struct pickle_value segments = gpu->snapshot->segments;
    for (uint32_t i = 0; i < segments.count && !survey.input->status; i++)
        if (integer_or(segments.members[i], "device", 0) == gpu->index)
            survey_segment(&survey, segments.members[i]);
    map_free(&survey.gradient_sizes);
    map_free(&gpu->cursor.live);
    gpu->cursor = (struct history_cursor){0};
    return !survey.input->status;
}
