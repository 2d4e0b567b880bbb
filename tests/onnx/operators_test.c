// ONNX's own operator tests, from Debian's libonnx-testdata: each is refused, or else it is right.
// A model has one input, so a test's others become its weights. Opset 6 is read as 7, which differs
// in attributes that are then refused.
#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/onnx/importer.h"
#include "ops/rows.h"
#include "tests/support/onnx_file.h"

enum { LEAST_RIGHT = 280 };

struct array {
    const char *path;
    struct onnx_tensor tensor;
    int64_t count;
    float *values;
};

static void store(void *values, int64_t index, double number) {
    ((float *)values)[index] = (float)number;
}

static void read_array(void *context) {
    struct array *array = context;
    onnx_read_tensor(importer->file, &array->tensor);
    struct strided_view whole = view_whole(array->tensor.rank, array->tensor.shape);
    array->count = view_count(&whole);
    array->values = calloc((size_t)array->count + 1, sizeof(float));
    onnx_visit_values(&array->tensor, &whole, store, array->values);
}

static struct array array_of(const char *folder, const char *kind, int index) {
    struct array array = {0};
    assert_ok(importer_run(formatted("%s/test_data_set_0/%s_%d.pb", folder, kind, index),
                           (struct model_request){0}, read_array, &array));
    return array;
}

static void write_with_weights(void *folder) {
    struct field graph = wire_field(importer->file, MODEL_GRAPH);
    char *bytes;
    size_t size;
    const char *whole = file_contents(importer->wire.path, NULL);
    FILE *inner = open_memstream(&bytes, &size), *model = fopen(scratch_path("model.onnx"), "wb");
    fwrite(whole + graph.bytes.first, 1, (size_t)(graph.bytes.end - graph.bytes.first), inner);
    glob_t inputs;
    if (glob(formatted("%s/test_data_set_0/input_[1-9].pb", (char *)folder), 0, NULL, &inputs) ==
        0) {
        for (char **path = inputs.gl_pathv; *path; path++) {
            size_t length;
            const char *tensor = file_contents(*path, &length);
            field_bytes(inner, GRAPH_INITIALIZER, tensor, length);
        }
        globfree(&inputs);
    }
    fclose(inner);
    field_bytes(model, MODEL_GRAPH, bytes, size);
    int64_t opset = onnx_read_model(importer->file).opset;
    field_bytes(model, MODEL_OPSET, (char[]){OPSET_VERSION << 3, (char)(opset == 6 ? 7 : opset)},
                2);
    fclose(model);
    free(bytes);
}

static bool is_close(float found, float wanted) {
    return found == wanted || (isnan(found) && isnan(wanted)) ||
           fabsf(found - wanted) <= 1e-5F + 1e-3F * fabsf(wanted);
}

static bool gives_its_outputs(const char *folder, const tly_graph *graph) {
    tly_session *session;
    assert_ok(tly_session_open(graph, &session));
    assert_ok(tly_session_set(session, "threads", "1"));
    assert_ok(tly_session_load(session, graph->path, NULL));
    struct array input = array_of(folder, "input", 0);
    struct shape shape = graph->nodes[0]->shape;
    int64_t size = shape_size(shape), rows = input.count / size;
    float *images = calloc((size_t)input.count, sizeof(float));
    for (int64_t at = 0; at < input.count; at++)
        images[at - at % size + channels_last(shape, at % size)] = input.values[at];
    bool right = true;
    for (int place = 0; place < graph->output_count; place++) {
        int index = (place + graph->output_count - 1) % graph->output_count;
        struct array wanted = array_of(folder, "output", place);
        shape = graph->nodes[graph->outputs[index]]->shape;
        size = shape_size(shape);
        float *found = calloc((size_t)(rows * size) + 1, sizeof(float));
        assert_ok(tly_session_run(session, TLY_INFER, &(tly_feed){0, TLY_F32, rows, images, NULL},
                                  1, &(tly_fetch){graph->outputs[index], found, NULL}, 1));
        right &= wanted.count == rows * size;
        for (int64_t at = 0; right && at < wanted.count; at++)
            right = is_close(found[graph->output_forms[index].channels_last
                                       ? at
                                       : at - at % size + channels_last(shape, at % size)],
                             wanted.values[at]);
        free(found);
        free(wanted.values);
    }
    free(images);
    free(input.values);
    assert_ok(tly_session_close(session));
    return right;
}

static void none_is_wrong(void **state) {
    (void)state;
    glob_t models;
    int right = 0, wrong = 0, refused = 0;
    assert_int_equal(glob("/usr/share/libonnx-testdata/data/*/*/model.onnx", 0, NULL, &models), 0);
    for (char **path = models.gl_pathv; *path; path++) {
        const char *folder = formatted("%.*s", (int)(strrchr(*path, '/') - *path), *path);
        tly_graph *graph = NULL;
        tly_status status =
            importer_run(*path, (struct model_request){0}, write_with_weights, (void *)folder);
        if (status == TLY_OK)
            status = tly_graph_load(scratch_path("model.onnx"), &graph);
        if (status != TLY_OK) {
            assert_status(status, TLY_INVALID);
            if (getenv("SHOW_REFUSALS"))
                print_message("%s: %s\n", folder, tly_error());
            refused++;
        } else if (gives_its_outputs(folder, graph)) {
            right++;
        } else {
            print_message("wrong: %s\n", folder);
            wrong++;
        }
        tly_graph_free(graph);
    }
    globfree(&models);
    print_message("%d right, %d refused, %d wrong\n", right, refused, wrong);
    assert_int_equal(wrong, 0);
    assert_true(right >= LEAST_RIGHT);
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(none_is_wrong)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
