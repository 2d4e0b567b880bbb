// Stops a step whose values are not finite. The loss and the batch's statistics are always watched,
// and come before every update; the rest only in a second, diagnosing run, to name the cause.
#include <float.h>
#include <math.h>

#include "base/error.h"
#include "execution/state.h"

// Below this, an unbiased variance and its running mean stay finite.
#define LARGEST_STATISTIC (FLT_MAX / 4)

// Not a number, if any value is not.
static float largest_of(const struct plan_value *of, const void *values, int64_t bytes) {
    bool bf16 = of->element == ELEMENT_BF16;
    float largest = 0;
    for (int64_t index = 0; index < bytes / held_bytes(bf16); index++) {
        float size = fabsf(held_value(values, index, bf16));
        largest = size > largest || isnan(size) ? size : largest;
    }
    return largest;
}

static float largest_in(const struct run *run, const struct instruction *instruction,
                        const struct operand *operand) {
    const struct plan_value *value = &run->plan->values[operand->value];
    return largest_of(value, address_of(run, instruction, operand, 0), value->bytes);
}

static tly_status blame_layer(struct run *run, const struct instruction *instruction) {
    bool weights = true;
    for (int index = 0; index < instruction->operand_count; index++) {
        const struct operand *operand = &instruction->operands[index];
        if (operand->slot == SLOT_WEIGHTS)
            weights &= isfinite(largest_in(run, instruction, operand));
    }
    run->session->divergence.happened = true;
    return FAIL(TLY_FAILED,
                "the loss is not finite at step %lld: %s is the first layer to give a value that "
                "is not%s",
                (long long)run->step, block_node(run->plan, instruction->block)->name,
                weights ? "" : ", and neither are its weights");
}

static tly_status watch_statistics(struct run *run, const struct instruction *instruction,
                                   const struct operand *operand) {
    float largest = largest_in(run, instruction, operand);
    if (!(largest > LARGEST_STATISTIC)) // what is not a number goes on to the loss
        return TLY_OK;
    run->session->divergence.happened = true;
    return FAIL(TLY_FAILED,
                "the variance of %s is not finite at step %lld, so the step was not taken",
                block_node(run->plan, instruction->block)->name, (long long)run->step);
}

static tly_status watch_values(struct run *run, const struct instruction *instruction,
                               const struct operand *operand) {
    struct extent extent = extent_of(run, instruction, operand);
    struct divergence *divergence = &run->session->divergence;
    bool is_image = run->plan->values[operand->value].category == CATEGORY_INPUT &&
                    block_node(run->plan, instruction->block)->operation->flags & IS_INPUT;
    for (int64_t row = 0; row < extent.rows; row++) {
        float largest = largest_of(&run->plan->values[operand->value],
                                   address_of(run, instruction, operand, row), extent.bytes);
        if (is_image && !(largest <= divergence->largest_input)) {
            divergence->largest_input = largest;
            divergence->row = extent.first_row + row;
        }
        if (!isfinite(largest))
            return blame_layer(run, instruction);
    }
    return TLY_OK;
}

tly_status watch(struct run *run, const struct instruction *instruction) {
    const struct node *node = block_node(run->plan, instruction->block);
    bool is_loss = node->operation->flags & IS_LOSS;
    bool watches_feed = !node->extras.weighs_labels; // there NaN marks an ignored target
    for (int index = 0; index < instruction->operand_count; index++) {
        const struct operand *operand = &instruction->operands[index];
        enum element element = run->plan->values[operand->value].element;
        if (!operand->writes || (element != ELEMENT_F32 && element != ELEMENT_BF16))
            continue;
        if (operand->slot == SLOT_STATISTICS && !(instruction->stage->flags & LASTING))
            TRY(watch_statistics(run, instruction, operand));
        if ((is_loss || run->diagnosing) &&
            (operand->slot == SLOT_OUTPUT || (operand->slot == SLOT_FED && watches_feed)))
            TRY(watch_values(run, instruction, operand));
        if (is_loss && operand->slot == SLOT_OUTPUT)
            run->loss = *(float *)address_of(run, instruction, operand, 0);
    }
    return TLY_OK;
}
