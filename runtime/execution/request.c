// Checks what a caller feeds and fetches, and that training on it would mean something.
#include <string.h>

#include "base/error.h"
#include "execution/state.h"

static tly_status check_feed(const struct node *node, const tly_feed *feed, int64_t batch) {
    unsigned flags = node->operation->flags;
    if (!(flags & (IS_INPUT | IS_LOSS)) && (feed->type != TLY_F32 || node->one_row))
        return FAIL(TLY_INVALID, "a layer's output is fed as TLY_F32, and only before a bag");
    if (flags & IS_INPUT && feed->type != TLY_U8 && feed->type != TLY_F32)
        return FAIL(TLY_INVALID, "images are TLY_U8 or TLY_F32");
    if (flags & IS_LOSS && feed->type != node->extras.label_type)
        return FAIL(TLY_INVALID, "its labels are %s",
                    node->extras.label_type == TLY_I32 ? "TLY_I32" : "TLY_F32");
    if (feed->rows != (node->one_row ? 1 : batch))
        return FAIL(TLY_INVALID, "it is fed %lld rows, but takes %lld", (long long)feed->rows,
                    (long long)(node->one_row ? 1 : batch));
    return TLY_OK;
}

static tly_status read_feeds(const tly_graph *graph, const tly_request *given,
                             struct plan_request *request) {
    const tly_feed *feeds = given->feeds;
    for (int index = request->feed_count - 1; index >= 0; index--) {
        TRY(graph_check_node(graph, feeds[index].node));
        if (!(graph->nodes[feeds[index].node]->operation->flags & IS_LOSS))
            request->rows = feeds[index].rows;
    }
    if (request->rows < 1)
        return FAIL(TLY_INVALID, "a run needs at least one image, fed to an input node");
    for (int index = 0; index < request->feed_count; index++) {
        const struct node *node = graph->nodes[feeds[index].node];
        tly_status status = check_feed(node, &feeds[index], request->rows);
        for (int earlier = 0; earlier < index; earlier++)
            if (feeds[earlier].node == feeds[index].node)
                status = FAIL(TLY_INVALID, "it is fed twice");
        if (status != TLY_OK)
            return graph_blame(graph, node, status);
        request->feeds[index] = (struct plan_feed){
            feeds[index].node, feeds[index].type, feeds[index].read && !given->line_readers[index]};
    }
    return TLY_OK;
}

// "attention", "grad", or such as "weight.grad".
static tly_status read_part(const struct node *node, const char *part, tly_mode mode,
                            struct plan_fetch *fetch) {
    bool own = node->operation->part && strcmp(part, node->operation->part) == 0;
    fetch->slot = own ? SLOT_PART : strcmp(part, "grad") == 0 ? SLOT_OUTPUT_GRADIENT : SLOT_COUNT;
    for (int index = 0; index < node->parameter_count; index++) {
        size_t length = strlen(node->parameters[index].suffix);
        if (strncmp(part, node->parameters[index].suffix, length) != 0 ||
            strcmp(part + length, ".grad") != 0)
            continue;
        if (node->frozen || node->parameters[index].statistic)
            return FAIL(TLY_INVALID, "there is no %s, since it does not learn", part);
        *fetch = (struct plan_fetch){fetch->node, SLOT_WEIGHT_GRADIENT, index};
    }
    if (fetch->slot == SLOT_COUNT)
        return FAIL(TLY_INVALID, "it has no part '%.60s'", part);
    return own || mode == TLY_TRAIN ? TLY_OK
                                    : FAIL(TLY_INVALID, "only TLY_TRAIN computes %s", part);
}

static tly_status read_fetches(const tly_graph *graph, const tly_fetch *fetches,
                               struct plan_request *request) {
    if (request->fetch_count == 0 && request->mode == TLY_INFER)
        return FAIL(TLY_INVALID, "a run that does not train must fetch something");
    for (int index = 0; index < request->fetch_count; index++) {
        TRY(graph_check_node(graph, fetches[index].node));
        const struct node *node = graph->nodes[fetches[index].node];
        const char *part = fetches[index].part;
        request->fetches[index] = (struct plan_fetch){fetches[index].node, SLOT_OUTPUT, 0};
        if (part && read_part(node, part, request->mode, &request->fetches[index]) != TLY_OK)
            return graph_blame(graph, node, TLY_INVALID);
    }
    return TLY_OK;
}

tly_status read_request(const tly_graph *graph, const tly_request *request, bool is_shared,
                        struct plan_request *result) {
    if (!request || (request->feed_count && !request->feeds) ||
        (request->fetch_count && !request->fetches) ||
        (request->mode != TLY_INFER && request->mode != TLY_TRAIN))
        return FAIL(TLY_INVALID, INCOMPLETE_REQUEST);
    if (request->feed_count > MOST_FEEDS || request->fetch_count > MOST_FETCHES)
        return FAIL(TLY_INVALID, "a run has at most %d feeds and %d fetches", MOST_FEEDS,
                    MOST_FETCHES);
    if (request->bags < 0 ||
        (request->bags > 0 && (request->mode != TLY_TRAIN || !graph_first(graph, "bag"))))
        return FAIL(TLY_INVALID, "`bags` is for training a model with a bag");
    *result = (struct plan_request){request->mode, .bags = request->bags, .shared = is_shared,
                                    .feed_count = (int)request->feed_count,
                                    .fetch_count = (int)request->fetch_count};
    TRY(read_feeds(graph, request, result));
    return read_fetches(graph, request->fetches, result);
}

// A bag of probabilities is still probabilities.
static const struct node *source_of_scores(const tly_graph *graph, const struct node *loss) {
    const struct node *input = graph->nodes[loss->inputs[0]],
                      *before = graph->nodes[input->inputs[0]];
    return input->operation->flags & JOINS_ROWS && before->operation->flags & SQUASHES ? before
                                                                                       : input;
}

// A loss that was only assumed may be wrong for a model that is only planned.
tly_status check_training(const struct plan *plan, bool running) {
    const tly_graph *graph = plan->graph;
    for (int index = 0; plan->request.mode == TLY_TRAIN && index < plan->instruction_count;
         index++) {
        const struct instruction *instruction = &plan->instructions[index];
        const struct node *node = graph->nodes[plan->blocks[instruction->block].handle];
        bool is_checked = node->operation->check_training &&
                          (running || (!node->assumed && node->operation->flags & IS_LOSS));
        tly_status status =
            is_checked ? node->operation->check_training(node, source_of_scores(graph, node))
                       : TLY_OK;
        if (status != TLY_OK)
            return graph_blame(graph, node, status);
    }
    return TLY_OK;
}

tly_status plan_check_kernels(const struct plan *plan) {
    for (const struct instruction *each = plan->instructions;
         each < plan->instructions + plan->instruction_count; each++) {
        if (each->kind != INSTRUCTION_STAGE || each->stage->run || each->stage->run_row)
            continue;
        const struct node *node = plan->graph->nodes[plan->blocks[each->block].handle];
        error_set("a %s layer can be planned and run forward, but not trained",
                  node->operation->kind);
        return graph_blame(plan->graph, node, TLY_INVALID);
    }
    return TLY_OK;
}
