// Stands in for cmocka in the cross-compiled tests. The first failure ends the program.
#ifndef TESTS_KERNELS_CROSS_CMOCKA_H
#define TESTS_KERNELS_CROSS_CMOCKA_H

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define print_error(...) fprintf(stderr, __VA_ARGS__)
#define _fail(file, line) (print_error("\n%s:%d: failed\n", file, line), exit(1))
#define fail_msg(...) (print_error(__VA_ARGS__), _fail(__FILE__, __LINE__))

#define assert_true(condition) ((condition) ? (void)0 : fail_msg("%s", #condition))
#define assert_false(condition) assert_true(!(condition))
#define assert_non_null(pointer) assert_true((pointer) != NULL)
#define assert_int_equal(left, right) assert_true((long long)(left) == (long long)(right))
#define assert_in_range(value, low, high) assert_true((value) >= (low) && (value) <= (high))
#define assert_memory_equal(left, right, size) assert_true(memcmp(left, right, size) == 0)
#define assert_string_equal(left, right) assert_true(strcmp(left, right) == 0)

struct CMUnitTest {
    const char *name;
    void (*run)(void **state);
};

static inline int run_tests(const struct CMUnitTest *tests, size_t count, int (*set_up)(void **),
                            int (*tear_down)(void **)) {
    void *state = NULL;
    assert_true(!set_up || set_up(&state) == 0);
    for (size_t index = 0; index < count; index++) {
        tests[index].run(&state);
        printf("[       OK ] %s\n", tests[index].name);
    }
    return tear_down ? tear_down(&state) : 0;
}

#define cmocka_unit_test(function) \
    { #function, function }
#define cmocka_run_group_tests(tests, set_up, tear_down) \
    run_tests(tests, sizeof(tests) / sizeof(tests)[0], set_up, tear_down)

#endif
