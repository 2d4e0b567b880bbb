#include "tests/support/layer.h"
#include "tests/support/test.h"

#include "ops/file_order.h"

// Random axes, laid out in memory in a random order; or none.
static struct parameter draw_parameter(uint64_t *seed) {
    struct parameter parameter = {.rank = (int)draw_integer(seed, 1, MOST_AXES)};
    for (int64_t laid = 0, stride = 1; laid < parameter.rank; laid++) {
        int64_t axis;
        do
            axis = draw_integer(seed, 0, parameter.rank - 1);
        while (parameter.shape[axis]);
        parameter.shape[axis] = draw_integer(seed, 1, 4);
        parameter.axes[axis] = (struct axis){parameter.shape[axis], stride};
        stride *= parameter.shape[axis];
    }
    parameter.axis_count = draw_integer(seed, 0, 9) ? parameter.rank : 0;
    return parameter;
}

static void runs_of_any_length_follow_the_axes(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int round = 0; round < 500; round++) {
        struct parameter parameter = draw_parameter(&seed);
        int64_t size = parameter_size(&parameter);
        float file[1024], memory[1024] = {0}, gathered[1024] = {0};
        for (int i = 0; i < 1024; i++)
            file[i] = (float)i + 1;
        struct file_order in = file_order_begin(&parameter), out = in;
        for (int64_t first = 0, count; first < size; first += count) {
            count = draw_integer(&seed, 1, size_min(size - first, 30));
            file_order_scatter(&in, memory, file + first, count);
            file_order_gather(&out, memory, gathered + first, count);
        }
        for (int64_t i = 0; i < size; i++)
            assert_true(memory[parameter_position(&parameter, i)] == file[i]);
        assert_memory_equal(gathered, file, (size_t)size * sizeof *file);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {cmocka_unit_test(runs_of_any_length_follow_the_axes)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
