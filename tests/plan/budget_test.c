// Whatever the graph, policy, devices and budget, the plan is sound and trains the same weights.
#include "tests/support/test.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "execution/session.h"
#include "tests/support/plan_checker.h"
#include "tests/support/random_model.h"

enum { STEPS = 3, MOST_RESULTS = 1 << 18 };

struct trial {
    uint64_t number, seed;
    struct random_model model;
    tly_graph *graph;
    tly_node logits, loss;
    int64_t rows[STEPS]; // a full batch, a smaller one, and a full one again
    uint8_t pixels[MOST_RANDOM_ROWS * MOST_RANDOM_VALUES];
    int32_t labels[MOST_RANDOM_ROWS];
    const char *options; // of the session being tested, as "key=value ..."
};

// Losses, then what inference gives, then every weight and running statistic.
struct result {
    float values[MOST_RESULTS];
    float updates[MOST_RESULTS]; // what training added to each weight, at the same index
    int64_t count, peak, activation_bytes, arena, bands;
};

#define EXPECT(trial, condition, ...)                                              \
    do {                                                                           \
        if (!(condition))                                                          \
            fail_msg("%s\nin trial %d, with %s, of:\n%s", formatted(__VA_ARGS__),  \
                     (int)(trial)->number, (trial)->options, (trial)->model.text); \
    } while (0)

// Also draws its batches.
static void load_model(struct trial *trial) {
    tly_status status =
        tly_graph_load(scratch_text("random.net", trial->model.text), &trial->graph);
    EXPECT(trial, status == TLY_OK, "%s", tly_error());
    assert_ok(tly_graph_find(trial->graph, "logits", &trial->logits));
    trial->loss = trial->logits + 1;
    trial->rows[0] = trial->rows[2] = trial->model.batch;
    trial->rows[1] = draw_integer(&trial->seed, 1, trial->model.batch);
    for (size_t i = 0; i < sizeof trial->pixels; i++)
        trial->pixels[i] = (uint8_t)draw_integer(&trial->seed, 0, 255);
    for (int i = 0; i < MOST_RANDOM_ROWS; i++)
        trial->labels[i] = (int32_t)draw_integer(&trial->seed, 0, RANDOM_CLASSES - 1);
}

static void begin_trial(struct trial *trial, uint64_t number, int most_blocks, bool tall) {
    *trial = (struct trial){.number = number, .seed = number << 32, .options = ""};
    trial->model = draw_model(&trial->seed, most_blocks, tall);
    load_model(trial);
}

static tly_session *open_session(struct trial *trial, const char *options) {
    tly_session *session;
    trial->options = options;
    assert_ok(tly_session_open(trial->graph, &session));
    char *rest = (char *)formatted("poison=yes threads=1 %s", options);
    for (char *value; (value = strsep(&rest, " "));) {
        const char *key = strsep(&value, "=");
        assert_ok(tly_session_set(session, key, value));
    }
    return session;
}

static int64_t statistic(const tly_session *session, const char *key) {
    int64_t value = 0;
    assert_ok(tly_session_statistic(session, key, &value));
    return value;
}

// Runs, or only plans if there is no room for the output, and checks the plan if it fits.
static tly_status step(struct trial *trial, tly_session *session, tly_mode mode, int64_t rows,
                       float *output) {
    tly_feed feeds[] = {
        {.node = 0, .type = TLY_U8, .rows = rows, .data = trial->pixels},
        {.node = trial->loss, TLY_I32, trial->model.has_bag ? 1 : rows, .data = trial->labels}};
    tly_fetch fetch = {.node = mode == TLY_TRAIN ? trial->loss : trial->logits, .data = output};
    tly_status status = (output ? tly_session_run : tly_session_plan)(
        session, mode, feeds, mode == TLY_TRAIN ? 2 : 1, &fetch, 1);
    EXPECT(trial, status == TLY_OK || (!output && status == TLY_NO_MEMORY), "%s on %d rows: %s",
           mode == TLY_TRAIN ? "training" : "inference", (int)rows, tly_error());
    const char *fault = status == TLY_OK ? plan_fault(session_plan(session), rows) : NULL;
    EXPECT(trial, !fault, "%s", fault);
    return status;
}

// The weights follow the losses and what inference gives.
static int64_t first_weight(const struct trial *trial) {
    return STEPS + RANDOM_CLASSES * (trial->model.has_bag ? 1 : trial->rows[0]);
}

// Returns the index after the last.
static int64_t copy_weights(const struct trial *trial, tly_session *session, float *target) {
    int64_t count = first_weight(trial);
    for (tly_node handle = 0; handle < trial->graph->node_count; handle++) {
        const struct node *node = trial->graph->nodes[handle];
        for (int index = 0; node->owner == handle && index < node->parameter_count; index++) {
            float *values;
            int64_t size = parameter_size(&node->parameters[index]);
            assert_ok(session_variable(session, handle, index, ROLE_WEIGHT, &values));
            assert_true(count + size <= MOST_RESULTS);
            memcpy(target + count, values, (size_t)size * sizeof *values);
            count += size;
        }
    }
    return count;
}

static void find_updates(struct trial *trial, struct result *result) {
    tly_session *untrained;
    assert_ok(tly_session_open(trial->graph, &untrained));
    copy_weights(trial, untrained, result->updates);
    for (int64_t i = first_weight(trial); i < result->count; i++)
        result->updates[i] = result->values[i] - result->updates[i];
    assert_ok(tly_session_close(untrained));
}

static void train(struct trial *trial, const char *options, struct result *result) {
    tly_session *session = open_session(trial, options);
    for (result->count = 0; result->count < STEPS; result->count++)
        step(trial, session, TLY_TRAIN, trial->rows[result->count], &result->values[result->count]);
    result->peak = statistic(session, "tensor_peak_bytes");
    result->arena = statistic(session, "planned_arena_bytes");
    result->activation_bytes = session_plan(session)->peak_by_category[CATEGORY_ACTIVATION];
    result->bands = session_plan(session)->bands;
    int64_t planned = statistic(session, "planned_peak_bytes");
    EXPECT(trial, result->peak == planned, "the peak is %lld, but %lld was planned",
           (long long)result->peak, (long long)planned);
    // Inference fuses other layers and may pick other methods, so it can need a little more.
    if (step(trial, session, TLY_INFER, trial->rows[0], NULL) != TLY_OK) {
        int64_t needed = statistic(session, "smallest_budget_bytes");
        EXPECT(trial, needed < result->arena + 4 * KIB, "inference needs %lld", (long long)needed);
        assert_ok(tly_session_set(session, "budget", formatted("%lld", (long long)needed)));
    }
    step(trial, session, TLY_INFER, trial->rows[0], result->values + result->count);
    result->count = copy_weights(trial, session, result->values);
    assert_ok(tly_session_close(session));
}

static void compare(const struct trial *trial, const struct result *result,
                    const struct result *expected, float tolerance) {
    assert_int_equal(result->count, expected->count);
    for (int64_t i = 0; i < result->count; i++) {
        float value = result->values[i], wanted = expected->values[i];
        EXPECT(trial, fabsf(value - wanted) <= tolerance * (1 + fabsf(wanted)),
               "value %d is %.9g, not %.9g", (int)i, value, wanted);
    }
}

static int64_t smallest_budget(struct trial *trial, const char *options) {
    tly_session *session = open_session(trial, formatted("%s budget=1", options));
    assert_status(step(trial, session, TLY_TRAIN, trial->rows[0], NULL), TLY_NO_MEMORY);
    int64_t smallest = statistic(session, "smallest_budget_bytes");
    assert_ok(tly_session_close(session));
    return smallest;
}

static struct trial trial;
static struct result expected, unlimited, result;
static const float CLOSE = 2e-4F, NEAR = 0.05F;

// TRIALS=5000 or TRIALS=100-199 in the environment tries other graphs than the usual ones.
static uint64_t first_trial, end_trial = 16;

static void policies_and_towers_train_alike(void **state) {
    (void)state;
    for (uint64_t number = first_trial; number < end_trial; number++) {
        begin_trial(&trial, number, 5, false);
        train(&trial, "policy=keep-all", &expected);
        static const char *const others[] = {"policy=last-use", "policy=lean", "fusion=no",
                                             "devices=2", "policy=last-use devices=3"};
        for (size_t i = 0; i < COUNT_OF(others); i++) {
            train(&trial, others[i], &result);
            compare(&trial, &result, &expected, CLOSE);
        }
        tly_graph_free(trial.graph);
    }
}

// Returns how many of the budgets lowered the peak.
static int train_under_budgets(const char *options, float tolerance) {
    train(&trial, options, &unlimited);
    int64_t smallest = smallest_budget(&trial, options);
    int64_t budgets[] = {draw_integer(&trial.seed, smallest, size_max(smallest, unlimited.arena)),
                         smallest};
    int lowered = 0;
    for (size_t i = 0; i < COUNT_OF(budgets); i++) {
        train(&trial, formatted("%s budget=%lld", options, (long long)budgets[i]), &result);
        compare(&trial, &result, &unlimited, tolerance);
        EXPECT(&trial, result.arena <= budgets[i], "the arena is %lld", (long long)result.arena);
        lowered += result.peak < unlimited.peak;
    }
    return lowered;
}

static void budgets_keep_the_result(void **state) {
    (void)state;
    uint64_t recomputed = 0, split = 0;
    for (uint64_t number = first_trial; number < end_trial; number++) {
        begin_trial(&trial, number, 8, false);
        const char *devices = formatted("devices=%d", number % 4 ? 1 : 2 + (int)(number / 4 % 2));
        recomputed += (uint64_t)train_under_budgets(formatted("%s split=no", devices), 0);
        split += (uint64_t)train_under_budgets(devices, CLOSE);
        tly_graph_free(trial.graph);
    }
    assert_true(recomputed > (end_trial - first_trial) / 4);
    assert_true(split > (end_trial - first_trial) / 2);
}

static void bands_keep_the_result(void **state) {
    (void)state;
    uint64_t banded = 0;
    for (uint64_t number = first_trial; number < end_trial; number++) {
        begin_trial(&trial, number, 5, true);
        train_under_budgets("split=yes", CLOSE);
        banded += result.bands > 1;
        tly_graph_free(trial.graph);
    }
    assert_true(banded > (end_trial - first_trial) / 2);
}

// Weights hardly move in three steps, so they would be near even if nothing were learned. Each
// layer's update must be right to `tolerance` of its length. One that is tiny beside the model's
// whole update is what remains when terms cancel, and may be further off.
static void compare_updates(struct result *actual, double tolerance) {
    find_updates(&trial, actual);
    find_updates(&trial, &expected);
    int64_t first = first_weight(&trial);
    double errors[128] = {0}, lengths[128] = {0}, whole_error = 0, whole_length = 0;
    assert_true(trial.graph->node_count <= (int)COUNT_OF(errors));
    for (tly_node handle = 0; handle < trial.graph->node_count; handle++) {
        const struct node *node = trial.graph->nodes[handle];
        for (int index = 0; node->owner == handle && index < node->parameter_count; index++) {
            int64_t end = first + parameter_size(&node->parameters[index]);
            for (int64_t i = first; i < end && !node->parameters[index].statistic; i++) {
                errors[handle] = hypot(errors[handle], actual->updates[i] - expected.updates[i]);
                lengths[handle] = hypot(lengths[handle], expected.updates[i]);
            }
            first = end;
        }
        whole_error = hypot(whole_error, errors[handle]);
        whole_length = hypot(whole_length, lengths[handle]);
    }
    EXPECT(&trial, whole_error < tolerance * whole_length, "an update of %g is off by %g",
           whole_length, whole_error);
    for (tly_node handle = 0; handle < trial.graph->node_count; handle++)
        EXPECT(&trial, errors[handle] <= tolerance * (lengths[handle] + whole_length / 4),
               "%s's update of %g is off by %g", trial.graph->nodes[handle]->name, lengths[handle],
               errors[handle]);
}

static void bfloat16_trains_much_alike_under_any_budget(void **state) {
    (void)state;
    uint64_t smaller = 0;
    for (uint64_t number = first_trial; number < end_trial; number += 2) {
        begin_trial(&trial, number, 5, number % 4 == 0);
        train_under_budgets("precision=bf16 split=no", 0);
        train(&trial, "precision=f32", &expected);
        train_under_budgets("precision=bf16", NEAR);
        trial.options = "precision=bf16, against f32";
        compare(&trial, &unlimited, &expected, NEAR);
        // Random pixels may nearly tie for a global maximum; the next test has none that do.
        double tolerance = strstr(trial.model.text, "maxpool global") ? 3 * NEAR : NEAR;
        compare_updates(&unlimited, tolerance);
        compare_updates(&result, tolerance);
        smaller += unlimited.activation_bytes < expected.activation_bytes;
        tly_graph_free(trial.graph);
    }
    assert_true(smaller > (end_trial - first_trial) / 4);
}

// Where two pixels nearly tie, rounding may give a channel's gradient to the other. None do here.
static void without_ties_bfloat16_finds_the_same_global_maxima(void **state) {
    (void)state;
    enum { PIXELS = 36 };
    trial =
        (struct trial){.options = "",
                       .model = {"batch 6\noptimizer sgd lr=0.02\ninput 6x6x1 mean=0.5 std=0.3\n"
                                 "conv 20 size=1 bias=no\nmaxpool global\n"
                                 "dense 3 name=logits\nloss softmax\n",
                                 .batch = 6}};
    load_model(&trial);
    for (int i = 0; i < 6 * PIXELS; i++)
        trial.pixels[i] = (uint8_t)((i * 11 + i / PIXELS) % PIXELS * 7);
    train(&trial, "precision=f32", &expected);
    train(&trial, "precision=bf16", &result);
    assert_true(result.activation_bytes < expected.activation_bytes);
    compare_updates(&result, 0.01);
    tly_graph_free(trial.graph);
}

// The first pool finds its winners again, and the other two save them.
static void a_max_pool_that_applies_a_batch_norm_trains_alike(void **state) {
    (void)state;
    trial = (struct trial){.options = "",
                           .model = {"batch 4\noptimizer sgd lr=0.02\ninput 21x19x3\n"
                                     "conv 20 pad=1\nbatchnorm\nrelu\nmaxpool\n"
                                     "conv 48 size=1\nbatchnorm\nmaxpool size=3 stride=2 pad=1\n"
                                     "conv 7 size=1\nbatchnorm\nrelu\nmaxpool global\n"
                                     "dense 3 name=logits\nloss softmax\n",
                                     .batch = 4}};
    load_model(&trial);
    train(&trial, "policy=keep-all", &expected);
    train(&trial, "policy=lean", &result);
    compare(&trial, &result, &expected, CLOSE);
    train_under_budgets("policy=lean", CLOSE);
    tly_graph_free(trial.graph);
}

static void inference_takes_large_layers_a_few_images_at_a_time(void **state) {
    (void)state;
    trial = (struct trial){.options = "",
                           .model = {"batch 11\ninput 48x48x3\nconv 160 size=1\nsilu\n"
                                     "conv 160 stride=2 groups=160\nconv 8 size=1\n"
                                     "dense 3 name=logits\nloss softmax\n",
                                     .batch = 11}};
    load_model(&trial);
    struct result *results[] = {&expected, &result};
    for (int splits = 0; splits < 2; splits++) {
        tly_session *session = open_session(&trial, splits ? "split=yes" : "split=no");
        step(&trial, session, TLY_INFER, 11, results[splits]->values);
        results[splits]->count = 11 * RANDOM_CLASSES;
        results[splits]->peak = statistic(session, "tensor_peak_bytes");
        assert_ok(tly_session_close(session));
    }
    compare(&trial, &result, &expected, 0);
    assert_true(result.peak < expected.peak / 2);
    tly_graph_free(trial.graph);
}

static int64_t planned_peak(int64_t budget, tly_status wanted) {
    tly_session *session = open_session(&trial, formatted("budget=%lld", (long long)budget));
    tly_status status = step(&trial, session, TLY_TRAIN, trial.rows[0], NULL);
    EXPECT(&trial, status == wanted, "the status is %d, not %d", status, wanted);
    int64_t peak = statistic(session, "planned_peak_bytes");
    assert_ok(tly_session_close(session));
    return peak;
}

static void a_smaller_budget_never_gives_a_larger_peak(void **state) {
    (void)state;
    for (uint64_t number = first_trial; number < end_trial; number += 4) {
        begin_trial(&trial, number, 8, false);
        int64_t smallest = smallest_budget(&trial, "split=yes");
        int64_t before = planned_peak(GIB, TLY_OK), range = size_max(before - smallest, 0) * 5 / 4;
        for (int64_t share = 6; share >= 0; share--) {
            int64_t peak = planned_peak(smallest + range * share / 6, TLY_OK);
            EXPECT(&trial, peak <= before, "the peak rose from %lld to %lld", (long long)before,
                   (long long)peak);
            before = peak;
        }
        planned_peak(smallest - 1, TLY_NO_MEMORY);
        tly_graph_free(trial.graph);
    }
}

int main(void) {
    char *range = getenv("TRIALS");
    if (range)
        end_trial = strtoull(range, &range, 10);
    if (range && *range == '-')
        first_trial = end_trial, end_trial = strtoull(range + 1, NULL, 10) + 1;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(policies_and_towers_train_alike),
        cmocka_unit_test(budgets_keep_the_result),
        cmocka_unit_test(bands_keep_the_result),
        cmocka_unit_test(bfloat16_trains_much_alike_under_any_budget),
        cmocka_unit_test(without_ties_bfloat16_finds_the_same_global_maxima),
        cmocka_unit_test(a_max_pool_that_applies_a_batch_norm_trains_alike),
        cmocka_unit_test(inference_takes_large_layers_a_few_images_at_a_time),
        cmocka_unit_test(a_smaller_budget_never_gives_a_larger_peak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
