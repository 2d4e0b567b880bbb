#include "tests/support/test.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "execution/session.h"
#include "formats/checkpoint.h"

static const char *const MODEL = "batch 4\ninput 6x5x2\nconv 3 size=3x2\nbatchnorm\nrelu\n"
                                 "dropout rate=0.2\ndense 4\n";

struct network {
    tly_graph *graph;
    tly_session *session;
};

static struct network open_network(const char *text) {
    struct network network;
    assert_ok(tly_graph_load(scratch_text("model.net", text), &network.graph));
    assert_ok(tly_session_open(network.graph, &network.session));
    return network;
}

static void close_network(struct network network) {
    assert_ok(tly_session_close(network.session));
    tly_graph_free(network.graph);
}

static void train(struct network network, int steps) {
    uint64_t seed = 1;
    float images[4 * 6 * 5 * 2], loss;
    for (size_t i = 0; i < COUNT_OF(images); i++)
        images[i] = draw_float(&seed);
    tly_node last = network.graph->node_count - 1;
    tly_feed feeds[] = {{0, TLY_F32, 4, images, NULL},
                        {last, TLY_I32, 4, (int32_t[]){0, 1, 2, 1}, NULL}};
    for (int step = 0; step < steps; step++)
        assert_ok(tly_session_run(network.session, TLY_TRAIN, feeds, 2,
                                  &(tly_fetch){last, &loss, NULL}, 1));
}

static const char *saved(struct network network, const char *name) {
    assert_ok(tly_session_save(network.session, scratch_path(name)));
    return scratch_path(name);
}

static const char *trained(const char *name, const char *text, int steps) {
    struct network network = open_network(text);
    train(network, steps);
    const char *path = saved(network, name);
    close_network(network);
    return path;
}

static bool same_files(const char *one, const char *other) {
    return shell("cmp %s %s", one, other).status == 0;
}

// A file as another program writes it, whose values count up from 1 in each tensor.
static const char *counting_file(const char *header, const int *counts) {
    const char *path = scratch_path("foreign.safetensors");
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    fwrite(&(uint64_t){strlen(header)}, 8, 1, file);
    fputs(header, file);
    for (; *counts; counts++)
        for (int i = 1; i <= *counts; i++)
            fwrite(&(float){(float)i}, 4, 1, file);
    assert_int_equal(fclose(file), 0);
    return path;
}

// The response to one bright pixel is the weight that PyTorch's layout gives to that pixel.
static void weights_are_in_the_order_out_channel_row_column(void **state) {
    (void)state;
    static const char *const layers[][2] = {{"conv 5 size=2x3", "5,4,2,3"}, {"dense 5", "5,24"}};
    for (size_t layer = 0; layer < COUNT_OF(layers); layer++) {
        struct network network =
            open_network(formatted("input 2x3x4\n%s bias=no name=w", layers[layer][0]));
        const char *header = formatted("{\"w.weight\":{\"dtype\":\"F32\",\"shape\":[%s],"
                                       "\"data_offsets\":[0,480]}}",
                                       layers[layer][1]);
        assert_ok(tly_session_load(network.session, counting_file(header, (int[]){120, 0}), NULL));
        float images[24][24] = {{0}}, outputs[24][5], stored[120];
        for (int i = 0; i < 24; i++)
            images[i][i] = 1;
        assert_ok(tly_session_run(network.session, TLY_INFER,
                                  &(tly_feed){0, TLY_F32, 24, images, NULL}, 1,
                                  &(tly_fetch){1, outputs[0], NULL}, 1));
        for (int i = 0; i < 24; i++)
            for (int out = 0, pixel = i / 4, channel = i % 4; out < 5; out++)
                assert_float_equal(outputs[i][out], (1 + out * 24 + channel * 6 + pixel), 1e-3);

        size_t size;
        const char *bytes = file_contents(saved(network, "again"), &size);
        memcpy(stored, bytes + size - sizeof stored, sizeof stored);
        for (int i = 0; i < 120; i++)
            assert_true(stored[i] == (float)i + 1);
        close_network(network);
    }
}

static void a_resumed_run_ends_on_the_same_bits(void **state) {
    (void)state;
    const char *unbroken = trained("unbroken", MODEL, 5);
    for (int steps = 0; steps < 5; steps += 2) {
        const char *path = trained("broken", MODEL, steps);
        struct network network = open_network(MODEL);
        train(network, 1); // resuming must wipe this out
        assert_ok(tly_session_load(network.session, path, "resume=yes"));
        train(network, 5 - steps);
        assert_true(same_files(saved(network, "resumed"), unbroken));
        close_network(network);
    }
}

static void only_resuming_takes_the_step_slots_and_metadata(void **state) {
    (void)state;
    struct network network = open_network(MODEL);
    assert_ok(tly_session_set(network.session, "metadata.note", "\"quoted\" \xC3\xA9"));
    train(network, 2);
    const char *path = saved(network, "noted");
    close_network(network);

    json_t *metadata;
    assert_ok(checkpoint_metadata(path, &metadata));
    assert_string_equal(json_string_value(json_object_get(metadata, "note")),
                        "\"quoted\" \xC3\xA9");
    json_decref(metadata);
    for (int resume = 0; resume < 2; resume++) {
        network = open_network(MODEL);
        assert_ok(tly_session_load(network.session, path, resume ? "resume=yes" : NULL));
        int64_t step;
        assert_ok(tly_session_statistic(network.session, "step", &step));
        assert_int_equal(step, 2 * resume);
        assert_int_equal(session_has_variable(network.session, 1, 0, ROLE_ADAM_V), resume);
        assert_int_equal(json_object_get(session_metadata(network.session), "note") != NULL,
                         resume);
        close_network(network);
    }
}

static void assert_refused(const char *model, const char *path, const char *options,
                           const char *message) {
    struct network network = open_network(model);
    const char *before = saved(network, "before");
    assert_status(tly_session_load(network.session, path, options), TLY_INVALID);
    assert_contains(tly_error(), message);
    assert_true(same_files(saved(network, "after"), before));
    close_network(network);
}

static void what_does_not_fit_is_refused_by_name_and_changes_nothing(void **state) {
    (void)state;
    const char *small = "input 6x5x2\nconv 3\ndense 4\n", *path = trained("small", small, 1);
    assert_refused("input 6x5x2\nconv 3\ndense 5", path, NULL,
                   "dense1.weight has shape [4, 36] in the file, but the model needs [5, 36]");
    assert_refused("input 6x5x2\nconv 3\ndense 4\ndense 2", path, NULL, "dense2.bias is missing");
    assert_refused("input 6x5x2\nconv 3\ndense 4 bias=no", path, NULL, "dense1.bias is left over");
    assert_refused("input 6x5x2\ndense 4 name=other", path, "partial=yes", "nothing in this file");
    assert_refused(small, path, "resum=yes", "resume");
    assert_refused(small, path, "resume=yes partial=yes", "part of a checkpoint");
    assert_refused(small, scratch_path("absent"), NULL, "absent");
    size_t size;
    const char *bytes = file_contents(path, &size);
    assert_refused(small, scratch_bytes("cut", bytes, size - 1), NULL, "cut");
    assert_refused(small, scratch_text("page", "<html>Not found</html>"), NULL, "page");
}

static void another_model_is_not_resumed(void **state) {
    (void)state;
    const char *path = trained("padded", "input 6x5x2\nconv 3 pad=same\nleaky_relu\ndense 4", 1);
    assert_refused(
        "input 6x5x2\nconv 3 pad=same\nleaky_relu slope=0.1\ndense 4", path, "resume=yes",
        "has 'leaky_relu name=leaky_relu1 from=conv1' where this model has 'leaky_relu slope=0.1");
    assert_refused("input 6x5x2\nconv 3 pad=1\nleaky_relu\ndense 4", path, "resume=yes",
                   "pad=same");
    assert_refused("optimizer sgd\ninput 6x5x2\nconv 3 pad=same\nleaky_relu\ndense 4", path,
                   "resume=yes", "has 'optimizer adam' where this model has 'optimizer sgd'");
}

static void files_of_other_programs_and_versions(void **state) {
    (void)state;
    const char *model = "input 1x1x1\ndense 2 bias=no name=w";
    const char *weight = "\"w.weight\":{\"dtype\":\"F32\",\"shape\":[2,1],\"data_offsets\":[0,8]}";
    const char *path =
        counting_file(formatted("{%s,\"w.num_batches_tracked\":{\"dtype\":\"I64\",\"shape\":[],"
                                "\"data_offsets\":[8,16]}}",
                                weight),
                      (int[]){4, 0});
    struct network network = open_network(model);
    assert_ok(tly_session_load(network.session, path, NULL));
    close_network(network);
    assert_refused(model, path, "resume=yes", "no step or optimizer state");

    path = counting_file(formatted("{%s,\"__metadata__\":{\"producer\":\"tensortally\","
                                   "\"format_version\":\"2\"}}",
                                   weight),
                         (int[]){2, 0});
    assert_refused(model, path, NULL, "format version '2'");
    path = counting_file(
        "{\"w.weight\":{\"dtype\":\"I32\",\"shape\":[2,1],\"data_offsets\":[0,8]}}", (int[]){2, 0});
    assert_refused(model, path, NULL, "w.weight is I32");
}

static float first_weight(struct network network, tly_node node) {
    float *values;
    assert_ok(session_variable(network.session, node, 0, ROLE_WEIGHT, &values));
    return values[0];
}

static void a_head_of_another_shape_can_be_left_out(void **state) {
    (void)state;
    struct network donor = open_network("input 6x5x2\nconv 3\ndense 4");
    train(donor, 3);
    const char *path = saved(donor, "donor");
    struct network network = open_network("input 6x5x2\nconv 3\ndense classes");
    int64_t classes;
    assert_ok(checkpoint_classes(path, network.graph, &classes));
    assert_int_equal(classes, 4);

    assert_ok(tly_graph_add(network.graph, "classes", "7", NULL));
    float head = first_weight(network, 2);
    assert_true(first_weight(network, 1) != first_weight(donor, 1));
    struct left_out left_out;
    assert_ok(checkpoint_load(network.session, path,
                              (struct load_options){.partial = true, .head = true}, &left_out));
    assert_int_equal(left_out.count, 2);
    assert_contains(left_out.lines, "dense1.bias has shape [4]");
    assert_true(first_weight(network, 1) == first_weight(donor, 1));
    assert_true(first_weight(network, 2) == head);
    close_network(network);
    close_network(donor);
}

static void weights_that_are_not_finite_do_not_replace_a_checkpoint(void **state) {
    (void)state;
    struct network network = open_network(MODEL);
    const char *path = saved(network, "good"), *copy = saved(network, "copy");
    float *values;
    assert_ok(session_variable(network.session, 5, 1, ROLE_WEIGHT, &values));
    values[3] = INFINITY;
    assert_status(tly_session_save(network.session, path), TLY_FAILED);
    assert_contains(tly_error(), "dense1.bias is not finite");
    assert_true(same_files(path, copy));
    close_network(network);
}

static int reads_left;

static tly_status read_until_lost(const void *context, int64_t first, int64_t count, void *rows) {
    (void)context, (void)first;
    memset(rows, 0, (size_t)count * 6 * 5 * 2 * sizeof(float));
    return reads_left-- > 0 ? TLY_OK : TLY_FAILED;
}

// In its smallest budget, this reads its images again after the last layer's update.
static void a_step_that_failed_halfway_is_not_saved(void **state) {
    (void)state;
    struct network network = open_network("input 6x5x2\ndense 1\nrelu\ndense 64\ndense 4\n");
    tly_session *session = network.session;
    tly_node last = network.graph->node_count - 1;
    tly_feed feeds[] = {{0, TLY_F32, 64, NULL, read_until_lost},
                        {last, TLY_I32, 64, (int32_t[64]){0}, NULL}};
    int64_t smallest;
    assert_ok(tly_session_set(session, "split", "no"));
    assert_ok(tly_session_set(session, "budget", "1"));
    assert_status(tly_session_plan(session, TLY_TRAIN, feeds, 2, NULL, 0), TLY_NO_MEMORY);
    assert_ok(tly_session_statistic(session, "smallest_budget_bytes", &smallest));
    assert_ok(tly_session_set(session, "budget", text_of_number((double)smallest).text));
    for (int reads = 0; reads < 2; reads++) {
        reads_left = reads;
        assert_status(tly_session_run(session, TLY_TRAIN, feeds, 2, NULL, 0), TLY_FAILED);
        assert_status(tly_session_save(session, scratch_path("half")), reads ? TLY_FAILED : TLY_OK);
    }
    close_network(network);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(weights_are_in_the_order_out_channel_row_column),
        cmocka_unit_test(a_resumed_run_ends_on_the_same_bits),
        cmocka_unit_test(only_resuming_takes_the_step_slots_and_metadata),
        cmocka_unit_test(what_does_not_fit_is_refused_by_name_and_changes_nothing),
        cmocka_unit_test(another_model_is_not_resumed),
        cmocka_unit_test(files_of_other_programs_and_versions),
        cmocka_unit_test(a_head_of_another_shape_can_be_left_out),
        cmocka_unit_test(weights_that_are_not_finite_do_not_replace_a_checkpoint),
        cmocka_unit_test(a_step_that_failed_halfway_is_not_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
