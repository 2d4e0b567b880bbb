#include "tests/support/test.h"

#include <math.h>

#include "graph/graph.h"

static tly_graph *loaded(const char *text) {
    tly_graph *graph = NULL;
    assert_ok(tly_graph_load(scratch_text("model.net", text), &graph));
    return graph;
}

static void wrong_lines_are_named(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"cnov 8", "model.net:3: unknown kind of line 'cnov'; did you mean 'conv'?"},
        {"conv", "conv needs its filters"},
        {"conv 8 sise=3", "did you mean 'size'?"},
        {"conv 8 size=3 size=5", "size is given twice"},
        {"conv 8 size=", "has no value"},
        {"conv 8 size=0", "at least 1"},
        {"conv 8 size=3x3x3", "such as 3x5"},
        {"conv 8 pad=sane", "did you mean 'same'?"},
        {"conv 8 4", "unexpected '4'"},
        {"conv 99999999999999999999", "at most"},
        {"conv 8 size=9", "model.net:3: conv1:"},
        {"relu from=inptu", "did you mean 'input'?"},
        {"relu name=INPUT", "taken by the layer on line 2"},
        {"add from=input", "at least 2"},
        {"relu device=gpu:0", "did you mean 'cpu:0'?"},
        {"relu frozen=yes", "no weights to freeze"},
        {"dense 3\ndense 4 share=dense1", "cannot share the weights of dense1"},
        {"bag mean\nbag max", "one row already"},
        {"bag mean\nadd from=input,bag1", "before a bag and one from after"},
        {"loss softmax\ndense 3", "never be trained"},
        {"optimizer sgd momentum=0.9", "momentum= means nothing for optimizer sgd"},
        {"optimizer adam lr=0,01", "decimals take a point"},
        {"optimizer adam lr=nan", "not a number"},
        {"batch 8", "already set on line 1"},
        {"schedule every", "needs steps="},
        {"schedule steps at=1,2,3 scale=0.1,0.2", "one for each"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        tly_graph *graph = NULL;
        const char *text = formatted("batch 4\ninput 8x8x1\n%s\n", cases[index][0]);
        assert_status(tly_graph_load(scratch_text("model.net", text), &graph), TLY_INVALID);
        assert_contains(tly_error(), cases[index][1]);
        assert_null(graph);
    }
}

static void a_file_as_people_save_it_gives_the_same_graph(void **state) {
    (void)state;
    tly_graph *clean = loaded("batch 4\ninput 8x6x3 mean=0.1,0.2,0.3\nconv 5 size=3x1 pad=same "
                              "name=a\nrelu\nadd from=a,relu1\ndense 2\n");
    tly_graph *messy =
        loaded("\xEF\xBB\xBF"
               "BATCH\t4 # 每批\r\n\r\n  Input 8X6X3 MEAN = 0.1, 0.2 ,0.3\r\n"
               "CONV\xC2\xA0"
               "5 Size =3X1\tPAD= SAME name=a\r\nReLU#é\r\nADD FROM=A, RELU1\r\nDense 2");
    assert_int_equal(messy->batch, 4);
    assert_int_equal(messy->node_count, clean->node_count);
    for (int index = 0; index < clean->node_count; index++) {
        assert_string_equal(messy->nodes[index]->name, clean->nodes[index]->name);
        assert_memory_equal(&messy->nodes[index]->shape, &clean->nodes[index]->shape,
                            sizeof(struct shape));
        assert_memory_equal(messy->nodes[index]->inputs, clean->nodes[index]->inputs,
                            sizeof clean->nodes[index]->inputs);
    }
    assert_int_equal(graph_parameter_count(messy), 5 * 3 * 3 + 5 + 8 * 6 * 5 * 2 + 2);
    tly_graph_free(clean);
    tly_graph_free(messy);
}

static void a_failed_line_leaves_the_graph_as_it_was(void **state) {
    (void)state;
    tly_graph *graph =
        loaded("batch 4\ninput 1x1x3\nclasses 3\ndense classes\nadd from=input,dense1\n");
    int64_t version = tly_graph_version(graph), shape[3];
    assert_status(tly_graph_add(graph, "classes", "5", NULL), TLY_INVALID);
    assert_status(tly_graph_add(graph, "batch", "10 subdivisions=4", NULL), TLY_INVALID);
    assert_status(tly_graph_add(graph, "conv", "4 size=2", NULL), TLY_INVALID);
    assert_int_equal(tly_graph_version(graph), version);
    assert_int_equal(graph->batch, 4);
    assert_ok(tly_node_shape(graph, 1, shape));
    assert_int_equal(shape[2], 3);

    tly_node node;
    assert_ok(tly_graph_add(graph, "argmax", "device=cpu:2", &node));
    assert_true(tly_graph_version(graph) > version);
    assert_string_equal(tly_node_text(graph, node, "name"), "argmax1");
    assert_string_equal(tly_node_text(graph, node, "device"), "cpu:2");
    assert_null(tly_node_text(graph, node + 1, "name"));
    tly_graph_free(graph);
}

static void schedules_give_their_rates(void **state) {
    (void)state;
    static const struct {
        const char *line;
        int64_t step;
        double factor;
    } cases[] = {{"warmup=4", 1, 0.25},
                 {"warmup=4", 4, 1},
                 {"warmup=10 warmup_power=4", 5, 0.0625},
                 {"steps at=3,6", 2, 1},
                 {"steps at=3,6", 3, 0.1},
                 {"steps at=3,6 scale=2,0.25", 9, 0.5},
                 {"every steps=5 scale=0.5", 10, 0.25},
                 {"cosine steps=10", 1, 1},
                 {"cosine steps=12 warmup=2", 8, 0.5},
                 {"cosine steps=10 floor=0.2", 99, 0.2},
                 {"poly steps=10 power=2", 5, 0.25},
                 {"sigmoid steps=7", 7, 0.5}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        tly_graph *graph = loaded(formatted("schedule %s\ninput 1x1x2\n", cases[index].line));
        assert_true(fabs(schedule_factor(&graph->schedule, cases[index].step, 0) -
                         cases[index].factor) < 1e-12);
        tly_graph_free(graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(wrong_lines_are_named),
        cmocka_unit_test(a_file_as_people_save_it_gives_the_same_graph),
        cmocka_unit_test(a_failed_line_leaves_the_graph_as_it_was),
        cmocka_unit_test(schedules_give_their_rates)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
