// What the descriptors tell the graph and the planner.
#include "tests/support/layer.h"

static tly_status load(const char *text, tly_graph **graph) {
    return tly_graph_load(scratch_text("model.net", text), graph);
}

static void shapes_that_do_not_fit_are_explained(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"input 4x9x1\nconv 8 size=5",
         "model.net:2: conv1: a 5x5 window does not fit in its 4x9x1"},
        {"input 9x1x1\nmaxpool", "2x2 window does not fit"},
        {"input 9x9x1\navgpool size=3 pad=3", "only padding"},
        {"input 9x9x1\navgpool global size=3", "size= means nothing"},
        {"input 9x9x3\nconv 8 groups=2", "3 input channels and its 8 filters"},
        {"input 9x9x3 mean=1,2", "mean has 2 numbers"},
        {"input 9x9x3 std=0", "at least"},
        {"input 9x9x3\nconv 3\nadd from=input,conv1", "9x9x3 and 7x7x3"},
        {"input 9x9x3\nconv 5\nconcat from=input,conv1", "9x9x3 and 7x7x5"},
        {"input 9x9x3\nbag mean\ndense 4\nbatchnorm", "cannot follow a bag"},
        {"input 9x9x3\nbag mean hidden=3", "hidden= means nothing"},
        {"input 9x9x3\ndropout rate=1", "less than 1"},
        {"input 1x1x5\nsoftmax groups=2", "must divide its 5 inputs"},
        {"input 9x9x3\nrandom_crop 12 pad=1", "12x12 crop does not fit"},
        {"input 9x9x3\nrandom_crop", "would change nothing"},
        {"input 5000x5000x1\nargmax", "at most"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        tly_graph *graph = NULL;
        assert_status(load(cases[index][0], &graph), TLY_INVALID);
        assert_contains(tly_error(), cases[index][1]);
    }
}

static void the_example_models_have_their_parameters(void **state) {
    (void)state;
    const struct {
        const char *name;
        int64_t count;
    } models[] = {{"patches", 27292739},
                  {"patches-stride1", 6299087939},
                  {"resnet18", 11689512},
                  {"resnet50", 25557032}};
    for (size_t index = 0; index < COUNT_OF(models); index++) {
        tly_graph *graph = NULL;
        assert_ok(tly_graph_load(formatted("demos/models/%s.net", models[index].name), &graph));
        assert_int_equal(graph_parameter_count(graph), models[index].count);
        tly_graph_free(graph);
    }
}

static void absurd_sizes_saturate(void **state) {
    (void)state;
    tly_graph *graph = NULL;
    assert_ok(load("input 999999999999x999999999999x999999999999\n"
                   "conv 999999999999 size=999999999999 pad=999999999999\nbatchnorm\nmaxpool\n"
                   "bag attention hidden=999999999999\ndense 999999999999",
                   &graph));
    assert_int_equal(graph_parameter_count(graph), TOO_LARGE);
    tly_graph_free(graph);
}

static void the_loss_refuses_what_would_be_silently_wrong(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"dense 1", "one output of dense1"},
        {"dense 2\nsoftmax", "softmax1 has already"},
        {"dense 2\nsigmoid", "sigmoid1 has already"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        tly_graph *graph = NULL;
        assert_ok(load(formatted("input 2x2x1\n%s", cases[index][0]), &graph));
        const struct node *loss = graph_first(graph, "loss");
        assert_status(loss->operation->check_training(loss, graph->nodes[loss->inputs[0]]),
                      TLY_INVALID);
        assert_contains(tly_error(), cases[index][1]);
        assert_ok(loss->operation->check_labels(loss, (int32_t[]){0}, 1));
        assert_status(loss->operation->check_labels(loss, (int32_t[]){0, 2}, 2), TLY_INVALID);
        assert_status(loss->operation->check_labels(loss, (int32_t[]){-1}, 1), TLY_INVALID);
        tly_graph_free(graph);
    }
}

static unsigned kept_for_backward(const struct node *node, bool lean) {
    const struct stage *stages[MOST_STAGES];
    int count = node->operation->stages(
        node, (struct situation){true, lean, .needs_backward = true}, stages);
    unsigned kept = 0;
    for (int index = 0; index < count; index++) {
        unsigned reads = stages[index]->reads & (INPUT | FIRST_INPUT | OUTPUT | SAVED);
        if (stages[index]->flags & BACKWARD && reads) {
            assert_non_null(stages[index]->why);
            kept |= reads;
        }
    }
    return kept;
}

static void layers_keep_and_fold_what_they_should(void **state) {
    (void)state;
    const struct {
        const char *line;
        unsigned last_use, lean;
        bool folds;
    } cases[] = {
        {"conv 2", INPUT, INPUT, false},
        {"dense 2", INPUT, INPUT, false},
        {"maxpool", INPUT | OUTPUT, SAVED, true},
        {"maxpool pad=same", INPUT | OUTPUT, SAVED, false},
        {"maxpool pad=1", INPUT | OUTPUT, SAVED, false},
        {"maxpool stride=1", INPUT | OUTPUT, SAVED, false},
        {"maxpool size=17", INPUT | OUTPUT, INPUT, false},
        {"avgpool", 0, 0, false},
        {"relu", OUTPUT, OUTPUT, true},
        {"leaky_relu", INPUT, OUTPUT, true},
        {"leaky_relu slope=2", INPUT, OUTPUT, false},
        {"leaky_relu slope=-1", INPUT, SAVED, false},
        {"dropout", SAVED, 0, false},
        {"batchnorm", FIRST_INPUT, FIRST_INPUT, false},
        {"batchnorm frozen=yes", 0, 0, false},
        {"bag mean", 0, 0, false},
        {"bag max", 0, 0, false},
    };
    uint64_t seed = 1;
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        struct layer layer = layer_on(&seed, 1, (struct shape){18, 19, 1}, cases[index].line);
        const struct operation *operation = layer.node.operation;
        assert_int_equal(kept_for_backward(&layer.node, false), cases[index].last_use);
        assert_int_equal(kept_for_backward(&layer.node, true), cases[index].lean);
        assert_int_equal(operation->fold && operation->fold(&layer.node, &layer.fusion),
                         cases[index].folds);
        layer_free(&layer);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(shapes_that_do_not_fit_are_explained),
        cmocka_unit_test(the_example_models_have_their_parameters),
        cmocka_unit_test(absurd_sizes_saturate),
        cmocka_unit_test(the_loss_refuses_what_would_be_silently_wrong),
        cmocka_unit_test(layers_keep_and_fold_what_they_should),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
