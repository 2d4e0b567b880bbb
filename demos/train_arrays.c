// Teaches a small network to tell rows from columns, on arrays of its own. Builds as C or C++:
//     cc train_arrays.c $(pkg-config --cflags --libs tensortally)
#include <stdio.h>
#include <stdlib.h>
#include <tensortally.h>

static void check(tly_status status) {
    if (status != TLY_OK) {
        fprintf(stderr, "%s\n", tly_error());
        exit((int)status);
    }
}

int main(void) {
    static float images[16][8][8];
    int32_t labels[16];
    for (int image = 0; image < 16; image++) { // one bright row, or one bright column
        labels[image] = image % 2;
        for (int i = 0; i < 8; i++)
            images[image][labels[image] ? i : image / 2][labels[image] ? image / 2 : i] = 1;
    }

    tly_graph *graph;
    tly_node input, loss;
    check(tly_graph_create(&graph));
    check(tly_graph_add(graph, "optimizer", "adam lr=0.01", NULL));
    check(tly_graph_add(graph, "input", "8x8x1", &input));
    check(tly_graph_add(graph, "conv", "8 size=3 pad=same", NULL));
    check(tly_graph_add(graph, "relu", NULL, NULL));
    check(tly_graph_add(graph, "maxpool", "size=2", NULL));
    check(tly_graph_add(graph, "dense", "2", NULL));
    check(tly_graph_add(graph, "loss", "softmax", &loss));

    tly_session *session;
    check(tly_session_open(graph, &session));
    float value = 0;
    tly_feed feeds[] = {{input, TLY_F32, 16, images, NULL}, {loss, TLY_I32, 16, labels, NULL}};
    tly_fetch fetch = {loss, &value, NULL};
    for (int step = 1; step <= 100; step++) {
        check(tly_session_run(session, TLY_TRAIN, feeds, 2, &fetch, 1));
        if (step == 1 || step % 25 == 0)
            printf("step %d: loss %.4f\n", step, value);
    }

    int64_t planned, measured;
    check(tly_session_statistic(session, "planned_peak_bytes", &planned));
    check(tly_session_statistic(session, "tensor_peak_bytes", &measured));
    printf("peak: %lld bytes planned, %lld measured\n", (long long)planned, (long long)measured);
    check(tly_session_close(session));
    tly_graph_free(graph);
    return 0;
}
