// What each task costs in workspace and time. Estimates, never timings, so plans always repeat.
#include "plan/compiler.h"

#define THRIFTY_WORKSPACE_BYTES (4 * MIB)
#define SECONDS_PER_BYTE 1e-10
#define SECONDS_PER_LOADED_BYTE 2e-9 // it may have to be decoded again
#define SECONDS_PER_CALL 5e-6
#define SPLIT_PENALTY 0.03 // on one image at a time; so at equal cost, the bits stay as they are

static int64_t rows_per_call(const struct plan *plan, int device, int64_t rows) {
    return device == TOWERS ? tower_rows(rows, 0, plan->options.towers) : rows;
}

void choose_methods(const struct compiler *compiler, bool thrifty) {
    const struct plan *plan = compiler->plan;
    struct convolution_limits limits = {plan->options.general_convolution,
                                        thrifty ? THRIFTY_WORKSPACE_BYTES : TOO_LARGE};
    for (struct block *block = plan->blocks; block < plan->blocks + plan->block_count; block++) {
        const struct node *node = &block->node;
        struct processor processor = device_processor(&plan->options, node->device);
        struct call call =
            block_call(block, &processor,
                       node->one_row ? 1 : rows_per_call(plan, node->device, plan->pass_rows));
        if (node->operation->choose)
            node->operation->choose(&call, limits, block->methods);
    }
}

static int64_t stage_rows(const struct plan *plan, const struct instruction *instruction,
                          int64_t rows) {
    const struct node *node = block_node(plan, instruction->block);
    return instruction->on_rows ? rows : !takes_rows(node) ? 1 : plan->pass_rows;
}

static struct cost stage_cost(const struct plan *plan, const struct instruction *instruction,
                              int64_t rows) {
    if (!instruction->stage || !instruction->stage->cost)
        return (struct cost){0};
    struct processor processor = device_processor(&plan->options, instruction->device);
    struct call call = block_call(&plan->blocks[instruction->block], &processor, rows);
    return instruction->stage->cost(&call);
}

double task_flops(const struct compiler *compiler, const struct task *task) {
    const struct plan *plan = compiler->plan;
    return stage_cost(plan, &task->instruction,
                      stage_rows(plan, &task->instruction, plan->pass_rows))
        .flops;
}

static struct price price_of(const struct plan *plan, const struct instruction *instruction,
                             int64_t chunk) {
    int64_t rows = stage_rows(plan, instruction, chunk);
    double bytes = 0;
    for (int index = 0; index < instruction->operand_count; index++) {
        const struct value *value = &plan->values[instruction->operands[index].value];
        bytes += (double)value->bytes * (value->has_rows ? (double)rows : 1);
    }
    struct price price = {0, SECONDS_PER_CALL + stage_cost(plan, instruction, rows).seconds +
                                 bytes * (instruction->kind == INSTRUCTION_LOAD
                                              ? SECONDS_PER_LOADED_BYTE
                                              : SECONDS_PER_BYTE)};
    if (instruction->on_rows && rows < plan->pass_rows)
        price.seconds *=
            (double)plan->pass_rows / (double)rows * (1 + SPLIT_PENALTY / (double)rows);
    struct processor processor = device_processor(&plan->options, instruction->device);
    struct call call = block_call(&plan->blocks[instruction->block], &processor,
                                  rows_per_call(plan, instruction->device, rows));
    if (instruction->stage && instruction->stage->workspace)
        price.workspace_bytes = instruction->stage->workspace(&call);
    if (instruction->kind == INSTRUCTION_MERGE)
        price.workspace_bytes = plan->values[instruction->operands[0].value].bytes;
    return price;
}

void set_prices(struct compiler *compiler, bool thrifty, int chunks) {
    choose_methods(compiler, thrifty);
    for (int chunk = 0; chunk < chunks; chunk++) {
        struct price *prices = REGION_ARRAY(compiler->scratch, struct price, compiler->task_count);
        for (int task = 0; task < compiler->task_count; task++)
            prices[task] = price_of(compiler->plan, &compiler->tasks[task].instruction,
                                    compiler->chunk_rows[chunk]);
        compiler->prices[thrifty][chunk] = prices;
    }
}
