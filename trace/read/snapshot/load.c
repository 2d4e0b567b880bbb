#include "trace/read/snapshot/snapshot.h"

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

// An event goes to the scratch file, and leaves its number in the list.
static bool reduce_event(struct snapshot *snapshot, struct pickle_value *event, const char *name) {
    struct pickle_value dict = *event;
    *event = (struct pickle_value){.type = PICKLE_OMITTED};
    size_t row = 0;
    while (row < COUNT_OF(actions) && strcmp(name, actions[row].name) != 0)
        row++;
    if (row == COUNT_OF(actions) ||
        (actions[row].action == HISTORY_FREE_REQUESTED && snapshot->completes_frees))
        return true;
    bool refused = actions[row].action == HISTORY_OUT_OF_MEMORY;
    struct pickle_value size = pickle_member(dict, "size", PICKLE_INTEGER);
    struct pickle_value address =
        pickle_member(dict, refused ? "device_free" : "addr", PICKLE_INTEGER);
    if (!size.type || size.integer < 0 || (!address.type && !refused))
        return input_reject(snapshot->pickle.input, "an event \"%s\" has no usable size or addr",
                            name);
    struct history_entry entry = {
        actions[row].action, address.integer, actions[row].sign * size.integer,
        pickle_member(dict, "time_us", PICKLE_INTEGER).integer, site_of(dict)};
    snapshot->completes_frees |= entry.action == HISTORY_FREE_COMPLETED;
    snapshot->has_stacks |= entry.site != NULL;
    snapshot->has_modules |= entry.site && entry.site->module;
    snapshot->has_updates |= entry.site && entry.site->phase == PHASE_UPDATE;
    *event = (struct pickle_value){PICKLE_RANGE, false, 1, .integer = snapshot->entry_count++};
    return fwrite_unlocked(&entry, sizeof entry, 1, snapshot->entries) == 1 ||
           input_scratch_failed(snapshot->pickle.input);
}

// The layouts have no version, so a dictionary is known by its keys.
static bool reduce(void *context, struct pickle_value *container) {
    if (container->type == PICKLE_LIST) {
        bool is_stack = container->count && container->members->type == PICKLE_POINTER &&
                        container->members->count == TAG_FRAME;
        return !is_stack || reduce_stack(context, container);
    }
    struct pickle_value action = pickle_member(*container, "action", PICKLE_TEXT);
    if (action.type)
        return reduce_event(context, container, action.text);
    if (pickle_member(*container, "filename", PICKLE_TEXT).type)
        return reduce_frame(context, container);
    if (pickle_member(*container, "stage", PICKLE_TEXT).type) // one of record_function's marks
        *container = (struct pickle_value){.type = PICKLE_OMITTED};
    return true;
}

bool snapshot_load(struct snapshot *snapshot, struct input *input) {
    snapshot->pickle = (struct pickle){.input = input, .reduce = reduce, .context = snapshot};
    snapshot->entries = input_open_scratch(input);
    const struct pickle_value *root = snapshot->entries ? pickle_read(&snapshot->pickle) : NULL;
    if (!root)
        return false;
    snapshot->segments = pickle_member(*root, "segments", PICKLE_LIST);
    snapshot->histories = pickle_member(*root, "device_traces", PICKLE_LIST);
    if (!snapshot->segments.type && !snapshot->histories.type)
        return input_reject(input, "this pickle is no CUDA memory snapshot: it has neither "
                                   "\"segments\" nor \"device_traces\"");
    return fflush(snapshot->entries) == 0 || input_scratch_failed(input);
}

void snapshot_free(struct snapshot *snapshot) {
    if (snapshot->entries)
        fclose(snapshot->entries);
    map_free(&snapshot->frames);
    map_free(&snapshot->sites);
    pickle_free(&snapshot->pickle);
}
