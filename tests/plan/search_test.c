// The search against trying every combination of choices, on graphs small enough for that.
#include "tests/support/test.h"

#include <math.h>

#include "base/error.h"
#include "plan/compiler.h"

struct comparison {
    int64_t combinations,
        small_workspace_best; // of those, the ones that small workspaces made smaller
    double worst_time;  // ours over the best, at the memory of any combination that ours can meet
    double least_bytes; // our smallest peak over the smallest
};

// Counts through the keepings in base three.
static bool next_keeping(const struct compiler *compiler, struct choices *choices) {
    for (int action = 0; action < compiler->forward_count; action++)
        if (compiler->actions[action].replayable) {
            choices->keeping[action] = (uint8_t)((choices->keeping[action] + 1) % 3);
            if (choices->keeping[action] != KEEP)
                return true;
        }
    return false;
}

static int64_t hold_to_frontier(const struct compiler *compiler, struct timeline *timeline,
                                const struct candidate *frontier, int count,
                                struct comparison *result) {
    find_lifetimes(compiler, timeline);
    int index = 0;
    while (index < count && frontier[index].peak_bytes > timeline->peak_bytes)
        index++;
    if (index < count)
        result->worst_time = fmax(result->worst_time, frontier[index].seconds / timeline->seconds);
    result->least_bytes = fmax(result->least_bytes, (double)frontier[count - 1].peak_bytes /
                                                        (double)timeline->peak_bytes);
    result->combinations++;
    return timeline->peak_bytes;
}

static tly_status compare(struct compiler *compiler, void *context) {
    struct comparison *result = context;
    TRY(prepare(compiler, &(struct plan_limits){0}));
    struct timeline timeline = {0};
    int count;
    const struct candidate *frontier = search(compiler, &timeline, 0, &count);
    for (int index = 1; index < count; index++)
        assert_true(frontier[index].peak_bytes < frontier[index - 1].peak_bytes &&
                    frontier[index].seconds > frontier[index - 1].seconds);

    struct choices choices = {.keeping =
                                  REGION_ARRAY(compiler->scratch, uint8_t, compiler->action_count)};
    struct stretch *stretch = choices.stretches;
    for (stretch->chunking = 0; stretch->chunking < compiler->chunking_count &&
                                compiler->chunkings[stretch->chunking].bands == 1;
         stretch->chunking++)
        for (stretch->end = stretch->chunking > 0;
             stretch->end <= (stretch->chunking > 0 ? compiler->plan->block_count : 0);
             stretch->end++)
            do {
                int64_t peaks[2] = {0};
                for (int small_workspaces = 0;
                     small_workspaces <= !compiler->plan->options.no_split; small_workspaces++) {
                    choices.small_workspaces = small_workspaces;
                    if (schedule(compiler, &choices, &timeline))
                        peaks[small_workspaces] =
                            hold_to_frontier(compiler, &timeline, frontier, count, result);
                }
                result->small_workspace_best += peaks[1] > 0 && peaks[1] < peaks[0];
            } while (next_keeping(compiler, &choices));
    return TLY_OK;
}

static const char *random_model(uint64_t *seed, int layers) {
    const char *text =
        formatted("input 48x48x3\nconv %d pad=same name=n0\n", (int)draw_integer(seed, 4, 24));
    for (int layer = 1; layer < layers; layer++) {
        int kind = (int)draw_integer(seed, 0, 5);
        const char *line =
            kind == 0   ? "sigmoid"
            : kind == 1 ? "batchnorm"
            : kind == 2
                ? formatted("concat from=n%d,n%d", layer - 1, (int)draw_integer(seed, 0, layer - 1))
                : formatted("conv %d size=%d pad=same", (int)draw_integer(seed, 4, 32),
                            kind == 3 ? 1 : 3);
        text = formatted("%s%s name=n%d\n", text, line, layer);
    }
    return formatted("%savgpool global\n", text);
}

static void compare_on_random_graphs(bool splits, int layers, int trials) {
    uint64_t seed = 7;
    struct comparison result = {0};
    for (int trial = 0; trial < trials; trial++) {
        tly_graph *graph = NULL;
        assert_ok(tly_graph_load(scratch_text("model.net", random_model(&seed, layers)), &graph));
        struct plan_options options = {
            POLICY_LEAN, {SET_PORTABLE, splits ? 32 : 1, NULL}, .towers = 1, .no_split = !splits};
        struct plan_request request = {TLY_TRAIN, splits ? 4 : 32, .feed_count = 2,
                                       .feeds = {{0, .type = TLY_U8, .whole = true},
                                                 {graph->node_count - 1, .type = TLY_I32}}};
        assert_ok(with_compiler(graph, &options, &request, compare, &result, NULL));
        tly_graph_free(graph);
    }
    print_message("%lld combinations: time at most %.4f of the best, smallest peak at most %.4f\n",
                  (long long)result.combinations, result.worst_time, result.least_bytes);
    assert_true(result.combinations > 10000);
    assert_true(!splits ||
                result.small_workspace_best > 1000); // many threads make workspaces large
    assert_true(result.worst_time < 1.02);
    assert_true(result.least_bytes < 1.01);
}

static void replays_are_as_good_as_exhaustive_search(void **state) {
    (void)state;
    compare_on_random_graphs(false, 6, 12);
}

static void splits_are_as_good_as_exhaustive_search(void **state) {
    (void)state;
    compare_on_random_graphs(true, 4, 8);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(replays_are_as_good_as_exhaustive_search),
                                       cmocka_unit_test(splits_are_as_good_as_exhaustive_search)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
