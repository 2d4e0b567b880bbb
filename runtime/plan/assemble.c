// Writes the chosen timeline into the plan, with the reason why each buffer is kept.
#include "plan/compiler.h"

static bool from_forward_pass(const struct value *value) {
    return value->category == CATEGORY_INPUT || value->category == CATEGORY_ACTIVATION;
}

// Why an instruction uses a value, as a sentence.
static const char *reason(const struct plan *plan, const struct instruction *instruction,
                          const struct operand *operand) {
    const struct value *value = &plan->values[operand->value];
    const char *layer = block_node(plan, instruction->block)->name;
    struct region *region = plan->region;
    if (instruction->kind == INSTRUCTION_FETCH)
        return "the caller fetches it when the run ends";
    if (instruction->kind == INSTRUCTION_MERGE)
        return "the towers' sums are copied to one device and added up";
    if (operand->slot == SLOT_WORKSPACE)
        return region_format(region, "%s uses it as scratch space, for one operation", layer);
    if (value->variable != NONE)
        return region_format(region, "the optimizer needs it to update %s%s",
                             variable_name(plan->graph, &plan->variables[value->variable]).text,
                             value->accumulates ? "" : ", a slice at a time");
    if (operand->writes)
        return region_format(region, "%s writes it, and nothing reads it afterwards", layer);
    if (instruction->kind == INSTRUCTION_COPY)
        return "it is copied to another device, which reads it";
    if (instruction->phase == PHASE_RECOMPUTE)
        return region_format(region, "%s is recomputed from it, rather than kept", layer);
    if (instruction->phase == PHASE_UPDATE)
        return region_format(region, "%s needs it to update its running statistics", layer);
    if (instruction->phase != PHASE_BACKWARD)
        return region_format(region, "%s's forward step reads it", layer);
    if (from_forward_pass(value) && instruction->stage->why)
        return region_format(region, "%s's backward step %s", layer, instruction->stage->why);
    return region_format(region, "%s's backward step needs it to apply the chain rule", layer);
}

static struct instruction instruction_of(const struct compiler *compiler,
                                         const struct timeline *timeline, int index) {
    const struct plan *plan = compiler->plan;
    const struct step *step = &timeline->steps[index];
    struct instruction instruction = step->task->instruction;
    struct operand *operands =
        REGION_ARRAY(plan->region, struct operand, instruction.operand_count);
    instruction.phase = step->replay ? PHASE_RECOMPUTE : instruction.phase;
    instruction.loop_first = step->loop;
    instruction.loop_last = step->loop_last;
    instruction.first_born = instruction.first_dying = NONE;
    instruction.flops = task_flops(compiler, step->task);
    instruction.seconds = step->price->seconds;
    instruction.operands = operands;
    instruction.operand_count = 0;
    for (int position = 0; position < step->task->instruction.operand_count; position++) {
        const struct instance *instance = &timeline->instances[step->uses[position]];
        if (instance->buffer == NONE)
            continue;
        struct operand *operand = &operands[instruction.operand_count++];
        *operand = step->task->instruction.operands[position];
        operand->buffer = instance->buffer;
        bool held_for_this =
            instruction.phase == PHASE_BACKWARD || instruction.phase == PHASE_RECOMPUTE;
        if (held_for_this && !operand->writes && from_forward_pass(&plan->values[operand->value]))
            operand->why = reason(plan, &instruction, operand);
        if (timeline->instances[instance->home].last_reader != index)
            continue;
        const char *why = plan->buffers[operand->buffer].whole_run
                              ? "keep-all holds every tensor for the whole run, needed or not"
                          : operand->why ? operand->why
                                         : reason(plan, &instruction, operand);
        int towers = plan->buffers[operand->buffer].tower == NONE ? 1 : plan->options.towers;
        for (int tower = 0; tower < towers; tower++) {
            plan->buffers[operand->buffer + tower].kept_for = instruction.block;
            plan->buffers[operand->buffer + tower].why = why;
        }
    }
    return instruction;
}

void count_work(const struct compiler *compiler, const struct choices *choices,
                const struct timeline *timeline) {
    struct plan *plan = compiler->plan;
    double passes = (double)plan->request.rows / (double)plan->pass_rows;
    plan->chunk_rows = compiler->chunk_rows[choices->chunk];
    plan->small_workspaces = choices->thrifty;
    plan->seconds = passes * timeline->seconds;
    plan->flops = plan->recomputed_flops = 0;
    for (const struct step *step = timeline->steps; step < timeline->steps + timeline->step_count;
         step++)
        *(step->replay ? &plan->recomputed_flops : &plan->flops) +=
            passes * task_flops(compiler, step->task);
}

void assemble(const struct compiler *compiler, const struct choices *choices,
              const struct timeline *timeline) {
    struct plan *plan = compiler->plan;
    choose_methods(compiler, choices->thrifty);
    count_work(compiler, choices, timeline);
    plan->buffers =
        region_copy(plan->region, plan->buffers, plan->buffer_count, sizeof *plan->buffers);
    plan->instructions = REGION_ARRAY(plan->region, struct instruction, timeline->step_count);
    plan->instruction_count = timeline->step_count;
    plan->pass_end = timeline->pass_end;
    for (int step = 0; step < timeline->step_count; step++)
        plan->instructions[step] = instruction_of(compiler, timeline, step);
    for (int index = plan->buffer_count - 1; index >= 0; index--) {
        struct buffer *buffer = &plan->buffers[index];
        buffer->next_born = plan->instructions[buffer->first].first_born;
        buffer->next_dying = plan->instructions[buffer->last].first_dying;
        plan->instructions[buffer->first].first_born =
            plan->instructions[buffer->last].first_dying = index;
    }
}
