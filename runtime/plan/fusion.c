// Folds light layers into the convolution or batch norm before them, so that what lay between
// them is never stored.
#include "base/error.h"
#include "plan/compiler.h"

static bool same_place(const struct node *left, const struct node *right) {
    return left->device == right->device && left->placed == right->placed;
}

// A pool and an activation commute, since the activation never falls; an add must come first.
static bool can_take(const struct node *node, const struct fusion *more) {
    unsigned flags = node->operation->flags;
    const struct fusion *has = &node->fusion;
    return (more->activates && flags & TAKES_ACTIVATION && !has->activates) ||
           (more->pools && flags & TAKES_POOL && !has->pools) ||
           (more->adds && flags & TAKES_ADD && !has->adds && !has->activates);
}

// The result takes the follower's position, after everything that either of them reads.
static tly_status fold_into(const tly_graph *graph, struct node node, struct node *follower,
                            int input, const struct fusion *more) {
    struct fusion *fusion = &node.fusion;
    if (fusion->layer_count == 0)
        fusion->layers[fusion->layer_count++] = graph->nodes[node.handle]->name;
    fusion->layers[fusion->layer_count++] = graph->nodes[follower->handle]->name;
    fusion->pools |= more->pools;
    if (more->activates) {
        fusion->activates = true;
        fusion->slope = more->slope;
    }
    if (more->adds) {
        fusion->adds = true;
        node.input_shapes[node.input_count] = follower->input_shapes[1 - input];
        node.inputs[node.input_count++] = follower->inputs[1 - input];
    }
    node.handle = follower->handle;
    *follower = node;
    return node_configure(follower);
}

// Leaves an input as bytes if all its readers can scale them as they read.
static tly_status keep_pixels(struct plan *plan, int source) {
    const struct node *input = &plan->nodes[source];
    struct fusion scaling = {0};
    int feed;
    if (!request_feeds(&plan->request, input->handle, &feed) ||
        plan->request.feeds[feed].type != TLY_U8 ||
        request_fetches(&plan->request, input->handle) || !input->operation->fold ||
        !input->operation->fold(input, &scaling))
        return TLY_OK;
    struct node *end = plan->nodes + plan->node_count;
    for (const struct node *node = plan->nodes; node < end; node++)
        for (int index = 0; index < node->input_count; index++)
            if (node->inputs[index] == source &&
                !(node->operation->flags & TAKES_PIXELS && same_place(node, input)))
                return TLY_OK;
    plan->nodes[source].fusion.pixels = scaling.pixels;
    for (struct node *node = plan->nodes; node < end; node++)
        if (node->input_count > 0 && node->inputs[0] == source) {
            node->fusion.pixels = scaling.pixels;
            TRY(node_configure(node));
        }
    return TLY_OK;
}

tly_status fuse(struct compiler *compiler) {
    struct plan *plan = compiler->plan;
    int *readers = REGION_ARRAY(compiler->scratch, int, plan->node_count);
    bool *folded = REGION_ARRAY(compiler->scratch, bool, plan->node_count);
    for (int index = 0; index < plan->node_count; index++) {
        const struct node *node = &plan->nodes[index];
        readers[index] += request_fetches(&plan->request, node->handle);
        for (int input = 0; input < node->input_count; input++)
            readers[node->inputs[input]]++;
    }
    for (struct node *node = plan->nodes; node < plan->nodes + plan->node_count; node++) {
        struct fusion more = {0};
        if (!node->operation->fold || !node->operation->fold(node, &more))
            continue;
        for (int input = 0; input < node->input_count; input++) {
            int before = node->inputs[input];
            if (readers[before] == 1 && same_place(&plan->nodes[before], node) &&
                can_take(&plan->nodes[before], &more)) {
                TRY(fold_into(plan->graph, plan->nodes[before], node, input, &more));
                folded[before] = true;
                break;
            }
        }
    }
    remove_nodes(compiler, folded);
    for (int index = 0; index < plan->node_count; index++)
        if (plan->nodes[index].operation->flags & IS_INPUT)
            TRY(keep_pixels(plan, index));
    return TLY_OK;
}
