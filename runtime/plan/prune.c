// Copies into the plan only the nodes that a request needs.
#include "base/error.h"
#include "ops/input.h"
#include "plan/compiler.h"

bool request_feeds(const struct plan_request *request, tly_node node, int *feed) {
    for (*feed = 0; *feed < request->feed_count; ++*feed)
        if (request->feeds[*feed].node == node)
            return true;
    return false;
}

bool request_fetches(const struct plan_request *request, tly_node node) {
    for (int fetch = 0; fetch < request->fetch_count; fetch++)
        if (request->fetches[fetch].node == node)
            return true;
    return false;
}

bool starts_backward(const struct plan *plan, tly_node node) {
    unsigned flags = plan->graph->nodes[node]->operation->flags;
    int feed;
    return plan->request.mode == TLY_TRAIN &&
           (flags & IS_HEAD || (flags & IS_LOSS && request_feeds(&plan->request, node, &feed)));
}

void remove_blocks(struct compiler *compiler, const bool *removed) {
    struct plan *plan = compiler->plan;
    int *moved_to = REGION_ARRAY(compiler->scratch, int, plan->block_count), count = 0;
    for (tly_node handle = 0; handle < plan->graph->node_count; handle++)
        compiler->block_of[handle] = NONE;
    for (int index = 0; index < plan->block_count; index++) {
        if (removed[index])
            continue;
        struct block *block = &plan->blocks[count];
        if (count != index)
            *block = plan->blocks[index];
        for (int input = 0; input < block->node.input_count; input++)
            block->node.inputs[input] = moved_to[block->node.inputs[input]];
        compiler->block_of[block->handle] = moved_to[index] = count++;
    }
    plan->block_count = count;
}

tly_status prune(struct compiler *compiler) {
    struct plan *plan = compiler->plan;
    const tly_graph *graph = plan->graph;
    bool *unneeded = REGION_ARRAY(compiler->scratch, bool, graph->node_count), trains = false;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        trains |= starts_backward(plan, handle);
        unneeded[handle] =
            !starts_backward(plan, handle) && !request_fetches(&plan->request, handle);
    }
    if (plan->request.mode == TLY_TRAIN && !trains)
        return FAIL(TLY_INVALID, "training needs a loss node that is fed its labels");

    plan->blocks = REGION_ARRAY(compiler->drafts, struct block, graph->node_count);
    plan->block_count = graph->node_count;
    for (tly_node handle = graph->node_count - 1; handle >= 0; handle--) {
        if (unneeded[handle])
            continue;
        plan->blocks[handle] = (struct block){*graph->nodes[handle], .handle = handle};
        struct node *node = &plan->blocks[handle].node;
        int feed;
        bool is_fed = request_feeds(&plan->request, handle, &feed);
        if (is_fed && !(node->operation->flags & (IS_INPUT | IS_LOSS))) {
            node->operation = &fed_operation;
            node->input_count = node->parameter_count = 0;
            node->extras = (struct extras){0};
            node->reach = line_by_line(node->shape.height);
        }
        node->frozen |= graph->nodes[node->owner]->frozen;
        // Outside training, a move that keeps the height leaves each line where it is.
        if (plan->request.mode == TLY_INFER && node->operation->map &&
            node->shape.height == node->input_shapes[0].height)
            node->reach = line_by_line(node->shape.height);
        for (int input = 0; input < node->input_count; input++)
            unneeded[node->inputs[input]] = false;
        if (node->operation->flags & (IS_INPUT | IS_LOSS) && !is_fed)
            return graph_blame(graph, node,
                               FAIL(TLY_INVALID, "the run needs it, but it is not fed"));
    }
    compiler->block_of = REGION_ARRAY(compiler->scratch, int, graph->node_count);
    remove_blocks(compiler, unneeded);
    return TLY_OK;
}
