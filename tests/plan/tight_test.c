// Limits under which the planner gives something up: threads, or its own search.
#include "tests/support/test.h"

#include "tests/support/planning.h"

static struct plan *compile(const tly_graph *graph, int threads, bool no_split, int64_t limit) {
    struct plan_options options = {
        POLICY_LEAN, {SET_PORTABLE, threads, NULL}, .towers = 1, .no_split = no_split};
    struct plan_request request = {
        TLY_TRAIN, 64, .feed_count = 2,
        .feeds = {{0, .type = TLY_U8}, {graph->node_count - 1, .type = TLY_I32}}};
    return plan_within(graph, &options, &request, limit);
}

static void threads_give_way_to_larger_rounds(void **state) {
    (void)state;
    tly_graph *graph = NULL;
    assert_ok(
        tly_graph_load(scratch_text("model.net", "input 8x8x3\nconv 8\nrelu\ndense 10\n"), &graph));
    struct plan *refused = compile(graph, 4, false, 1), *roomy = compile(graph, 4, false, GIB);
    struct plan *tight = compile(graph, 4, false, refused->smallest_arena_bytes);
    assert_int_equal(roomy->options.processor.threads, 4);
    assert_true(tight->fits && tight->options.processor.threads < 4 && tight->chunk_rows >= 16);
    struct plan *exact = compile(graph, 4, true, roomy->arena_bytes - 1);
    assert_int_equal(exact->options.processor.threads, 4);
    plan_free(refused), plan_free(roomy), plan_free(tight), plan_free(exact);
    tly_graph_free(graph);
}

static void a_very_deep_model_is_not_searched_without_room_for_that(void **state) {
    (void)state;
    tly_graph *graph = NULL;
    assert_ok(tly_graph_create(&graph));
    assert_ok(tly_graph_add(graph, "input", "16x16x8", NULL));
    for (int layer = 0; layer < 4000; layer++)
        assert_ok(tly_graph_add(graph, "tanh", NULL, NULL));
    assert_ok(tly_graph_add(graph, "dense", "3", NULL));
    assert_ok(tly_graph_add(graph, "loss", "softmax", NULL));
    struct plan *plan = compile(graph, 1, false, 100 * KIB);
    assert_true(plan->too_deep && !plan->fits);
    assert_int_equal(plan->smallest_arena_bytes, plan->arena_bytes);
    plan_free(plan);
    tly_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(threads_give_way_to_larger_rounds),
        cmocka_unit_test(a_very_deep_model_is_not_searched_without_room_for_that),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
