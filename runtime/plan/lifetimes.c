// Decides how long each buffer lives and how large it is, and adds them up.
#include <string.h>

#include "plan/compiler.h"

static bool touches_part(const struct step *step, int instance) {
    for (uint64_t options = step->partial; options; options &= options - 1)
        if (step->uses[__builtin_ctzll(options)] == instance)
            return true;
    return false;
}

static void measure(const struct compiler *compiler, const struct timeline *timeline, int index) {
    const struct plan *plan = compiler->plan;
    struct instance *instance = &timeline->instances[index];
    const struct plan_value *value = &plan->values[instance->value];
    const struct step *born = &timeline->steps[instance->born],
                      *last = &timeline->steps[instance->last_use];
    bool workspace = value->slot == SLOT_WORKSPACE, banded = step_bands(compiler, born) > 1;

    // What crosses a loop's edge holds all the rows, so it lasts through all the rounds.
    instance->looped = stays_in_loop(plan, timeline, instance);
    instance->first = instance->looped || born->loop == NONE ? instance->born : born->loop;
    instance->last = instance->looped || last->loop == NONE ? instance->last_use : last->loop_last;
    instance->last_reader = instance->last_use;
    if (value->spans_step && plan->subdivisions > 1) {
        instance->first = 0;
        instance->last = (int)size_max(instance->last, timeline->repeated_end - 1);
    }
    instance->whole_run = value->lasts || (plan->options.policy == POLICY_KEEP_ALL && !workspace);
    if (instance->whole_run) {
        instance->first = 0;
        instance->last = timeline->step_count - 1;
    }

    instance->zeroed = value->accumulates;
    if (banded && value->has_rows && (value->lines == 1 || value->category == CATEGORY_GRADIENT))
        instance->zeroed = !instance->looped || touches_part(born, index);

    if (!value->has_rows)
        instance->bytes = (workspace ? born->price.workspace_bytes : value->bytes) *
                          (value->device == TOWERS ? plan->options.towers : 1);
    else if (instance->looped && banded)
        instance->bytes = value->bytes / value->lines * instance->most_lines;
    else
        instance->bytes =
            value->bytes * compiler->chunkings[instance->looped ? born->chunking : 0].rows;
}

// A new value takes over the buffer of one that the same step reads for the last time.
static int find_home(const struct compiler *compiler, const struct timeline *timeline, int index) {
    const struct instance *instance = &timeline->instances[index];
    const struct step *step = &timeline->steps[instance->born];
    const struct plan_value *value = &compiler->plan->values[instance->value];
    if (!step->action->overwritable || instance->zeroed ||
        (value->slot != SLOT_OUTPUT && value->category != CATEGORY_GRADIENT) ||
        (step_bands(compiler, step) > 1 && !instance->looped))
        return index;
    for (uint64_t options = step->action->overwritable & ~step->partial; options;
         options &= options - 1) {
        const struct instance *old = &timeline->instances[step->uses[__builtin_ctzll(options)]];
        const struct plan_value *old_value = &compiler->plan->values[old->value];
        if (old->last_use == instance->born && old->looped == instance->looped &&
            old_value->bytes == value->bytes && old->bytes == instance->bytes &&
            old_value->has_rows == value->has_rows && old_value->category == value->category)
            return old->home;
    }
    return index;
}

void find_lifetimes(const struct compiler *compiler, struct timeline *timeline) {
    struct instance *instances = timeline->instances;
    for (int index = 0; index < timeline->instance_count; index++) {
        struct instance *instance = &instances[index];
        measure(compiler, timeline, index);
        instance->home = find_home(compiler, timeline, index);
        instances[instance->home].last = instance->last;
        instances[instance->home].last_reader = instance->last_reader;
    }
    int64_t *live = timeline->live_bytes;
    memset(live, 0, ((size_t)timeline->step_count + 1) * sizeof *live);
    for (int index = 0; index < timeline->instance_count; index++)
        if (instances[index].home == index) {
            live[instances[index].first] += instances[index].bytes;
            live[instances[index].last + 1] -= instances[index].bytes;
        }
    timeline->peak_bytes = 0;
    timeline->seconds = 0;
    for (int step = 0; step < timeline->step_count; step++) {
        timeline->peak_bytes = size_max(timeline->peak_bytes, live[step]);
        timeline->seconds += timeline->steps[step].price.seconds * timeline->steps[step].share;
        live[step + 1] += live[step];
    }
}
