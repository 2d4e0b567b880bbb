// Rewrites what blocks read, so that a cheap layer's readers apply it and its output is never
// stored.
//
// A block starts with one read for each input. If its first input is inlined, that read is replaced
// by reads of the arrays that the input is made from, and the block gets a view that says how to
// combine them. The inlined block's forward stage is dropped like any other whose result nothing
// reads. The gradient still flows through it, unless it is a concat that its readers can bypass.
#include "plan/compiler.h"

struct rewriter {
    struct plan *plan;
    struct inlining *inlinings; // for each block

    // Of the reader at hand.
    struct read reads[MOST_INPUTS];
    struct planned_part parts[MOST_VIEW_ARRAYS];
    int read_count, array_count, part_count;
};

// Such a layer only moves values, so it can pass on a view of its own inputs.
static bool only_moves(const struct inlining *inlining) {
    return inlining->kind == INLINE_CONCAT || inlining->kind == INLINE_UPSAMPLE;
}

// ---- Which blocks ----

static void ask_operations(struct rewriter *rewriter, struct region *scratch) {
    const struct plan *plan = rewriter->plan;
    int *arrays = REGION_ARRAY(scratch, int, plan->block_count); // the most that its view can need
    for (int index = 0; index < plan->block_count; index++) {
        const struct block *block = &plan->blocks[index];
        const struct node *node = &block->node;
        struct inlining *inlining = &rewriter->inlinings[index];
        if (node->operation->inlining && node->input_count > 0 && !block->fusion.adds)
            *inlining = node->operation->inlining(node, plan->request.mode == TLY_TRAIN);
        arrays[index] = inlining->kind == INLINE_LAYER_NORM ? 2 : 1;
        for (int input = 0; input < node->input_count; input++)
            arrays[index] += arrays[node->inputs[input]];
        if (arrays[index] > MOST_VIEW_ARRAYS)
            inlining->kind = NOT_INLINED;
        if (inlining->kind == NOT_INLINED)
            arrays[index] = 1;
    }
}

static bool can_apply(const struct rewriter *rewriter, const struct node *reader, int source) {
    unsigned flags = reader->operation->flags;
    const struct block *block = &rewriter->plan->blocks[source];
    if (rewriter->inlinings[source].kind == INLINE_CONCAT && flags & TAKES_CONCAT)
        return true;
    if (rewriter->inlinings[source].kind == INLINE_BATCH_NORM && flags & TAKES_CLIPPED_NORM)
        return block->fusion.activation.kind <= ACTIVATION_CLIP &&
               (block->fusion.activation.kind != ACTIVATION_RECTIFIER ||
                block->fusion.activation.slope == 0) &&
               rewriter->inlinings[block->node.inputs[0]].kind != INLINE_CONCAT;
    return flags & TAKES_VIEW;
}

// Marks the blocks that all their readers can apply.
static bool *choose_inlined(const struct rewriter *rewriter, struct region *scratch) {
    const struct plan *plan = rewriter->plan;
    bool *inlined = REGION_ARRAY(scratch, bool, plan->block_count);
    for (int index = 0; index < plan->block_count; index++)
        inlined[index] = rewriter->inlinings[index].kind != NOT_INLINED &&
                         !request_fetches(&plan->request, plan->blocks[index].handle);
    for (int index = plan->block_count - 1; index >= 0; index--) {
        const struct node *reader = block_node(plan, index);
        bool passes_on = inlined[index] && only_moves(&rewriter->inlinings[index]);
        for (int input = 0; input < reader->input_count; input++) {
            int source = reader->inputs[input];
            inlined[source] &= passes_on || (input == 0 && can_apply(rewriter, reader, source));
        }
    }
    return inlined;
}

// ---- Views ----

// Returns the array's position in the reader's call.
static int add_array(struct rewriter *rewriter, int block, enum slot slot) {
    int position = FIRST_VIEW_ARRAY + rewriter->array_count++;
    rewriter->reads[rewriter->read_count++] = (struct read){0, position, block, slot};
    return position;
}

static struct planned_part *add_stored(struct rewriter *rewriter, int source) {
    const struct block *block = &rewriter->plan->blocks[source];
    struct planned_part *part = &rewriter->parts[rewriter->part_count++];
    *part = (struct planned_part){
        {.channels = block->node.shape.channels, .bf16 = block->bf16.output, .zoom = 1},
        .values = add_array(rewriter, source, SLOT_OUTPUT)};
    return part;
}

// Adds a block's output as stored parts: the inputs of a concat that is inlined, or else itself.
static void add_concatenated(struct rewriter *rewriter, const bool *inlined, int source) {
    const struct node *node = block_node(rewriter->plan, source);
    if (!inlined[source] || rewriter->inlinings[source].kind != INLINE_CONCAT) {
        add_stored(rewriter, source);
        return;
    }
    for (int input = 0; input < node->input_count; input++)
        add_concatenated(rewriter, inlined, node->inputs[input]);
}

// Applies a norm, and the activation fused into it, to the parts from `first` on.
static void add_norm(struct rewriter *rewriter, int source, int first) {
    struct block *block = &rewriter->plan->blocks[source];
    block->fusion.inlined = true;
    block->node.extras.statistic_count = rewriter->inlinings[source].statistic_count;
    int position = add_array(rewriter, source, SLOT_STATISTICS);
    int64_t channel = 0;
    for (struct planned_part *each = rewriter->parts + first;
         each < rewriter->parts + rewriter->part_count; each++) {
        each->norm = position;
        each->norm_channels = block->node.shape.channels;
        each->first_norm_channel = channel;
        each->part.activation = block->fusion.activation;
        channel += each->part.channels;
    }
}

// Adds the parts that make up a block's output. Behind a concat, a layer is applied even if its
// output is also stored for another reader: that copy then need not wait for the backward pass.
static void add_parts(struct rewriter *rewriter, const bool *inlined, int source) {
    const struct node *node = block_node(rewriter->plan, source);
    const struct inlining *inlining = &rewriter->inlinings[source];
    int first = rewriter->part_count;
    switch (inlining->kind) {
    case NOT_INLINED:
        add_stored(rewriter, source);
        break;
    case INLINE_ACTIVATION:
        add_stored(rewriter, node->inputs[0])->part.activation = inlining->activation;
        break;
    case INLINE_BATCH_NORM:
        add_concatenated(rewriter, inlined, node->inputs[0]);
        add_norm(rewriter, source, first);
        break;
    case INLINE_LAYER_NORM:
        add_stored(rewriter, node->inputs[0]);
        rewriter->parts[first].pixel_norm = add_array(rewriter, source, SLOT_SAVED);
        add_norm(rewriter, source, first);
        break;
    case INLINE_GATE:
        add_stored(rewriter, node->inputs[1 - inlining->gate_input]);
        rewriter->parts[first].gate =
            add_array(rewriter, node->inputs[inlining->gate_input], SLOT_OUTPUT);
        break;
    case INLINE_UPSAMPLE:
        add_parts(rewriter, inlined, node->inputs[0]);
        for (int part = first; part < rewriter->part_count; part++)
            rewriter->parts[part].part.zoom *= inlining->zoom;
        break;
    case INLINE_CONCAT:
        for (int input = 0; input < node->input_count; input++)
            add_parts(rewriter, inlined, node->inputs[input]);
        break;
    }
}

static void rewrite_reads(struct rewriter *rewriter, const struct compiler *compiler,
                          const bool *inlined, struct block *block) {
    struct plan *plan = rewriter->plan;
    const struct node *node = &block->node;
    unsigned flags = node->operation->flags;
    bool has_view = flags & (TAKES_VIEW | TAKES_CONCAT | TAKES_CLIPPED_NORM) &&
                    node->input_count > 0 && inlined[node->inputs[0]];
    rewriter->read_count = rewriter->array_count = rewriter->part_count = 0;
    if (has_view) {
        int source = node->inputs[0];
        (flags & TAKES_CONCAT ? add_concatenated : add_parts)(rewriter, inlined, source);
        block->fusion.part_count = rewriter->part_count;
        block->fusion.parts = region_copy(plan->region, rewriter->parts, rewriter->part_count,
                                          sizeof *rewriter->parts);
        // A trace shows a batch norm by its statistics.
        block->fusion.inlined_layer = rewriter->inlinings[source].kind == INLINE_BATCH_NORM
                                          ? plan->blocks[source].fusion.inlined_layer
                                          : block_node(plan, source)->name;
    }
    for (int input = has_view; input < node->input_count; input++)
        rewriter->reads[rewriter->read_count++] =
            (struct read){input, input, node->inputs[input], SLOT_OUTPUT};
    if (block->fusion.normalises)
        rewriter->reads[rewriter->read_count++] = (struct read){
            0, OUTPUT_NORM_ARRAY, compiler->block_of[block->fusion.norm], SLOT_STATISTICS};
    block->read_count = rewriter->read_count;
    block->reads =
        region_copy(plan->region, rewriter->reads, block->read_count, sizeof *block->reads);
}

// Splitting a concat's gradient would hold it twice over, so its readers write the two halves
// instead. More and narrower parts would be slow to compute apart.
static void bypass_concats(const struct rewriter *rewriter, const bool *inlined) {
    struct block *blocks = rewriter->plan->blocks, *end = blocks + rewriter->plan->block_count;
    for (struct block *block = blocks; block < end; block++)
        if (rewriter->inlinings[block - blocks].kind == INLINE_CONCAT)
            block->fusion.inlined = inlined[block - blocks] && block->node.input_count == 2;
    for (const struct block *reader = blocks; reader < end; reader++)
        for (int input = 0; input < reader->node.input_count; input++)
            if (rewriter->inlinings[reader->node.inputs[input]].kind == INLINE_CONCAT)
                blocks[reader->node.inputs[input]].fusion.inlined &=
                    reader->node.extras.splits_gradient;
    for (struct block *reader = blocks; reader < end; reader++) {
        int source = reader->node.extras.splits_gradient ? reader->node.inputs[0] : NONE;
        if (source != NONE && rewriter->inlinings[source].kind == INLINE_CONCAT &&
            blocks[source].fusion.inlined) {
            reader->fusion.concat = &blocks[source].node;
            reader->fusion.concat_bf16 = blocks[source].bf16.inputs;
        }
    }
}

void connect_reads(struct compiler *compiler, bool inlines) {
    struct plan *plan = compiler->plan;
    struct rewriter rewriter = {
        plan, .inlinings = REGION_ARRAY(compiler->scratch, struct inlining, plan->block_count)};
    if (inlines)
        ask_operations(&rewriter, compiler->scratch);
    const bool *inlined = choose_inlined(&rewriter, compiler->scratch);
    for (int index = 0; index < plan->block_count; index++)
        rewrite_reads(&rewriter, compiler, inlined, &plan->blocks[index]);
    bypass_concats(&rewriter, inlined);
}
