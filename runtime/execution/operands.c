// Turns an operand and a position into an address, and an instruction's operands into a call.
#include <string.h>

#include "base/random.h"
#include "execution/state.h"

struct extent extent_of(const struct run *run, const struct instruction *instruction,
                        const struct operand *operand) {
    const struct plan *plan = run->plan;
    const struct plan_value *value = &plan->values[operand->value];
    struct span lines = {0, value->lines};
    if (instruction->lines) {
        struct lines cut =
            operand_lines(plan, instruction, operand, instruction->lines[run->round->band]);
        lines = (struct span){cut.first, cut.end};
    }
    int64_t line_bytes = value->bytes / value->lines;
    // What follows a bag has a row for each subdivision.
    int64_t first_row = value->has_rows     ? run->round->rows.first
                        : value->spans_step ? 0
                                            : round_of(run, SUBDIVISIONS)->number;
    return (struct extent){value->has_rows ? span_length(run->round->rows) : 1,
                           span_length(lines) * line_bytes,
                           value->device == TOWERS ? plan->options.towers : 1,
                           lines,
                           first_row,
                           lines.first * line_bytes};
}

void *address_of(const struct run *run, const struct instruction *instruction,
                 const struct operand *operand, int64_t row) {
    const struct plan_value *value = &run->plan->values[operand->value];
    struct extent extent = extent_of(run, instruction, operand);
    // The towers write their sums apart, and read them merged.
    int index =
        operand->buffer + (value->has_rows || operand->writes ? (int)(row % extent.towers) : 0);
    const struct buffer *buffer = &run->plan->buffers[index];
    char *address = allocator_address(&run->session->allocator, &run->compiled->allocations[index]);
    if (value->has_rows)
        address += (extent.first_row + row - round_of(run, buffer->loop)->rows.first) /
                   extent.towers * value->bytes;
    int64_t first_line = buffer->lines ? buffer->lines[run->round->band].first : 0;
    return address + (extent.lines.first - first_line) * (value->bytes / value->lines);
}

#define MEMBER(name) offsetof(struct call, name)
static const size_t call_members[SLOT_COUNT] = {
    [SLOT_FED] = MEMBER(fed),
    [SLOT_INPUT] = MEMBER(inputs),
    [SLOT_OUTPUT] = MEMBER(output),
    [SLOT_SAVED] = MEMBER(saved),
    [SLOT_PART] = MEMBER(part),
    [SLOT_ROW_SUMS] = MEMBER(row_sums),
    [SLOT_ROW_GRADIENT_SUMS] = MEMBER(row_gradient_sums),
    [SLOT_OUTPUT_GRADIENT] = MEMBER(output_gradient),
    [SLOT_INNER_GRADIENT] = MEMBER(inner_gradient),
    [SLOT_INPUT_GRADIENT] = MEMBER(input_gradient),
    [SLOT_SUMS] = MEMBER(sums),
    [SLOT_STATISTICS] = MEMBER(statistics),
    [SLOT_GRADIENT_SUMS] = MEMBER(gradient_sums),
    [SLOT_PREPARED] = MEMBER(prepared),
    [SLOT_WEIGHT_GRADIENT] = MEMBER(parameter_gradients),
    [SLOT_WEIGHTS] = MEMBER(parameters),
    [SLOT_WORKSPACE] = MEMBER(workspace),
};

static void bind(struct call *call, const struct operand *operand, void *address) {
    unsigned slot = 1U << operand->slot;
    int index = slot & (INPUT | WEIGHTS | WEIGHT_GRADIENT) ? operand->index : 0;
    if (index != NONE) // stages do not see the optimizer's slots
        memcpy((char *)call + call_members[operand->slot] + (size_t)index * sizeof address,
               &address, sizeof address);
    if (slot & (ROW_SUMS | ROW_GRADIENT_SUMS | INPUT_GRADIENT))
        call->add = operand->adds;
    if (slot & INNER_GRADIENT)
        call->add |= operand->adds;
}

struct call call_for(const struct run *run, const struct instruction *instruction, int tower,
                     struct node *band_node) {
    const struct plan *plan = run->plan;
    const struct block *block = &plan->blocks[instruction->block];
    const struct node *node = &block->node;
    const struct round *round = run->round, *subdivision = round_of(run, SUBDIVISIONS);
    int towers = instruction->device == TOWERS ? plan->options.towers : 1;
    bool one_row = !takes_rows(node);
    struct call call =
        block_call(block, processor_for(run, instruction, towers > 1 ? tower : instruction->device),
                   one_row ? 1 : tower_rows(span_length(round->rows), tower, towers));
    call.training = plan->request.mode == TLY_TRAIN;
    const struct share *share = &run->share;
    call.batch_rows = one_row ? 1 : span_length(subdivision->rows);
    call.loss_rows = one_row ? size_max(run->request->bags, 1) : run->rows;
    if (share->sum)
        call.loss_rows = one_row ? share->all_bags : share->all_rows;
    if (share->sum && !run->request->bags)
        call.batch_rows = share->all_rows;
    call.first_row = round->rows.first - subdivision->rows.first + tower;
    for (size_t feed = 0; feed < run->request->feed_count; feed++)
        if (run->request->feeds[feed].node == block->handle)
            call.label_weight = run->label_weights[feed];
    call.step_key = random_mix(settings_seed(&run->session->settings), (uint64_t)run->step);
    call.first_image = one_row ? share->bags.first + subdivision->number
                               : share->rows.first + round->rows.first + tower;
    call.image_stride = towers;
    call.input_index = instruction->kind == INSTRUCTION_STAGE ? instruction->index : 0;
    call.slice.end = node->parameter_count > 0 ? parameter_size(node->parameters) : 0;
    if (instruction->lines) {
        struct lines lines = instruction->lines[round->band],
                     own =
                         own_lines(node->reach.lines, round->band, plan->loops[round->loop].bands);
        cut_call(&call, lines, band_node);
        call.band.own = (struct span){own.first - lines.first, own.end - lines.first};
    }
    for (int index = 0; index < instruction->operand_count; index++)
        bind(&call, &instruction->operands[index],
             address_of(run, instruction, &instruction->operands[index], tower));
    return call;
}
