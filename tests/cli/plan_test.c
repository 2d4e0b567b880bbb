// `plan`: its figures, its refusals, and that a run keeps to them.
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "base/arithmetic.h"
#include "tests/support/command.h"

static const char *const policies[] = {"keep-all", "last-use", "lean"};

static int write_models(void **state) {
    (void)state;
    scratch_text("branches.net",
                 "batch 6\ninput 13x11x3\nconv 8 pad=same\nbatchnorm\nrelu name=a\n"
                 "conv 8 pad=same\ndropout\nadd from=a,dropout1\nmaxpool\ndense 4\n");
    scratch_text("bag.net", "batch 5\ninput 12x12x1\nconv 4\nmaxpool\nleaky_relu\ndense 8\n"
                            "bag attention hidden=4\ndense 2\n");
    return 0;
}

// The models here may or may not fit this machine, so the budget is given.
static void it_gives_the_figures_that_can_be_worked_out_by_hand(void **state) {
    (void)state;
    const char *text = tensortally(0, "plan $MODELS/patches.net --budget 1TB").output;
    assert_contains(text, "27,292,739 parameters");
    assert_contains(text, "31,948,867 values an image");
    assert_contains(text, "7,156,546,208 bytes a batch");
    assert_contains(text, "fixed overhead");
    assert_contains(text, "inference");
    text = tensortally(0, "plan $MODELS/patches-stride1.net --budget 1TB").output;
    assert_contains(text, "6,299,087,939 parameters");
    assert_contains(text, "375,250,467 values an image");
    assert_contains(text, "84,056,104,608 bytes a batch");
}

static void last_use_is_near_what_tensorflow_takes(void **state) {
    (void)state;
    const json_t *plan = json_line(
        tensortally(0, "plan $MODELS/patches.net --policy last-use --budget 1TB --json").output, 0);
    assert_in_range(integer_at(plan, "tensor_peak_bytes"), 8950 * MIB / 100 * 95,
                    8950 * MIB / 100 * 105);
}

static void the_json_lists_the_layers_that_were_written(void **state) {
    (void)state;
    struct outcome outcome = tensortally(0, "plan branches.net --json");
    assert_contains(outcome.errors, "synthetic");
    const json_t *plan = json_line(outcome.output, 0), *layers = json_object_get(plan, "layers");
    assert_int_equal(json_array_size(layers), 9);
    assert_contains(outcome.output, "{\"name\":\"input\",\"kind\":\"input\",\"shape\":[13,11,3],");
    assert_int_equal(integer_at(plan, "parameters"), 8 * 28 + 16 + 8 * 73 + 4 * (6 * 5 * 8 + 1));
    int64_t sum = 0;
    json_t *categories = json_object_get(plan, "peak_by_category");
    for (void *each = json_object_iter(categories); each;
         each = json_object_iter_next(categories, each))
        sum += json_integer_value(json_object_iter_value(each));
    assert_int_equal(sum, integer_at(plan, "tensor_peak_bytes"));
    assert_true(sum <= integer_at(plan, "arena_bytes"));
    assert_int_equal(integer_at(plan, "process_peak_bytes"),
                     integer_at(plan, "arena_bytes") + integer_at(plan, "overhead_bytes"));
}

// Adds a trace up without the command's own reader.
static int64_t peak_of_trace(const char *name) {
    enum { MOST_IDS = 1 << 14 };
    static int64_t sizes[MOST_IDS];
    int64_t live = 0, peak = 0;
    for (const char *line = file_contents(scratch_path(name), NULL); *line;
         line = strchr(line, '\n') + 1) {
        const json_t *event = json_line(line, 0);
        const char *kind = json_string_value(json_object_get(event, "event"));
        if (strcmp(kind, "alloc") != 0 && strcmp(kind, "free") != 0)
            continue;
        int64_t id = integer_at(event, "id");
        assert_in_range(id, 0, MOST_IDS - 1);
        if (strcmp(kind, "alloc") == 0)
            live += sizes[id] = integer_at(event, "bytes");
        else
            live -= sizes[id];
        peak = size_max(peak, live);
    }
    assert_int_equal(live, 0);
    return peak;
}

static void check_traces(const char *options) {
    const json_t *plan = json_line(tensortally(0, "plan %s --json --trace dry", options).output, 0);
    const json_t *run = json_line(
        tensortally(0, "train %s --data synthetic --steps 2 --json --poison --trace run --save w",
                    options)
            .output,
        -1);
    int64_t planned = integer_at(plan, "tensor_peak_bytes");
    assert_int_equal(integer_at(run, "tensor_peak_bytes"), planned);
    assert_int_equal(peak_of_trace("run"), planned);
    assert_int_equal(peak_of_trace("dry"), planned);

    plan = json_line(tensortally(0, "plan %s --json --mode infer", options).output, 0);
    tensortally(0, "eval %s --weights w --data synthetic --trace run", options);
    assert_int_equal(peak_of_trace("run"), integer_at(plan, "tensor_peak_bytes"));
    assert_true(integer_at(plan, "tensor_peak_bytes") < planned);
}

static void traces_add_up_to_the_planned_peak(void **state) {
    (void)state;
    for (size_t policy = 0; policy < COUNT_OF(policies); policy++) {
        check_traces(formatted("branches.net --policy %s", policies[policy]));
        check_traces(formatted("bag.net --policy %s", policies[policy]));
    }
    check_traces("branches.net --devices 2");
}

static void a_refusal_has_the_figures_and_its_smallest_budget_is_exact(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    struct outcome outcome = tensortally(3, "plan branches.net --budget 1MiB --json");
    const json_t *plan = json_line(outcome.output, 0);
    assert_true(json_is_false(json_object_get(plan, "fits")));
    int64_t smallest = integer_at(plan, "smallest_budget_bytes");
    const char *train = "train branches.net --data synthetic --steps 1";
    tensortally(0, "%s --budget %" PRId64 " --save w --trace run", train, smallest);
    outcome = tensortally(3, "%s --budget %" PRId64, train, smallest - 1);
    assert_contains(outcome.errors, formatted("smallest_budget_bytes %" PRId64, smallest));
    assert_contains(outcome.errors, "largest tensors at the peak");
    assert_contains(outcome.errors, "largest batch that fits is ");
    assert_contains(tensortally(3, "plan branches.net --budget 1MiB").output, "does not fit");
}

static void the_largest_batch_fits_and_the_next_does_not(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    for (size_t policy = 0; policy <= COUNT_OF(policies); policy++) {
        // In inference, it is the outputs and their scores that grow with the batch.
        const char *plan =
            policy < COUNT_OF(policies)
                ? formatted("plan branches.net --budget 64MiB --policy %s", policies[policy])
                : "plan branches.net --budget 64MiB --mode infer";
        int64_t batch = integer_at(
            json_line(tensortally(0, "%s --max-batch --json", plan).output, 0), "max_batch");
        tensortally(0, "%s --batch %" PRId64, plan, batch);
        tensortally(3, "%s --batch %" PRId64, plan, batch + 1);
    }
}

static void a_budget_of_the_predicted_peak_fits(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    for (int general = 0; general < 2; general++) {
        const char *plan = formatted("plan branches.net --json --policy last-use --convolution %s",
                                     general ? "im2col" : "auto");
        int64_t peak =
            integer_at(json_line(tensortally(0, "%s", plan).output, 0), "process_peak_bytes");
        tensortally(0, "%s --budget %" PRId64, plan, peak);
        tensortally(3, "%s --budget %" PRId64, plan, peak - 1);
    }
}

static void each_budget_on_the_curve_works_and_less_never_takes_more(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *plan = "plan $MODELS/fashion.net --json";
    const json_t *curve =
        json_object_get(json_line(tensortally(0, "%s --curve", plan).output, 0), "curve");
    assert_true(json_array_size(curve) >= 2);
    int64_t last_peak = TOO_LARGE;
    for (size_t point = 0; point < json_array_size(curve); point++) {
        int64_t budget = integer_at(json_array_get(curve, point), "budget_bytes");
        int64_t peak =
            integer_at(json_line(tensortally(0, "%s --budget %" PRId64, plan, budget).output, 0),
                       "process_peak_bytes");
        assert_true(peak <= budget && peak <= last_peak);
        last_peak = peak;
    }
}

static void a_pool_that_is_too_small_is_refused(void **state) {
    (void)state;
    assert_contains(tensortally(3, "train branches.net --data synthetic --pool-size 1KiB").errors,
                    "pool");
    const char *reserving = "plan branches.net --json --pool reserve --pool-size 100MiB";
    assert_int_equal(
        integer_at(json_line(tensortally(0, "%s", reserving).output, 0), "arena_bytes"), 100 * MIB);
    tensortally(3, "%s --budget 100MiB", reserving);
}

static void only_a_plan_may_have_a_budget_beyond_the_machine(void **state) {
    (void)state;
    scratch_text("vast.net", "batch 1\ninput 4096x4096x3\ndense 200000\n");
    tensortally(0, "plan vast.net --budget 1000TB");
    assert_contains(tensortally(3, "train vast.net --data synthetic --budget 1000TB").errors,
                    "and the memory available is");
}

static void a_piped_trace_has_one_header_when_the_plan_calls_blas(void **state) {
    (void)state;
    const char *train =
        "$TENSORTALLY train branches.net --data synthetic --steps 1 --convolution im2col";
    for (int refused = 0; refused < 2; refused++) {
        struct outcome outcome =
            shell("cd $SCRATCH; %s %s --trace /dev/fd/3 3>&1 >/dev/null | cat >piped;"
                  "grep -cxF \"$(head -1 piped)\" piped",
                  train, refused ? "--budget 1" : "");
        assert_string_equal(outcome.output, "1\n");
    }
}

static void the_categories_add_up_when_evaluation_is_the_larger(void **state) {
    (void)state;
    scratch_text("wide.net", "batch 64\ninput 32x32x1\nconv 4\ndense 2\n");
    for (int many = 0; many < 2; many++) {
        scratch_pictures(many ? "many/a" : "few/a", many ? 32 : 1, 32, 60);
        scratch_pictures(many ? "many/b" : "few/b", many ? 32 : 1, 32, 190);
    }
    const char *few = "plan wide.net --data few --json";
    const json_t *plan = json_line(tensortally(0, "%s --eval many", few).output, 0);
    int64_t rest = integer_at(plan, "tensor_peak_bytes");
    assert_true(rest >
                integer_at(json_line(tensortally(0, "%s", few).output, 0), "tensor_peak_bytes"));
    json_t *categories = json_object_get(plan, "peak_by_category");
    for (void *each = json_object_iter(categories); each;
         each = json_object_iter_next(categories, each))
        rest -= json_integer_value(json_object_iter_value(each));
    assert_int_equal(rest, 0);
}

static void the_curve_leaves_room_for_the_search(void **state) {
    (void)state;
    if (SANITIZED)
        skip();
    const char *model = "batch 16\ninput 8x8x4\n";
    for (int layer = 0; layer < 80; layer++)
        model = formatted("%sconv 4 pad=same\nrelu\n", model);
    scratch_text("long.net", formatted("%sdense 2\n", model));
    const json_t *curve = json_object_get(
        json_line(tensortally(0, "plan long.net --json --curve").output, 0), "curve");
    tensortally(0, "plan long.net --json --budget %" PRId64,
                integer_at(json_array_get(curve, json_array_size(curve) - 1), "budget_bytes"));
}

static void a_refusal_by_a_pool_names_a_size_that_works(void **state) {
    (void)state;
    const char *train = "train branches.net --data synthetic --steps 1 --pool-size";
    const char *errors = tensortally(3, "%s 1KiB", train).errors;
    assert_contains(errors, "(--pool-size ");
    tensortally(0, "%s %ld", train,
                strtol(strstr(errors, "(--pool-size ") + strlen("(--pool-size "), NULL, 10));
}

static void a_model_past_counting_still_gives_json(void **state) {
    (void)state;
    scratch_text("past.net", "input 2000000000x2000000000x3\nconv 8\ndense 10\n");
    const char *json = tensortally(3, "plan past.net --json").output;
    assert_contains(json, "\"parameters\":null,\"layers\":[{\"name\":\"input\"");
    assert_contains(tensortally(3, "train past.net --data synthetic --json").output,
                    "\"fits\":false");
}

static void a_bag_through_batch_norm_needs_no_more_as_it_grows(void **state) {
    (void)state;
    scratch_text("bag.net",
                 "input 24x24x3\nconv 12\nbatchnorm\nrelu\nconv 8\nbatchnorm\nbag mean\ndense 2\n");
    int64_t smallest[2];
    for (int large = 0; large < 2; large++)
        smallest[large] =
            integer_at(json_line(tensortally(3, "plan bag.net --batch %d --budget 1 --json",
                                             large ? 50000 : 500)
                                     .output,
                                 0),
                       "smallest_budget_bytes");
    assert_true(SANITIZED || smallest[1] <= smallest[0]);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_gives_the_figures_that_can_be_worked_out_by_hand),
        cmocka_unit_test(last_use_is_near_what_tensorflow_takes),
        cmocka_unit_test(the_json_lists_the_layers_that_were_written),
        cmocka_unit_test(traces_add_up_to_the_planned_peak),
        cmocka_unit_test(a_refusal_has_the_figures_and_its_smallest_budget_is_exact),
        cmocka_unit_test(the_largest_batch_fits_and_the_next_does_not),
        cmocka_unit_test(a_budget_of_the_predicted_peak_fits),
        cmocka_unit_test(each_budget_on_the_curve_works_and_less_never_takes_more),
        cmocka_unit_test(a_pool_that_is_too_small_is_refused),
        cmocka_unit_test(only_a_plan_may_have_a_budget_beyond_the_machine),
        cmocka_unit_test(a_piped_trace_has_one_header_when_the_plan_calls_blas),
        cmocka_unit_test(the_categories_add_up_when_evaluation_is_the_larger),
        cmocka_unit_test(the_curve_leaves_room_for_the_search),
        cmocka_unit_test(a_refusal_by_a_pool_names_a_size_that_works),
        cmocka_unit_test(a_bag_through_batch_norm_needs_no_more_as_it_grows),
        cmocka_unit_test(a_model_past_counting_still_gives_json),
    };
    return cmocka_run_group_tests(tests, write_models, NULL);
}
