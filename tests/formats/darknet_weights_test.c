// Headers, backbones and bad files. tests/darknet checks the layout against libdarknet's.
#include <math.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/test.h"

// A convolution's 2 biases and 2 weights, then a dense layer's 3 biases and 3 x 4 weights.
static const char model[] = "batch 8\ninput 1x2x1\nconv 2 size=1\ndense 3\n";
enum { BACKBONE = 4, DENSE_WEIGHTS = 7, VALUES = 19 };

struct fixture {
    tly_graph *graph;
    tly_session *session;
    float values[VALUES + 1];
};

static struct fixture open_model(const char *text) {
    struct fixture fixture;
    assert_ok(tly_graph_load(scratch_text("model.net", text), &fixture.graph));
    assert_ok(tly_session_open(fixture.graph, &fixture.session));
    for (int i = 0; i <= VALUES; i++)
        fixture.values[i] = (float)i + 1;
    return fixture;
}

static void close_model(struct fixture *fixture) {
    assert_ok(tly_session_close(fixture->session));
    tly_graph_free(fixture->graph);
}

// It has seen 80 images.
static const char *weights_file(int32_t major, int32_t minor, const float *values, size_t count) {
    int32_t words[5 + VALUES + 1] = {major, minor, 0, 80};
    size_t header = minor == 2 ? 5 : 4;
    memcpy(words + header, values, count * sizeof *values);
    return scratch_bytes("given.weights", words, (header + count) * sizeof *words);
}

static const char *saved(const struct fixture *fixture) {
    assert_ok(tly_session_save(fixture->session, scratch_path("saved.weights")));
    return file_contents(scratch_path("saved.weights"), NULL) + 20;
}

static void both_headers_load_and_give_the_step(void **state) {
    (void)state;
    for (int minor = 1; minor <= 2; minor++) {
        struct fixture fixture = open_model(model);
        int64_t step;
        assert_ok(tly_session_load(fixture.session, weights_file(0, minor, fixture.values, VALUES),
                                   "resume=yes"));
        assert_ok(tly_session_statistic(fixture.session, "step", &step));
        assert_int_equal(step, 10);
        assert_memory_equal(saved(&fixture), fixture.values, VALUES * sizeof(float));
        close_model(&fixture);
    }
}

static void the_oldest_files_have_dense_weights_transposed(void **state) {
    (void)state;
    struct fixture fixture = open_model(model);
    assert_ok(
        tly_session_load(fixture.session, weights_file(1001, 0, fixture.values, VALUES), NULL));
    const float expected[] = {8, 11, 14, 17, 9, 12, 15, 18, 10, 13, 16, 19};
    assert_memory_equal(saved(&fixture) + DENSE_WEIGHTS * sizeof(float), expected, sizeof expected);
    close_model(&fixture);
}

static void a_backbone_loads_only_when_asked(void **state) {
    (void)state;
    struct fixture fixture = open_model(model);
    const char *before = saved(&fixture), *path = weights_file(0, 2, fixture.values, BACKBONE);
    assert_status(tly_session_load(fixture.session, path, NULL), TLY_INVALID);
    assert_contains(tly_error(), "if it is a backbone");
    assert_ok(tly_session_load(fixture.session, path, "partial=yes"));
    size_t loaded = BACKBONE * sizeof(float);
    assert_memory_equal(saved(&fixture), fixture.values, loaded);
    assert_memory_equal(saved(&fixture) + loaded, before + loaded, VALUES * sizeof(float) - loaded);
    close_model(&fixture);
}

static void check_refused(const struct fixture *fixture, const char *path, const char *cause) {
    const char *before = saved(fixture);
    for (int partial = 0; partial < 2; partial++) {
        assert_status(tly_session_load(fixture->session, path, partial ? "partial=yes" : NULL),
                      TLY_INVALID);
        assert_contains(tly_error(), path);
        assert_contains(tly_error(), cause);
    }
    assert_memory_equal(saved(fixture), before, VALUES * sizeof(float));
}

static void bad_files_are_refused_and_change_nothing(void **state) {
    (void)state;
    struct fixture fixture = open_model(model);
    check_refused(&fixture, weights_file(0, 2, fixture.values, VALUES - 1),
                  "ends inside a layer: the model needs 96 bytes and the file has 92");
    check_refused(&fixture, weights_file(0, 1, fixture.values, VALUES + 1),
                  "too long: the model needs 92 bytes and the file has 96");
    check_refused(&fixture, weights_file(0, 2, fixture.values, 0), "the file has 20");
    check_refused(&fixture, scratch_text("empty.weights", ""), "the file has 0");
    check_refused(&fixture, scratch_text("page.weights", "<!DOCTYPE html><p>Not found"),
                  "not a Darknet weights file: the model needs 96 bytes and the file has 27");
    fixture.values[VALUES - 1] = NAN;
    check_refused(&fixture, weights_file(0, 2, fixture.values, VALUES), "dense1.weight would be");
    close_model(&fixture);
}

static void layers_that_darknet_lacks_are_not_saved(void **state) {
    (void)state;
    static const char *const cases[][2] = {
        {"conv 2 bias=no", "a layer without a bias"},
        {"conv 2\nbatchnorm", "a bias before batch norm"},
        {"batchnorm", "this layer's parameters"},
        {"conv 1\nconv 1 share=conv1", "shared weights"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct fixture fixture = open_model(formatted("input 6x6x1\n%s\n", cases[i][0]));
        assert_status(tly_session_save(fixture.session, scratch_path("no.weights")), TLY_INVALID);
        assert_contains(tly_error(), cases[i][1]);
        close_model(&fixture);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(both_headers_load_and_give_the_step),
        cmocka_unit_test(the_oldest_files_have_dense_weights_transposed),
        cmocka_unit_test(a_backbone_loads_only_when_asked),
        cmocka_unit_test(bad_files_are_refused_and_change_nothing),
        cmocka_unit_test(layers_that_darknet_lacks_are_not_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
