// What a convolution does for the layers around it. budget_test.c checks that the results agree.
#include "tests/support/test.h"

#include <string.h>

#include "tests/support/plan_checker.h"
#include "tests/support/planning.h"

static const char model[] = "input 48x48x3\nconv 16 pad=1 name=first\nbatchnorm\nsilu name=wide\n"
                            "avgpool global\nconv 16 size=1\nsigmoid name=gate\n"
                            "multiply from=gate,wide name=product\nconv 8 size=1\n"
                            "avgpool global\ndense 3 name=logits\nloss softmax\n";

static struct plan *compile(const tly_graph *graph, tly_mode mode, bool fuses, int64_t limit) {
    struct plan_options options = {
        POLICY_LEAN, {SET_PORTABLE, 1, NULL}, .towers = 1, .no_fusion = !fuses};
    tly_node loss = graph->node_count - 1;
    struct plan_request request = {mode,
                                   1,
                                   .feed_count = mode == TLY_TRAIN ? 2 : 1,
                                   .fetch_count = 1,
                                   .feeds = {{0, .type = TLY_U8}, {loss, .type = TLY_I32}},
                                   .fetches = {{loss - (mode != TLY_TRAIN), .slot = SLOT_OUTPUT}}};
    return plan_within(graph, &options, &request, limit);
}

// The layer whose step adds to the batch norm's sums. There must be just one.
static const char *summer(const struct plan *plan) {
    const char *kind = NULL;
    for (int index = 0; index < plan->instruction_count; index++) {
        const struct instruction *instruction = &plan->instructions[index];
        for (int at = 0; at < instruction->operand_count; at++) {
            if (instruction->operands[at].slot != SLOT_SUMS || !instruction->operands[at].writes)
                continue;
            assert_null(kind);
            kind = block_node(plan, instruction->block)->operation->kind;
        }
    }
    assert_null(plan_fault(plan, 1));
    return kind;
}

static void a_convolution_takes_the_sums_unless_it_is_in_bands(void **state) {
    (void)state;
    tly_graph *graph = NULL;
    assert_ok(tly_graph_load(scratch_text("model.net", model), &graph));
    struct plan *whole = compile(graph, TLY_TRAIN, true, TOO_LARGE);
    struct plan *refused = compile(graph, TLY_TRAIN, true, 1);
    struct plan *banded = compile(graph, TLY_TRAIN, true, refused->smallest_arena_bytes);
    assert_string_equal(summer(whole), "conv");
    assert_true(banded->bands > 1);
    assert_string_equal(summer(banded), "batchnorm");
    plan_free(whole), plan_free(refused), plan_free(banded);
    tly_graph_free(graph);
}

static bool stores(const struct plan *plan, const char *name) {
    bool found = false;
    for (int index = 0; index < plan->instruction_count; index++)
        for (int at = 0; at < plan->instructions[index].operand_count; at++)
            found |=
                strcmp(plan->values[plan->instructions[index].operands[at].value].name, name) == 0;
    return found;
}

static void what_its_readers_can_apply_is_never_stored(void **state) {
    (void)state;
    static const struct {
        const char *lines; // between `conv 16 name=a` and a convolution
        bool in_training, in_inference;
    } cases[] = {{"avgpool global name=gate\nmultiply from=gate,a name=it", true, true},
                 {"maxpool\nmaxpool\nbatchnorm\nrelu name=it", true, true},
                 {"avgpool\nbatchnorm\nrelu name=it\nmaxpool", true, true},
                 {"avgpool\nbatchnorm\nsilu name=it\nmaxpool", false, false},
                 {"avgpool\ngelu name=it", true, false},
                 {"layernorm name=it", true, false},
                 {"upsample stride=3 name=it", true, true},
                 {"upsample mode=bilinear name=it", false, false},
                 {"conv 32 pad=1 name=b\nconcat from=a,b name=it", true, true},
                 {"conv 32 pad=1 name=b\nconcat from=a,b name=it\nbatchnorm\nsilu", true, true},
                 {"conv 5 pad=1 name=b\nconcat from=a,b name=it", false, false},
                 {"avgpool\nupsample name=it\nconcat from=a,it", true, true},
                 {"layernorm name=it\nconv 16 pad=1 name=b\nadd from=it,b\navgpool", false, false}};
    for (size_t index = 0; index < COUNT_OF(cases); index++) {
        tly_graph *graph = NULL;
        const char *text =
            formatted("input 18x18x3\nconv 16 name=a\n%s\nconv 8\ndense 3\nloss softmax\n",
                      cases[index].lines);
        assert_ok(tly_graph_load(scratch_text("model.net", text), &graph));
        for (int trial = 0; trial < 4; trial++) {
            bool fuses = trial % 2, trains = trial < 2;
            bool inlined = fuses && (trains ? cases[index].in_training : cases[index].in_inference);
            struct plan *plan = compile(graph, trains ? TLY_TRAIN : TLY_INFER, fuses, TOO_LARGE);
            if (stores(plan, "it") == inlined)
                fail_msg("trial %d of:\n%s", trial, text);
            assert_null(plan_fault(plan, 1));
            plan_free(plan);
        }
        tly_graph_free(graph);
    }
}

static void a_convolution_writes_both_halves_of_a_concats_gradient(void **state) {
    (void)state;
    static const char *const readers[] = {"conv 8", "conv 8 groups=2", "batchnorm\nconv 8"};
    for (size_t index = 0; index < COUNT_OF(readers); index++) {
        tly_graph *graph = NULL;
        const char *text = formatted("input 18x18x3\nconv 16 name=a\nconv 32 pad=1 name=b\n"
                                     "concat from=a,b name=it\n%s\ndense 3\nloss softmax\n",
                                     readers[index]);
        assert_ok(tly_graph_load(scratch_text("model.net", text), &graph));
        struct plan *plan = compile(graph, TLY_TRAIN, true, TOO_LARGE);
        assert_int_equal(stores(plan, "it.grad"), index > 0); // only the first reader can
        assert_null(plan_fault(plan, 1));
        plan_free(plan);
        tly_graph_free(graph);
    }
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_convolution_takes_the_sums_unless_it_is_in_bands),
        cmocka_unit_test(what_its_readers_can_apply_is_never_stored),
        cmocka_unit_test(a_convolution_writes_both_halves_of_a_concats_gradient),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
