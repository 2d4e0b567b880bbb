// "Does an argmax in the graph cost memory or batch size?" Given a model file, it only plans.
#include "common.h"

#define LIMIT "64MiB"
#define MODEL_LIMIT "12GiB"
enum { MODEL_ROWS = 32 };

// With last-use, whose memory grows with the batch and nothing else.
static tly_session *open_session(const tly_graph *graph, const char *limit) {
    tly_session *session;
    check(tly_session_open(graph, &session));
    check(tly_session_set(session, "policy", "last-use"));
    check(tly_session_set(session, "budget", limit));
    return session;
}

static long long largest_batch(const tly_graph *graph, tly_node loss, const char *limit) {
    tly_session *session = open_session(graph, limit);
    int64_t fits = 0, fails = 1 << 20;
    while (fits + 1 < fails) {
        int64_t rows = (fits + fails) / 2;
        tly_feed feeds[] = {{0, TLY_U8, rows, NULL, NULL}, {loss, TLY_I32, rows, NULL, NULL}};
        *(tly_session_plan(session, TLY_TRAIN, feeds, 2, NULL, 0) == TLY_OK ? &fits : &fails) =
            rows;
    }
    check(tly_session_close(session));
    return fits;
}

static void describe_training(const char *title, const tly_graph *graph, tly_node loss,
                              const tly_feed feeds[2]) {
    tly_session *session = open_session(graph, LIMIT);
    check(tly_session_run(session, TLY_TRAIN, feeds, 2, NULL, 0));
    printf("%s: training peak %lld bytes, largest batch in " LIMIT " %lld\n", title,
           statistic(session, "tensor_peak_bytes"), largest_batch(graph, loss, LIMIT));
    check(tly_session_close(session));
}

static void describe_plan(const char *title, const tly_graph *graph, tly_node loss) {
    tly_session *session = open_session(graph, MODEL_LIMIT);
    tly_feed feeds[] = {{0, TLY_U8, MODEL_ROWS, NULL, NULL},
                        {loss, TLY_I32, MODEL_ROWS, NULL, NULL}};
    check(tly_session_plan(session, TLY_TRAIN, feeds, 2, NULL, 0));
    printf("%s: training peak %lld bytes, largest batch in " MODEL_LIMIT " %lld\n", title,
           statistic(session, "planned_peak_bytes"), largest_batch(graph, loss, MODEL_LIMIT));
    check(tly_session_close(session));
}

// A line after the loss reads the layer above it, which gives the scores.
static int plan_model(const char *path) {
    tly_graph *graph;
    tly_node loss;
    check(tly_graph_load(path, &graph));
    check(tly_graph_find(graph, "loss1", &loss));
    describe_plan("argmax outside the graph", graph, loss);
    add(graph, "argmax", NULL);
    describe_plan("argmax inside the graph ", graph, loss);
    tly_graph_free(graph);
    return 0;
}

int main(int argc, char **argv) {
    if (argc > 1)
        return plan_model(argv[1]);
    tly_graph *graph;
    tly_node logits = build_classifier(&graph), loss = add(graph, "loss", "softmax");
    tly_feed feeds[2];
    feed_noise(0, loss, MOST_ROWS, feeds);
    describe_training("argmax outside the graph", graph, loss, feeds);

    tly_session *session = open_session(graph, LIMIT);
    static float scores[MOST_ROWS][10], labels[MOST_ROWS];
    for (int step = 0; step < 10; step++)
        check(tly_session_run(session, TLY_TRAIN, feeds, 2, NULL, 0));
    check(tly_session_run(session, TLY_INFER, feeds, 1, &(tly_fetch){logits, scores[0], NULL}, 1));

    tly_node argmax = add(graph, "argmax", "from=dense1");
    describe_training("argmax inside the graph ", graph, loss, feeds);
    for (int run = 1; run <= 3; run++) {
        long long extensions = statistic(session, "extensions"),
                  compilations = statistic(session, "compilations");
        check(tly_session_run(session, TLY_INFER, feeds, 1, &(tly_fetch){argmax, labels, NULL}, 1));
        printf("run %d after the change: %lld extension, %lld compilation\n", run,
               statistic(session, "extensions") - extensions,
               statistic(session, "compilations") - compilations);
    }

    int same = 0;
    for (int row = 0; row < MOST_ROWS; row++) {
        int best = 0;
        for (int class = 1; class < 10; class ++)
            best = scores[row][class] > scores[row][best] ? class : best;
        same += best == (int)labels[row];
    }
    printf("the same label for %d of %d pictures\n", same, MOST_ROWS);
    check(tly_session_close(session));
    tly_graph_free(graph);
    return 0;
}
