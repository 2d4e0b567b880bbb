// tensortally eval
#include "base/error.h"
#include "commands/job.h"
#include "execution/session.h"
#include "training/training.h"

struct evaluation {
    struct scores all, unseen; // the second only if some examples were trained on, and some not
    int64_t trained_on;
};

static tly_status score_unseen(struct job *job, struct evaluation *evaluation) {
    struct order *order = &job->work.data.loading.orders[0];
    int64_t count = order_examples(order);
    runner_close(&job->runner); // its threads read the order
    TRY(order_leave_out(order, &session_provenance(job->session)->trained, NULL,
                        &evaluation->trained_on));
    if (evaluation->trained_on == 0 || evaluation->trained_on == count)
        return TLY_OK;
    TRY(job_open_runner(job));
    return evaluation_run(&job->runner, 0, &evaluation->unseen, NULL);
}

static tly_status print_scores(struct job *job, const struct evaluation *evaluation) {
    const struct provenance *provenance = session_provenance(job->session);
    struct console *console = job->work.console;
    FILE *text = console_text_stream(console);
    int64_t count = (int64_t)evaluation->all.totals.examples, trained_on = evaluation->trained_on;
    struct result unseen;
    if (evaluation->unseen.figure_count > 0) {
        fprintf(text, "%s of the %s examples were trained on.%s\n", text_of_count(trained_on).text,
                text_of_count(count).text, console->json ? "" : " The others give:\n");
        unseen = scores_result(&evaluation->unseen, console->json);
        if (!console->json) {
            TRY(console_result(console, &unseen));
            fputs("\nAll of them together give:\n\n", text);
        }
    } else if (trained_on > 0) {
        fputs("Every example was trained on, so these are not held-out scores.\n", text);
    } else if (provenance->trained.count > 0) {
        console_note(console, "None of these examples %s trained on.",
                     provenance->incomplete ? "is known to have been" : "was");
    }
    struct result result = scores_result(&evaluation->all, console->json);
    bool is_unknown = provenance->incomplete && provenance->trained.count == 0;
    json_put(&result.object, "trained_on", is_unknown ? json_null() : json_integer(trained_on));
    if (evaluation->unseen.figure_count > 0 && console->json) {
        result.part_key = "unseen";
        result.part = &unseen;
    }
    return console_result(console, &result);
}

static tly_status evaluate(struct job *job, struct evaluation *evaluation) {
    TRY(job_open(job));
    TRY(scores_check(&job->work.model, NULL));
    TRY(job_start(job));
    TRY(job_accept(job));
    TRY(evaluation_run(&job->runner, 0, &evaluation->all, &job->table));
    if (evaluation->all.figure_count == 0)
        return TLY_OK;
    TRY(prediction_table_write(&job->table, job->work.console));
    TRY(score_unseen(job, evaluation));
    TRY(print_scores(job, evaluation));
    scores_warn_if_no_better_than_guessing(&evaluation->all, job->work.console);
    return TLY_OK;
}

tly_status run_eval(struct job *job) {
    struct evaluation evaluation = {0};
    tly_status status = evaluate(job, &evaluation);
    scores_free(&evaluation.all);
    scores_free(&evaluation.unseen);
    return status;
}
