// A model file is refused, or else it can be planned, with and without a budget.
#include "tests/fuzz/fuzz.h"

#include "graph/graph.h"

static void plan(const tly_graph *graph, tly_mode mode, const char *key, const char *value) {
    const struct node *loss = graph_first(graph, "loss");
    tly_node input = 0, labelled = 0, outputs[MOST_OUTPUTS];
    if (tly_graph_find(graph, "input", &input) != TLY_OK || !graph_outputs(graph, outputs))
        return;
    if (mode == TLY_TRAIN && (!loss || tly_graph_find(graph, loss->name, &labelled) != TLY_OK))
        return;
    const tly_feed feeds[] = {
        {.node = input, .type = TLY_U8, .rows = graph->batch},
        {.node = labelled, .type = TLY_I32, .rows = loss && loss->one_row ? 1 : graph->batch},
    };
    const tly_fetch fetch = {.node = mode == TLY_TRAIN ? labelled : outputs[0]};
    tly_session *session = NULL;
    if (tly_session_open(graph, &session) == TLY_OK &&
        tly_session_set(session, key, value) == TLY_OK)
        tly_session_plan(session, mode, feeds, mode == TLY_TRAIN ? 2 : 1, &fetch, 1);
    tly_session_close(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tly_graph *graph = NULL;
    if (tly_graph_load(fuzz_path(bytes, size), &graph) != TLY_OK)
        return 0;
    plan(graph, TLY_INFER, "policy", "keep-all");
    plan(graph, TLY_TRAIN, "policy", "last-use");
    plan(graph, TLY_TRAIN, "policy", "lean");
    if (size % 128 == 0) // fitting a budget takes far longer than the rest
        plan(graph, TLY_TRAIN, "budget", "256KiB");
    tly_graph_free(graph);
    return 0;
}
