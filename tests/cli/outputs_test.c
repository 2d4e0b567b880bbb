// Nothing is lost: what a run writes over, what it keeps, and when it saves.
#include <string.h>

#include "tests/support/command.h"
#include "training/training.h"

#define TRAIN "train small.net --threads 1 --data two "

static int make_files(void **state) {
    (void)state;
    scratch_text("small.net", "batch 4\ninput 4x4x1\nconv 2\nrelu\ndense classes\n");
    scratch_text("masks.net", "batch 2\ninput 4x4x1\nconv 2 size=1\nloss pixel_softmax\n");
    scratch_pictures("two/dark", 6, 4, 60);
    scratch_pictures("two/light", 6, 4, 190);
    return 0;
}

static void sh(const char *command) {
    struct outcome outcome = shell("cd $SCRATCH && %s", command);
    if (outcome.status != 0)
        fail_msg("%s: %s%s", command, outcome.output, outcome.errors);
}

static const char *saved_by(struct outcome outcome) {
    return json_string_value(json_object_get(json_line(outcome.output, -1), "saved"));
}

static void another_runs_checkpoints_are_kept_and_its_own_are_replaced(void **state) {
    (void)state;
    const char *run =
        TRAIN "--validation 0.25 --keep-best loss --save-every 1 --save a.safetensors";
    tensortally(0, "%s --epochs 3", run);
    tensortally(0, TRAIN "--resume a.safetensors --epochs 5");
    sh("! ls *earlier* && cp a.safetensors last && cp a.best.safetensors best");
    assert_contains(tensortally(0, "%s --epochs 2 --init a.best.safetensors --lr 0.5", run).errors,
                    "as a.earlier-1.safetensors");
    sh("cmp last a.earlier-1.safetensors && cmp best a.best.earlier-1.safetensors");
    tensortally(0, "%s --overwrite", run);
    sh("! ls *earlier-2* && cp a.safetensors last");
    tensortally(0, TRAIN "--init a.safetensors --save a.safetensors --overwrite");
    sh("cmp last a.earlier-2.safetensors");
}

static void the_best_epoch_is_never_lost_or_mistaken_in_resuming(void **state) {
    (void)state;
    const char *run = TRAIN "--validation 0.25 --keep-best loss --json";
    tensortally(0, "%s --epochs 2 --save b.safetensors", run);
    sh("cp b.best.safetensors best");
    // At this rate no later epoch is better.
    tensortally(0, "%s --epochs 4 --lr 50 --resume b.best.safetensors", run);
    sh("cmp best b.best.best.safetensors");

    // The file beside the checkpoint is now another run's.
    tensortally(0, "%s --epochs 1 --seed 7 --save c.safetensors", run);
    sh("cp c.best.safetensors b.best.safetensors");
    tensortally(0, "%s --epochs 4 --resume b.safetensors", run);
    sh("cmp c.best.safetensors b.best.earlier-1.safetensors");
}

static void no_file_is_named_after_a_pipe(void **state) {
    (void)state;
    sh("mkfifo pipe && { timeout 60 cat pipe >piped.safetensors & } && \"$TENSORTALLY\" " TRAIN
       "--validation 0.25 --keep-best accuracy --save pipe 2>notes && wait");
    sh("grep -q 'named but not saved' notes && grep -q 'The best epoch was 1' notes");
    tensortally(0, "eval small.net --data two --weights piped.safetensors");
    assert_contains(tensortally(0, TRAIN "--folds 2 --save pipe").errors, "will not be saved");
    sh("! ls pipe.*");
}

static void convert_keeps_tuned_weights_and_edited_lines(void **state) {
    (void)state;
    tensortally(0, TRAIN "--save model.safetensors");
    tensortally(0, "convert small.net --weights model.safetensors -o model.onnx");
    tensortally(0, "convert small.net --weights model.safetensors -o model.onnx");
    tensortally(2, "convert small.net --weights model.safetensors -o model.net --overwrite");
    sh("cp model.safetensors tuned");
    tensortally(0, "convert model.onnx -o model.net");
    sh("cmp tuned model.earlier-1.safetensors && echo relu >>model.net && cp model.net edited");
    tensortally(0, "convert model.onnx -o model.net");
    sh("cmp edited model.earlier-1.net");
    assert_contains(tensortally(2, "convert model.onnx -o small.net").errors, "--overwrite");
}

// Each command ends with an output's option. It runs again over what it wrote, and no other kind.
static void only_our_file_of_the_same_kind_is_replaced(void **state) {
    (void)state;
    static const char *const commands[] = {
        TRAIN "--no-save --trace",     TRAIN "--save",
        TRAIN "--no-save --report",    TRAIN "--no-save --validation 0.25 --held-out",
        "trace export kind0 --output", "trace export kind0 --format csv --output",
        "trace import kind0 --output", "report kind0 --output",
        "plan small.net --report",     "plan small.net --trace",
    };
    tensortally(0, TRAIN "--save kind1");
    for (int index = 0; index < 10; index++) {
        tensortally(0, "%s kind%d", commands[index], index);
        tensortally(0, "%s kind%d", commands[index], index);
        tensortally(2, "%s kind%d", commands[index], index == 1 ? 0 : 1);
        const char *theirs = scratch_text("theirs", "file,label\nprecious.png,a\n");
        assert_contains(tensortally(2, "%s theirs", commands[index]).errors, "--overwrite");
        assert_contains(file_contents(theirs, NULL), "precious");
        tensortally(0, "%s theirs --overwrite", commands[index]);
        sh("! grep -q precious theirs");
    }
}

static void what_the_run_reads_is_never_replaced(void **state) {
    (void)state;
    tensortally(0, TRAIN "--save in.safetensors --trace in.jsonl");
    sh("cksum small.net in.* two/*/* >sums");
    static const char *const commands[] = {
        TRAIN "--save ./small.net",
        TRAIN "--trace two/dark/../light/1.pgm",
        TRAIN "--init in.safetensors --trace in.safetensors",
        "report small.net --data two -o two/dark/0.pgm",
        "report in.jsonl -o in.jsonl",
        "trace import in.jsonl -o in.jsonl",
    };
    for (int index = 0; index < 6; index++)
        assert_contains(tensortally(2, "%s --overwrite", commands[index]).errors, "is an input");
    sh("cksum small.net in.* two/*/* | cmp - sums");
}

static void predicted_masks_replace_only_predicted_masks(void **state) {
    (void)state;
    const char *predict = "predict masks.net --weights m.safetensors two/dark --masks";
    tensortally(0, "train masks.net --data synthetic --steps 1 --save m.safetensors");
    tensortally(0, "%s predicted", predict);
    tensortally(0, "%s predicted", predict);
    sh("mkdir truth && cp two/dark/5.pgm truth/5.png");
    assert_contains(tensortally(2, "%s truth", predict).errors, "truth/5.png");
    sh("cmp two/dark/5.pgm truth/5.png && [ $(ls truth) = 5.png ]");
    tensortally(2, "predict masks.net --weights m.safetensors truth --masks truth --overwrite");
    tensortally(0, "%s truth --overwrite", predict);
}

static void a_refused_run_leaves_earlier_outputs_as_they_were(void **state) {
    (void)state;
    const char *outputs = "--trace r.jsonl --held-out r.csv --report r.html --save r.safetensors";
    tensortally(0, TRAIN "--validation 0.25 %s", outputs);
    sh("cksum r.* >sums");
    tensortally(3, TRAIN "--validation 0.25 %s --budget 1MiB", outputs);
    tensortally(2, TRAIN "--validation 0.5 %s --resume r.safetensors", outputs);
    tensortally(3, "plan small.net --trace r.jsonl --budget 1MiB");
    sh("cksum r.* | cmp - sums");
}

static void training_on_real_data_is_saved_unless_told_otherwise(void **state) {
    (void)state;
    assert_null(saved_by(tensortally(0, TRAIN "--json --no-save")));
    assert_null(saved_by(tensortally(0, "train small.net --data synthetic --json")));
    tensortally(3, TRAIN "--budget 1MiB");
    tensortally(1, TRAIN "--lr 1e38 --epochs 5");
    sh("! ls small.run-*");
    assert_string_equal(saved_by(tensortally(0, TRAIN "--json")), "small.run-1.safetensors");
    tensortally(0, TRAIN "--validation 0.25 --keep-best loss");
    tensortally(0, "eval small.net --data two --weights small.run-2.best.safetensors");
    sh("{ \"$TENSORTALLY\" " TRAIN "--json --epochs 1000000 >steps & } && "
       "until [ -s steps ]; do sleep 0.01; done && kill -TERM $! && wait $!");
    tensortally(0, "eval small.net --data two --weights small.run-3.safetensors");
}

static void a_long_run_saves_early_and_then_every_ten_minutes(void **state) {
    (void)state;
    const int64_t second = 1000000000;
    for (int64_t step_seconds = 1; step_seconds < 600; step_seconds *= 15) {
        static const struct workload work;
        struct saving saving = {.work = &work};
        int64_t saves = 0, steps = 36000 / step_seconds;
        for (int64_t step = 1; step <= steps; step++) {
            int64_t now = step * step_seconds * second;
            assert_true(now - saving.saved <= 600 * second);
            if (saving_is_due(&saving, step, now))
                saving.saved = now, saves++;
            assert_true(saves > 0 || now < 15 * second);
        }
        assert_in_range(saves, 60, 90);
    }
}

static void a_session_follows_the_same_rules(void **state) {
    (void)state;
    const char *path = scratch_path("s.safetensors"), *script = scratch_text("s.py", "print(1)\n");
    tly_graph *graph;
    assert_ok(tly_graph_load(scratch_path("masks.net"), &graph));
    for (int run = 0; run < 2; run++) {
        tly_session *session;
        assert_ok(tly_session_open(graph, &session));
        assert_status(tly_session_set(session, "trace", script), TLY_INVALID);
        assert_status(tly_session_save(session, script), TLY_INVALID);
        assert_ok(tly_session_save(session, path));
        assert_ok(tly_session_save(session, path));
        assert_ok(tly_session_set(session, "overwrite", run ? "yes" : "no"));
        assert_status(tly_session_save(session, script), run ? TLY_OK : TLY_INVALID);
        assert_ok(tly_session_close(session));
    }
    tly_graph_free(graph);
    sh("[ $(ls s.earlier*) = s.earlier-1.safetensors ]");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_runs_checkpoints_are_kept_and_its_own_are_replaced),
        cmocka_unit_test(the_best_epoch_is_never_lost_or_mistaken_in_resuming),
        cmocka_unit_test(no_file_is_named_after_a_pipe),
        cmocka_unit_test(convert_keeps_tuned_weights_and_edited_lines),
        cmocka_unit_test(only_our_file_of_the_same_kind_is_replaced),
        cmocka_unit_test(what_the_run_reads_is_never_replaced),
        cmocka_unit_test(predicted_masks_replace_only_predicted_masks),
        cmocka_unit_test(a_refused_run_leaves_earlier_outputs_as_they_were),
        cmocka_unit_test(training_on_real_data_is_saved_unless_told_otherwise),
        cmocka_unit_test(a_long_run_saves_early_and_then_every_ten_minutes),
        cmocka_unit_test(a_session_follows_the_same_rules),
    };
    return cmocka_run_group_tests(tests, make_files, NULL);
}
