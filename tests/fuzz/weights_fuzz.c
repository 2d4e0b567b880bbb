// A .weights file is refused or loaded, whole or as a backbone.
#include "tests/fuzz/fuzz.h"

#include "base/arithmetic.h"
#include "execution/session.h"
#include "formats/darknet.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    static const char *const lines[][2] = {{"input", "2x2x1"},
                                           {"conv", "2 size=1 bias=no"},
                                           {"batchnorm", NULL},
                                           {"local", "1 size=2"},
                                           {"dense", "2"}};
    tly_graph *graph = NULL;
    tly_session *session = NULL;
    if (tly_graph_create(&graph) != TLY_OK)
        abort();
    for (size_t i = 0; i < COUNT_OF(lines); i++)
        if (tly_graph_add(graph, lines[i][0], lines[i][1], NULL) != TLY_OK)
            abort();
    if (tly_session_open(graph, &session) != TLY_OK)
        abort();
    for (int backbone = 0; backbone < 2; backbone++) {
        struct darknet_weights loaded;
        if (darknet_load_weights(session, fuzz_path(bytes, size),
                                 (struct darknet_request){
                                     backbone, false, tly_graph_node_count(session_graph(session))},
                                 &loaded) == TLY_OK &&
            (loaded.seen < 0 || (!backbone && loaded.first_missing != COUNT_OF(lines))))
            abort();
    }
    tly_session_close(session);
    tly_graph_free(graph);
    return 0;
}
