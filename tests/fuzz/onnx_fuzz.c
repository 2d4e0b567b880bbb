// An ONNX file is refused, or else its model can be planned and, if it is small, loaded and run.
#include "tests/fuzz/fuzz.h"

#include "formats/onnx.h"
#include "graph/graph.h"

enum { MOST_VALUES = 1 << 14, MOST_PLANNED_BYTES = 1 << 22 };

static void run(const tly_graph *graph) {
    static uint8_t pixels[MOST_VALUES];
    static float outputs[MOST_VALUES];
    tly_node last = graph->outputs[graph->output_count - 1];
    const tly_feed feed = {0, TLY_U8, 1, pixels, NULL};
    const tly_fetch fetch = {last, outputs, NULL};
    int64_t bytes = 0;
    tly_session *session = NULL;
    if (tly_session_open(graph, &session) == TLY_OK &&
        tly_session_set(session, "threads", "1") == TLY_OK &&
        tly_session_plan(session, TLY_INFER, &feed, 1, &fetch, 1) == TLY_OK &&
        tly_session_statistic(session, "planned_peak_bytes", &bytes) == TLY_OK &&
        bytes < MOST_PLANNED_BYTES && graph_parameter_count(graph) < MOST_VALUES &&
        shape_size(graph->nodes[0]->shape) <= MOST_VALUES &&
        shape_size(graph->nodes[last]->shape) <= MOST_VALUES &&
        tly_session_load(session, graph->path, NULL) == TLY_OK)
        tly_session_run(session, TLY_INFER, &feed, 1, &fetch, 1);
    tly_session_close(session);
}

// A model is known by its extension, so the bytes get a link of that name, in a folder of its own.
static char folder[] = "/tmp/onnx-fuzz-XXXXXX", path[sizeof folder + 16];

static void remove_link(void) {
    unlink(path);
    rmdir(folder);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    const char *target = fuzz_path(bytes, size);
    if (!*path && (!mkdtemp(folder) || sprintf(path, "%s/model.onnx", folder) < 0 ||
                   symlink(target, path) != 0 || atexit(remove_link) != 0))
        abort();
    tly_graph *graph = NULL;
    if (model_file_load(path, (struct model_request){.size = {size % 2 ? 8 : 0, size % 2 ? 8 : 0}},
                        &graph) == TLY_OK)
        run(graph);
    tly_graph_free(graph);
    return 0;
}
