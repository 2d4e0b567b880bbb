// Training agrees with PyTorch. tests/bench/make_fixture.py wrote the fixtures and describes them.
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "execution/session.h"
#include "formats/safetensors.h"
#include "tests/support/layer.h"
#include "tests/support/test.h"

static const double tolerance = 2e-5;

struct trial {
    const char *label;
    struct safetensors fixture;
    tly_graph *graph;
    tly_session *session;
};

static void *allocate(int64_t count, size_t size) {
    void *array = calloc((size_t)count, size);
    if (!array)
        abort();
    return array;
}

static const struct stored_tensor *tensor_named(const struct trial *trial, const char *name) {
    const struct stored_tensor *tensor = safetensors_find(&trial->fixture, name);
    assert_non_null(tensor);
    return tensor;
}

static float *read_floats(const struct trial *trial, const char *name) {
    const struct stored_tensor *tensor = tensor_named(trial, name);
    float *values = allocate(tensor->count, sizeof *values);
    assert_ok(safetensors_read_floats(&trial->fixture, tensor, 0, tensor->count, values));
    return values;
}

// One step's part of "pixels" or "labels", as a feed whose data the caller frees.
static tly_feed read_feed(const struct trial *trial, const char *name, int64_t step, tly_node node,
                          tly_type type) {
    const struct stored_tensor *tensor = tensor_named(trial, name);
    int64_t count = tensor->count / tensor->shape[0];
    float *wide = allocate(count, sizeof *wide);
    assert_ok(safetensors_read_floats(&trial->fixture, tensor, step * count, count, wide));
    void *data = allocate(count, sizeof(int32_t));
    for (int64_t at = 0; at < count; at++)
        if (type == TLY_U8)
            ((uint8_t *)data)[at] = (uint8_t)wide[at];
        else
            ((int32_t *)data)[at] = (int32_t)wide[at];
    free(wide);
    return (tly_feed){node, type, tensor->shape[1], data, NULL};
}

static void assert_agrees(const struct trial *trial, const char *what, double ours, double theirs) {
    if (!(fabs(ours - theirs) <= tolerance * fmax(1, fabs(theirs))))
        fail_msg("%s: %s is %.8g, but PyTorch has %.8g", trial->label, what, ours, theirs);
}

// Sets every weight and statistic to the fixture's start, or compares it with the fixture's end.
static void visit_weights(const struct trial *trial, bool at_end) {
    for (tly_node handle = 0; handle < trial->graph->node_count; handle++) {
        const struct node *node = trial->graph->nodes[handle];
        for (int index = 0; index < node->parameter_count && node->owner == handle; index++) {
            const struct parameter *parameter = &node->parameters[index];
            const char *name =
                formatted("%s.%s.%s", at_end ? "end" : "start", node->name, parameter->suffix);
            assert_int_equal(tensor_named(trial, name)->rank, parameter->rank);
            assert_memory_equal(tensor_named(trial, name)->shape, parameter->shape,
                                (size_t)parameter->rank * sizeof(int64_t));
            float *theirs = read_floats(trial, name), *ours = NULL;
            assert_ok(session_variable(trial->session, handle, index, ROLE_WEIGHT, &ours));
            for (int64_t at = 0; at < parameter_size(parameter); at++)
                if (at_end)
                    assert_agrees(trial, name, ours[parameter_position(parameter, at)], theirs[at]);
                else
                    ours[parameter_position(parameter, at)] = theirs[at];
            free(theirs);
        }
    }
}

static void train(const struct trial *trial) {
    tly_node loss = trial->graph->node_count - 1;
    float *losses = read_floats(trial, "losses");
    for (int64_t step = 0; step < tensor_named(trial, "losses")->count; step++) {
        tly_feed feeds[] = {read_feed(trial, "pixels", step, 0, TLY_U8),
                            read_feed(trial, "labels", step, loss, TLY_I32)};
        float value = 0;
        assert_ok(tly_session_run(trial->session, TLY_TRAIN, feeds, 2,
                                  &(tly_fetch){loss, &value, NULL}, 1));
        assert_agrees(trial, "a loss", value, losses[step]);
        free((void *)feeds[0].data);
        free((void *)feeds[1].data);
    }
    free(losses);
}

static void infer(const struct trial *trial) {
    tly_node last = trial->graph->node_count - 2;
    struct shape shape = trial->graph->nodes[last]->shape;
    int64_t count = tensor_named(trial, "output")->count, size = shape_size(shape);
    float *theirs = read_floats(trial, "output"), *ours = allocate(count, sizeof *ours);
    tly_feed feed = read_feed(trial, "pixels", 0, 0, TLY_U8);
    assert_ok(
        tly_session_run(trial->session, TLY_INFER, &feed, 1, &(tly_fetch){last, ours, NULL}, 1));
    for (int64_t at = 0; at < count; at++) {
        int64_t pixel = at % size / shape.channels, channel = at % shape.channels;
        assert_agrees(trial, "an output", ours[at],
                      theirs[at - at % size + channel * shape.height * shape.width + pixel]);
    }
    free((void *)feed.data);
    free(theirs);
    free(ours);
}

// PYTORCH_FIXTURES names other models to check, such as ones too large to commit.
static void check_fixtures(const char *key, const char *value) {
    const char *pattern = getenv("PYTORCH_FIXTURES");
    glob_t models;
    assert_int_equal(glob(pattern ? pattern : "tests/ops/fixtures/*.net", 0, NULL, &models), 0);
    for (char **model = models.gl_pathv; *model; model++) {
        struct trial trial = {.label = formatted("%s with %s=%s", *model, key, value)};
        int stem = (int)(strlen(*model) - strlen(".net"));
        assert_ok(safetensors_open(formatted("%.*s.safetensors", stem, *model), &trial.fixture));
        assert_ok(tly_graph_load(*model, &trial.graph));
        assert_ok(tly_session_open(trial.graph, &trial.session));
        assert_ok(tly_session_set(trial.session, "poison", "yes"));
        assert_ok(tly_session_set(trial.session, key, value));
        visit_weights(&trial, false);
        train(&trial);
        visit_weights(&trial, true);
        infer(&trial);
        assert_ok(tly_session_close(trial.session));
        tly_graph_free(trial.graph);
        safetensors_close(&trial.fixture);
    }
    globfree(&models);
}

static void under_every_policy(void **state) {
    (void)state;
    for (const char *const *policy = policy_names; *policy; policy++)
        check_fixtures("policy", *policy);
}

static void on_every_instruction_set(void **state) {
    (void)state;
    for (enum instruction_set set = 0; set < SET_COUNT; set++)
        if (instruction_set_runs_here(set))
            check_fixtures("kernels", instruction_set_names[set]);
}

static void without_fusion_or_fast_convolution(void **state) {
    (void)state;
    check_fixtures("fusion", "no");
    check_fixtures("convolution", "im2col");
}

static void on_several_devices(void **state) {
    (void)state;
    check_fixtures("devices", "2");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(under_every_policy),
        cmocka_unit_test(on_every_instruction_set),
        cmocka_unit_test(without_fusion_or_fast_convolution),
        cmocka_unit_test(on_several_devices),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
