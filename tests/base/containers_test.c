#include "tests/support/test.h"

#include "base/array.h"
#include "base/map.h"
#include "base/random.h"

static void an_array_keeps_its_items_when_it_grows(void **state) {
    (void)state;
    ARRAY(int64_t) squares = {0};
    for (int64_t i = 0; i < 1000; i++)
        assert_true(ARRAY_PUSH(&squares, i * i));
    assert_int_equal(squares.count, 1000);
    for (size_t i = 0; i < squares.count; i++)
        assert_int_equal(squares.items[i], i * i);
    free(squares.items);
}

static void a_map_agrees_with_a_plain_table(void **state) {
    (void)state;
    enum { KEYS = 700 };
    struct map map = {0};
    int64_t *expected[KEYS] = {0};
    for (int64_t turn = 1; turn <= 20000; turn++) {
        int64_t key = (int64_t)(random_mix(1, (uint64_t)turn) % KEYS);
        assert_ptr_equal(map_find(&map, INTEGER_KEY(key << 20)), expected[key]);
        if (expected[key] && turn % 3 == 0) {
            map_remove(&map, expected[key]);
            expected[key] = NULL;
            continue;
        }
        bool added;
        int64_t *value = map_insert(&map, INTEGER_KEY(key << 20), sizeof *value, &added);
        assert_int_equal(added, !expected[key]);
        assert_int_equal(*value == 0, added);
        if (added)
            *value = turn;
        expected[key] = value;
    }
    size_t visited = 0, present = 0;
    int64_t previous = 0;
    for (int64_t *value = map_first(&map); value; value = map_next(value), visited++) {
        assert_true(*value > previous);
        previous = *value;
    }
    for (int key = 0; key < KEYS; key++)
        present += expected[key] != NULL;
    assert_int_equal(visited, present);
    assert_int_equal(map.count, present);
    map_free(&map);
}

static void equal_texts_are_interned_once(void **state) {
    (void)state;
    struct map map = {0};
    char name[] = "layers.0.self_attn";
    const char *kept = map_intern(&map, name);
    name[7] = '1';
    assert_string_equal(kept, "layers.0.self_attn");
    assert_ptr_not_equal(map_intern(&map, name), kept);
    assert_ptr_equal(map_intern(&map, "layers.0.self_attn"), kept);
    assert_string_equal(map_intern(&map, ""), "");
    assert_int_equal(map.count, 3);
    map_free(&map);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_array_keeps_its_items_when_it_grows),
        cmocka_unit_test(a_map_agrees_with_a_plain_table),
        cmocka_unit_test(equal_texts_are_interned_once),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
