// Writes the chosen timeline into the plan, with the reason why each buffer is kept.
#include "plan/compiler.h"

#define LEAST_SHARED_SECONDS 15e-6

static bool from_forward_pass(const struct plan_value *value) {
    return value->category == CATEGORY_INPUT || value->category == CATEGORY_ACTIVATION;
}

// Why an instruction uses a value, as a sentence.
static const char *reason(const struct plan *plan, const struct instruction *instruction,
                          const struct operand *operand) {
    const struct plan_value *value = &plan->values[operand->value];
    const char *layer = block_node(plan, instruction->block)->name;
    struct region *region = plan->region;
    if (instruction->kind == INSTRUCTION_FETCH)
        return instruction->loop > SUBDIVISIONS ? "the caller fetches it"
                                                : "the caller fetches it when the run ends";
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
    if (instruction->phase == PHASE_RECOMPUTE && !(instruction->stage->flags & BACKWARD))
        return region_format(region, "%s is recomputed from it, rather than kept", layer);
    if (instruction->phase == PHASE_UPDATE)
        return region_format(region, "%s needs it to update its running statistics", layer);
    if (instruction->phase == PHASE_FORWARD)
        return region_format(region, "%s's forward step reads it", layer);
    if (operand->slot == SLOT_INPUT &&
        operand->index >= block_node(plan, instruction->block)->input_count)
        return region_format(region,
                             "%s's backward step works out its input from it, to compute the %s",
                             layer, instruction->stage->action);
    if (from_forward_pass(value) && instruction->stage->why)
        return region_format(region, "%s's backward step %s", layer, instruction->stage->why);
    return region_format(region, "%s's backward step needs it to apply the chain rule", layer);
}

static void explain_buffer(const struct plan *plan, const struct instruction *instruction,
                           const struct operand *operand, const struct instance *home) {
    struct buffer *buffer = &plan->buffers[operand->buffer];
    const char *why =
        plan->values[home->value].lasts
            ? "it follows from the weights alone, so it is worked out once and kept for every run"
        : buffer->whole_run ? "keep-all holds every tensor for the whole run, needed or not"
        : operand->why      ? operand->why
                            : reason(plan, instruction, operand);
    if (home->table)
        why = region_format(plan->region, "%s; it holds a band of at most %d of the %lld lines",
                            why, home->most_lines, (long long)plan->values[home->value].lines);
    for (int tower = 0; tower < (buffer->tower == NONE ? 1 : plan->options.towers); tower++) {
        buffer[tower].kept_for = instruction->block;
        buffer[tower].why = why;
        buffer[tower].lines = home->table;
        buffer[tower].loop =
            home->looped ? instruction->loop
            : plan->values[home->value].spans_step || home->first > plan->loops[SUBDIVISIONS].last
                ? NONE
                : SUBDIVISIONS;
    }
}

static void add_instruction(const struct compiler *compiler, const struct timeline *timeline,
                            int index) {
    struct plan *plan = compiler->plan;
    const struct step *step = &timeline->steps[index];
    const struct instruction *action = &step->action->instruction;
    struct instruction *instruction = &plan->instructions[index];
    struct operand *operands = REGION_ARRAY(plan->region, struct operand, action->operand_count);
    struct chunking chunking = compiler->chunkings[step->chunking];
    if (step->loop == index)
        plan->loops[plan->loop_count++] =
            (struct loop){index, step->loop_last, SUBDIVISIONS, chunking.rows, chunking.bands};
    *instruction = *action;
    instruction->phase = step->replay ? PHASE_RECOMPUTE : action->phase;
    instruction->loop = step->loop != NONE               ? plan->loop_count - 1
                        : index < timeline->repeated_end ? SUBDIVISIONS
                                                         : NONE;
    instruction->lines = step->table;
    instruction->first_born = instruction->first_dying = NONE;
    instruction->flops = action_flops(compiler, step->action) * step->share;
    instruction->seconds = step->price.seconds * step->share;
    instruction->operands = operands;
    instruction->alone =
        !action->lasts && instruction->seconds * (double)chunking.rows / chunking.bands <
                              LEAST_SHARED_SECONDS * (double)plan->subdivision_rows;

    struct operand *operand = operands;
    for (int position = 0; position < step->action->made_count; position++) {
        const struct instance *instance = &timeline->instances[step->uses[position]];
        if (instance->buffer == NONE)
            continue;
        *operand = action->operands[position];
        operand->buffer = instance->buffer;
        operand->adds |= operand->writes && instance->zeroed;
        bool held_for_this = step->replay || is_backward(step->action);
        if (held_for_this && !operand->writes && from_forward_pass(&plan->values[operand->value]))
            operand->why = reason(plan, instruction, operand);
        if (timeline->instances[instance->home].last_reader == index)
            explain_buffer(plan, instruction, operand, &timeline->instances[instance->home]);
        operand++;
    }
    for (int position = step->action->made_count; position < action->operand_count; position++)
        *operand++ = action->operands[position];
    instruction->operand_count = (int)(operand - operands);
}

void count_work(const struct compiler *compiler, const struct timeline *timeline) {
    struct plan *plan = compiler->plan;
    double times = plan->request.bags ? (double)plan->request.bags
                                      : (double)plan->request.rows / (double)plan->subdivision_rows;
    plan->chunk_rows = plan->subdivision_rows;
    plan->bands = 1;
    plan->seconds = times * timeline->seconds;
    plan->flops = plan->recomputed_flops = 0;
    for (const struct step *step = timeline->steps; step < timeline->steps + timeline->step_count;
         step++) {
        double flops = times * action_flops(compiler, step->action);
        plan->flops += step->replay ? 0 : flops;
        plan->recomputed_flops += flops * (step->replay ? step->share : step->share - 1);
        plan->chunk_rows = size_min(plan->chunk_rows, compiler->chunkings[step->chunking].rows);
        plan->bands = (int)size_max(plan->bands, step_bands(compiler, step));
    }
    plan->recomputed_flops = plan->recomputed_flops > 0 ? plan->recomputed_flops : 0;
}

void assemble(const struct compiler *compiler, const struct choices *choices,
              struct timeline *timeline) {
    struct plan *plan = compiler->plan;
    plan->small_workspaces = choices->small_workspaces;
    choose_methods(compiler, choices->small_workspaces);
    find_bands(compiler, timeline, BAND_TABLES);
    count_work(compiler, timeline);
    plan->buffers =
        region_copy(plan->region, plan->buffers, plan->buffer_count, sizeof *plan->buffers);

    int loops = 1;
    for (int step = 0; step < timeline->step_count; step++)
        loops += timeline->steps[step].loop == step;
    plan->loops = REGION_ARRAY(plan->region, struct loop, loops);
    plan->loops[plan->loop_count++] =
        (struct loop){0, timeline->repeated_end - 1, NONE, plan->subdivision_rows, 1};
    plan->instructions = REGION_ARRAY(plan->region, struct instruction, timeline->step_count);
    plan->instruction_count = timeline->step_count;
    for (int step = 0; step < timeline->step_count; step++)
        add_instruction(compiler, timeline, step);
    for (int index = plan->buffer_count - 1; index >= 0; index--) {
        struct buffer *buffer = &plan->buffers[index];
        buffer->next_born = plan->instructions[buffer->first].first_born;
        buffer->next_dying = plan->instructions[buffer->last].first_dying;
        plan->instructions[buffer->first].first_born =
            plan->instructions[buffer->last].first_dying = index;
    }
}
