// A .cfg file is refused, or else it is a graph; if that is small, it runs.
#include "tests/fuzz/fuzz.h"

#include "formats/darknet.h"
#include "graph/graph.h"

enum { MOST_VALUES = 4096 };

static bool is_small(const tly_graph *graph) {
    for (int node = 0; node < graph->node_count; node++)
        if (shape_size(graph->nodes[node]->shape) > MOST_VALUES)
            return false;
    return graph_parameter_count(graph) <= MOST_VALUES;
}

static void run(const tly_graph *graph) {
    static float image[MOST_VALUES], output[MOST_VALUES];
    tly_node outputs[MOST_OUTPUTS];
    tly_session *session = NULL;
    graph_outputs(graph, outputs);
    if (tly_session_open(graph, &session) == TLY_OK &&
        tly_session_set(session, "threads", "1") == TLY_OK &&
        tly_session_set(session, "budget", "16MiB") == TLY_OK)
        tly_session_run(session, TLY_INFER, &(tly_feed){0, TLY_F32, 1, image, NULL}, 1,
                        &(tly_fetch){outputs[0], output, NULL}, 1);
    tly_session_close(session);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tly_graph *graph = NULL;
    if (tly_graph_create(&graph) == TLY_OK && (graph->path = strdup(fuzz_path(bytes, size))) &&
        darknet_read_network(graph) == TLY_OK && is_small(graph))
        run(graph);
    tly_graph_free(graph);
    return 0;
}
