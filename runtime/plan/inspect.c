// Questions that people ask of a finished plan.
#include <stdio.h>
#include <string.h>

#include "plan/plan.h"

const char *variable_reason(const struct variable *variable) {
    return variable->role == ROLE_WEIGHT ? "every step reads it, so it lives as long as the session"
                                         : "the optimizer carries it from one step to the next";
}

const char *instruction_action(const struct instruction *instruction) {
    static const char *const actions[] = {[INSTRUCTION_LOAD] = "load",
                                          [INSTRUCTION_MERGE] = "merge towers",
                                          [INSTRUCTION_UPDATE] = "update",
                                          [INSTRUCTION_SLICED_UPDATE] =
                                              "weight gradient and update",
                                          [INSTRUCTION_FETCH] = "fetch"};
    return actions[instruction->kind] ? actions[instruction->kind] : instruction->stage->action;
}

static struct peak_tensor of_buffer(const struct plan *plan, const struct buffer *buffer) {
    const struct plan_value *value = &plan->values[buffer->value];
    struct peak_tensor tensor = {"", value->category, buffer->device, buffer->bytes, buffer->why};
    snprintf(tensor.name, sizeof tensor.name, "%s", value->name);
    return tensor;
}

static void rank_tensor(struct peak_tensor tensor, struct peak_tensor *tensors, int most,
                        int *count) {
    int place = *count < most ? (*count)++ : most;
    for (; place > 0 && tensors[place - 1].bytes < tensor.bytes; place--)
        if (place < most)
            tensors[place] = tensors[place - 1];
    if (place < most)
        tensors[place] = tensor;
}

int plan_largest_at_peak(const struct plan *plan, struct peak_tensor *tensors, int most) {
    int count = 0;
    for (const struct buffer *buffer = plan->buffers; buffer < plan->buffers + plan->buffer_count;
         buffer++)
        if (buffer->first <= plan->peak_instruction && plan->peak_instruction <= buffer->last)
            rank_tensor(of_buffer(plan, buffer), tensors, most, &count);
    return count;
}

struct peak_tensor plan_first_past(const struct plan *plan, int device, int64_t limit,
                                   int *instruction) {
    int64_t live = 0;
    for (*instruction = 0; *instruction < plan->instruction_count; ++*instruction) {
        const struct instruction *now = &plan->instructions[*instruction];
        for (int index = now->first_born; index != NONE; index = plan->buffers[index].next_born)
            if ((device == NONE || plan->buffers[index].device == device) &&
                (live += plan->buffers[index].bytes) > limit) {
                *instruction = index < plan->held_count ? NONE : *instruction;
                return of_buffer(plan, &plan->buffers[index]);
            }
        for (int index = now->first_dying; index != NONE; index = plan->buffers[index].next_dying)
            live -= device == NONE || plan->buffers[index].device == device
                        ? plan->buffers[index].bytes
                        : 0;
    }
    struct peak_tensor largest = {0};
    plan_largest_at_peak(plan, &largest, 1);
    *instruction = plan->peak_instruction;
    return largest;
}

bool plan_uses_blas(const struct plan *plan) {
    for (const struct block *block = plan->blocks; block < plan->blocks + plan->block_count;
         block++)
        for (int product = 0; block->node.operation->choose && product < PRODUCT_COUNT; product++)
            if (convolution_method_calls_blas(block->methods[product]))
                return true;
    return false;
}

// Whether the backward pass, or a replay in it, reads a value from the buffer that it was first put
// in.
static bool waits_for_backward(const struct plan *plan, const struct operand *written, int from) {
    const struct buffer *buffer = &plan->buffers[written->buffer];
    for (int index = buffer->last; index > from; index--) {
        const struct instruction *instruction = &plan->instructions[index];
        for (int position = 0; position < instruction->operand_count; position++) {
            const struct operand *operand = &instruction->operands[position];
            if (operand->why && operand->buffer == written->buffer &&
                operand->value == written->value)
                return true;
        }
    }
    return buffer->whole_run;
}

int64_t plan_kept_bytes(const struct plan *plan, tly_node node, char *names, size_t size) {
    int64_t bytes = 0;
    size_t used = 0;
    if (size > 0)
        names[0] = '\0';
    for (int index = 0; index < plan->instruction_count; index++) {
        const struct instruction *instruction = &plan->instructions[index];
        if (plan->blocks[instruction->block].handle != node ||
            (instruction->phase != PHASE_LOAD && instruction->phase != PHASE_FORWARD))
            continue;
        for (int position = 0; position < instruction->operand_count; position++) {
            const struct operand *operand = &instruction->operands[position];
            if (operand->reads || !waits_for_backward(plan, operand, index))
                continue;
            const struct buffer *buffer = &plan->buffers[operand->buffer];
            for (int tower = 0; tower < (buffer->tower == NONE ? 1 : plan->options.towers); tower++)
                bytes += buffer[tower].bytes;
            if (used < size)
                used += (size_t)snprintf(names + used, size - used, "%s%s", used ? ", " : "",
                                         plan->values[operand->value].name);
        }
    }
    return bytes;
}
