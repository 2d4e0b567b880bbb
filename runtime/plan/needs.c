// Works back from the fetches and updates to the tasks that they need.
#include "base/error.h"
#include "plan/compiler.h"

static bool is_needed(const struct instruction *instruction, const bool *needed) {
    if (instruction->kind == INSTRUCTION_FETCH || instruction->phase == PHASE_UPDATE)
        return true;
    for (int index = 0; index < instruction->operand_count; index++)
        if (instruction->operands[index].writes && needed[instruction->operands[index].value])
            return true;
    return false;
}

static void remove_tasks(struct compiler *compiler, const bool *alive) {
    int count = 0, forward_count = 0, pass_count = 0;
    for (int index = 0; index < compiler->task_count; index++) {
        if (!alive[index])
            continue;
        const struct instruction *instruction = &compiler->tasks[index].instruction;
        for (int operand = 0; operand < instruction->operand_count; operand++)
            if (!instruction->operands[operand].reads)
                compiler->producer[instruction->operands[operand].value] = count;
        compiler->tasks[count++] = compiler->tasks[index];
        forward_count += index < compiler->forward_count;
        pass_count += index < compiler->pass_count;
    }
    compiler->task_count = count;
    compiler->forward_count = forward_count;
    compiler->pass_count = pass_count;
}

// A task can be replayed if it only writes rows, none of which the caller fetches.
static tly_status note_replays(struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    compiler->saved = REGION_ARRAY(compiler->scratch, bool, compiler->task_count);
    for (int index = 0; index < compiler->task_count; index++) {
        struct task *task = &compiler->tasks[index];
        const struct instruction *instruction = &task->instruction;
        task->replayable = index < compiler->forward_count && instruction->on_rows &&
                           plan->request.mode == TLY_TRAIN;
        for (int position = 0; position < instruction->operand_count; position++) {
            const struct operand *operand = &instruction->operands[position];
            int producer = compiler->producer[operand->value];
            if (producer == NONE)
                return graph_blame(plan->graph, block_node(plan, instruction->block),
                                   FAIL(TLY_INVALID, "this run does not compute %s",
                                        plan->values[operand->value].name));
            if (operand->writes && operand->slot != SLOT_WORKSPACE)
                task->replayable &= plan->values[operand->value].has_rows;
            if (instruction->kind == INSTRUCTION_FETCH)
                compiler->tasks[producer].replayable = false;
            compiler->saved[producer] |= operand->reads && instruction->phase == PHASE_BACKWARD;
        }
    }
    return TLY_OK;
}

tly_status drop_dead_tasks(struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    bool *needed = REGION_ARRAY(compiler->scratch, bool, plan->value_count);
    bool *alive = REGION_ARRAY(compiler->scratch, bool, compiler->task_count);
    for (int value = 0; value < plan->value_count; value++) // a loss is checked even if not fetched
        needed[value] = plan->values[value].spans_passes;
    for (int index = compiler->task_count - 1; index >= 0; index--) {
        const struct instruction *instruction = &compiler->tasks[index].instruction;
        alive[index] = is_needed(instruction, needed);
        for (int operand = 0; alive[index] && operand < instruction->operand_count; operand++)
            needed[instruction->operands[operand].value] |= instruction->operands[operand].reads;
    }
    remove_tasks(compiler, alive);
    return note_replays(compiler);
}
