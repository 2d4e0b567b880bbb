// What exporters write becomes the lines that a user would, or is refused with its cause.
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "formats/onnx.h"
#include "graph/graph.h"
#include "tests/support/onnx_file.h"

#define PICTURE "input x 0,4,6,6\n"
#define CONV PICTURE "weight c.weight 4,4,1,1\nConv x,c.weight a\n"
#define CONV_LINE "conv 4 size=1 pad=0 bias=no name=c\n"

// The lines between the input and the loss, and then the loss.
static const char *lines_of(const char *text, struct model_request request) {
    tly_graph *graph;
    char *lines;
    size_t size;
    assert_ok(model_file_load(scratch_onnx("model.onnx", text), request, &graph));
    FILE *stream = open_memstream(&lines, &size);
    describe_graph(stream, graph);
    fclose(stream);
    const char *copy = formatted("%s", strstr(lines, "\n\n") + 2);
    free(lines);
    tly_graph_free(graph);
    return copy;
}

static void check_layers(const char *const cases[][2], size_t count) {
    for (size_t index = 0; index < count; index++) {
        const char *lines =
            lines_of(formatted("%s\noutput y", cases[index][0]), (struct model_request){0});
        lines = strchr(lines, '\n') + 1;
        assert_string_equal(formatted("%.*s", (int)(strstr(lines, "\nloss") - lines), lines),
                            cases[index][1]);
    }
}

static void pieces_are_joined(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {PICTURE "Sigmoid x s\nMul s,x y", "silu name=silu1"},
        {PICTURE "Relu x r\nSoftplus r s\nTanh s t\nMul r,t y", "relu name=relu1\nmish name=mish1"},
        {PICTURE
         "floats 3 3\nfloats 0 0\nfloats 6 6\nAdd x,3 a\nClip a,0,6 c\nMul x,c m\nDiv m,6 y",
         "hardswish name=hardswish1"},
        {PICTURE "floats r 1.4142135\nfloats 1 1\nfloats h 0.5\nDiv x,r d\nErf d e\nAdd e,1 a\nMul "
                 "x,a m\nMul m,h y",
         "gelu name=gelu1"},
        {PICTURE "floats t 20\nGreater x,t g\nSoftplus x s\nWhere g,x,s y",
         "softplus name=softplus1"},
        // Nearly an activation is not one.
        {PICTURE "floats k 1.01\nMul x,k m\nSigmoid m s\nMul s,x y",
         "scale 1.01 name=scale1\nsigmoid name=sigmoid1\nmultiply name=multiply1 "
         "from=sigmoid1,input"},
        {PICTURE "floats k 1.0001\nMul x,k m\nSigmoid m s\nMul s,x y",
         "scale 1.0001 name=scale1\nsigmoid name=sigmoid1\nmultiply name=multiply1 "
         "from=sigmoid1,input"},
        {PICTURE "floats 0 0\nfloats 6 6\nfloats c 0.05\nfloats w 0.01\nSub x,c d\nAbs d a\nSub "
                 "w,a s\nRelu s spike\nClip x,0,6 r\nAdd r,spike y",
         "scale 1 shift=-0.05 name=scale1\nabs name=abs1\nscale -1 shift=0.01 name=scale2\nrelu "
         "name=relu1\nrelu6 name=relu61 from=input\nadd name=add1 from=relu61,relu1"},
        {PICTURE "Shape x s start=i3\nCast s n to=i1\nMul x,n y", "scale 6 name=scale1"},
        {PICTURE "ReduceMean x y axes=I3,2 keepdims=i0", "avgpool global name=avgpool1"},
        {PICTURE "weight w 144,5\nweight fc.bias 5\nFlatten x f\nMatMul f,w m\nAdd m,fc.bias y",
         "dense 5 name=w"},
        {PICTURE
         "integers p 0,0,0,1,0,0,2,3\nweight w 2,4,3,3\nPad x,p q\nConv q,w y pads=I1,1,1,1",
         "conv 2 pad=1,2,3,4 bias=no name=w"},
        {PICTURE "integers s 0,2,2,6,6\nReshape x,s r\nTranspose r t perm=I0,2,1,3,4\nShape x "
                 "back\nReshape t,back y",
         "shuffle 2 name=shuffle1"},
        {PICTURE "DepthToSpace x y blocksize=i2 mode=sCRD", "pixel_shuffle 2 name=pixel_shuffle1"},
        {PICTURE "integers p 0,0,0,0,0,2,0,0\nPad x,p y",
         "slice 2 name=slice1\nscale 0 name=scale1\nconcat name=concat1 from=input,scale1"},
        {PICTURE "Split x u,y axis=i1", "slice 2 first=2 name=slice1"},
        {"producer pytorch\n" PICTURE "floats 2 2\nfloats e 1e-6\nweight n.weight 4\nweight n.bias "
         "4\nTranspose x t perm=I0,2,3,1\n"
         "ReduceMean t m axes=I-1\nSub t,m d\nPow d,2 p\nReduceMean p v axes=I-1\nAdd v,e a\nSqrt "
         "a s\nDiv d,s q\nMul q,n.weight w\nAdd w,n.bias y",
         "layernorm eps=1e-06 name=n"},
        {PICTURE "integers s 0,2,-1\nfloats 1 1,1\nfloats 0 0,0\nweight g.weight 4,1,1\nweight "
                 "g.bias 4,1,1\nReshape x,s r\n"
                 "InstanceNormalization r,1,0 n\nShape x back\nReshape n,back b\nMul b,g.weight "
                 "w\nAdd w,g.bias y",
         "groupnorm 2 name=g"},
        {PICTURE "integers s 13,1,1,1\nfloats k 0.8\nConstantOfShape s z\nRandomUniformLike z "
                 "u\nLess u,k l\nCast l c to=i1\nDiv c,k d\nMul x,d y",
         "drop images rate=0.2 name=drop1"},
    };
    check_layers(cases, COUNT_OF(cases));
}

static void weights_keep_their_names_and_roles(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"input x 0,2,9\nweight c.weight 4,2,3\nConv x,c.weight y",
         "conv 4 size=1x3 pad=0 dims=1 bias=no name=c"},
        {CONV "Conv a,c.weight y", CONV_LINE "conv 4 size=1 pad=0 bias=no name=c_2 share=c"},
        {CONV "Identity c.weight d.weight\nConv a,d.weight y",
         CONV_LINE "conv 4 size=1 pad=0 bias=no name=d"},
        {"producer pytorch\n" CONV "weight block.gamma 4,1,1\nMul block.gamma,a y",
         CONV_LINE "affine bias=no bare=3 name=block.gamma"},
        {"producer pytorch\n" PICTURE "weight std 1,4,1,1\nDiv x,std y",
         "affine bias=no inverse=yes bare=4 name=std frozen=yes"},
        // A bias that is added to just one of a layer's readers is not that layer's.
        {CONV "weight b 4,1,1\nAdd a,b s\nMul a,s y",
         CONV_LINE "affine weight=no name=b\nmultiply name=multiply1 from=c,b"},
        {PICTURE "weight a=#\xE9 4,4,1,1\nConv x,a=#\xE9 y",
         "conv 4 size=1 pad=0 bias=no name=a___"},
        {PICTURE "weight n.weight 4\npositive v 4\nBatchNormalization x,n.weight,v,v,v y "
                 "momentum=f0.99 epsilon=f0.001",
         "batchnorm eps=0.001 momentum=0.01 name=n"},
    };
    check_layers(cases, COUNT_OF(cases));
}

// As tf2onnx writes a Keras classifier.
#define KERAS                                                                                 \
    "input x 0,6,5,3\nweight conv/kernel:0 4,3,3,3\nweight dense/kernel:0 36,2\nweight bias " \
    "2\nintegers flat -1,36\n"                                                                \
    "Transpose x t perm=I0,3,1,2\nConv t,conv/kernel:0 c auto_pad=sSAME_UPPER "               \
    "strides=I2,2\nTranspose c u perm=I0,2,3,1\n"                                             \
    "Reshape u,flat f\nMatMul f,dense/kernel:0 m\nAdd m,bias s\n"

static void channels_last_costs_no_layer(void **state) {
    (void)state;
    assert_string_equal(
        lines_of(KERAS "Softmax s y\noutput y\noutput u", (struct model_request){0}),
        "input 6x5x3 name=input\nconv 4 stride=2 pad=same bias=no name=conv\ndense 2 name=dense\n"
        "softmax name=softmax1\nloss softmax name=loss1 from=dense\noutput conv,softmax1 as=u,y "
        "order=hwc,chw\n");
    assert_contains(lines_of(KERAS "Sigmoid s y\noutput y", (struct model_request){0}),
                    "loss bce name=loss1 from=dense");
}

static void a_flattened_picture_keeps_its_order(void **state) {
    (void)state;
    tly_graph *graph;
    tly_session *session;
    const char *path = scratch_onnx("model.onnx", "input x 1,5,5,2\nweight w 50,3\nintegers flat "
                                                  "1,50\nReshape x,flat f\nMatMul f,w y\noutput y");
    float image[50], found[3];
    double wanted[3] = {0};
    uint64_t file_seed = 1, seed = 2;
    for (int at = 0; at < 50; at++) {
        image[at] = draw_float(&seed);
        for (int unit = 0; unit < 3; unit++)
            wanted[unit] += image[at] * draw_float(&file_seed);
    }
    assert_ok(tly_graph_load(path, &graph));
    assert_ok(tly_session_open(graph, &session));
    assert_ok(tly_session_load(session, path, NULL));
    assert_ok(tly_session_run(session, TLY_INFER, &(tly_feed){0, TLY_F32, 1, image, NULL}, 1,
                              &(tly_fetch){1, found, NULL}, 1));
    for (int unit = 0; unit < 3; unit++)
        assert_float_equal(found[unit], wanted[unit], 1e-5);
    assert_ok(tly_session_close(session));
    tly_graph_free(graph);
}

static const char *refusal_of(const char *text, struct model_request request) {
    tly_graph *graph;
    assert_status(model_file_load(scratch_onnx("folder/model.onnx", text), request, &graph),
                  TLY_INVALID);
    assert_contains(tly_error(), "model.onnx");
    return formatted("%s", tly_error());
}

static void a_refusal_lists_every_operator_once(void **state) {
    (void)state;
    const char *text =
        CONV "Relu a r\nSin r s\nSin s t\nMatMul t,t m\nQuantizeLinear m y\nCos x unused\noutput y";
    assert_contains(refusal_of(text, (struct model_request){0}),
                    "supported:\n  Sin\n  MatMul: only its first input may depend on the picture\n "
                    " QuantizeLinear\n"
                    "The last value that can be computed is 'r'; --until 'r' ends");
    assert_contains(lines_of(text, (struct model_request){.until = "r"}),
                    CONV_LINE "relu name=relu1\nloss");
    assert_contains(lines_of(text, (struct model_request){.until = "c"}), CONV_LINE "loss");
    assert_contains(refusal_of(text, (struct model_request){.until = "rellu1"}),
                    "did you mean 'relu1'");
}

static void what_is_not_honoured_is_refused(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {PICTURE "Relu x y beta=f2", "its attribute 'beta' is not supported"},
        {PICTURE "LeakyRelu x y alpha=i2", "its attribute 'alpha' is not supported"},
        {PICTURE "MaxPool x y kernel_shape=I2,2 dilations=I2,2", "dilations"},
        {PICTURE "floats s 1,1,2,2\nResize x,,s y mode=scubic", "mode=cubic"},
        {PICTURE "floats s 1,1,1.3,1.3\nResize x,,s y", "whole sides"},
        {PICTURE "Softmax x y axis=i0", "mixes the images"},
        {"input x 1,4,6,6\nReduceMean x y axes=I0,2,3", "mixes the images"},
        {PICTURE "Transpose x y perm=I1,0,2,3", "mixes the images"},
        {PICTURE "Erf x y", "only as part of a GELU"},
        {PICTURE "weight w 2,4,1,1\nweight b 8\nConv x,w,b y",
         "it has 8 weights where its input needs 2"},
        {PICTURE "Shape x s end=i1\nCast s n to=i1\nDiv x,n y",
         "Div: its result depends on how many images"},
        {PICTURE "weight w 4,1,1\nSize x s\nCast s n to=i1\nMul w,n v\nAdd x,v y",
         "Add: its result depends on how many images"},
        // Between any two evenly spaced samples, this is relu6.
        {PICTURE "floats t 0.1\nfloats 6 6\nGreater x,t g\nCast g c to=i1\nMul x,c m\nClip m,,6 y",
         "Greater: it is supported on constants only"},
        {PICTURE "input w 4,4,1,1\nConv x,w y", "a model takes one input"},
        {"input x 0,3,0,0\nRelu x y", "--input HxW"},
        {"opset 6\n" PICTURE "Relu x y", "opset 6"},
        {PICTURE "Relu z y", "nothing before it makes 'z'"},
    };
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        assert_contains(
            refusal_of(formatted("%s\noutput y", cases[index][0]), (struct model_request){0}),
            cases[index][1]);
}

static void another_size_is_taken_where_the_lines_allow(void **state) {
    (void)state;
    const struct model_request larger = {.size = {10, 12}};
    const char *lines = lines_of("input x 1,4,6,6\nintegers s 1,4,12,12\nintegers flat 1,4\nResize "
                                 "x,,,s r\nGlobalMaxPool r p\nReshape p,flat y\noutput y",
                                 larger);
    assert_contains(
        lines, "input 10x12x4 name=input\nupsample coordinates=half_pixel round=half_down name");
    assert_contains(lines_of("input x 0,3,0,0\nRelu x y\noutput y", larger), "input 10x12x3");
    assert_contains(
        refusal_of(PICTURE "weight w 144,5\nFlatten x f\nMatMul f,w y\noutput y", larger),
        "the weights of w fit only");
    assert_contains(
        refusal_of("input x 1,4,6,6\nintegers s 1,4,7,7\nResize x,,,s y\noutput y", larger),
        "exported for one size");
}

static void outside_weights_lie_in_the_model_s_folder(void **state) {
    (void)state;
    const float values[16] = {1, 2};
    scratch_bytes("folder/near.bin", values, sizeof values);
    scratch_bytes("folder/short.bin", values, 8);
    const char *far = scratch_bytes("far.bin", values, sizeof values),
               *text = PICTURE "outside c.weight 4,4,1,1 %s\nConv x,c.weight y\noutput y";
    assert_int_equal(symlink(far, scratch_path("folder/link.bin")), 0);
    const char *const cases[][2] = {{"../far.bin", "outside the model's own folder"},
                                    {far, "outside the model's own folder"},
                                    {"link.bin", "outside the model's own folder"},
                                    {"lost.bin", "No such file"}};
    for (size_t index = 0; index < COUNT_OF(cases); index++)
        assert_contains(refusal_of(formatted(text, cases[index][0]), (struct model_request){0}),
                        cases[index][1]);
    tly_graph *graph;
    tly_session *session;
    float found[16];
    assert_status(
        tly_graph_load(scratch_onnx("folder/model.onnx", formatted(text, "short.bin")), &graph),
        TLY_INVALID);
    assert_ok(
        tly_graph_load(scratch_onnx("folder/model.onnx", formatted(text, "near.bin")), &graph));
    assert_ok(tly_session_open(graph, &session));
    assert_ok(tly_session_load(session, graph->path, NULL));
    assert_ok(tly_session_read(session, "c.weight", found, 16));
    assert_memory_equal(found, values, sizeof values);
    assert_ok(tly_session_close(session));
    tly_graph_free(graph);
}

static void a_file_cut_anywhere_is_refused(void **state) {
    (void)state;
    size_t size;
    const char *bytes =
        file_contents(scratch_onnx("whole.onnx", KERAS "Softmax s y\noutput y"), &size);
    for (size_t length = 0; length < size; length += length + 20 < size ? 7 : 1) {
        tly_graph *graph;
        assert_status(tly_graph_load(scratch_bytes("cut.onnx", bytes, length), &graph),
                      TLY_INVALID);
        assert_contains(tly_error(), "cut.onnx");
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(pieces_are_joined),
        cmocka_unit_test(weights_keep_their_names_and_roles),
        cmocka_unit_test(channels_last_costs_no_layer),
        cmocka_unit_test(a_flattened_picture_keeps_its_order),
        cmocka_unit_test(a_refusal_lists_every_operator_once),
        cmocka_unit_test(what_is_not_honoured_is_refused),
        cmocka_unit_test(another_size_is_taken_where_the_lines_allow),
        cmocka_unit_test(outside_weights_lie_in_the_model_s_folder),
        cmocka_unit_test(a_file_cut_anywhere_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
