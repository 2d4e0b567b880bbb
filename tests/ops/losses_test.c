// Each loss against its definition, and its gradient against that definition's finite differences,
// whole and however a budget or towers cut the batch.
#include <math.h>
#include <string.h>

#include "execution/session.h"
#include "tests/support/test.h"

enum {
    ROWS = 5,
    SIDE = 24,
    PIXELS = SIDE * SIDE,
    CLASSES = 3,
    IGNORED = 7,
    MOST = ROWS * PIXELS * CLASSES
};
static const double class_weights[CLASSES] = {1, 0.25, 3};

static const struct loss {
    const char *line;
    enum { CLASS, BINARY, SQUARES, MASK } kind;
    double smoothing, dice;
} losses[] = {
    {"softmax smoothing=0.2", CLASS, 0.2, 0},
    {"softmax weights=1,0.25,3", CLASS, 0, 0},
    {"softmax weights=1,0.25,3 smoothing=0.1", CLASS, 0.1, 0},
    {"bce", BINARY, 0, 0},
    {"mse", SQUARES, 0, 0},
    {"pixel_softmax ignore=7", MASK, 0, 0},
    {"pixel_softmax ignore=7 dice=2 weights=1,0.25,3", MASK, 0, 2},
};

static struct {
    float images[ROWS * PIXELS], targets[ROWS * CLASSES], scores[MOST], gradient[MOST];
    int32_t labels[ROWS * PIXELS];
    double moved[MOST];
} data;

static double mean_over_outputs(const struct loss *loss, const double *scores) {
    double sum = 0;
    for (int at = 0; at < ROWS * CLASSES; at++) {
        double target = data.targets[at], likely = 1 / (1 + exp(-scores[at]));
        sum += loss->kind == SQUARES ? pow(scores[at] - target, 2)
                                     : -target * log(likely) - (1 - target) * log(1 - likely);
    }
    return sum / (ROWS * CLASSES);
}

static double defined(const struct loss *loss, const double *scores) {
    if (loss->kind == BINARY || loss->kind == SQUARES)
        return mean_over_outputs(loss, scores);
    int pixels = loss->kind == MASK ? PIXELS : 1;
    double sum = 0, weight = 0, dice = 0;
    for (int row = 0; row < ROWS; row++) {
        double overlaps[CLASSES] = {0}, extents[CLASSES] = {0};
        for (int at = row * pixels; at < (row + 1) * pixels; at++) {
            const double *own = scores + (ptrdiff_t)at * CLASSES;
            for (int each = 0; each < CLASSES && data.labels[at] != IGNORED; each++) {
                double likely = exp(own[each]) / (exp(own[0]) + exp(own[1]) + exp(own[2]));
                double is = each == data.labels[at],
                       counts = strstr(loss->line, "weights") ? class_weights[each] : 1;
                sum -=
                    counts * (is * (1 - loss->smoothing) + loss->smoothing / CLASSES) * log(likely);
                weight += counts * is;
                overlaps[each] += likely * is, extents[each] += likely + is;
            }
        }
        for (int each = 0; each < CLASSES; each++)
            dice += 1 - (2 * overlaps[each] + 1) / (extents[each] + 1);
    }
    return sum / weight + loss->dice * dice / (ROWS * CLASSES);
}

struct outcome_of_step {
    float loss, first_weights[8 * 9];
    int64_t smallest, bands;
};

// With no `key`, it also fetches the scores and their gradient.
static struct outcome_of_step take_step(const tly_graph *graph, const struct loss *loss,
                                        const char *key, const char *value) {
    struct outcome_of_step result = {0};
    tly_node last = graph->node_count - 1;
    bool floats = loss->kind == BINARY || loss->kind == SQUARES;
    tly_feed feeds[] = {{0, TLY_F32, ROWS, data.images, NULL},
                        {last, floats ? TLY_F32 : TLY_I32, ROWS,
                         floats ? (void *)data.targets : data.labels, NULL}};
    tly_fetch fetches[] = {{last, &result.loss, NULL},
                           {last - 1, data.scores, NULL},
                           {last - 1, data.gradient, "grad"}};
    tly_session *session;
    assert_ok(tly_session_open(graph, &session));
    assert_ok(tly_session_set(session, "poison", "yes"));
    assert_ok(tly_session_set(session, "threads", "2"));
    if (key)
        assert_ok(tly_session_set(session, key, value));
    if (tly_session_run(session, TLY_TRAIN, feeds, 2, fetches, key ? 1 : 3) == TLY_NO_MEMORY)
        assert_ok(tly_session_statistic(session, "smallest_budget_bytes", &result.smallest));
    else
        assert_ok(tly_session_read(session, "conv1.weight", result.first_weights,
                                   COUNT_OF(result.first_weights)));
    result.bands = result.smallest ? 0 : session_plan(session)->bands;
    assert_ok(tly_session_close(session));
    return result;
}

static void check_definition(const struct loss *loss, float found, uint64_t *seed) {
    int count = ROWS * CLASSES * (loss->kind == MASK ? PIXELS : 1);
    double values[2], slope = 0, squares = 0;
    for (int side = 0; side < 2; side++) {
        uint64_t direction = *seed;
        for (int at = 0; at < count; at++) {
            double along = draw_float(&direction);
            data.moved[at] = data.scores[at] + (side ? 1e-6 : -1e-6) * along;
            slope += side * along * data.gradient[at];
            squares += (double)side * data.gradient[at] * data.gradient[at];
        }
        values[side] = defined(loss, data.moved);
    }
    if (!(fabs(found - values[0]) < 1e-5 * values[0] &&
          fabs(slope - (values[1] - values[0]) / 2e-6) < 1e-4 * sqrt(squares)))
        fail_msg("%s is %g with slope %g, not %g with %g", loss->line, found, slope, values[0],
                 (values[1] - values[0]) / 2e-6);
}

static void assert_alike(const struct outcome_of_step *one, const struct outcome_of_step *other) {
    assert_true(fabsf(one->loss - other->loss) < 1e-5F * other->loss);
    for (size_t at = 0; at < COUNT_OF(one->first_weights); at++)
        assert_true(fabsf(one->first_weights[at] - other->first_weights[at]) < 1e-5F);
}

static tly_graph *model_for(const struct loss *loss, const char *augmentation) {
    tly_graph *graph;
    assert_ok(tly_graph_load(
        scratch_text("model.net",
                     formatted("optimizer sgd lr=1\ninput %dx%dx1\n%s\nconv 8 pad=1\ntanh\nconv 16 "
                               "pad=1\ntanh\n%s\nconv 3 size=1\nloss %s",
                               SIDE, SIDE, augmentation, loss->kind == MASK ? "" : "avgpool global",
                               loss->line)),
        &graph));
    return graph;
}

static void losses_match_their_definitions(void **state) {
    (void)state;
    uint64_t seed = 1;
    int64_t banded = 0;
    for (const struct loss *loss = losses; loss < losses + COUNT_OF(losses); loss++) {
        for (int at = 0; at < ROWS * PIXELS; at++) {
            data.images[at] =
                4 * draw_float(&seed) + (float)(at / PIXELS); // NOLINT(bugprone-integer-division)
            data.targets[at % (ROWS * CLASSES)] = fabsf(draw_float(&seed));
            data.labels[at] = loss->kind == MASK && draw_integer(&seed, 0, ROWS) < at / PIXELS
                                  ? IGNORED
                                  : (int32_t)draw_integer(&seed, 0, CLASSES - 1);
        }
        tly_graph *graph = model_for(loss, "");
        struct outcome_of_step whole = take_step(graph, loss, NULL, NULL),
                               towers = take_step(graph, loss, "devices", "2");
        check_definition(loss, whole.loss, &seed);
        struct outcome_of_step cut =
            take_step(graph, loss, "budget",
                      formatted("%lld", (long long)take_step(graph, loss, "budget", "1").smallest));
        assert_alike(&towers, &whole);
        assert_alike(&cut, &whole);
        banded += loss->kind == MASK && cut.bands > 1;
        tly_graph_free(graph);
    }
    assert_true(banded > 0);
}

// A pixel's class is the sign of its value, and the scores say so, wherever the pixel is moved.
static void a_mask_moves_with_its_picture(void **state) {
    (void)state;
    tly_graph *graph;
    tly_session *session;
    uint64_t seed = 2;
    for (int at = 0; at < ROWS * PIXELS; at++) {
        data.labels[at] = (int32_t)draw_integer(&seed, 0, 1);
        data.images[at] = data.labels[at] ? 1 : -1;
    }
    assert_ok(tly_graph_load(
        scratch_text("model.net", "input 24x24x1\nrandom_flip axis=both\nrandom_turn\nrandom_crop "
                                  "20 pad=3\nconv 2 size=1 bias=no\nloss pixel_softmax"),
        &graph));
    assert_ok(tly_session_open(graph, &session));
    assert_ok(tly_session_write(session, "conv1.weight", (float[]){-1, 1}, 2));
    float loss;
    tly_node last = graph->node_count - 1;
    assert_ok(tly_session_run(session, TLY_TRAIN,
                              (tly_feed[]){{0, TLY_F32, ROWS, data.images, NULL},
                                           {last, TLY_I32, ROWS, data.labels, NULL}},
                              2, &(tly_fetch){last, &loss, NULL}, 1));
    assert_true(fabs(loss - log(1 + exp(-2))) < 1e-5);
    assert_ok(tly_session_close(session));
    tly_graph_free(graph);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(losses_match_their_definitions),
                                       cmocka_unit_test(a_mask_moves_with_its_picture)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
