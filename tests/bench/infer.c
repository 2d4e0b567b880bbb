// infer MODEL BATCH RUNS [OPTION=VALUE ...]: prints the seconds of each run on floats, as JSON.
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "base/random.h"
#include "graph/graph.h"

static tly_status time_runs(tly_session *session, tly_feed feed, tly_fetch fetch, long runs) {
    for (long run = 1; run <= runs; run++) {
        int64_t start = machine_nanoseconds();
        TRY(tly_session_run(session, TLY_INFER, &feed, 1, &fetch, 1));
        printf("{\"step\":%ld,\"seconds\":%f}\n", run,
               (double)(machine_nanoseconds() - start) / 1e9);
    }
    return TLY_OK;
}

static tly_status time_graph(const tly_graph *graph, tly_session *session, int64_t rows,
                             long runs) {
    tly_node outputs[MOST_OUTPUTS];
    graph_outputs(graph, outputs);
    int64_t size = rows * shape_size(graph->nodes[0]->shape);
    float *values =
        calloc((size_t)(size + rows * shape_size(graph->nodes[outputs[0]]->shape)), sizeof *values);
    if (!values)
        return OUT_OF_MEMORY();
    for (int64_t index = 0; index < size; index++)
        values[index] = random_unit(random_mix(1, (uint64_t)index));
    tly_status status = time_runs(session, (tly_feed){0, TLY_F32, rows, values, NULL},
                                  (tly_fetch){outputs[0], values + size, NULL}, runs);
    free(values);
    return status;
}

static tly_status set_options(tly_session *session, char **options) {
    for (; *options; options++) {
        const char *key = strsep(options, "=");
        TRY(tly_session_set(session, key, *options));
    }
    return TLY_OK;
}

int main(int count, char **arguments) {
    tly_graph *graph = NULL;
    tly_session *session = NULL;
    bool failed =
        count < 4 || tly_graph_load(arguments[1], &graph) || tly_session_open(graph, &session) ||
        set_options(session, arguments + 4) ||
        time_graph(graph, session, strtol(arguments[2], NULL, 10), strtol(arguments[3], NULL, 10));
    if (failed)
        fprintf(stderr, "%s\n",
                count < 4 ? "usage: infer MODEL BATCH RUNS [OPTION=VALUE ...]" : tly_error());
    tly_session_close(session);
    tly_graph_free(graph);
    return failed;
}
