// What a program can ask of a session beyond whole arrays: its own loss, lines, and several bags.
#include <math.h>
#include <string.h>

#include "tests/support/test.h"

enum { ROWS = 4, SIDE = 128, AREA = SIDE * SIDE, WEIGHTS = 4 * 9 };
static float images[ROWS * AREA];

struct network {
    tly_graph *graph;
    tly_session *session;
    tly_node loss; // the input is node 0
};

static struct network open_network(const char *rest) {
    struct network network;
    const char *start = "batch 4\noptimizer sgd lr=0.5\ninput 128x128x1\nconv 4 name=first\ntanh\n";
    assert_ok(tly_graph_load(scratch_text("m.net", formatted("%s%s name=end\n", start, rest)),
                             &network.graph));
    assert_ok(tly_graph_find(network.graph, "end", &network.loss));
    assert_ok(tly_session_open(network.graph, &network.session));
    return network;
}

static void assert_same_weights_and_close(struct network one, struct network other) {
    float weights[2][WEIGHTS];
    struct network networks[] = {one, other};
    for (int index = 0; index < 2; index++) {
        assert_ok(
            tly_session_read(networks[index].session, "first.weight", weights[index], WEIGHTS));
        assert_ok(tly_session_close(networks[index].session));
        tly_graph_free(networks[index].graph);
    }
    for (int index = 0; index < WEIGHTS; index++)
        assert_float_equal(weights[0][index], weights[1][index], 1e-6);
}

static tly_status mean_square(void *context, const int64_t shape[4], const float *scores,
                              const void *labels, float *loss, float *gradient) {
    const float *targets = labels;
    int64_t count = shape[0] * shape[3];
    *loss = 0;
    for (int64_t at = 0; at < count; at++) {
        *loss += (scores[at] - targets[at]) * (scores[at] - targets[at]) / (float)count;
        gradient[at] = 2 * (scores[at] - targets[at]) / (float)count;
    }
    return *(const tly_status *)context;
}

static void a_loss_function_trains_as_the_built_in_one_does(void **state) {
    (void)state;
    const char *rest = "avgpool global\ndense 2\nloss mse";
    struct network built_in = open_network(rest), own = open_network(rest);
    tly_status answer = TLY_FAILED;
    assert_ok(tly_graph_set_loss(own.graph, mean_square, &answer));
    tly_feed feeds[] = {{0, TLY_F32, ROWS, images, NULL}, {own.loss, TLY_F32, ROWS, images, NULL}};
    assert_status(tly_session_run(own.session, TLY_TRAIN, feeds, 2, NULL, 0), TLY_FAILED);
    answer = TLY_OK;
    assert_ok(tly_session_run(own.session, TLY_TRAIN, feeds, 2, NULL, 0));
    assert_ok(tly_session_run(built_in.session, TLY_TRAIN, feeds, 2, NULL, 0));
    assert_same_weights_and_close(built_in, own);
}

static tly_status read_lines(const void *context, int64_t row, int64_t first, int64_t count,
                             void *values) {
    memcpy(values, (const float *)context + row * AREA + first * SIDE,
           (size_t)count * SIDE * sizeof(float));
    return TLY_OK;
}

static tly_status read_rows(const void *context, int64_t first, int64_t count, void *rows) {
    return read_lines(context, first, 0, count * SIDE, rows);
}

static tly_status write_lines(void *context, int64_t row, int64_t first, int64_t count,
                              const float *values) {
    memcpy((float *)context + row * AREA + first * SIDE, values,
           (size_t)count * SIDE * sizeof(float));
    return TLY_OK;
}

static void lines_pass_through_a_budget_that_one_picture_does_not_fit(void **state) {
    (void)state;
    static float whole[ROWS * AREA], streamed[ROWS * AREA];
    struct network network = open_network("conv 64 size=1\ntanh\nconv 1 pad=2");
    tly_feed feed = {0, TLY_F32, ROWS, images, NULL};
    tly_fetch fetch = {network.loss, whole, NULL};
    assert_ok(tly_session_run(network.session, TLY_INFER, &feed, 1, &fetch, 1));
    assert_ok(tly_session_set(network.session, "budget", "3MiB")); // one picture's tanh2 takes 3.9
    feed.read = read_rows;
    fetch.data = streamed;
    tly_request request = {TLY_INFER,
                           &feed,
                           1,
                           &fetch,
                           1,
                           .line_readers = {read_lines},
                           .line_writers = {write_lines}};
    assert_ok(tly_session_run_request(network.session, &request));
    for (int at = 0; at < ROWS * AREA; at++)
        assert_float_equal(streamed[at], whole[at], 1e-5);
    assert_ok(tly_session_close(network.session));
    tly_graph_free(network.graph);
}

// Two bags of the same pictures and label give the update that one of them gives.
static void several_bags_share_an_update(void **state) {
    (void)state;
    const char *rest = "avgpool global\nbag mean\ndense 2\nloss softmax";
    struct network one = open_network(rest), two = open_network(rest);
    static float twice[ROWS * AREA];
    memcpy(twice, images, sizeof twice / 2);
    memcpy((char *)twice + sizeof twice / 2, images, sizeof twice / 2);
    const int32_t labels[] = {1, 1};
    tly_feed feeds[] = {{0, TLY_F32, ROWS / 2, twice, NULL}, {one.loss, TLY_I32, 1, labels, NULL}};
    assert_ok(tly_session_run(one.session, TLY_TRAIN, feeds, 2, NULL, 0));
    tly_request request = {TLY_TRAIN, feeds, 2, .bags = 2, .bag_ends = (int64_t[]){ROWS / 2, ROWS}};
    assert_ok(tly_session_run_request(two.session, &request));
    assert_same_weights_and_close(one, two);
}

int main(void) {
    uint64_t seed = 1;
    for (int at = 0; at < ROWS * AREA; at++)
        images[at] = draw_float(&seed);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_loss_function_trains_as_the_built_in_one_does),
        cmocka_unit_test(lines_pass_through_a_budget_that_one_picture_does_not_fit),
        cmocka_unit_test(several_bags_share_an_update),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
