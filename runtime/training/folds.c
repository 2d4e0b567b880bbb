#include "training/training.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/file.h"

// ---- Each fold's settings

// NAME, of NAME.safetensors or NAME.fold-N.safetensors.
static struct data_name name_of_run(const char *path) {
    struct data_name name = name_format("%s", path);
    if (text_ends_with(name.text, ".safetensors") || text_ends_with(name.text, ".weights"))
        *strrchr(name.text, '.') = '\0';
    char *suffix = strrchr(name.text, '.');
    int64_t fold;
    if (suffix && strncmp(suffix, ".fold-", strlen(".fold-")) == 0 &&
        text_to_integer(suffix + strlen(".fold-"), &fold))
        *suffix = '\0';
    return name;
}

static struct data_name file_of_fold(const char *name, int64_t fold) {
    return name_format("%s.fold-%" PRId64 ".safetensors", name, fold);
}

static tly_status recall_settings(struct folds *folds, struct workload *work) {
    const char *resume = work->settings.resume;
    struct data_name name = name_of_run(resume), first = file_of_fold(name.text, 1);
    bool names_other_run = output_identity(resume) && !strstr(basename(resume), ".fold-");
    if (names_other_run || !output_identity(first.text))
        return TLY_OK;
    if (work->settings.save && strcmp(name_of_run(work->settings.save).text, name.text) != 0)
        return FAIL(TLY_INVALID, "--folds carries on in the files that it began; leave out --save");
    struct workload recalled = *work;
    recalled.settings.resume = first.text;
    tly_status status = weights_find(&recalled);
    folds->recalled = recalled.weights.metadata;
    if (status != TLY_OK || !recalled.settings.folds)
        return status;
    folds->resumes = true;
    recalled.settings.validation = work->settings.validation;
    recalled.settings.resume = NULL;
    recalled.settings.save = work->settings.no_save ? NULL : resume;
    if (!recalled.settings.weights)
        recalled.settings.weights = recalled.settings.fold_init;
    work->settings = recalled.settings;
    return TLY_OK;
}

tly_status folds_begin(struct folds *folds, struct workload *work) {
    const struct settings *settings = &work->settings;
    if (settings->resume)
        TRY(recall_settings(folds, work));
    if (!settings->folds)
        return TLY_OK;
    if (settings->resume)
        return FAIL(TLY_INVALID, "--resume: %s is not part of a run with --folds",
                    settings->resume);
    if (settings->keep_best || settings->patience)
        return FAIL(TLY_INVALID, "choosing each fold's best epoch on its held-out examples would "
                                 "flatter its scores; give --epochs, without --keep-best or "
                                 "--patience");
    if (settings->held_out)
        return FAIL(TLY_INVALID, "with --folds, --predictions FILE says where each example fell");
    if (work->ranks->count > 1)
        return FAIL(TLY_INVALID, "--folds runs in one process, without MPI");
    TRY(saving_choose_name(work));
    if (settings->save && output_is_stream(settings->save)) {
        console_warn(work->console, "%s is a pipe or a device, so the folds will not be saved",
                     settings->save);
        work->settings.save = NULL;
        work->settings.save_every = 0;
        work->settings.no_save = true;
    }
    if (settings->save)
        folds->name = name_of_run(settings->save);
    folds->settings = *settings;
    folds->figures = calloc((size_t)settings->folds + 2, sizeof *folds->figures);
    folds->results = json_array();
    return folds->figures && folds->results ? TLY_OK : OUT_OF_MEMORY();
}

struct settings folds_settings(struct folds *folds, int64_t fold) {
    struct settings settings = folds->settings;
    settings.fold = fold;
    settings.fold_init = settings.weights;
    folds->file = file_of_fold(folds->name.text, fold);
    settings.save = *folds->name.text ? folds->file.text : NULL;
    if (folds->resumes && output_identity(settings.save)) {
        settings.resume = settings.save;
        settings.weights = NULL;
        settings.partial = false;
    }
    return settings;
}

// An earlier run's files are moved aside at once, or --resume would take them for this run's.
tly_status folds_check(const struct folds *folds, const struct workload *work) {
    const struct order *order = &work->data.loading.orders[0];
    int64_t count = work->settings.folds;
    if (order->split_summary.groups < count)
        return FAIL(TLY_INVALID,
                    "%s has %" PRId64 " unrelated examples or groups, so give fewer "
                    "--folds than %" PRId64,
                    work->settings.data, order->split_summary.groups, count);
    if (work->settings.fold > 1 || folds->resumes || !*folds->name.text)
        return TLY_OK;
    for (int64_t fold = 1; fold <= count; fold++) {
        struct data_name file = file_of_fold(folds->name.text, fold);
        if (same_file(file.text, work->settings.weights))
            return FAIL(TLY_INVALID, "every fold starts from %s, so give another --save",
                        file.text);
        TRY(workload_check_outputs(
            work, (struct output_file){fold > 1 ? file.text : NULL, OUTPUT_WEIGHTS}));
    }
    for (int64_t fold = 1; fold <= count; fold++) {
        struct data_name file = file_of_fold(folds->name.text, fold);
        char earlier[PATH_MAX] = "";
        if (output_identity(file.text))
            TRY(output_move_aside(file.text, earlier));
        workload_note_kept(work, file.text, earlier);
    }
    return TLY_OK;
}

// ---- Scores

tly_status folds_add(struct folds *folds, const struct training *training,
                     struct prediction_table *table) {
    const struct workload *work = training->work;
    struct scores *pooled = &folds->pooled;
    folds->all_examples = order_without_split(&work->data.loading.orders[1]);
    if (work->settings.fold == 1)
        TRY(scores_begin(pooled, &work->model, &folds->all_examples, work->ranks, work->console));
    table->fold = work->settings.fold;
    TRY(evaluation_add(training->runner, 1, pooled, table));
    if (runner_stopped(training->runner))
        return TLY_OK;
    json_t *result = json_pack("{sI sI so*}", "fold", (json_int_t)table->fold, "count",
                               (json_int_t)training->scores.totals.examples, "saved",
                               work->settings.save ? json_name(work->settings.save) : NULL);
    training_put_figures(&training->scores, &result);
    json_push(&folds->results, result);
    for (int index = 0; index < training->scores.figure_count; index++)
        folds->figures[table->fold - 1][index] = training->scores.figures[index].value;
    return table->fold == work->settings.folds ? scores_finish(pooled, work->ranks) : TLY_OK;
}

// Over the folds that have the figure: one with a single class has no AUC.
static void find_spread(const struct folds *folds, int index) {
    double count = 0, mean = 0, squares = 0;
    for (int64_t fold = 0; fold < folds->settings.folds; fold++) {
        double figure = folds->figures[fold][index], change = figure - mean;
        if (isnan(figure))
            continue;
        mean += change / ++count;
        squares += change * (figure - mean);
    }
    folds->figures[folds->settings.folds][index] = count > 0 ? mean : NAN;
    folds->figures[folds->settings.folds + 1][index] =
        count > 1 ? sqrt(squares / (count - 1)) : NAN;
}

void folds_summarize(const struct folds *folds, struct result *result) {
    int64_t count = folds->settings.folds;
    json_t *means = json_object(), *deviations = json_object(), *heading = json_pack("[s]", "fold");
    for (int index = 0; index < folds->pooled.figure_count; index++) {
        const char *key = training_figure_key(&folds->pooled.figures[index]);
        find_spread(folds, index);
        json_put(&means, key, json_figure(folds->figures[count][index]));
        json_put(&deviations, key, json_figure(folds->figures[count + 1][index]));
        json_push(&heading, json_string(key));
    }
    json_t *rows = json_pack("[o]", heading);
    for (int64_t row = 0; row < count + 2; row++) {
        const char *title = row == count ? "mean" : "standard deviation";
        json_t *cells = json_pack("[s]", row < count ? text_of_integer(row + 1).text : title);
        for (int index = 0; index < folds->pooled.figure_count; index++)
            json_push(&cells, json_string(text_of_figure(folds->figures[row][index]).text));
        json_push(&rows, cells);
    }
    result_add_detail(result, "fold_table", rows);
    json_put(&result->object, "folds", json_incref(folds->results));
    json_put(&result->object, "mean", means);
    json_put(&result->object, "std", deviations);
}

void folds_free(struct folds *folds) {
    scores_free(&folds->pooled);
    free(folds->figures);
    json_decref(folds->results);
    json_decref(folds->recalled);
}
