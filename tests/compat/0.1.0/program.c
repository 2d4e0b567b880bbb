// Resumes a checkpoint, or starts afresh and saves one, and prints what the model then gives.
// It calls every function of its release: program MODEL CHECKPOINT [TRACE]
#include <stdio.h>
#include <stdlib.h>

#include "tensortally.h"

enum { ROWS = 4, ROW_BYTES = 8 * 6 * 2 };

static void check(tly_status status) {
    if (status != TLY_OK) {
        fprintf(stderr, "tensortally %s: %s\n", tly_version(), tly_error());
        exit((int)status);
    }
}

static tly_status read_pixels(const void *context, int64_t first, int64_t count, void *rows) {
    (void)context;
    for (int64_t i = 0, at = first * ROW_BYTES; i < count * ROW_BYTES; i++, at++)
        ((uint8_t *)rows)[i] = (uint8_t)(at * at / 5 + at * 37);
    return TLY_OK;
}

static void print_graph(const tly_graph *graph) {
    for (tly_node node = 0; node < tly_graph_node_count(graph); node++) {
        int64_t shape[3];
        check(tly_node_shape(graph, node, shape));
        printf("%s %s %s %d %d %d\n", tly_node_text(graph, node, "name"),
               tly_node_text(graph, node, "kind"), tly_node_text(graph, node, "device"),
               (int)shape[0], (int)shape[1], (int)shape[2]);
    }
}

static void run(const tly_graph *graph, tly_session *session) {
    tly_node bag, logits, loss;
    check(tly_graph_find(graph, "bag1", &bag));
    check(tly_graph_find(graph, "logits", &logits));
    check(tly_graph_find(graph, "loss1", &loss));
    int32_t label = 2;
    float value, scores[3], attention[ROWS];
    tly_feed feeds[] = {{0, TLY_U8, ROWS, NULL, read_pixels}, {loss, TLY_I32, 1, &label, NULL}};
    tly_fetch fetches[] = {
        {loss, &value, NULL}, {logits, scores, NULL}, {bag, attention, "attention"}};
    check(tly_session_plan(session, TLY_TRAIN, feeds, 2, fetches, 1));
    for (int round = 0; round < 3; round++) {
        int64_t step;
        check(tly_session_run(session, TLY_TRAIN, feeds, 2, fetches, 1));
        check(tly_session_statistic(session, "step", &step));
        printf("step %d loss %f\n", (int)step, value);
    }
    check(tly_session_run(session, TLY_INFER, feeds, 1, fetches + 1, 2));
    printf("logits %f %f %f\n", scores[0], scores[1], scores[2]);
    printf("attention %f %f %f %f\n", attention[0], attention[1], attention[2], attention[3]);
}

int main(int count, char **arguments) {
    if (count < 3)
        return 2;
    tly_graph *graph;
    check(tly_graph_create(&graph));
    check(tly_graph_add(graph, "input", "2x2x1", NULL));
    printf("version %d\n", (int)tly_graph_version(graph));
    printf("refusal %d\n", tly_graph_add(graph, "no such layer", NULL, NULL));
    tly_graph_free(graph);

    tly_session *session;
    check(tly_graph_load(arguments[1], &graph));
    print_graph(graph);
    check(tly_session_open(graph, &session));
    check(tly_session_set(session, "seed", "7"));
    if (count > 3) {
        check(tly_session_set(session, "trace", arguments[3]));
        check(tly_session_set(session, "trace_steps", "1"));
    } else {
        check(tly_session_load(session, arguments[2], "resume=yes"));
    }
    run(graph, session);
    if (count > 3)
        check(tly_session_save(session, arguments[2]));
    check(tly_session_close(session));
    tly_graph_free(graph);
    return 0;
}
