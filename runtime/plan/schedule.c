// Orders the tasks into steps. Neighbouring tasks before the split share a loop over a few images,
// and a value that was dropped is computed again just before it is read.
#include <string.h>

#include "plan/compiler.h"

struct scheduler {
    const struct compiler *compiler;
    const struct choices *choices;
    struct timeline *timeline;
    int use_count;
    int loop;      // the open loop's first step, or NONE
    int loop_task; // and its first task
    int period;    // how long a REPLAY_EACH value lasts: a loop, or one node's backward step
    bool backward;
    bool full;
};

struct timeline timeline_create(const struct compiler *compiler, int stretch) {
    struct region *scratch = compiler->scratch;
    int operands = 0;
    for (int task = 0; task < compiler->task_count; task++)
        operands += compiler->tasks[task].instruction.operand_count;
    struct timeline timeline = {.most_steps = stretch * compiler->task_count,
                                .most_uses = stretch * operands};
    timeline.steps = REGION_ARRAY(scratch, struct step, timeline.most_steps);
    timeline.live_bytes = REGION_ARRAY(scratch, int64_t, timeline.most_steps + 1);
    timeline.uses = REGION_ARRAY(scratch, int, timeline.most_uses);
    timeline.instances = REGION_ARRAY(scratch, struct instance, timeline.most_uses);
    timeline.current = REGION_ARRAY(scratch, int, compiler->plan->value_count);
    return timeline;
}

struct choices plain_choices(const struct compiler *compiler) {
    struct choices choices = {
        .keeping = REGION_ARRAY(compiler->scratch, uint8_t, compiler->forward_count)};
    // What the backward pass does not read is gone anyway, and a replay must not hold on to it.
    for (int task = 0; task < compiler->forward_count; task++)
        choices.keeping[task] =
            compiler->tasks[task].replayable && !compiler->saved[task] ? REPLAY_ONCE : KEEP;
    return choices;
}

static bool is_available(const struct scheduler *scheduler, int value) {
    int producer = scheduler->compiler->producer[value];
    if (producer >= scheduler->compiler->forward_count ||
        scheduler->choices->keeping[producer] == KEEP)
        return true;
    const struct instance *instance =
        &scheduler->timeline->instances[scheduler->timeline->current[value]];
    return scheduler->choices->keeping[producer] == REPLAY_EACH
               ? instance->period == scheduler->period
               : !(scheduler->backward && instance->before_backward);
}

static void emit(struct scheduler *scheduler, const struct task *task, int index, bool replay) {
    const struct compiler *compiler = scheduler->compiler;
    struct timeline *timeline = scheduler->timeline;
    const struct operand *operands = task->instruction.operands;
    int count = task->instruction.operand_count;
    for (int operand = 0; operand < count && !scheduler->full; operand++)
        if (operands[operand].reads && !is_available(scheduler, operands[operand].value)) {
            int producer = compiler->producer[operands[operand].value];
            emit(scheduler, &compiler->tasks[producer], producer, true);
        }
    scheduler->full |= timeline->step_count == timeline->most_steps ||
                       scheduler->use_count + count > timeline->most_uses;
    if (scheduler->full)
        return;

    int step = timeline->step_count++, *uses = timeline->uses + scheduler->use_count;
    scheduler->use_count += count;
    const struct price *prices =
        compiler->prices[scheduler->choices->thrifty]
                        [scheduler->loop == NONE ? 0 : scheduler->choices->chunk];
    timeline->steps[step] =
        (struct step){task, scheduler->loop, NONE, replay, uses, &prices[index]};
    timeline->seconds += prices[index].seconds;
    for (int operand = 0; operand < count; operand++) {
        int value = operands[operand].value;
        if (!operands[operand].reads) {
            timeline->current[value] = timeline->instance_count++;
            timeline->instances[timeline->current[value]] =
                (struct instance){.value = value,
                                  .born = step,
                                  .period = scheduler->period,
                                  .before_backward = !scheduler->backward};
        }
        uses[operand] = timeline->current[value];
        timeline->instances[uses[operand]].last_use = step;
    }
}

// A weight whose gradient was applied in slices has nothing left to update.
static void emit_update(struct scheduler *scheduler, int index) {
    const struct task *task = &scheduler->compiler->tasks[index];
    if (scheduler->timeline->current[task->instruction.operands[0].value] != NONE)
        emit(scheduler, task, index, false);
}

static void close_loop(struct scheduler *scheduler, int next_task) {
    struct timeline *timeline = scheduler->timeline;
    if (scheduler->loop == NONE)
        return;
    for (int step = scheduler->loop; step < timeline->step_count; step++)
        timeline->steps[step].loop_last = timeline->step_count - 1;
    scheduler->loop = NONE;
    scheduler->period++;
    for (int task = scheduler->loop_task; task < next_task; task++)
        if (scheduler->compiler->tasks[task].waits)
            emit_update(scheduler, task);
}

// A sum over the batch is not complete until its loop ends.
static bool reads_open_sum(const struct scheduler *scheduler,
                           const struct instruction *instruction) {
    const struct timeline *timeline = scheduler->timeline;
    for (int index = 0; scheduler->loop != NONE && index < instruction->operand_count; index++) {
        const struct operand *operand = &instruction->operands[index];
        if (!operand->writes && scheduler->compiler->plan->values[operand->value].accumulates &&
            timeline->instances[timeline->current[operand->value]].born >= scheduler->loop)
            return true;
    }
    return false;
}

static void schedule_task(struct scheduler *scheduler, int index) {
    const struct task *task = &scheduler->compiler->tasks[index];
    const struct instruction *instruction = &task->instruction;
    if (task->waits) {
        if (scheduler->loop == NONE)
            emit_update(scheduler, index);
        return;
    }
    bool looped = instruction->on_rows && instruction->block < scheduler->choices->split;
    if (!looped || reads_open_sum(scheduler, instruction))
        close_loop(scheduler, index);
    if (looped && scheduler->loop == NONE) {
        scheduler->loop = scheduler->timeline->step_count;
        scheduler->loop_task = index;
        scheduler->period++;
    } else if (!looped && scheduler->backward && task[-1].instruction.block != instruction->block) {
        scheduler->period++;
    }
    emit(scheduler, task->sliced && !looped ? task->sliced : task, index, false);
}

bool schedule(const struct compiler *compiler, const struct choices *choices,
              struct timeline *timeline) {
    struct scheduler scheduler = {compiler, choices, timeline, .loop = NONE};
    timeline->step_count = timeline->instance_count = 0;
    timeline->seconds = 0;
    memset(timeline->current, NONE, (size_t)compiler->plan->value_count * sizeof(int));
    for (int task = 0; task < compiler->pass_count && !scheduler.full; task++) {
        if (task == compiler->forward_count) {
            scheduler.backward = true;
            scheduler.period++;
        }
        schedule_task(&scheduler, task);
    }
    close_loop(&scheduler, compiler->pass_count);
    timeline->pass_end = timeline->step_count;
    for (int task = compiler->pass_count; task < compiler->task_count && !scheduler.full; task++)
        schedule_task(&scheduler, task);
    return !scheduler.full;
}
