#include "data/loader.h"
#include "data/sources/source.h"

#include <string.h>
#include <unistd.h>

#include "base/machine.h"
#include "tests/data/datasets.h"

static struct dataset counted(int64_t examples) {
    static const struct source source = {0};
    return (struct dataset){.request = {.path = "counted", .labels.kind = LABEL_VALUES},
                            .source = &source,
                            .rows = examples,
                            .examples = examples,
                            .largest_example = 1};
}

static void visit_epoch(const struct order *order, int64_t epoch, int *visits) {
    for (int64_t step = epoch * order_steps(order); step < (epoch + 1) * order_steps(order); step++)
        for (int64_t position = 0; position < order_step_examples(order, step); position++)
            visits[order_example(order, step, position)]++;
}

static void an_epoch_and_its_split_cover_everything_once(void **state) {
    (void)state;
    uint64_t seed = 5;
    for (int trial = 0; trial < 200; trial++) {
        int visits[300] = {0};
        struct dataset dataset = counted(draw_integer(&seed, 1, COUNT_OF(visits)));
        struct order order = {.dataset = &dataset,
                              .batch = draw_integer(&seed, 1, 40),
                              .shuffle = trial % 4 > 0,
                              .seed = seed,
                              .split.share = (double)draw_integer(&seed, 0, 10) / 10};
        assert_ok(order_arrange(&order));
        visit_epoch(&order, trial, visits);
        order.held = true;
        assert_ok(order_arrange(&order));
        if (order.split.share > 0)
            visit_epoch(&order, 0, visits);
        order_release(&order);
        for (int64_t example = 0; example < (int64_t)COUNT_OF(visits); example++)
            assert_int_equal(visits[example], example < dataset.examples);
    }
}

static void shuffles_evenly_and_splits_each_class(void **state) {
    (void)state;
    struct dataset dataset = counted(5);
    struct order order = {.dataset = &dataset, .batch = 5, .shuffle = true};
    int pairs[5][5] = {0};
    for (int epoch = 0; epoch < 20000; epoch++)
        pairs[order_example(&order, epoch, 0)][order_example(&order, epoch, 1)]++;
    for (int first = 0; first < 5; first++)
        for (int second = 0; second < 5; second++)
            if (first != second)
                assert_in_range(pairs[first][second], 870, 1130); // four standard deviations

    dataset = counted(100);
    order = (struct order){.dataset = &dataset, .batch = 100, .split.share = 0.2, .held = true};
    struct order reseeded = order;
    reseeded.seed = 1;
    assert_ok(order_arrange(&order));
    assert_ok(order_arrange(&reseeded));
    assert_int_equal(order_examples(&order), 20);
    int moved = 0;
    for (int position = 0; position < 20; position++) {
        assert_int_equal(order_example(&order, 0, position) / 5, position);
        moved += order_example(&order, 0, position) != order_example(&reseeded, 0, position);
    }
    assert_true(moved > 10);
    order_release(&order);
    order_release(&reseeded);
}

enum { PICTURES = 45, SIDE = 64, AREA = SIDE * SIDE };

// Picture N has shade N, and is in bag N / 10 and class N / 20.
static struct dataset *numbered(const char *name, bool bags, int64_t side) {
    for (int index = 0; index < PICTURES; index++)
        scratch_shade(formatted("%s/%d/%d/%02d.pgm", name, index / 20, index / 10, index), index);
    return prepared((struct dataset_request){
        .path = scratch_path(name), .shape = {side, side, 1}, .bags = bags});
}

static tly_status read_rows(struct loader *loader, int64_t first, int64_t end,
                            uint8_t rows[][AREA]) {
    tly_status status = TLY_OK;
    for (int64_t row = first; status == TLY_OK && row < end; row++)
        status = loader_read(loader, PART_IMAGE, row, (struct span){0, SIDE}, rows[row]);
    return status;
}

static void assert_batch(struct loader *loader, const struct order *order, int64_t step,
                         uint64_t *seed) {
    static uint8_t rows[PICTURES][AREA];
    int64_t end = order_step_rows(order, step);
    for (int reading = 0; reading < 3; reading++) {
        int64_t first = reading == 1 ? 0 : draw_integer(seed, 0, end - 1);
        assert_ok(read_rows(loader, first, end, rows));
        for (int64_t row = first; row < end; row++) {
            assert_int_equal(rows[row][0], order_row(order, step, row));
            assert_int_equal(rows[row][AREA - 1], rows[row][0]);
        }
    }
    for (int64_t position = 0; position < order_step_examples(order, step); position++) {
        int32_t label = -1;
        assert_ok(loader_read_label(loader, position, &label));
        assert_int_equal(
            label, dataset_first_row(order->dataset, order_example(order, step, position)) / 20);
    }
}

static void every_reservation_serves_the_same_rows(void **state) {
    (void)state;
    uint64_t seed = 9;
    struct dataset *datasets[] = {numbered("rows", false, SIDE), numbered("rows", true, SIDE)};
    for (int trial = 0; trial < 40; trial++) {
        struct order order = {
            datasets[trial % 2], trial % 2 ? 1 + trial % 3 : 8, true, seed, {0.2, .group = "none"},
            .repeats = true};
        struct loader_request request = {
            {order, order}, 2, .threads = 4, .cache_bytes = draw_integer(&seed, 0, 60) * AREA};
        request.orders[1].held = true;
        assert_ok(order_arrange(&request.orders[0]));
        assert_ok(order_arrange(&request.orders[1]));
        int64_t allowed = trial < 4 ? trial * GIB : draw_integer(&seed, 0, 2 * READER_THREAD_BYTES);
        int64_t bytes = loader_bytes(&request, allowed);
        assert_true(bytes <= size_max(allowed, loader_bytes(&request, 0)));
        assert_int_equal(loader_bytes(&request, bytes), bytes);

        struct loader *loader = NULL;
        assert_ok(loader_open(&request, allowed, &loader));
        for (int64_t turn = 0, step = 0; turn < 20; turn++, step++) {
            int which = turn % 7 == 6;
            step = turn == 10 ? 1000 : step;
            loader_begin(loader, which, step);
            assert_batch(loader, &request.orders[which], step, &seed);
        }
        loader_close(loader);
        order_release(&request.orders[0]);
        order_release(&request.orders[1]);
    }
    dataset_close(datasets[0]);
    dataset_close(datasets[1]);
}

static void only_the_cache_outlasts_a_file(void **state) {
    (void)state;
    static uint8_t rows[PICTURES][AREA];
    for (int cached = 0; cached < 2; cached++) {
        struct dataset *dataset = numbered("lost", false, SIDE);
        struct loader_request request = {
            {{.dataset = dataset, .batch = PICTURES, .repeats = cached}},
            1,
            .threads = 2,
            .cache_bytes = 256 * MIB};
        struct loader *loader = NULL;
        assert_ok(loader_open(&request, TOO_LARGE, &loader));
        loader_begin(loader, 0, 0);
        assert_ok(read_rows(loader, 0, PICTURES, rows));
        assert_int_equal(unlink(scratch_path("lost/1/3/33.pgm")), 0);
        loader_begin(loader, 0, 5);
        assert_status(read_rows(loader, 0, PICTURES, rows), cached ? TLY_OK : TLY_INVALID);
        if (!cached)
            assert_contains(tly_error(), "33.pgm");
        loader_close(loader);
        dataset_close(dataset);
    }
}

static void the_reservation_is_resident_and_given_back(void **state) {
    (void)state;
    struct dataset *dataset = numbered("large", false, 700);
    struct loader_request request = {{{.dataset = dataset, .batch = 4, .repeats = true}},
                                     1,
                                     .threads = 2,
                                     .cache_bytes = 256 * MIB};
    int64_t bytes = loader_bytes(&request, TOO_LARGE);
    assert_true(bytes > PICTURES * dataset->row_bytes);
    int64_t before = machine_resident_bytes();
    struct loader *loader = NULL;
    assert_ok(loader_open(&request, TOO_LARGE, &loader));
    assert_true(llabs(machine_resident_bytes() - before - bytes) < 2 * MIB);
    loader_close(loader);
    assert_true(machine_resident_bytes() - before < 2 * MIB);
    dataset_close(dataset);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_epoch_and_its_split_cover_everything_once),
        cmocka_unit_test(shuffles_evenly_and_splits_each_class),
        cmocka_unit_test(every_reservation_serves_the_same_rows),
        cmocka_unit_test(only_the_cache_outlasts_a_file),
        cmocka_unit_test(the_reservation_is_resident_and_given_back),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
