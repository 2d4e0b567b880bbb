// Whole training steps against finite differences of their own loss. Each layer under test sits
// between a convolution and a dense layer, so its input gradient reaches the convolution's weights.
#include <math.h>
#include <string.h>

#include "execution/session.h"
#include "tests/support/test.h"

enum { MOST_VALUES = 4096, MOST_ARRAYS = 12, MOST_ROWS = 4, CLASSES = 3 };

static const char *const layers[] = {
    "conv 4 size=3x2 stride=2 pad=same",
    "conv 6 groups=3 pad=1 bias=no",
    "conv 3 pad=same share=twin from=twin",
    "conv 4 dilation=2 pad=2,1,2,3\ntanh",
    "conv_transpose 2 size=3 pad=1",
    "pointwise 4\nsilu",
    "batchnorm\ngelu",
    "batchnorm frozen=yes\nmish",
    "batchnorm name=main\nadd from=main,front\nhardswish",
    "batchnorm name=main\nadd from=main,front\nrelu6",
    "conv 3 pad=1\nmaxpool\nelu",
    "maxpool\nleaky_relu",
    "maxpool size=3 stride=2 pad=1",
    "maxpool global",
    "avgpool size=3 stride=2 pad=same",
    "avgpool global",
    "relu",
    "leaky_relu slope=-0.5",
    "sigmoid",
    "dense 5 bias=no",
    "batchnorm\nrelu",
    "batchnorm name=main\nadd from=main,front\nleaky_relu",
    "dropout rate=0.3",
    "add from=front,twin,front",
    "concat from=twin,input,front",
    "bag mean",
    "bag max",
    "bag logsumexp",
    "bag attention hidden=4",
    "softmax groups=3 temperature=0.2",
    "random_crop pad=1\nrandom_flip",
    "random_brightness\nrandom_contrast 0.5",
    "standardize",
    "groupnorm 3\nsilu",
    "groupnorm 1 name=main\nadd from=main,front\nrelu",
    "layernorm eps=0.1\naffine",
    "prelu",
    "avgpool global\nsigmoid name=gate\nmultiply from=gate,front",
    "multiply from=front,front",
    "drop channels\ndrop images rate=0.2",
    "upsample mode=bilinear\npad 1 mode=reflect",
    "slice 2 step=2\nlog_softmax",
    "bag attention hidden=4 gated=yes",
};

struct trial {
    tly_graph *graph;
    tly_session *session;
    tly_feed feeds[2];
    float images[MOST_VALUES];
    int32_t labels[MOST_ROWS];
    struct array {
        tly_node node;
        int parameter;
        int64_t count;
        float start[MOST_VALUES], gradient[MOST_VALUES];
    } arrays[MOST_ARRAYS];
    int array_count;
};

static float *values_of(const struct trial *trial, const struct array *array) {
    float *values = NULL;
    assert_ok(
        session_variable(trial->session, array->node, array->parameter, ROLE_WEIGHT, &values));
    return values;
}

static void list_arrays(struct trial *trial) {
    trial->array_count = 0;
    for (tly_node handle = 0; handle < trial->graph->node_count; handle++) {
        const struct node *node = trial->graph->nodes[handle];
        for (int index = 0; index < node->parameter_count && node->owner == handle; index++) {
            if (node->parameters[index].statistic || node->frozen)
                continue;
            struct array *array = &trial->arrays[trial->array_count++];
            array->node = handle;
            array->parameter = index;
            array->count = parameter_size(&node->parameters[index]);
            assert_in_range(array->count, 1, MOST_VALUES);
            memcpy(array->start, values_of(trial, array), 4 * (size_t)array->count);
        }
    }
}

static void open_trial(struct trial *trial, uint64_t *seed, const char *layer, const char *policy) {
    int height = (int)draw_integer(seed, 3, 7), width = (int)draw_integer(seed, 3, 7);
    int channels = (int)draw_integer(seed, 1, 3);
    int64_t rows = draw_integer(seed, 1, MOST_ROWS);
    const char *model = formatted("optimizer sgd lr=1\ninput %dx%dx%d\nconv 3 pad=same name=front\n"
                                  "conv 3 pad=same name=twin\n%s\ndense %d\nloss softmax\n",
                                  height, width, channels, layer, CLASSES);
    assert_ok(tly_graph_load(scratch_text("model.net", model), &trial->graph));
    assert_ok(tly_session_open(trial->graph, &trial->session));
    assert_ok(tly_session_set(trial->session, "policy", policy));
    assert_ok(tly_session_set(trial->session, "poison", "yes"));
    for (int at = 0; at < MOST_VALUES; at++)
        trial->images[at] = 3 * draw_float(seed);
    for (int row = 0; row < MOST_ROWS; row++)
        trial->labels[row] = (int32_t)draw_integer(seed, 0, CLASSES - 1);
    int64_t label_rows = graph_first(trial->graph, "bag") ? 1 : rows;
    trial->feeds[0] = (tly_feed){0, TLY_F32, rows, trial->images, NULL};
    trial->feeds[1] =
        (tly_feed){trial->graph->node_count - 1, TLY_I32, label_rows, trial->labels, NULL};
    list_arrays(trial);
}

// Takes the first step again, with the same random draws, after moving one array from its start.
static double first_step(const struct trial *trial, const struct array *moved,
                         const double *direction, double distance) {
    for (const struct array *array = trial->arrays; array < trial->arrays + trial->array_count;
         array++) {
        float *values = values_of(trial, array);
        for (int64_t at = 0; at < array->count; at++)
            values[at] =
                array->start[at] + (array == moved ? (float)(distance * direction[at]) : 0);
    }
    float loss = 0;
    assert_ok(tly_session_set(trial->session, "step", "0"));
    assert_ok(tly_session_run(trial->session, TLY_TRAIN, trial->feeds, 2,
                              &(tly_fetch){trial->feeds[1].node, &loss, NULL}, 1));
    return loss;
}

static void check_array(const struct trial *trial, const struct array *array, uint64_t *seed,
                        const char *layer) {
    const double distance = 3e-4;
    double direction[MOST_VALUES] = {0}, slope = 0, squares = 0;
    for (int64_t at = 0; at < array->count; at++) {
        direction[at] = draw_float(seed);
        slope += direction[at] * array->gradient[at];
        squares += (double)array->gradient[at] * array->gradient[at];
    }
    double here = first_step(trial, array, direction, 0);
    double ahead = (first_step(trial, array, direction, distance) - here) / distance;
    double behind = (here - first_step(trial, array, direction, -distance)) / distance;
    // Single precision needs a step so long that one side may cross a kink. The tests of single
    // layers are the exact ones.
    if (!(fmin(fabs(ahead - slope), fabs(behind - slope)) <= 0.02 * sqrt(squares) + 1e-3))
        fail_msg("%s: parameter %d of %s has slope %g, not %g or %g", layer, array->parameter,
                 trial->graph->nodes[array->node]->name, slope, ahead, behind);
}

static void every_layer_under_every_policy(void **state) {
    (void)state;
    static struct trial trial;
    uint64_t seed = 1;
    for (size_t index = 0; index < COUNT_OF(layers); index++)
        for (const char *const *policy = policy_names; *policy; policy++) {
            open_trial(&trial, &seed, layers[index], *policy);
            first_step(&trial, NULL, NULL, 0);
            struct array *end = trial.arrays + trial.array_count;
            for (struct array *array = trial.arrays; array < end; array++) {
                const float *values = values_of(&trial, array);
                for (int64_t at = 0; at < array->count; at++)
                    array->gradient[at] = array->start[at] - values[at];
            }
            for (const struct array *array = trial.arrays; array < end; array++)
                check_array(&trial, array, &seed, layers[index]);
            assert_ok(tly_session_close(trial.session));
            tly_graph_free(trial.graph);
        }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_layer_under_every_policy)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
