// Folds light layers into the convolution or batch norm before them, so that what lay between
// them is never stored. In inference that includes a batch norm; in training the convolution only
// takes the norm's sums.
#include "plan/compiler.h"

static bool same_place(const struct node *left, const struct node *right) {
    return left->device == right->device && left->placed == right->placed;
}

static bool is_bare(const struct fusion *fusion) {
    return !fusion->adds && !fusion->activation.kind && !fusion->pools;
}

// A pool commutes with a rectifier, which never falls; an add must come first. An activation whose
// slope needs its input is fused only where that is not wanted, or can be worked out again.
static bool can_take(const struct block *block, const struct fusion *more, bool training) {
    unsigned flags = block->node.operation->flags;
    const struct fusion *has = &block->fusion;
    if (more->pools)
        return flags & TAKES_POOL && !has->pools && !has->normalises && !has->adds &&
               has->activation.kind <= ACTIVATION_RECTIFIER;
    if (more->adds)
        return (flags & TAKES_ADD || (flags & TAKES_ADD_IN_INFERENCE && !training)) && is_bare(has);
    if (more->normalises)
        return flags & TAKES_NORM && !has->normalises && is_bare(has);
    if (has->pools && more->activation.kind != ACTIVATION_RECTIFIER)
        return false;
    bool has_slope = !training || !activation_needs_input(more->activation) ||
                     (flags & REPEATS_FORWARD && !has->adds);
    return flags & TAKES_ACTIVATION && !has->activation.kind && has_slope;
}

// The result takes the follower's position, after everything that either of them reads.
static void fold_into(const tly_graph *graph, struct block block, struct block *follower, int input,
                      const struct fusion *more) {
    struct fusion *fusion = &block.fusion;
    struct node *node = &block.node;
    if (fusion->layer_count == 0)
        fusion->layers[fusion->layer_count++] = graph->nodes[block.handle]->name;
    fusion->layers[fusion->layer_count++] = graph->nodes[follower->handle]->name;
    if (more->pools) {
        fusion->pools = true;
        node->shape = follower->node.shape;
        node->extras = follower->node.extras;
        node->reach.lines /= 2;
        node->reach.size += node->reach.stride;
        node->reach.stride *= 2;
    }
    if (more->activation.kind)
        fusion->activation = more->activation;
    if (more->normalises) {
        fusion->normalises = true;
        fusion->norm = block.handle;
    }
    if (more->adds) {
        fusion->adds = true;
        node->input_shapes[node->input_count] = follower->node.input_shapes[1 - input];
        node->inputs[node->input_count++] = follower->node.inputs[1 - input];
    }
    block.handle = follower->handle;
    *follower = block;
}

// Leaves an input as bytes if all its readers can scale them as they read.
static void keep_pixels(struct plan *plan, int source) {
    struct block *input = &plan->blocks[source], *end = plan->blocks + plan->block_count;
    const struct operation *operation = input->node.operation;
    struct fusion scaling = {0};
    int feed;
    if (!request_feeds(&plan->request, input->handle, &feed) ||
        plan->request.feeds[feed].type != TLY_U8 ||
        request_fetches(&plan->request, input->handle) || !operation->fold ||
        !operation->fold(&input->node, &scaling))
        return;
    for (const struct block *block = input; block < end; block++)
        for (int index = 0; index < block->node.input_count; index++)
            if (block->node.inputs[index] == source &&
                !(index == 0 && block->node.operation->flags & TAKES_PIXELS &&
                  same_place(&block->node, &input->node)))
                return;
    input->fusion.pixels = scaling.pixels;
    for (struct block *block = input; block < end; block++)
        if (block->node.input_count > 0 && block->node.inputs[0] == source)
            block->fusion.pixels = scaling.pixels;
}

// What is left of the norm reads only its weights, and takes the convolution's place and handle.
static void fold_norm(const tly_graph *graph, struct block *convolution, struct block *norm) {
    struct block left = {norm->node, convolution->handle, .fusion.inlined = true};
    left.node.input_count = 0;
    left.node.extras.statistic_count =
        left.node.operation->inlining(&left.node, false).statistic_count;
    fold_into(graph, *convolution, norm, 0, &(struct fusion){.normalises = true});
    *convolution = left;
}

static void offer_sums(struct plan *plan, const struct node *norm) {
    if (!(norm->operation->flags & IS_BATCH_NORM) || plan->request.mode != TLY_TRAIN ||
        norm->frozen)
        return;
    struct block *before = &plan->blocks[norm->inputs[0]];
    before->fusion.sums = before->node.operation->flags & TAKES_SUMS &&
                          same_place(&before->node, norm) && !before->fusion.pools;
}

void fuse(struct compiler *compiler) {
    struct plan *plan = compiler->plan;
    bool training = plan->request.mode == TLY_TRAIN;
    int *readers = REGION_ARRAY(compiler->scratch, int, plan->block_count);
    bool *folded = REGION_ARRAY(compiler->scratch, bool, plan->block_count);
    for (int index = 0; index < plan->block_count; index++) {
        const struct node *node = block_node(plan, index);
        readers[index] += request_fetches(&plan->request, plan->blocks[index].handle);
        for (int input = 0; input < node->input_count; input++)
            readers[node->inputs[input]]++;
    }
    for (int index = 0; index < plan->block_count; index++) {
        const struct node *node = block_node(plan, index);
        struct fusion more = {.normalises = !training && node->operation->flags & IS_BATCH_NORM};
        if (!more.normalises && (!node->operation->fold || !node->operation->fold(node, &more)))
            continue;
        for (int input = 0; input < node->input_count; input++) {
            int before = node->inputs[input];
            if (readers[before] != 1 || !same_place(block_node(plan, before), node) ||
                !can_take(&plan->blocks[before], &more, training))
                continue;
            if (more.normalises)
                fold_norm(plan->graph, &plan->blocks[before], &plan->blocks[index]);
            else
                fold_into(plan->graph, plan->blocks[before], &plan->blocks[index], input, &more);
            folded[before] = !more.normalises;
            break;
        }
    }
    remove_blocks(compiler, folded);
    for (int index = 0; index < plan->block_count; index++) {
        offer_sums(plan, block_node(plan, index));
        if (block_node(plan, index)->operation->flags & IS_INPUT)
            keep_pixels(plan, index);
    }
}
