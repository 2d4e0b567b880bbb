// time-forward MODEL THREADS: prints the seconds of some forward passes on one image, as JSON.
#include <stdio.h>
#include <stdlib.h>

#include "base/error.h"
#include "base/machine.h"
#include "graph/graph.h"
#include "tests/darknet/case.h"

enum { PASSES = 20 };

static tly_status time_passes(tly_session *session, tly_feed feed, tly_fetch fetch) {
    for (int pass = 1; pass <= PASSES; pass++) {
        int64_t start = machine_nanoseconds();
        TRY(tly_session_run(session, TLY_INFER, &feed, 1, &fetch, 1));
        printf("{\"step\":%d,\"seconds\":%f}\n", pass,
               (double)(machine_nanoseconds() - start) / 1e9);
    }
    return TLY_OK;
}

static tly_status time_graph(const tly_graph *graph, tly_session *session) {
    tly_node outputs[MOST_OUTPUTS];
    graph_outputs(graph, outputs);
    int64_t size = shape_size(graph->nodes[0]->shape);
    float *values =
        calloc((size_t)(size + shape_size(graph->nodes[outputs[0]]->shape)), sizeof *values);
    if (!values)
        return OUT_OF_MEMORY();
    for (int64_t i = 0; i < size; i++)
        values[i] = case_pixel(0, i);
    tly_status status = time_passes(session, (tly_feed){0, TLY_F32, 1, values, NULL},
                                    (tly_fetch){outputs[0], values + size, NULL});
    free(values);
    return status;
}

int main(int count, char **arguments) {
    tly_graph *graph = NULL;
    tly_session *session = NULL;
    bool failed = count != 3 || tly_graph_load(arguments[1], &graph) ||
                  tly_session_open(graph, &session) ||
                  tly_session_set(session, "threads", arguments[2]) || time_graph(graph, session);
    if (failed)
        fprintf(stderr, "%s\n", count == 3 ? tly_error() : "usage: time-forward MODEL THREADS");
    tly_session_close(session);
    tly_graph_free(graph);
    return failed;
}
