// Works back from the fetches and updates to the actions that they need.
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

static void remove_actions(struct compiler *compiler, const bool *alive) {
    int count = 0, forward_count = 0, repeated_count = 0;
    for (int index = 0; index < compiler->action_count; index++) {
        if (!alive[index])
            continue;
        compiler->actions[count++] = compiler->actions[index];
        forward_count += index < compiler->forward_count;
        repeated_count += index < compiler->repeated_count;
    }
    compiler->action_count = count;
    compiler->forward_count = forward_count;
    compiler->repeated_count = repeated_count;
}

// Bands overlap in the forward pass, so an action that fills lines there cannot also sum over them.
static void find_lines(const struct plan *plan, struct action *action) {
    const struct instruction *instruction = &action->instruction;
    bool fills = false, sums = false, has_lines = false;
    for (int position = 0; position < action->made_count; position++) {
        const struct operand *operand = &instruction->operands[position];
        const struct plan_value *value = &plan->values[operand->value];
        has_lines |= value->lines > 1;
        if (!operand->writes || operand->slot == SLOT_WORKSPACE)
            continue;
        *(value->lines > 1 ? &fills : &sums) = true;
        action->gathers |= value->has_rows && value->lines == 1;
    }
    int64_t lines = instruction->kind == INSTRUCTION_STAGE
                        ? block_node(plan, instruction->block)->reach.lines
                        : plan->values[instruction->operands[0].value].lines;
    bool needs_all =
        instruction->kind == INSTRUCTION_COPY ||
        (instruction->kind == INSTRUCTION_LOAD && plan->request.feeds[instruction->index].whole) ||
        (fills && sums && !is_backward(action));
    action->lines = instruction->on_rows && !needs_all && has_lines && lines > 1 ? lines : 0;
}

// Rows can be computed again if all their writers write only rows, and the caller wants none.
static tly_status find_writers(struct compiler *compiler, int index) {
    const struct plan *plan = compiler->plan;
    struct action *action = &compiler->actions[index];
    const struct instruction *instruction = &action->instruction;
    bool replayable = instruction->on_rows && instruction->kind != INSTRUCTION_FETCH;
    action->producer = index;
    action->adds_to = NONE;
    for (int position = 0; position < action->made_count; position++) {
        const struct operand *operand = &instruction->operands[position];
        const struct plan_value *value = &plan->values[operand->value];
        int *producer = &compiler->producer[operand->value];
        if (!operand->reads)
            *producer = index;
        if (*producer == NONE)
            return graph_blame(plan->graph, block_node(plan, instruction->block),
                               FAIL(TLY_INVALID, "this run does not compute %s", value->name));
        if (operand->adds && value->has_rows) {
            action->producer = *producer;
            action->adds_to = compiler->finisher[operand->value];
        }
        if (operand->writes)
            compiler->finisher[operand->value] = index;
        if (operand->writes && operand->slot != SLOT_WORKSPACE)
            replayable &= value->has_rows;
        if (instruction->kind == INSTRUCTION_FETCH)
            compiler->actions[*producer].replayable = false;
        compiler->read_backward[*producer] |= operand->reads && is_backward(action);
    }
    action->replayable = action->producer == index;
    compiler->actions[action->producer].replayable &= replayable;
    return TLY_OK;
}

tly_status drop_dead_actions(struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    bool *needed = REGION_ARRAY(compiler->scratch, bool, plan->value_count);
    bool *alive = REGION_ARRAY(compiler->scratch, bool, compiler->action_count);
    for (int value = 0; value < plan->value_count; value++) // a loss is checked even if not fetched
        needed[value] = plan->values[value].spans_step;
    for (int index = compiler->action_count - 1; index >= 0; index--) {
        const struct instruction *instruction = &compiler->actions[index].instruction;
        alive[index] = is_needed(instruction, needed);
        for (int operand = 0; alive[index] && operand < instruction->operand_count; operand++)
            needed[instruction->operands[operand].value] |= instruction->operands[operand].reads;
    }
    remove_actions(compiler, alive);
    compiler->read_backward = REGION_ARRAY(compiler->scratch, bool, compiler->action_count);
    compiler->finisher = REGION_ARRAY(compiler->scratch, int, plan->value_count);
    for (int index = 0; index < compiler->action_count; index++) {
        TRY(find_writers(compiler, index));
        find_lines(plan, &compiler->actions[index]);
    }
    return TLY_OK;
}
