// Puts each node on a device, or on all the towers, and a copy on every edge between two places.
#include <stdio.h>

#include "plan/compiler.h"

// The executor moves the rows itself: only it knows which tower holds which.
static int copy_stages(const struct node *node, struct situation situation,
                       const struct stage *stages[MOST_STAGES]) {
    static const struct stage forward = {"copy", .reads = INPUT, .writes = OUTPUT};
    static const struct stage backward = {"copy", BACKWARD, OUTPUT_GRADIENT,
                                          .writes = INPUT_GRADIENT};
    (void)node, (void)situation;
    stages[0] = &forward;
    stages[1] = &backward;
    return 2;
}

const struct operation copy_operation = {"copy", .stages = copy_stages};

// Bags and losses see the whole batch, so the towers' outputs are gathered for them.
static int place_of(const struct plan *plan, const struct node *node) {
    bool shared_out = plan->options.towers > 1 && !node->placed && !node->one_row &&
                      !(node->operation->flags & IS_LOSS);
    return shared_out ? TOWERS : node->device;
}

static int copy_to(struct plan *plan, int source, int device) {
    for (int index = source + 1; index < plan->block_count; index++) {
        const struct node *node = block_node(plan, index);
        if (node->operation == &copy_operation && node->inputs[0] == source &&
            node->device == device)
            return index;
    }
    const struct block *original = &plan->blocks[source];
    struct block *copy = &plan->blocks[plan->block_count];
    *copy = (struct block){.node = {.operation = &copy_operation,
                                    .input_count = 1,
                                    .inputs = {source},
                                    .input_shapes = {original->node.shape},
                                    .shape = original->node.shape,
                                    .device = device,
                                    .owner = NONE,
                                    .one_row = original->node.one_row},
                           .handle = original->handle};
    snprintf(copy->node.name, NAME_SIZE, "%s", plan->graph->nodes[original->handle]->name);
    return plan->block_count++;
}

void assign_devices(struct compiler *compiler) {
    struct plan *plan = compiler->plan;
    struct block *blocks = plan->blocks;
    int count = plan->block_count, crossings = 0;
    plan->device_count = plan->options.towers;
    for (int index = 0; index < count; index++) {
        struct node *node = &blocks[index].node;
        plan->device_count = (int)size_max(plan->device_count, node->device + 1);
        node->device = place_of(plan, node);
        for (int input = 0; input < node->input_count; input++)
            crossings += blocks[node->inputs[input]].node.device != node->device;
    }
    plan->blocks = REGION_ARRAY(plan->region, struct block, count + crossings);
    plan->block_count = 0;
    for (int index = 0; index < count; index++) {
        struct node *node = &blocks[index].node;
        for (int input = 0; input < node->input_count; input++) {
            int source = compiler->block_of[blocks[node->inputs[input]].handle];
            node->inputs[input] = block_node(plan, source)->device == node->device
                                      ? source
                                      : copy_to(plan, source, node->device);
        }
        compiler->block_of[blocks[index].handle] = plan->block_count;
        plan->blocks[plan->block_count++] = blocks[index];
    }
}
