// Decides which outputs, and with them their gradients, are held as bfloat16. Nothing is converted
// between layers: an output stays as floats if its maker, one of its readers or the caller needs
// that.
#include "plan/compiler.h"

static bool takes_bf16(const struct node *node) {
    return node->operation->flags & TAKES_BF16;
}

void choose_precisions(struct compiler *compiler) {
    struct plan *plan = compiler->plan;
    struct block *blocks = plan->blocks, *end = blocks + plan->block_count;
    for (struct block *block = blocks; block < end; block++) {
        const struct node *node = &block->node;
        // What has one line is small, and bands may be adding to it.
        block->bf16.output = takes_bf16(node) && node->shape.height > 1 &&
                             !request_fetches(&plan->request, block->handle);
        block->bf16.rounds = true;
        for (int input = 0; input < node->input_count; input++)
            blocks[node->inputs[input]].bf16.output &= takes_bf16(node);
    }
    for (struct block *block = blocks; block < end; block++)
        for (int input = 0; input < block->node.input_count; input++)
            block->bf16.inputs |= (uint64_t)blocks[block->node.inputs[input]].bf16.output << input;
}
