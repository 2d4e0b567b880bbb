// A training step that several processes take together.
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "execution/state.h"

tly_status sum_over_processes(const struct run *run, tly_type type, void *values, int64_t count) {
    const struct share *share = &run->share;
    // Only the process that failed runs the step again to diagnose it.
    return share->sum && !run->diagnosing ? share->sum(share->context, type, values, count)
                                          : TLY_OK;
}

// A process without rows still takes part in the sums, and computes what follows from them.
bool skips_instruction(const struct run *run, const struct instruction *instruction) {
    bool is_own = instruction->kind == INSTRUCTION_STAGE || instruction->kind == INSTRUCTION_LOAD ||
                  instruction->kind == INSTRUCTION_COPY;
    return run->rows == 0 && (instruction->on_rows || (is_own && run->request->bags));
}

// Whether each bag updates this running statistic; and the share of the old value that it keeps.
static bool is_moved_by_bags(const struct run *run, int variable, double *retained) {
    const struct plan *plan = run->plan;
    bool moved = false;
    *retained = 1;
    if (!run->share.sum || !run->request->bags)
        return false;
    for (const struct instruction *each = plan->instructions;
         each < plan->instructions + plan->instruction_count; each++) {
        if (!each->stage || !(each->stage->flags & COMMIT))
            continue;
        for (const struct operand *operand = each->operands;
             operand < each->operands + each->operand_count; operand++)
            if (operand->value == variable && operand->writes) {
                *retained *= block_node(plan, each->block)->parameters[operand->index].retained;
                moved = true;
            }
    }
    return moved;
}

static float *values_of(const struct run *run, int variable) {
    return allocator_address(&run->session->allocator, &run->compiled->allocations[variable]);
}

// A running mean is a sum of its old value and each bag's, each decayed by the bags that follow it.
void split_statistics(const struct run *run) {
    double retained;
    for (int index = 0; index < run->plan->variable_count; index++)
        if (run->share.bags.first > 0 && is_moved_by_bags(run, index, &retained))
            memset(values_of(run, index), 0, (size_t)run->plan->variables[index].bytes);
}

tly_status join_statistics(const struct run *run) {
    const struct share *share = &run->share;
    for (int index = 0; index < run->plan->variable_count; index++) {
        double each_bag;
        if (!is_moved_by_bags(run, index, &each_bag))
            continue;
        float decay = (float)pow(each_bag, (double)(share->all_bags - share->bags.end));
        int64_t count = run->plan->variables[index].bytes / (int64_t)sizeof(float);
        for (int64_t at = 0; at < count; at++)
            values_of(run, index)[at] *= decay;
        TRY(sum_over_processes(run, TLY_F32, values_of(run, index), count));
    }
    return TLY_OK;
}
