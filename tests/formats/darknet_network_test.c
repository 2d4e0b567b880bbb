#include <glob.h>
#include <math.h>
#include <string.h>

#include "graph/graph.h"
#include "tests/support/test.h"

#define NET "[net]\nwidth=8\nheight=8\nchannels=3\n"

static tly_graph *load(const char *text) {
    tly_graph *graph;
    assert_ok(tly_graph_load(scratch_text("model.cfg", text), &graph));
    return graph;
}

static const char *describe(const char *text) {
    tly_graph *graph = load(text);
    const char *description = formatted("%d", (int)graph->batch);
    for (int i = 0; i < graph->node_count; i++)
        description = formatted("%s %s:%d", description, graph->nodes[i]->name,
                                (int)shape_size(graph->nodes[i]->shape));
    assert_null(graph->warnings);
    tly_graph_free(graph);
    return description;
}

static void files_as_people_save_them_give_the_clean_network(void **state) {
    (void)state;
    const char *expected = "4 input:192 conv1:256 batchnorm1:256 leaky_relu1:256 avgpool1:4 "
                           "softmax1:4 loss1:1";
    assert_string_equal(describe(NET "batch=4\n[convolutional]\nfilters=4\nbatch_normalize=1\n"
                                     "activation=leaky\n[avgpool]\n[softmax]\n[cost]\n"),
                        expected);
    assert_string_equal(
        describe("\xEF\xBB\xBF[Network] # größe\r\n\r\nwidth = 8\r\n\theight\t=8\r\n"
                 "; note\r\nchannels=3\r\nBatch=4 # was 64\r\n [conv] \r\n"
                 "filters=4;two\r\nbatch_normalize=1\r\n"
                 "activation = Leaky # as usual\r\n[avg]\r\n[soft]"),
        expected);
}

static void surprises_are_warned_of(void **state) {
    (void)state;
    tly_graph *graph = load(NET "batch=10\nsubdivisions=4\n[conv]\nfilters=4\nfilters=6\nsise=3\n");
    assert_contains(graph->warnings, "model.cfg:9: 'filters' is repeated from line 8");
    assert_contains(graph->warnings, "the first value is used: 4");
    assert_contains(graph->warnings, "model.cfg:10: [conv]: 'sise' is not a known key");
    assert_contains(graph->warnings, "model.cfg:5: [net]: 'batch' of 10 does not divide");
    assert_int_equal(graph->nodes[1]->shape.channels, 4);
    assert_int_equal(graph->batch, 8);
    tly_graph_free(graph);
}

static void faults_name_their_line_and_cause(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"", "it is empty"},
        {"width=3\n", ":1: a Darknet model begins with [net]"},
        {"[conv]\n", ":1: [conv]: a Darknet model begins with [net]"},
        {"[net]\nwidth=8\n[avgpool]\n", ":1: [net]: it needs height, width and channels"},
        {NET, "no layers follow"},
        {NET "subdivisions=2\n[avgpool]\n", ":5: [net]: batch=1 is less than subdivisions=2"},
        {NET "policy=sgdr\n[avgpool]\n", ":5: [net]: unknown policy 'sgdr'"},
        {NET "policy=steps\nsteps=1,2\nscales=.1\n[avgpool]\n", "as many scales, not 2 and 1"},
        {NET "[conv\n", ":5: expected a section"},
        {NET "[conv]\nfilters\n", ":6: expected key=value"},
        {NET "[conv]\nfilters=3 2\n", ":6: [conv]: filters must be a whole number"},
        {NET "[conv]\nactivation=lhtan\n", ":6: [conv]: unknown activation 'lhtan'; the known ones "
                                           "are linear, logistic, relu, leaky, ramp"},
        {NET "[conv]\ndilation=2\n", ":6: [conv]: 'dilation' is not supported"},
        {NET "[conv]\n[sam]\n", ":6: [sam]: it needs from="},
        {NET "[reorg3d]\n", ":5: [reorg3d]: unknown section; the known ones are convolutional, "},
        {NET "[lstm]\n", ":5: [lstm]: recurrent layers are not supported"},
        {NET "[softmax]\ntree=a.tree\n", ":6: [softmax]: 'tree' is not supported"},
        {NET "[reorg]\nextra=1\n", ":6: [reorg]: 'extra' is not supported"},
        {NET "[reorg]\nstride=2\n", "3 channels must divide by the stride's square, 4"},
        {NET "[conv]\n[route]\nlayers=-1,1\n", ":7: [route]: layers=1 names no earlier layer"},
        {NET "[conv]\n[route]\nlayers=-1\ngroups=2\n", "groups must divide the layer's 1 channels"},
        {NET "[conv]\n[shortcut]\nfrom=-2\n", "from=-2 names no earlier layer"},
        {NET "[local]\nsize=5\npad=1\n", ":7: [local]: pad must be 0 or (size - 1) / 2"},
        {NET "[crop]\ncrop_width=9\n", "does not fit in its 8x8x3"},
        {NET "[conv]\nfilters=255\n[yolo]\nclasses=3\nnum=2\nanchors=1,2,3,4\n",
         "needs 16 filters"},
        {NET "[conv]\n[yolo]\nnum=2\nanchors=1,2,3,4\nmask=2\n", ":9: [yolo]: mask names anchor 2"},
        {NET "[conv]\n[region]\nnum=2\nanchors=1,2\n", "needs 4 numbers in anchors, not 2"},
        {NET "[connected]\n[detection]\ncoords=4\nnum=2\nclasses=20\n", "needs 1470 outputs"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        tly_graph *graph;
        assert_status(tly_graph_load(scratch_text("model.cfg", cases[i][0]), &graph), TLY_INVALID);
        assert_contains(tly_error(), "model.cfg");
        assert_contains(tly_error(), cases[i][1]);
    }
}

static void the_fork_s_sections_become_ordinary_layers(void **state) {
    (void)state;
    assert_string_equal(
        describe(NET
                 "[conv]\nfilters=4\nactivation=mish\n[route]\nlayers=-1\ngroups=2\ngroup_id=1\n["
                 "avgpool]\n"
                 "[conv]\nfilters=2\nactivation=swish\n[scale_channels]\nfrom=-3\n[sam]\nfrom=1\n"),
        "1 input:192 conv1:256 mish1:256 slice1:128 avgpool1:2 conv2:2 silu1:2 multiply1:128 "
        "multiply2:128 loss1:1");
}

static const float *outputs_for(const char *text, const float *image, const char *variance) {
    static float outputs[6];
    tly_graph *graph = load(text);
    tly_session *session;
    tly_node last[MOST_OUTPUTS];
    graph_outputs(graph, last);
    assert_ok(tly_session_open(graph, &session));
    if (variance) {
        assert_ok(tly_session_write(session, variance, &(float){1e-6F}, 1));
        assert_ok(tly_session_write(session, "conv1.weight", &(float){1}, 1));
    }
    assert_ok(tly_session_run(session, TLY_INFER, &(tly_feed){0, TLY_F32, 1, image, NULL}, 1,
                              &(tly_fetch){last[0], outputs, NULL}, 1));
    assert_ok(tly_session_close(session));
    tly_graph_free(graph);
    return outputs;
}

static void the_fork_has_its_own_epsilon_and_centres(void **state) {
    (void)state;
#define NORMALISED "[net]\nwidth=1\nheight=1\nchannels=1\n[conv]\nbatch_normalize=1\nactivation="
#define HEAD "[net]\nwidth=1\nheight=1\nchannels=6\n[yolo]\nclasses=1\nanchors=1,1\nscale_x_y=1.2\n"
    const float image[6] = {0.001F, 0.9F, 0.3F, 0.4F, 0.5F, 0.6F};
    assert_float_equal(*outputs_for(NORMALISED "relu\n", image, "batchnorm1.running_var"),
                       1e-3F / (1e-3F + 1e-6F), 1e-6);
    assert_float_equal(*outputs_for(NORMALISED "relu6\n", image, "batchnorm1.running_var"),
                       1e-3F / sqrtf(1e-6F + 1e-5F), 1e-6);
    assert_float_equal(outputs_for(HEAD, image, NULL)[1], 1.2F / (1 + expf(-0.9F)) - 0.1F, 1e-6);
    assert_float_equal(outputs_for(HEAD "new_coords=1\n", image, NULL)[1], 1.2F * 0.9F - 0.1F,
                       1e-6);
}

static void adam_is_used_if_the_file_asks(void **state) {
    (void)state;
    tly_graph *graph = load(NET "adam=1\nB1=.5\nmomentum=.9\n[connected]\n");
    assert_true(graph->optimizer.kind == OPTIMIZER_ADAM && graph->optimizer.beta1 == 0.5);
    assert_null(graph->warnings);
    tly_graph_free(graph);
}

static void stopbackward_freezes_the_layers_up_to_it(void **state) {
    (void)state;
    tly_graph *graph = load(NET "[conv]\n[conv]\nstopbackward=1\n[connected]\n");
    for (int i = 0; i < graph->node_count; i++)
        assert_int_equal(graph->nodes[i]->frozen, strncmp(graph->nodes[i]->name, "conv", 4) == 0);
    tly_graph_free(graph);
}

static void the_packaged_models_load_or_are_refused_by_name(void **state) {
    (void)state;
    glob_t found;
    if (glob("/usr/share/darknet/cfg/*.cfg", 0, NULL, &found) != 0)
        skip();
    const char *refused = "";
    for (char **path = found.gl_pathv; *path; path++) {
        tly_graph *graph;
        if (tly_graph_load(*path, &graph) != TLY_OK) {
            assert_contains(tly_error(), "not supported");
            refused = formatted("%s%s", refused, strrchr(*path, '/'));
        } else if (graph->warnings) {
            assert_null(strstr(graph->warnings, "not a known key"));
        }
        tly_graph_free(graph);
    }
    globfree(&found);
    assert_string_equal(refused, "/darknet9000.cfg/go.cfg/go.test.cfg/gru.cfg/rnn.cfg"
                                 "/rnn.train.cfg/yolo9000.cfg");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(files_as_people_save_them_give_the_clean_network),
        cmocka_unit_test(surprises_are_warned_of),
        cmocka_unit_test(faults_name_their_line_and_cause),
        cmocka_unit_test(the_fork_s_sections_become_ordinary_layers),
        cmocka_unit_test(the_fork_has_its_own_epsilon_and_centres),
        cmocka_unit_test(adam_is_used_if_the_file_asks),
        cmocka_unit_test(stopbackward_freezes_the_layers_up_to_it),
        cmocka_unit_test(the_packaged_models_load_or_are_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
