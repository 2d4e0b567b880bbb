// Trains a step through one handle, through copies of it, or on two towers, and writes the trace.
// devices.sh compares the traces.
#include <string.h>

#include "common.h"

int main(int count, char **arguments) {
    if (count != 3) {
        fprintf(stderr, "usage: handles plain|aliases|towers TRACE\n");
        return 2;
    }
    tly_graph *graph;
    tly_node logits = build_classifier(&graph), loss = add(graph, "loss", "softmax");
    if (strcmp(arguments[1], "aliases") == 0) {
        tly_node second_name = logits, list[1000];
        for (int index = 0; index < 1000; index++)
            list[index] = second_name;
        check(tly_graph_find(graph, tly_node_text(graph, list[999], "name"), &logits));
    }

    tly_session *session;
    check(tly_session_open(graph, &session));
    check(tly_session_set(session, "trace", arguments[2]));
    check(tly_session_set(session, "threads", "1")); // a device, so that workspaces compare
    check(tly_session_set(session, "devices", strcmp(arguments[1], "towers") == 0 ? "2" : "1"));
    tly_feed feeds[2];
    static float outputs[MOST_ROWS][10];
    feed_noise(0, loss, MOST_ROWS, feeds);
    check(tly_session_run(session, TLY_TRAIN, feeds, 2, &(tly_fetch){logits, outputs[0], NULL}, 1));

    printf("%s: %lld allocations; peak %lld bytes: %lld on cpu:0, %lld on cpu:1\n", arguments[1],
           statistic(session, "allocations"), statistic(session, "tensor_peak_bytes"),
           statistic(session, "cpu:0.tensor_peak_bytes"),
           statistic(session, "cpu:1.tensor_peak_bytes"));
    check(tly_session_close(session));
    tly_graph_free(graph);
    return 0;
}
