// Finite differences, for what libdarknet cannot check: random crops, weighted shortcuts, and
// gradients that are added to another reader's.
#include <math.h>
#include <string.h>

#include "execution/session.h"
#include "tests/support/test.h"

enum { ROWS = 3, MOST_VALUES = 2048 };

static float images[MOST_VALUES], targets[MOST_VALUES];

// The first step of a new session, so that random draws repeat. It moves one weight by `nudge`
// first, and reports how the update changed that weight.
static double first_loss(const tly_graph *graph, tly_node node, int64_t index, float nudge,
                         float *change) {
    tly_session *session;
    float *weights, loss;
    assert_ok(tly_session_open(graph, &session));
    assert_ok(tly_session_set(session, "threads", "2"));
    assert_ok(session_variable(session, node, 0, ROLE_WEIGHT, &weights));
    float before = weights[index] += nudge;
    tly_node last = graph->node_count - 1;
    tly_feed feeds[] = {{0, TLY_F32, ROWS, images, NULL}, {last, TLY_F32, ROWS, targets, NULL}};
    assert_ok(tly_session_run(session, TLY_TRAIN, feeds, 2, &(tly_fetch){last, &loss, NULL}, 1));
    assert_ok(session_variable(session, node, 0, ROLE_WEIGHT, &weights));
    *change = weights[index] - before;
    assert_ok(tly_session_close(session));
    return loss;
}

static void check_layers(const char *layers) {
    tly_graph *graph;
    const char *text =
        formatted("optimizer sgd lr=1\ninput 4x6x2\nconv 4 size=1\n%s\nloss sse\n", layers);
    assert_ok(tly_graph_load(scratch_text("model.net", text), &graph));
    uint64_t state = 1;
    for (int i = 0; i < MOST_VALUES; i++) {
        images[i] = draw_float(&state);
        targets[i] = draw_float(&state);
    }
    const float nudge = 4e-3F;
    for (tly_node node = 0; node < graph->node_count; node++)
        for (int trial = 0; graph->nodes[node]->parameter_count > 0 && trial < 4; trial++) {
            int64_t index =
                draw_integer(&state, 0, parameter_size(&graph->nodes[node]->parameters[0]) - 1);
            float change;
            double rise = first_loss(graph, node, index, nudge, &change) -
                          first_loss(graph, node, index, -nudge, &change);
            first_loss(graph, node, index, 0, &change);
            if (!(fabs(rise / (2 * nudge) + change) < 1e-2 * (1 + fabsf(change))))
                fail_msg("%s: %g by differences, %g backward", layers, rise / (2 * nudge), -change);
        }
    tly_graph_free(graph);
}

// Each layer is there twice, reading one tensor, so that one of the two must add its gradient.
static void gradients_match_finite_differences(void **state) {
    (void)state;
    static const char *const layers[] = {
        "crop 3x3 flip=yes", "upsample stride=2",       "reorg",
        "reorg reverse=yes", "scale -2 shift=1",        "ramp",
        "local 3 pad=1",     "local 2 size=2 stride=2",
    };
    for (size_t i = 0; i < COUNT_OF(layers); i++)
        check_layers(
            formatted("%s name=a\n%s name=b from=conv1\nadd from=a,b", layers[i], layers[i]));
    check_layers("conv 3 size=2 stride=2\nshortcut from=conv2,conv1 alpha=0.5 beta=2");
    check_layers("conv 3 size=2 stride=2\nshortcut from=conv1,conv2 alpha=-1 beta=0.5");
    check_layers("shortcut from=conv1,conv1 alpha=0.5 beta=2");
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(gradients_match_finite_differences)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
