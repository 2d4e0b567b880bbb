// What each action costs in workspace and time. Estimates, never timings, so plans always repeat.
#include <string.h>

#include "plan/compiler.h"

#define SMALL_WORKSPACE_BYTES (4 * MIB)
#define SECONDS_PER_BYTE 1e-10
#define SECONDS_PER_LOADED_BYTE 2e-9 // it may have to be decoded again
#define SECONDS_PER_CALL 5e-6
// A split changes the order of sums, so it costs this much extra and loses a tie with a replay.
#define SPLIT_PENALTY 0.03

static int64_t rows_per_call(const struct plan *plan, int device, int64_t rows) {
    return device == TOWERS ? tower_rows(rows, 0, plan->options.towers) : rows;
}

static bool chooses_alike(const struct block *one, const struct block *other) {
    const struct node *left = &one->node, *right = &other->node;
    return left->operation == right->operation && left->device == right->device &&
           left->one_row == right->one_row &&
           memcmp(left->settings, right->settings, left->operation->settings_size) == 0 &&
           memcmp(left->input_shapes, right->input_shapes, sizeof *left->input_shapes) == 0 &&
           !one->fusion.pixels.scale == !other->fusion.pixels.scale &&
           one->fusion.pools == other->fusion.pools && !one->fusion.concat &&
           !other->fusion.concat && one->fusion.part_count == other->fusion.part_count &&
           one->bf16.inputs == other->bf16.inputs && one->bf16.output == other->bf16.output;
}

// Choosing tries hundreds of methods, and networks repeat their layers.
static const struct block *earlier_twin(const struct plan *plan, const struct block *block) {
    enum { FURTHEST = 64 };
    for (int back = 1; back <= size_min(FURTHEST, block - plan->blocks); back++)
        if (chooses_alike(block, block - back))
            return block - back;
    return NULL;
}

void choose_methods(const struct compiler *compiler, bool small_workspaces) {
    const struct plan *plan = compiler->plan;
    struct convolution_limits limits = {plan->options.general_convolution,
                                        small_workspaces ? SMALL_WORKSPACE_BYTES : TOO_LARGE,
                                        plan->options.prepares};
    for (struct block *block = plan->blocks; block < plan->blocks + plan->block_count; block++) {
        const struct node *node = &block->node;
        struct processor processor = device_processor(&plan->options, node->device);
        struct call call = block_call(
            block, &processor,
            node->one_row ? 1 : rows_per_call(plan, node->device, plan->subdivision_rows));
        struct block_methods *methods = &compiler->methods[small_workspaces][block - plan->blocks];
        call.training = plan->request.mode == TLY_TRAIN;
        if (node->operation->choose && !methods->chosen) {
            const struct block *twin = earlier_twin(plan, block);
            if (twin)
                memcpy(methods->of, twin->methods, sizeof methods->of);
            else
                node->operation->choose(&call, limits, methods->of);
        }
        methods->chosen = true;
        memcpy(block->methods, methods->of, sizeof block->methods);
        block->fusion.prepared = block->methods[PRODUCT_FORWARD].variation.prepared;
    }
}

static int64_t stage_rows(const struct plan *plan, const struct instruction *instruction,
                          int64_t rows) {
    const struct node *node = block_node(plan, instruction->block);
    return instruction->on_rows ? rows : !takes_rows(node) ? 1 : plan->subdivision_rows;
}

static struct call sizing_call(const struct plan *plan, const struct instruction *instruction,
                               struct processor *processor, int64_t rows) {
    *processor = device_processor(&plan->options, instruction->device);
    struct call call = block_call(&plan->blocks[instruction->block], processor, rows);
    call.input_index = instruction->kind == INSTRUCTION_STAGE ? instruction->index : 0;
    return call;
}

double action_flops(const struct compiler *compiler, const struct action *action) {
    const struct plan *plan = compiler->plan;
    const struct instruction *instruction = &action->instruction;
    struct processor processor;
    struct call call = sizing_call(plan, instruction, &processor,
                                   stage_rows(plan, instruction, plan->subdivision_rows));
    return instruction->stage && instruction->stage->cost ? instruction->stage->cost(&call).flops
                                                          : 0;
}

int64_t band_workspace(const struct plan *plan, const struct action *action, struct lines lines) {
    const struct instruction *instruction = &action->instruction;
    if (!instruction->stage || !instruction->stage->workspace)
        return 0;
    struct processor processor;
    struct call call = sizing_call(plan, instruction, &processor, 1);
    struct node cut;
    cut_call(&call, lines, &cut);
    return instruction->stage->workspace(&call);
}

static struct price price_of(const struct plan *plan, const struct action *action,
                             struct chunking chunking) {
    const struct instruction *instruction = &action->instruction;
    const struct stage *stage = instruction->stage;
    int64_t rows = stage_rows(plan, instruction, chunking.rows);
    struct processor processor;
    struct call call = sizing_call(plan, instruction, &processor, rows);
    struct node cut;
    double part = 1; // of a picture, in one call
    if (chunking.bands > 1 && action->lines > 0) {
        int32_t lines = (int32_t)divide_up(action->lines, chunking.bands);
        part = (double)lines / (double)action->lines;
        if (stage)
            cut_call(&call, (struct lines){0, lines}, &cut);
    }

    double bytes = 0;
    for (int index = 0; index < action->made_count; index++) {
        const struct plan_value *value = &plan->values[instruction->operands[index].value];
        if (value->slot != SLOT_PREPARED) // the stage counts its weights
            bytes += (double)value->bytes * (value->has_rows ? (double)rows * part : 1);
    }
    struct price price = {
        0, SECONDS_PER_CALL + (stage && stage->cost ? stage->cost(&call).seconds : 0) +
               bytes * (instruction->kind == INSTRUCTION_LOAD ? SECONDS_PER_LOADED_BYTE
                                                              : SECONDS_PER_BYTE)};
    if (instruction->lasts) // only the first run pays
        price.seconds = 0;
    if (instruction->on_rows && (rows < plan->subdivision_rows || part < 1))
        price.seconds *= (double)plan->subdivision_rows / (double)rows / part *
                         (1 + SPLIT_PENALTY / (double)rows);
    call.rows = rows_per_call(plan, instruction->device, rows);
    if (stage && stage->workspace)
        price.workspace_bytes = stage->workspace(&call);
    if (instruction->kind == INSTRUCTION_MERGE &&
        plan->values[instruction->operands[0].value].device == TOWERS)
        price.workspace_bytes = plan->values[instruction->operands[0].value].bytes;
    return price;
}

void set_prices(struct compiler *compiler, bool small_workspaces) {
    choose_methods(compiler, small_workspaces);
    for (int chunking = 0; chunking < compiler->chunking_count; chunking++) {
        if (compiler->prices[small_workspaces][chunking])
            continue;
        struct price *prices =
            REGION_ARRAY(compiler->scratch, struct price, compiler->action_count);
        for (int action = 0; action < compiler->action_count; action++)
            prices[action] =
                price_of(compiler->plan, &compiler->actions[action], compiler->chunkings[chunking]);
        compiler->prices[small_workspaces][chunking] = prices;
    }
}

void add_row_chunkings(struct compiler *compiler) {
    const struct plan *plan = compiler->plan;
    int64_t rows = plan->options.towers;
    while (2 * rows < plan->subdivision_rows)
        rows *= 2;
    for (compiler->chunking_count = 1;
         rows >= plan->options.towers && rows < plan->subdivision_rows; rows /= 2)
        compiler->chunkings[compiler->chunking_count++] = (struct chunking){rows, 1};
}
