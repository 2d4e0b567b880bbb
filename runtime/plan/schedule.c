// Orders the actions into steps. Neighbouring actions of a stretch share a loop, and a value that
// was dropped is computed again just before it is read, in the reader's loop.
#include <string.h>

#include "plan/compiler.h"

// Past this, writing down each band's lines costs more memory than the bands save.
#define MOST_BAND_STEPS (INT64_C(1) << 20)

struct scheduler {
    const struct compiler *compiler;
    const struct choices *choices;
    struct timeline *timeline;
    int use_count;
    int loop;                      // the open loop's first step, or NONE
    const struct stretch *stretch; // and its stretch, or NULL
    int waiting;                   // the first action that may be an update that waits
    int held;   // blocks before this one may be replayed to the end, so their updates wait for it
    int period; // how long a REPLAY_EACH value lasts: a loop, or one block's backward step
    bool in_bands, backward, failed;
};

struct timeline timeline_create(const struct compiler *compiler, int most_steps) {
    struct region *scratch = compiler->scratch;
    int operands = 0;
    for (int action = 0; action < compiler->action_count; action++)
        operands += compiler->actions[action].made_count;
    struct timeline timeline = {.most_steps = most_steps,
                                .most_uses =
                                    (int)((int64_t)most_steps * operands / compiler->action_count)};
    timeline.steps = REGION_ARRAY(scratch, struct step, timeline.most_steps);
    timeline.live_bytes = REGION_ARRAY(scratch, int64_t, timeline.most_steps + 1);
    timeline.uses = REGION_ARRAY(scratch, int, timeline.most_uses);
    timeline.instances = REGION_ARRAY(scratch, struct instance, timeline.most_uses);
    timeline.current = REGION_ARRAY(scratch, int, compiler->plan->value_count);
    timeline.emitted = REGION_ARRAY(scratch, bool, compiler->action_count);
    return timeline;
}

struct choices plain_choices(const struct compiler *compiler) {
    struct choices choices = {.keeping =
                                  REGION_ARRAY(compiler->scratch, uint8_t, compiler->action_count)};
    // What the backward pass does not read is gone anyway, and a replay must not hold on to it.
    for (int action = 0; action < compiler->forward_count; action++)
        if (compiler->actions[action].replayable && !compiler->read_backward[action] &&
            compiler->plan->request.mode == TLY_TRAIN)
            choices.keeping[action] = REPLAY_ONCE;
    return choices;
}

// ---- Replays ----

static bool can_replay_here(const struct scheduler *scheduler, const struct action *action) {
    return !scheduler->in_bands || (action->lines > 0 && !action->gathers);
}

// What follows from the weights alone is early only so as not to interrupt a loop. Past the last
// stretch it can wait until it is read.
static bool is_put_off(const struct scheduler *scheduler, const struct action *action) {
    const struct instruction *instruction = &action->instruction;
    if (!instruction->stage || !(instruction->stage->flags & LASTING) || instruction->lasts)
        return false;
    for (int index = 0; index < MOST_STRETCHES; index++)
        if (instruction->block < scheduler->choices->stretches[index].end)
            return false;
    return true;
}

static bool is_available(const struct scheduler *scheduler, int value) {
    int producer = scheduler->compiler->producer[value];
    if (scheduler->timeline->current[value] == NONE)
        return false;
    enum keeping keeping = scheduler->choices->keeping[producer];
    if (keeping == KEEP)
        return true;
    const struct action *action = &scheduler->compiler->actions[producer];
    if (!can_replay_here(scheduler, action) && !is_backward(action))
        return true; // it is kept after all
    const struct instance *instance =
        &scheduler->timeline->instances[scheduler->timeline->current[value]];
    return keeping == REPLAY_EACH ? instance->period == scheduler->period
                                  : !(scheduler->backward && instance->before_backward);
}

static void emit(struct scheduler *scheduler, const struct action *action, int index) {
    const struct compiler *compiler = scheduler->compiler;
    struct timeline *timeline = scheduler->timeline;
    const struct operand *operands = action->instruction.operands;
    for (int operand = 0; operand < action->made_count && !scheduler->failed; operand++) {
        int value = operands[operand].value;
        if (!operands[operand].reads || is_available(scheduler, value))
            continue;
        int writer = operands[operand].adds ? action->adds_to : compiler->finisher[value];
        scheduler->failed |= !can_replay_here(scheduler, &compiler->actions[writer]);
        emit(scheduler, &compiler->actions[writer], writer);
    }
    scheduler->failed |= timeline->step_count == timeline->most_steps ||
                         scheduler->use_count + action->made_count > timeline->most_uses;
    if (scheduler->failed)
        return;

    int step = timeline->step_count++, *uses = timeline->uses + scheduler->use_count;
    int chunking = scheduler->stretch ? scheduler->stretch->chunking : 0;
    scheduler->use_count += action->made_count;
    timeline->steps[step] =
        (struct step){action,
                      scheduler->loop,
                      NONE,
                      chunking,
                      timeline->emitted[index],
                      uses,
                      compiler->prices[scheduler->choices->small_workspaces][chunking][index],
                      .share = 1};
    timeline->emitted[index] = true;
    timeline->band_steps += scheduler->in_bands ? compiler->chunkings[chunking].bands : 0;
    for (int operand = 0; operand < action->made_count; operand++) {
        int value = operands[operand].value;
        if (!operands[operand].reads) {
            timeline->current[value] = timeline->instance_count++;
            timeline->instances[timeline->current[value]] =
                (struct instance){.value = value,
                                  .born = step,
                                  .period = scheduler->period,
                                  .before_backward = !scheduler->backward};
        }
        struct instance *instance = &timeline->instances[uses[operand] = timeline->current[value]];
        instance->last_use = step;
        instance->written = operands[operand].writes ? step : instance->written;
    }
}

// A gradient that is dropped is computed only when it is read.
static bool is_on_demand(const struct scheduler *scheduler, const struct action *action) {
    return is_backward(action) && scheduler->choices->keeping[action->producer] != KEEP;
}

// ---- Loops ----

static void emit_updates(struct scheduler *scheduler, int end, int first_block, int end_block) {
    for (; scheduler->waiting < end; scheduler->waiting++) {
        const struct action *action = &scheduler->compiler->actions[scheduler->waiting];
        int block = action->instruction.block;
        // A weight whose gradient was applied in slices has nothing left to update.
        if (action->waits && first_block <= block && block < end_block &&
            scheduler->timeline->current[action->instruction.operands[0].value] != NONE)
            emit(scheduler, action, scheduler->waiting);
    }
}

static void close_loop(struct scheduler *scheduler, int next_action) {
    struct timeline *timeline = scheduler->timeline;
    if (scheduler->loop != NONE) {
        for (int step = scheduler->loop; step < timeline->step_count; step++)
            timeline->steps[step].loop_last = timeline->step_count - 1;
        scheduler->loop = NONE;
        scheduler->stretch = NULL;
        scheduler->in_bands = false;
        scheduler->period++;
    }
    emit_updates(scheduler, next_action, scheduler->held, INT32_MAX);
}

// Whether the open loop is still adding up something that the action reads: a sum over the batch or
// over a picture's lines, or a gradient that is kept whole, to which each band adds its share.
static bool reads_open_sum(const struct scheduler *scheduler, const struct action *action) {
    const struct timeline *timeline = scheduler->timeline;
    const struct compiler *compiler = scheduler->compiler;
    for (int index = 0; scheduler->loop != NONE && index < action->made_count; index++) {
        const struct operand *operand = &action->instruction.operands[index];
        int current = timeline->current[operand->value];
        if (operand->writes || current == NONE ||
            timeline->instances[current].written < scheduler->loop)
            continue;
        const struct action *writer = timeline->steps[timeline->instances[current].written].action;
        if (compiler->plan->values[operand->value].accumulates)
            return true;
        if (scheduler->in_bands &&
            (writer->gathers || (is_backward(writer) && !is_on_demand(scheduler, writer))))
            return true;
    }
    return false;
}

static const struct stretch *stretch_of(const struct scheduler *scheduler,
                                        const struct action *action) {
    const struct stretch *stretch = scheduler->choices->stretches, *end = stretch + MOST_STRETCHES;
    while (stretch < end && stretch->end <= action->instruction.block)
        stretch++;
    if (stretch == end || stretch->chunking == 0 || !action->instruction.on_rows)
        return NULL;
    return scheduler->compiler->chunkings[stretch->chunking].bands == 1 || action->lines ? stretch
                                                                                         : NULL;
}

static void schedule_action(struct scheduler *scheduler, int index) {
    const struct action *action = &scheduler->compiler->actions[index];
    bool is_done = scheduler->timeline->emitted[index]; // sums that a convolution has taken
    if (action->waits || is_done || is_put_off(scheduler, action))
        return;
    const struct stretch *stretch = stretch_of(scheduler, action);
    if (!stretch || stretch != scheduler->stretch || reads_open_sum(scheduler, action))
        close_loop(scheduler, index);
    if (is_on_demand(scheduler, action))
        return;
    if (stretch && !scheduler->stretch) {
        scheduler->loop = scheduler->timeline->step_count;
        scheduler->stretch = stretch;
        scheduler->in_bands = scheduler->compiler->chunkings[stretch->chunking].bands > 1;
        scheduler->period++;
    } else if (!stretch && scheduler->backward &&
               action[-1].instruction.block != action->instruction.block) {
        scheduler->period++;
    }
    if (action->sliced && !stretch && action->instruction.block >= scheduler->held) {
        action = action->sliced;
    } else if (action->summing && !scheduler->in_bands) {
        action = action->summing;
        scheduler->timeline->emitted[action->sums_action] = true;
    }
    emit(scheduler, action, index);
}

static int last_replayed_gradient(const struct compiler *compiler, const struct choices *choices) {
    for (int action = compiler->forward_count; action < compiler->repeated_count; action++)
        if (choices->keeping[action] != KEEP)
            return compiler->actions[action].instruction.block;
    return NONE;
}

bool schedule(const struct compiler *compiler, const struct choices *choices,
              struct timeline *timeline) {
    struct scheduler scheduler = {compiler, choices, timeline, .loop = NONE,
                                  .held = last_replayed_gradient(compiler, choices) + 1};
    timeline->step_count = timeline->instance_count = 0;
    timeline->band_steps = 0;
    memset(timeline->current, NONE, (size_t)compiler->plan->value_count * sizeof(int));
    memset(timeline->emitted, false, (size_t)compiler->action_count);
    for (int action = 0; action < compiler->repeated_count && !scheduler.failed; action++) {
        if (action == compiler->forward_count && compiler->plan->request.mode == TLY_TRAIN) {
            scheduler.backward = true;
            scheduler.period++;
        }
        schedule_action(&scheduler, action);
    }
    close_loop(&scheduler, compiler->repeated_count);
    scheduler.waiting = scheduler.held > 0 ? compiler->forward_count : scheduler.waiting;
    emit_updates(&scheduler, compiler->repeated_count, 0, scheduler.held);
    scheduler.held = 0;

    timeline->repeated_end = timeline->step_count;
    for (int action = compiler->repeated_count; action < compiler->action_count; action++)
        schedule_action(&scheduler, action);
    close_loop(&scheduler, compiler->action_count);
    return !scheduler.failed && timeline->band_steps <= MOST_BAND_STEPS;
}
