// The checker passes real plans, and catches each way of spoiling one.
#include "tests/support/test.h"

#include "tests/support/plan_checker.h"
#include "tests/support/planning.h"

enum { ROWS = 12 };
static const char *const MODEL =
    "batch 12\ninput 48x64x3\nconv 16 pad=1 name=a\nsigmoid name=trunk\nconv 16 pad=1 name=b\n"
    "sigmoid\nadd from=trunk,sigmoid2\nconv 16 pad=1\nrelu\navgpool global\ndense 3\n";

// A plan that is not allocated by a session, and so can be changed.
static struct plan *compile(const tly_graph *graph, int64_t limit) {
    struct plan_options options = {POLICY_LEAN, {SET_PORTABLE, .threads = 1}, .towers = 1};
    tly_node loss = graph->node_count - 1;
    struct plan_request request = {TLY_TRAIN,
                                   ROWS,
                                   .feed_count = 2,
                                   1,
                                   {{0, .type = TLY_U8}, {loss, .type = TLY_I32}},
                                   {{loss, .slot = SLOT_OUTPUT}}};
    return plan_within(graph, &options, &request, limit);
}

static tly_graph *graph;
static struct plan *plain, *looping, *banded;

static int compile_plans(void **state) {
    (void)state;
    assert_ok(tly_graph_load(scratch_text("model.net", MODEL), &graph));
    plain = compile(graph, TOO_LARGE);
    looping = compile(graph, plain->arena_bytes / 2);
    assert_true(looping->fits && looping->chunk_rows < ROWS);
    struct plan *refused = compile(graph, 1);
    banded = compile(graph, refused->smallest_arena_bytes);
    plan_free(refused);
    assert_true(banded->fits && banded->bands > 1);
    return 0;
}

static int free_plans(void **state) {
    (void)state;
    plan_free(plain);
    plan_free(looping);
    plan_free(banded);
    tly_graph_free(graph);
    return 0;
}

// Sets a field, expects a fault that has these words in it, and puts the field back.
#define SPOIL(plan, field, value, words)                 \
    do {                                                 \
        __typeof__(field) before = (field);              \
        (field) = (value);                               \
        const char *fault = plan_fault(plan, ROWS);      \
        assert_contains(fault ? fault : "sound", words); \
        (field) = before;                                \
        assert_null(plan_fault(plan, ROWS));             \
    } while (0)

static void lifetimes_and_places(void **state) {
    (void)state;
    struct buffer *made = plain->buffers + plain->held_count;
    for (struct buffer *one = made; one < plain->buffers + plain->buffer_count; one++) {
        SPOIL(plain, one->first, one->first + 1, "not live");
        SPOIL(plain, one->last, one->last - 1, "at ");
        SPOIL(plain, one->offset, plain->arena_bytes, "outside the arena");
        SPOIL(plain, one->bytes, 1, "no room");
        for (struct buffer *other = made; other < one; other++)
            if (other->first <= one->last && one->first <= other->last &&
                other->bytes >= one->bytes)
                SPOIL(plain, one->offset, other->offset, "overlaps");
    }
}

static void values_and_sums(void **state) {
    (void)state;
    int additions = 0;
    for (int at = 0; at < plain->instruction_count; at++) {
        const struct instruction *instruction = &plain->instructions[at];
        for (int i = 0; i < instruction->operand_count; i++) {
            struct operand *operand = (struct operand *)&instruction->operands[i];
            if (operand->slot == SLOT_INPUT) {
                SPOIL(plain, operand->value, (operand->value + 1) % plain->value_count, "in error");
                SPOIL(plain, operand->buffer, (operand->buffer + 1) % plain->buffer_count, "at ");
            }
            if (operand->slot == SLOT_INPUT_GRADIENT && operand->adds) {
                SPOIL(plain, operand->adds, false, "lacks a part");
                additions++;
            }
        }
    }
    assert_true(additions > 0);
}

// Turns an update into that of a layer further down, whose backward step has not come yet.
static void early_updates(void **state) {
    (void)state;
    struct instruction *update = plain->instructions;
    while (update->kind != INSTRUCTION_UPDATE)
        update++;
    SPOIL(plain, update->index, plain->blocks[3].variables[0],
          "b.weight is read after it was updated");
    SPOIL(plain, update->kind, INSTRUCTION_FETCH, "applied 0 times");
}

static void rounds_of_a_loop(void **state) {
    (void)state;
    SPOIL(looping, looping->loops[1].rows, looping->loops[1].rows + 1, "no room");
    int carried = 0;
    for (int i = 0; i < looping->buffer_count; i++) {
        struct buffer *buffer = &looping->buffers[i];
        const struct instruction *first = &looping->instructions[buffer->first];
        if (looping->values[buffer->value].accumulates && first->loop > SUBDIVISIONS) {
            SPOIL(looping, buffer->last, looping->loops[first->loop].last, "not live");
            carried++;
        }
    }
    assert_true(carried > 0);
}

// Each band of each instruction, a line short; and a gradient that does not start as zeros.
static void lines_of_a_band(void **state) {
    (void)state;
    int spoilt = 0;
    for (int at = 0; at < banded->instruction_count; at++) {
        struct lines *lines = (struct lines *)banded->instructions[at].lines;
        if (lines && lines[1].end - lines[1].first > 1) {
            SPOIL(banded, lines[1].end, lines[1].end - 1, "at ");
            spoilt++;
        }
    }
    assert_true(spoilt > 5);
    for (int i = 0; i < banded->buffer_count; i++)
        if (banded->buffers[i].zeroed)
            SPOIL(banded, banded->buffers[i].zeroed, false, "not there to add to");
}

static void totals(void **state) {
    (void)state;
    SPOIL(plain, plain->peak_bytes, plain->peak_bytes + 1, "do not add up");
    SPOIL(plain, plain->devices[0].peak_bytes, plain->peak_bytes - 1, "a device's peak is wrong");
    SPOIL(plain, plain->arena_bytes, plain->arena_bytes - 1, "do not add up");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lifetimes_and_places), cmocka_unit_test(values_and_sums),
        cmocka_unit_test(early_updates),        cmocka_unit_test(rounds_of_a_loop),
        cmocka_unit_test(lines_of_a_band),      cmocka_unit_test(totals),
    };
    return cmocka_run_group_tests(tests, compile_plans, free_plans);
}
