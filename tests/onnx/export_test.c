// A model that is written as ONNX or as lines, and read again, gives the outputs that it gave.
#include <math.h>
#include <stdlib.h>

#include "formats/onnx.h"
#include "graph/graph.h"
#include "ops/rows.h"
#include "tests/support/random_model.h"
#include "tests/support/test.h"

enum { ROWS = 2, MOST_OUTPUT_VALUES = 4096 };

struct model {
    tly_graph *graph;
    tly_session *session;
    float outputs[MOST_OUTPUT_VALUES];
    int64_t count;
};

static uint8_t pixels[ROWS * MOST_RANDOM_VALUES];

static void open_model(struct model *model, const char *path, const char *weights) {
    assert_ok(tly_graph_load(path, &model->graph));
    assert_ok(tly_session_open(model->graph, &model->session));
    assert_ok(tly_session_set(model->session, "threads", "1"));
    if (weights)
        assert_ok(tly_session_load(model->session, weights, NULL));
}

static void predict_and_close(struct model *model) {
    tly_node outputs[MOST_OUTPUTS];
    int index = graph_outputs(model->graph, outputs) - 1;
    tly_node last = outputs[index];
    bool as_held = model->graph->output_forms[index].channels_last;
    float found[MOST_OUTPUT_VALUES];
    model->count = ROWS * shape_size(model->graph->nodes[last]->shape);
    assert_in_range(model->count, 1, MOST_OUTPUT_VALUES);
    assert_ok(tly_session_run(model->session, TLY_INFER, &(tly_feed){0, TLY_U8, ROWS, pixels, NULL},
                              1, &(tly_fetch){last, found, NULL}, 1));
    for (int64_t at = 0, size = model->count / ROWS; at < model->count; at++)
        model->outputs[at] =
            found[as_held ? at
                          : at - at % size +
                                channels_last(model->graph->nodes[last]->shape, at % size)];
    assert_ok(tly_session_close(model->session));
    tly_graph_free(model->graph);
}

// Weights that start as ones and zeros would hide a mix-up.
static void unsettle(const struct model *model, uint64_t *seed) {
    for (tly_node handle = 0; handle < model->graph->node_count; handle++) {
        const struct node *node = model->graph->nodes[handle];
        for (const struct parameter *each = node->parameters;
             node->owner == handle && each < node->parameters + node->parameter_count; each++) {
            if (each->spread > 0)
                continue;
            float values[256];
            assert_in_range(parameter_size(each), 1, COUNT_OF(values));
            for (int64_t at = 0; at < parameter_size(each); at++)
                values[at] = each->centre + draw_float(seed) / 2;
            assert_ok(tly_session_write(
                model->session,
                formatted("%s%s%s", node->name, *each->suffix ? "." : "", each->suffix), values,
                parameter_size(each)));
        }
    }
}

static void check_round_trips(const char *text, uint64_t seed) {
    static struct model original, again;
    const char *weights = scratch_path("again.safetensors"),
               *paths[] = {scratch_path("again.net"), scratch_path("again.onnx")};
    for (size_t at = 0; at < sizeof pixels; at++)
        pixels[at] = (uint8_t)draw_integer(&seed, 0, 255);
    open_model(&original, scratch_text("model.net", text), NULL);
    unsettle(&original, &seed);
    FILE *lines = fopen(paths[0], "w");
    describe_graph(lines, original.graph);
    fclose(lines);
    assert_ok(tly_session_save(original.session, weights));
    assert_ok(onnx_save(original.session, paths[1], false));
    predict_and_close(&original);
    for (int format = 0; format < 2; format++) {
        open_model(&again, paths[format], format ? paths[format] : weights);
        predict_and_close(&again);
        assert_int_equal(again.count, original.count);
        for (int64_t at = 0; at < again.count; at++)
            if (!(fabsf(again.outputs[at] - original.outputs[at]) <=
                  1e-4F * (float)format * (1 + fabsf(original.outputs[at]))))
                fail_msg("%s has %g, not %g, for:\n%s", paths[format], again.outputs[at],
                         original.outputs[at], text);
    }
}

static void every_kind_of_layer_comes_back(void **state) {
    (void)state;
    static const char *const layers[] = {
        "conv_transpose 3 size=3 pad=same\nconv_transpose 2 size=1 output_pad=1 dilation=2",
        "maxpool size=3 stride=2 ceil=yes\navgpool size=3 stride=2 pad=1 ceil=yes count_pad=yes",
        "leaky_relu\nelu alpha=2\nhardsigmoid slope=0.3\nscale 3 shift=-1\nclip "
        "min=-0.2\nramp\nabs\npower 1.5\nexp\nsoftplus",
        "gelu form=tanh\nbatchnorm formula=darknet eps=0.1\nbatchnorm formula=darknet-v4",
        "layernorm affine=no\ngroupnorm 2 affine=no\nprelu shared=yes\naffine bias=no "
        "bare=1\naffine shared=yes",
        "reshape 4x12x4\nreshape 12x4x4 order=hwc\npixel_shuffle 2 order=dcr\npixel_shuffle 2 "
        "order=dcr reverse=yes",
        "view 3x2x2 of=8x6x4 offset=9 extents=2,3,2 strides=48,-1,12",
        "conv 3 size=1x3 dims=1\nconv_transpose 2 size=1x2 dims=1",
        "reorg\ncrop 3x2",
        "pad -1,2,1,-2 value=3\nsoftmax groups=2 temperature=0.5",
        "conv 2 size=2 stride=2 name=small\nshortcut from=small,conv1 alpha=2 beta=-1",
        "conv 14\nyolo classes=2 anchors=1,2,3,4 scale_x_y=1.1",
        "conv 14\nregion classes=2 anchors=1,2,3,4 softmax=yes",
        "standardize\ndense 5\nbatchnorm\ndropout\nslice 3 first=1\nsoftmax",
    };
    for (size_t index = 0; index < COUNT_OF(layers); index++)
        check_round_trips(
            formatted("input 8x6x3 mean=0.5,0.4,0.3 std=0.25\nconv 4 pad=1\n%s", layers[index]),
            index);
}

static void random_models_come_back(void **state) {
    (void)state;
    for (uint64_t number = 0; number < 150; number++) {
        uint64_t seed = number << 32;
        struct random_model model = draw_model(&seed, 6, false);
        if (!model.has_bag) // which would mix the images of an ONNX batch
            check_round_trips(model.text, seed);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_kind_of_layer_comes_back),
                                       cmocka_unit_test(random_models_come_back)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
