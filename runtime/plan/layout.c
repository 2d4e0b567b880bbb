// Turns a timeline's instances into buffers on devices, finds the peaks, and places the buffers.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "plan/compiler.h"
#include "plan/placer.h"

#define PLACING_EFFORT INT64_C(40000000)

// A plan with few replays and no bands is part of the process's overhead.
enum { FREE_STEPS_PER_ACTION = 6, STEP_BYTES = 640, BAND_STEP_BYTES = 3 * sizeof(struct lines) };

static void list_buffers(const struct compiler *compiler, struct timeline *timeline) {
    struct plan *plan = compiler->plan;
    for (plan->buffer_count = 0; plan->buffer_count < plan->held_count; plan->buffer_count++) {
        const struct variable *variable = &plan->variables[plan->buffer_count];
        plan->buffers[plan->buffer_count] = (struct buffer){.value = plan->buffer_count,
                                                            .device = variable->device,
                                                            .tower = NONE,
                                                            .rows = 1,
                                                            .bytes = variable->bytes,
                                                            .last = timeline->step_count - 1,
                                                            .loop = NONE,
                                                            .whole_run = true,
                                                            .kept_for = NONE,
                                                            .why = variable_reason(variable)};
        plan->device_count = (int)size_max(plan->device_count, variable->device + 1);
    }
    for (int index = 0; index < timeline->instance_count; index++) {
        struct instance *instance = &timeline->instances[index];
        const struct plan_value *value = &plan->values[instance->value];
        instance->buffer = instance->home == index ? plan->buffer_count
                                                   : timeline->instances[instance->home].buffer;
        if (instance->bytes == 0)
            instance->buffer = NONE; // a stage that turned out to need no workspace
        if (instance->home != index || instance->buffer == NONE)
            continue;
        bool shared_out = value->device == TOWERS;
        int towers = shared_out ? plan->options.towers : 1;
        int64_t all_rows =
            compiler->chunkings[instance->looped ? timeline->steps[instance->born].chunking : 0]
                .rows;
        for (int tower = 0; tower < towers; tower++) {
            int64_t rows = value->has_rows ? tower_rows(all_rows, tower, towers) : 1;
            plan->buffers[plan->buffer_count++] = (struct buffer){
                .value = instance->value,
                .device = shared_out ? tower : value->device,
                .tower = shared_out ? tower : NONE,
                .rows = rows,
                .bytes = instance->bytes / (value->has_rows ? all_rows : towers) * rows,
                .first = instance->first,
                .last = instance->last,
                .zeroed = instance->zeroed,
                .whole_run = instance->whole_run};
        }
    }
}

static void find_peak(struct plan *plan, const struct timeline *timeline) {
    memset(plan->peak_by_category, 0, sizeof plan->peak_by_category);
    plan->peak_instruction = 0;
    while (timeline->live_bytes[plan->peak_instruction] < timeline->peak_bytes)
        plan->peak_instruction++;
    for (const struct buffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count;
         buffer++)
        if (buffer->first <= plan->peak_instruction && plan->peak_instruction <= buffer->last)
            plan->peak_by_category[plan->values[buffer->value].category] += buffer->bytes;
    plan->peak_bytes = 0;
    for (int category = 0; category < CATEGORY_COUNT; category++)
        plan->peak_bytes += plan->peak_by_category[category];
}

static int64_t device_peak(const struct plan *plan, struct timeline *timeline, int device) {
    int64_t *change = timeline->live_bytes, live = 0, peak = 0;
    memset(change, 0, ((size_t)timeline->step_count + 1) * sizeof *change);
    for (const struct buffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count;
         buffer++)
        if (buffer->device == device) {
            change[buffer->first] += buffer->bytes;
            change[buffer->last + 1] -= buffer->bytes;
        }
    for (int step = 0; step < timeline->step_count; step++) {
        live += change[step];
        peak = size_max(peak, live);
    }
    return peak;
}

void lay_out(const struct compiler *compiler, const struct choices *choices,
             struct timeline *timeline) {
    struct plan *plan = compiler->plan;
    schedule(compiler, choices, timeline);
    if (timeline->band_steps > 0) // their workspaces are sized anew
        choose_methods(compiler, choices->small_workspaces);
    find_bands(compiler, timeline, EVERY_BAND);
    find_lifetimes(compiler, timeline);
    list_buffers(compiler, timeline);
    find_peak(plan, timeline);
    plan->own_bytes =
        size_max(timeline->step_count - FREE_STEPS_PER_ACTION * compiler->action_count, 0) *
            STEP_BYTES +
        timeline->band_steps * BAND_STEP_BYTES;

    memset(plan->devices, 0, sizeof plan->devices);
    for (const struct buffer *held = plan->buffers; held < plan->buffers + plan->held_count;
         held++) {
        plan->devices[held->device].variable_bytes += round_up(held->bytes, ALIGNMENT);
        plan->devices[held->device].arena_bytes += round_up(held->bytes, ALIGNMENT) - held->bytes;
    }
    plan->arena_bytes = 0;
    for (int index = 0; index < plan->device_count; index++) {
        struct device_need *device = &plan->devices[index];
        device->peak_bytes = device_peak(plan, timeline, index);
        device->arena_bytes += device->peak_bytes;
        plan->arena_bytes += device->arena_bytes;
    }
}

// The session places the variables.
static tly_status place_device(struct plan *plan, int device, struct placed_buffer *placements) {
    struct buffer *first = plan->buffers + plan->held_count,
                  *end = plan->buffers + plan->buffer_count;
    int count = 0;
    for (const struct buffer *buffer = first; buffer < end; buffer++)
        if (buffer->device == device)
            placements[count++] = (struct placed_buffer){buffer->first, buffer->last,
                                                         round_up(buffer->bytes, ALIGNMENT), 0};
    int64_t bytes = 0;
    TRY(place(placements, count, PLACING_EFFORT, &bytes));
    for (struct buffer *buffer = first; buffer < end; buffer++)
        if (buffer->device == device)
            buffer->offset = placements++->offset;
    plan->devices[device].arena_bytes = plan->devices[device].variable_bytes + bytes;
    plan->arena_bytes += plan->devices[device].arena_bytes;
    return TLY_OK;
}

tly_status place_buffers(struct plan *plan) {
    struct placed_buffer *placements = calloc((size_t)plan->buffer_count + 1, sizeof *placements);
    tly_status status = placements ? TLY_OK : OUT_OF_MEMORY();
    plan->arena_bytes = 0;
    for (int device = 0; status == TLY_OK && device < plan->device_count; device++)
        status = place_device(plan, device, placements);
    free(placements);
    return status;
}
