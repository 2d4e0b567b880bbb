#include "job/best.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>
#include <unistd.h>

#include "base/atomic_file.h"
#include "base/error.h"
#include "base/file.h"
#include "base/paths.h"
#include "formats/checkpoint.h"

struct best {
    int64_t step, judged_step; // both 0 until an epoch has been judged
    double score;
};

const char *best_key(const struct options *options) {
    return options->keep_best ? options->keep_best : options->patience ? "loss" : NULL;
}

static struct data_name best_path(const char *save) {
    const char *dot = strrchr(basename(save), '.');
    bool has_extension = text_ends_with(save, ".safetensors") || names_darknet_weights(save);
    struct data_name path;
    snprintf(path.text, sizeof path.text, "%.*s.best.safetensors",
             (int)(has_extension ? (size_t)(dot - save) : strlen(save)), save);
    return path;
}

tly_status best_check(const struct job *job) {
    const struct options *options = &job->options;
    if (!best_key(options))
        return TLY_OK;
    if (job->loading.order_count == 1)
        return FAIL(TLY_INVALID, "--keep-best and --patience need something to evaluate on: give "
                                 "--validation SHARE or --eval DATA");
    if (options->keep_best && !options->save)
        return FAIL(TLY_INVALID,
                    "--keep-best needs --save FILE, beside which it keeps NAME.best.safetensors");
    return options->keep_best && job_leads(job)
               ? checkpoint_try_path(best_path(options->save).text, job->graph)
               : TLY_OK;
}

static const char *stored(const struct job *job, const char *key) {
    const char *text = json_string_value(json_object_get(session_metadata(job->session), key));
    return text ? text : "";
}

static struct best recall(const struct job *job) {
    struct best best;
    const char *key = best_key(&job->options);
    bool whole = key && strcmp(stored(job, "best_of"), key) == 0 &&
                 text_to_integer(stored(job, "best_step"), &best.step) &&
                 text_to_integer(stored(job, "judged_step"), &best.judged_step) && best.step >= 0 &&
                 best.judged_step >= 0;
    if (whole && !text_to_number(stored(job, "best_score"), &best.score))
        best.score = NAN;
    return whole ? best : (struct best){.score = NAN};
}

static tly_status remember(const struct job *job, struct best best) {
    json_t *texts = json_pack("{ssssssss}", "best_of", best_key(&job->options), "best_step",
                              text_of_integer(best.step).text, "judged_step",
                              text_of_integer(best.judged_step).text, "best_score",
                              isnan(best.score) ? "" : text_of_number(best.score).text);
    return json_object_update_new(session_metadata(job->session), texts) == 0 ? TLY_OK
                                                                              : OUT_OF_MEMORY();
}

static tly_status copy_file(void *source_path, FILE *stream, const char *path) {
    (void)path;
    int descriptor = -1;
    int64_t size = 0;
    char piece[32 * KIB];
    tly_status status = file_open(source_path, &descriptor, &size);
    for (int64_t done = 0, count; status == TLY_OK && done < size; done += count) {
        count = size_min(size - done, sizeof piece);
        status = file_read_at(descriptor, source_path, done, count, piece);
        fwrite(piece, 1, (size_t)count, stream);
    }
    if (descriptor >= 0)
        close(descriptor);
    return status;
}

static bool evaluates_one_class(const struct job *job) {
    struct order order = order_whole(&job->loading.orders[1]);
    bool same = dataset_has_classes(order.dataset);
    for (int64_t step = 0; same && step < order_steps(&order); step++)
        for (int64_t position = 0; position < order_step_examples(&order, step); position++)
            same &= dataset_label(order.dataset, order_example(&order, step, position)) ==
                    dataset_label(order.dataset, order_example(&order, 0, 0));
    return same;
}

tly_status best_begin(const struct job *job) {
    const struct options *options = &job->options;
    if (!best_key(options))
        return TLY_OK;
    if (strcmp(best_key(options), "auc") == 0 && evaluates_one_class(job))
        return FAIL(
            TLY_INVALID,
            "--keep-best auc: the examples to evaluate on are all of one class, which has no auc");
    struct best best = recall(job);
    if (best.step > 0 && options->keep_best && job_leads(job) &&
        !same_file(options->resume, options->save)) {
        struct data_name before = best_path(options->resume);
        if (access(before.text, F_OK) == 0)
            TRY(atomic_file_write(best_path(options->save).text, copy_file, before.text));
        else
            job_warn(job, "%s is gone, so the best epoch is kept only if a later one is better",
                     before.text);
    }
    return remember(job, best); // now, so that the keys have one order, resumed or not
}

static bool ends_epoch(const struct job *job, int64_t step) {
    return step > 0 && step % order_steps(&job->loading.orders[0]) == 0;
}

bool best_is_owed(const struct job *job, int64_t step) {
    return best_key(&job->options) && ends_epoch(job, step) && recall(job).judged_step < step;
}

// Only whole epochs compete, so that where a run was cut changes nothing. Until one has ended, the
// latest weights stand in.
tly_status best_judge(const struct scores *scores, int64_t step) {
    const struct job *job = scores->job;
    const char *key = best_key(&job->options);
    struct best best = recall(job);
    if (!key || (best.step > 0 && !best_is_owed(job, step)))
        return TLY_OK;
    double score = scores_figure(scores, key);
    if (isnan(score))
        job_warn(job,
                 "there is no %s to judge this epoch by: the evaluation needs more than one class",
                 key);
    bool is_better =
        isnan(best.score) || (scores_prefer_lower(key) ? score < best.score : score > best.score);
    if (ends_epoch(job, step))
        TRY(remember(job, is_better ? (struct best){step, step, score}
                                    : (struct best){best.step, step, best.score}));
    return is_better && job->options.keep_best && job_leads(job)
               ? tly_session_save(job->session, best_path(job->options.save).text)
               : TLY_OK;
}

bool best_has_lost_patience(const struct job *job) {
    if (!job->options.patience)
        return false;
    struct best best = recall(job);
    return (best.judged_step - best.step) / order_steps(&job->loading.orders[0]) >=
           job->options.patience;
}

void best_note(const struct job *job) {
    const struct options *options = &job->options;
    struct best best = recall(job);
    if (best_has_lost_patience(job))
        job_note(job, "Stopped early: no better %s in %" PRId64 " epoch%s.", best_key(options),
                 options->patience, plural(options->patience));
    if (best.step > 0)
        job_note(job, "The best epoch was %" PRId64 ", with %s %.4f%s%s.",
                 best.step / order_steps(&job->loading.orders[0]), best_key(options), best.score,
                 options->keep_best ? "; it is in " : "",
                 options->keep_best ? best_path(options->save).text : "");
}

json_t *best_json(const struct job *job) {
    struct best best = recall(job);
    if (best.step == 0)
        return NULL;
    return json_pack("{sIsIso}", "epoch",
                     (json_int_t)(best.step / order_steps(&job->loading.orders[0])), "step",
                     (json_int_t)best.step, best_key(&job->options), json_figure(best.score));
}
