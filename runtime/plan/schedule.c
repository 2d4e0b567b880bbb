// Orders the tasks into steps. Neighbouring tasks of a stretch share a loop, and a value that was
// dropped is computed again just before it is read, in the reader's loop.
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
    int waiting;                   // the first task that may be an update that waits
    int held;   // blocks before this one may be replayed to the end, so their updates wait for it
    int period; // how long a REPLAY_EACH value lasts: a loop, or one block's backward step
    bool in_bands, backward, failed;
};

struct timeline timeline_create(const struct compiler *compiler, int most_steps) {
    struct region *scratch = compiler->scratch;
    int operands = 0;
    for (int task = 0; task < compiler->task_count; task++)
        operands += compiler->tasks[task].made_count;
    struct timeline timeline = {.most_steps = most_steps,
                                .most_uses =
                                    (int)((int64_t)most_steps * operands / compiler->task_count)};
    timeline.steps = REGION_ARRAY(scratch, struct step, timeline.most_steps);
    timeline.live_bytes = REGION_ARRAY(scratch, int64_t, timeline.most_steps + 1);
    timeline.uses = REGION_ARRAY(scratch, int, timeline.most_uses);
    timeline.instances = REGION_ARRAY(scratch, struct instance, timeline.most_uses);
    timeline.current = REGION_ARRAY(scratch, int, compiler->plan->value_count);
    timeline.emitted = REGION_ARRAY(scratch, bool, compiler->task_count);
    return timeline;
}

struct choices plain_choices(const struct compiler *compiler) {
    struct choices choices = {.keeping =
                                  REGION_ARRAY(compiler->scratch, uint8_t, compiler->task_count)};
    // What the backward pass does not read is gone anyway, and a replay must not hold on to it.
    for (int task = 0; task < compiler->forward_count; task++)
        if (compiler->tasks[task].replayable && !compiler->saved[task] &&
            compiler->plan->request.mode == TLY_TRAIN)
            choices.keeping[task] = REPLAY_ONCE;
    return choices;
}

// ---- Replays ----

static bool can_replay_here(const struct scheduler *scheduler, const struct task *task) {
    return !scheduler->in_bands || (task->lines > 0 && !task->gathers);
}

// What follows from the weights alone is early only so as not to interrupt a loop. Past the last
// stretch it can wait until it is read.
static bool is_put_off(const struct scheduler *scheduler, const struct task *task) {
    const struct instruction *instruction = &task->instruction;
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
    const struct task *task = &scheduler->compiler->tasks[producer];
    if (!can_replay_here(scheduler, task) && !is_backward(task))
        return true; // it is kept after all
    const struct instance *instance =
        &scheduler->timeline->instances[scheduler->timeline->current[value]];
    return keeping == REPLAY_EACH ? instance->period == scheduler->period
                                  : !(scheduler->backward && instance->before_backward);
}

static void emit(struct scheduler *scheduler, const struct task *task, int index) {
    const struct compiler *compiler = scheduler->compiler;
    struct timeline *timeline = scheduler->timeline;
    const struct operand *operands = task->instruction.operands;
    for (int operand = 0; operand < task->made_count && !scheduler->failed; operand++) {
        int value = operands[operand].value;
        if (!operands[operand].reads || is_available(scheduler, value))
            continue;
        int writer = operands[operand].adds ? task->adds_to : compiler->finisher[value];
        scheduler->failed |= !can_replay_here(scheduler, &compiler->tasks[writer]);
        emit(scheduler, &compiler->tasks[writer], writer);
    }
    scheduler->failed |= timeline->step_count == timeline->most_steps ||
                         scheduler->use_count + task->made_count > timeline->most_uses;
    if (scheduler->failed)
        return;

    int step = timeline->step_count++, *uses = timeline->uses + scheduler->use_count;
    int pace = scheduler->stretch ? scheduler->stretch->pace : 0;
    scheduler->use_count += task->made_count;
    timeline->steps[step] =
        (struct step){task,
                      scheduler->loop,
                      NONE,
                      pace,
                      timeline->emitted[index],
                      uses,
                      compiler->prices[scheduler->choices->thrifty][pace][index],
                      .share = 1};
    timeline->emitted[index] = true;
    timeline->band_steps += scheduler->in_bands ? compiler->paces[pace].bands : 0;
    for (int operand = 0; operand < task->made_count; operand++) {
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
static bool is_on_demand(const struct scheduler *scheduler, const struct task *task) {
    return is_backward(task) && scheduler->choices->keeping[task->producer] != KEEP;
}

// ---- Loops ----

static void emit_updates(struct scheduler *scheduler, int end, int first_block, int end_block) {
    for (; scheduler->waiting < end; scheduler->waiting++) {
        const struct task *task = &scheduler->compiler->tasks[scheduler->waiting];
        int block = task->instruction.block;
        // A weight whose gradient was applied in slices has nothing left to update.
        if (task->waits && first_block <= block && block < end_block &&
            scheduler->timeline->current[task->instruction.operands[0].value] != NONE)
            emit(scheduler, task, scheduler->waiting);
    }
}

static void close_loop(struct scheduler *scheduler, int next_task) {
    struct timeline *timeline = scheduler->timeline;
    if (scheduler->loop != NONE) {
        for (int step = scheduler->loop; step < timeline->step_count; step++)
            timeline->steps[step].loop_last = timeline->step_count - 1;
        scheduler->loop = NONE;
        scheduler->stretch = NULL;
        scheduler->in_bands = false;
        scheduler->period++;
    }
    emit_updates(scheduler, next_task, scheduler->held, INT32_MAX);
}

// Whether the open loop is still adding up something that the task reads: a sum over the batch or
// over a picture's lines, or a gradient that is kept whole, to which each band adds its share.
static bool reads_open_sum(const struct scheduler *scheduler, const struct task *task) {
    const struct timeline *timeline = scheduler->timeline;
    const struct compiler *compiler = scheduler->compiler;
    for (int index = 0; scheduler->loop != NONE && index < task->made_count; index++) {
        const struct operand *operand = &task->instruction.operands[index];
        int current = timeline->current[operand->value];
        if (operand->writes || current == NONE ||
            timeline->instances[current].written < scheduler->loop)
            continue;
        const struct task *writer = timeline->steps[timeline->instances[current].written].task;
        if (compiler->plan->values[operand->value].accumulates)
            return true;
        if (scheduler->in_bands &&
            (writer->gathers || (is_backward(writer) && !is_on_demand(scheduler, writer))))
            return true;
    }
    return false;
}

static const struct stretch *stretch_of(const struct scheduler *scheduler,
                                        const struct task *task) {
    const struct stretch *stretch = scheduler->choices->stretches, *end = stretch + MOST_STRETCHES;
    while (stretch < end && stretch->end <= task->instruction.block)
        stretch++;
    if (stretch == end || stretch->pace == 0 || !task->instruction.on_rows)
        return NULL;
    return scheduler->compiler->paces[stretch->pace].bands == 1 || task->lines ? stretch : NULL;
}

static void schedule_task(struct scheduler *scheduler, int index) {
    const struct task *task = &scheduler->compiler->tasks[index];
    bool is_done = scheduler->timeline->emitted[index]; // sums that a convolution has taken
    if (task->waits || is_done || is_put_off(scheduler, task))
        return;
    const struct stretch *stretch = stretch_of(scheduler, task);
    if (!stretch || stretch != scheduler->stretch || reads_open_sum(scheduler, task))
        close_loop(scheduler, index);
    if (is_on_demand(scheduler, task))
        return;
    if (stretch && !scheduler->stretch) {
        scheduler->loop = scheduler->timeline->step_count;
        scheduler->stretch = stretch;
        scheduler->in_bands = scheduler->compiler->paces[stretch->pace].bands > 1;
        scheduler->period++;
    } else if (!stretch && scheduler->backward &&
               task[-1].instruction.block != task->instruction.block) {
        scheduler->period++;
    }
    if (task->sliced && !stretch && task->instruction.block >= scheduler->held) {
        task = task->sliced;
    } else if (task->summing && !scheduler->in_bands) {
        task = task->summing;
        scheduler->timeline->emitted[task->sums_task] = true;
    }
    emit(scheduler, task, index);
}

static int last_replayed_gradient(const struct compiler *compiler, const struct choices *choices) {
    for (int task = compiler->forward_count; task < compiler->repeated_count; task++)
        if (choices->keeping[task] != KEEP)
            return compiler->tasks[task].instruction.block;
    return NONE;
}

bool schedule(const struct compiler *compiler, const struct choices *choices,
              struct timeline *timeline) {
    struct scheduler scheduler = {compiler, choices, timeline, .loop = NONE,
                                  .held = last_replayed_gradient(compiler, choices) + 1};
    timeline->step_count = timeline->instance_count = 0;
    timeline->band_steps = 0;
    memset(timeline->current, NONE, (size_t)compiler->plan->value_count * sizeof(int));
    memset(timeline->emitted, false, (size_t)compiler->task_count);
    for (int task = 0; task < compiler->repeated_count && !scheduler.failed; task++) {
        if (task == compiler->forward_count && compiler->plan->request.mode == TLY_TRAIN) {
            scheduler.backward = true;
            scheduler.period++;
        }
        schedule_task(&scheduler, task);
    }
    close_loop(&scheduler, compiler->repeated_count);
    scheduler.waiting = scheduler.held > 0 ? compiler->forward_count : scheduler.waiting;
    emit_updates(&scheduler, compiler->repeated_count, 0, scheduler.held);
    scheduler.held = 0;

    timeline->repeated_end = timeline->step_count;
    for (int task = compiler->repeated_count; task < compiler->task_count; task++)
        schedule_task(&scheduler, task);
    close_loop(&scheduler, compiler->task_count);
    return !scheduler.failed && timeline->band_steps <= MOST_BAND_STEPS;
}
