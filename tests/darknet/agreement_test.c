// Outputs, boxes, losses and updates against libdarknet's. With no argument it checks the committed
// fixtures; sweep.sh names a case of its own.
#include <glob.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ops/rows.h"
#include "tasks/boxes/boxes.h"
#include "tests/darknet/case.h"
#include "tests/support/test.h"

enum { HEADER_FLOATS = 5 };

struct trial {
    const char *name;
    tly_graph *graph;
    tly_session *session;
    const float *expected; // what has not been compared yet
};

static float *floats(int64_t count) {
    float *values = calloc((size_t)count, sizeof *values);
    assert_non_null(values);
    return values;
}

static const float *stored_floats(const char *path, int64_t *count) {
    size_t size;
    const void *bytes = file_contents(path, &size);
    *count = (int64_t)(size / sizeof(float));
    return bytes;
}

static void check_error(const struct trial *trial, const char *what, double error, double limit) {
    print_message("%s: %s within %.1e\n", trial->name, what, error);
    assert_true(error <= limit);
}

static float *make_rows(struct shape shape, int64_t first, int64_t rows,
                        float (*draw)(int64_t, int64_t)) {
    int64_t size = shape_size(shape);
    float *values = floats(rows * size);
    for (int64_t i = 0; i < rows * size; i++)
        values[i / size * size + channels_last(shape, i % size)] = draw(first + i / size, i % size);
    return values;
}

// Relative to the largest output.
static double output_error(struct trial *trial, tly_fetch fetch, int64_t rows) {
    struct shape shape = trial->graph->nodes[fetch.node]->shape;
    int64_t size = shape_size(shape);
    double error = 0, largest = 0;
    for (int64_t i = 0; i < rows * size; i++, trial->expected++) {
        float ours = fetch.data[i / size * size + channels_last(shape, i % size)];
        assert_true(isfinite(ours) && isfinite(*trial->expected));
        error = fmax(error, fabsf(ours - *trial->expected));
        largest = fmax(largest, fabsf(*trial->expected));
    }
    return error / largest;
}

static bool same_box(const struct detection *ours, const float *theirs) {
    const float values[] = {
        ours->box.x,      ours->box.y, ours->box.width, ours->box.height, (float)ours->class_index,
        ours->probability};
    for (size_t i = 0; i < COUNT_OF(values); i++)
        if (fabsf(values[i] - theirs[i]) > 1e-3F * (i == 4 ? 1 : fmaxf(1, fabsf(theirs[i]))))
            return false;
    return true;
}

static void check_boxes(struct trial *trial, const tly_fetch *fetches) {
    static struct detections found;
    struct detector detector = detector_of(trial->graph);
    int count = (int)*trial->expected++, compared = 0;
    if (detector.head_count == 0)
        return;
    detector_decode(&detector, fetches, 0, CASE_THRESHOLD, &found);
    const float rounding = 1e-4F;
    for (int i = 0; i < count; i++, trial->expected += 6) {
        if (trial->expected[5] < found.threshold + rounding)
            continue;
        int match = 0;
        while (match < found.count && !same_box(&found.items[match], trial->expected))
            match++;
        assert_true(match < found.count);
        compared++;
    }
    print_message("%s: %d boxes agree\n", trial->name, compared);
    assert_true(compared > 0);
    int clear = 0; // those of ours that Darknet must have too
    for (int i = 0; i < found.count; i++)
        clear += found.items[i].probability > found.threshold + 2 * rounding;
    assert_true(clear <= compared);
}

static void check_inference(struct trial *trial) {
    const tly_graph *graph = trial->graph;
    int64_t rows = graph->batch / graph->subdivisions;
    float *images = make_rows(graph->nodes[0]->shape, 0, rows, case_pixel);
    tly_node outputs[MOST_OUTPUTS];
    tly_fetch fetches[MOST_OUTPUTS];
    int count = graph_outputs(graph, outputs);
    for (int i = 0; i < count; i++)
        fetches[i] = (tly_fetch){outputs[i],
                                 floats(rows * shape_size(graph->nodes[outputs[i]]->shape)), NULL};
    assert_ok(tly_session_run(trial->session, TLY_INFER,
                              &(tly_feed){0, TLY_F32, rows, images, NULL}, 1, fetches,
                              (size_t)count));
    for (int i = 0; i < count; i++)
        check_error(trial, "outputs", output_error(trial, fetches[i], rows), 1e-3);
    check_boxes(trial, fetches);
    for (int i = 0; i < count; i++)
        free(fetches[i].data);
    free(images);
}

static void *make_labels(const tly_graph *graph, const struct node *loss, int64_t first) {
    struct detector detector = detector_of(graph);
    if (detector.head_count == 0 && loss->extras.label_type == TLY_F32)
        return make_rows(loss->input_shapes[0], first, graph->batch, case_target);
    void *labels = floats(graph->batch * loss->extras.label_count);
    for (int64_t row = 0, image = first; row < graph->batch; row++, image++) {
        if (loss->extras.label_type == TLY_I32)
            ((int32_t *)labels)[row] = case_class(image, 0, shape_size(loss->input_shapes[0]));
        for (int i = 0; detector.head_count > 0 && i < CASE_BOXES; i++)
            ((struct labelled_box *)labels)[row * MOST_BOXES + i] =
                (struct labelled_box){(float)case_class(image, i, detector.classes),
                                      {case_box(image, i, 0), case_box(image, i, 1),
                                       case_box(image, i, 2), case_box(image, i, 3)}};
    }
    return labels;
}

static float train_step(const struct trial *trial, int step) {
    const tly_graph *graph = trial->graph;
    tly_node loss;
    assert_ok(tly_graph_find(graph, "loss1", &loss));
    float *images =
        make_rows(graph->nodes[0]->shape, step * graph->batch, graph->batch, case_pixel);
    void *labels = make_labels(graph, graph->nodes[loss], step * graph->batch);
    tly_feed feeds[] = {{0, TLY_F32, graph->batch, images, NULL},
                        {loss, graph->nodes[loss]->extras.label_type, graph->batch, labels, NULL}};
    float value;
    assert_ok(
        tly_session_run(trial->session, TLY_TRAIN, feeds, 2, &(tly_fetch){loss, &value, NULL}, 1));
    free(images);
    free(labels);
    return value;
}

// The length of the difference between the two updates, over the length of Darknet's. Running
// statistics change far more than weights do, so every value counts relative to its neighbours.
static double update_error(const float *start, const float *theirs, const float *ours,
                           int64_t count) {
    enum { NEIGHBOURS = 16 };
    double total = 0, groups = 0;
    for (int64_t first = HEADER_FLOATS; first < count; first += NEIGHBOURS) {
        double error = 0, change = 0;
        for (int64_t i = first; i < size_min(first + NEIGHBOURS, count); i++) {
            error += pow(ours[i] - theirs[i], 2);
            change += pow(theirs[i] - start[i], 2) + pow(1e-4 * start[i], 2); // above rounding
        }
        total += error / change;
        groups++;
    }
    return sqrt(total / groups);
}

static void check_training(struct trial *trial, const float *start) {
    // Darknet's batch-norm gradient is slightly wrong: see docs/darknet.md.
    double limit = graph_first(trial->graph, "batchnorm") ? 3e-2 : 1e-3;
    for (int step = 0; step < CASE_STEPS; step++, trial->expected++)
        check_error(trial, "loss", fabsf(train_step(trial, step) / *trial->expected - 1),
                    step == 0 ? 1e-4 : limit);
    int64_t count, our_count;
    const float *theirs = stored_floats(formatted("%s.trained", trial->name), &count);
    assert_ok(tly_session_save(trial->session, scratch_path("trained.weights")));
    const float *ours = stored_floats(scratch_path("trained.weights"), &our_count);
    assert_int_equal(our_count, count);
    assert_memory_equal(ours, theirs, HEADER_FLOATS * sizeof(float)); // with the images seen
    check_error(trial, "updates", update_error(start, theirs, ours, count), limit);
}

static void check_case(const char *name, const char *policy) {
    int64_t count, saved_count;
    struct trial trial = {name, .expected = stored_floats(formatted("%s.expected", name), &count)};
    const float *end = trial.expected + count;
    assert_ok(tly_graph_load(formatted("%s.cfg", name), &trial.graph));
    assert_ok(tly_session_open(trial.graph, &trial.session));
    assert_ok(tly_session_set(trial.session, "policy", policy));
    assert_ok(tly_session_set(trial.session, "poison", "yes"));
    assert_ok(tly_session_load(trial.session, formatted("%s.weights", name), NULL));

    const float *start = stored_floats(formatted("%s.weights", name), &count);
    assert_ok(tly_session_save(trial.session, scratch_path("saved.weights")));
    const float *saved = stored_floats(scratch_path("saved.weights"), &saved_count);
    assert_int_equal(saved_count, count);
    assert_true(memcmp((const void *)saved, (const void *)start, (size_t)count * sizeof(float)) ==
                0);

    check_inference(&trial);
    if (trial.expected < end)
        check_training(&trial, start);
    assert_ptr_equal(trial.expected, end);
    assert_ok(tly_session_close(trial.session));
    tly_graph_free(trial.graph);
}

static void fixtures_agree(void **policy) {
    glob_t found;
    assert_int_equal(glob("tests/darknet/fixtures/*.cfg", 0, NULL, &found), 0);
    for (char **path = found.gl_pathv; *path; path++)
        check_case(formatted("%.*s", (int)(strlen(*path) - strlen(".cfg")), *path), *policy);
    globfree(&found);
}

static void named_case_agrees(void **name) {
    check_case(*name, "lean");
}

int main(int count, char **arguments) {
    const struct CMUnitTest named[] = {cmocka_unit_test_prestate(named_case_agrees, arguments[1])};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test_prestate(fixtures_agree, "lean"),
        cmocka_unit_test_prestate(fixtures_agree, "last-use"),
        cmocka_unit_test_prestate(fixtures_agree, "keep-all"),
    };
    return count > 1 ? cmocka_run_group_tests(named, NULL, NULL)
                     : cmocka_run_group_tests(tests, NULL, NULL);
}
