// The training loop and what goes with it. It borrows a workload, and a runner with its session.
#pragma once

#include "budget/estimate.h"
#include "tasks/scores.h"
#include "workload/runner.h"

// ---- saving.c: when and where training writes its checkpoints

struct saving {
    const struct workload *work;
    tly_session *session;
    int64_t step;    // the last one saved, or -1
    int reservation; // a file that holds disk space for the next save, or -1
    bool failed;
    int64_t began, saved, asked; // times in nanoseconds; `asked` is of the last saving_is_due
};

// Without --save, training on real data gets the first free MODEL.run-N.safetensors.
tly_status saving_choose_name(struct workload *work);
// Takes that name, or the next, so that a run beside this one takes another.
void saving_claim_name(struct workload *work);
tly_status saving_check(const struct workload *work); // that the file can be written
struct saving saving_for(const struct workload *work, tly_session *session);

// Call it after each step. A run loses at most ten minutes, or a third of its time so far.
bool saving_is_due(struct saving *saving, int64_t step, int64_t now);

// All of these do nothing if there is no file to save to.
tly_status saving_reserve(struct saving *saving); // so that a full disk shows now
tly_status saving_write(struct saving *saving, int64_t step);
// For a run that has failed after `step`. It never replaces a checkpoint that may be the better.
void saving_rescue(struct saving *saving, int64_t step);
void saving_note(const struct saving *saving); // says what was saved last
void saving_end(struct saving *saving);        // harmless if it is zeros

// ---- best.c: the best epoch so far, for --keep-best and --patience

struct best {
    const struct workload *work;
    tly_session *session;
    const char *key;           // the score that counts; NULL if none does
    int64_t step, judged_step; // both 0 until an epoch has been judged
    double score;

    struct data_name file; // that holds the best epoch, or empty
    // For a program that is to get the best weights back, whether or not they are saved.
    struct spill weights;
    bool has_weights;
};

tly_status best_check(const struct workload *work);          // before a long run
tly_status best_check_examples(const struct workload *work); // once they have been chosen
tly_status best_begin(struct best *best, const struct workload *work, tly_session *session);
// A checkpoint is saved before its evaluation, so a resumed run may have that still to do.
bool best_awaits_score(const struct best *best, int64_t step);
tly_status best_judge(struct best *best, const struct scores *scores, int64_t step);
bool best_has_lost_patience(const struct best *best);
// With --keep-best, gives the session the best epoch's weights, if there has been one.
tly_status best_restore(const struct best *best);
void best_note(const struct best *best);
json_t *best_json(const struct best *best); // NULL if there is none
void best_free(struct best *best);

// ---- training.c

// Scores a session's weights on one of a runner's orders.
// The scores have no figures if it was interrupted. Free them either way. With a `table`, open or
// not, they also list the worst mistakes.
tly_status evaluation_run(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table);
// Adds the order's examples to scores that have begun, and to `table` unless that is NULL.
tly_status evaluation_add(struct runner *runner, int order, struct scores *scores,
                          struct prediction_table *table);

struct training {
    const struct workload *work;
    struct runner *runner;
    struct saving saving;
    struct best best;
    struct scores scores; // the latest evaluation

    bool *recorded; // for each example: the session's history has it

    int64_t first_step, step, last_step;
    double seconds, images; // in all the steps so far
    double epoch_loss;      // summed over epoch_steps
    int64_t epoch_steps;
    int64_t summed_bytes, exchanges; // over ranks, in the latest step
};

// Refuses now what would otherwise fail after hours. It needs no session.
tly_status training_check(const struct workload *work);
// Takes the steps that the settings ask for, saving and evaluating on the way. A run that fails
// saves its last whole step, unless those weights are what went wrong. Free `training` either way.
tly_status training_run(struct training *training, const struct workload *work,
                        struct runner *runner);
void training_free(struct training *training);

// An evaluation's figures as training's results have them, where `loss` is the training loss.
const char *training_figure_key(const struct figure *figure);
void training_put_figures(const struct scores *scores, json_t **object);

// ---- folds.c
// Cross-validation. Each fold is a training run of its own, from the same weights, and is saved as
// NAME.fold-N.safetensors. Its held-out predictions are added to scores that all folds share.

struct folds {
    struct settings settings; // of the whole run
    struct data_name name;    // that the folds' files are named after; or empty
    struct data_name file;    // the current fold's
    bool resumes;
    json_t *recalled; // the metadata that a resumed run's settings point into

    struct order all_examples;
    struct scores pooled;
    double (*figures)[MOST_FIGURES]; // a row for each fold, and then their means and deviations
    json_t *results;                 // one for each fold so far
};

// Call it before the model is opened. If --resume names a cross-validation, the settings become
// those that it began with. Free the folds even if this fails.
tly_status folds_begin(struct folds *folds, struct workload *work);
// The settings of one fold, from 1. It resumes from its file if the run does and the file is there.
struct settings folds_settings(struct folds *folds, int64_t fold);
// For a fold that is about to train: refuses what would fail in a later one.
tly_status folds_check(const struct folds *folds, const struct workload *work);
// Adds a fold that has been trained and evaluated. After the last, the pooled scores have figures.
tly_status folds_add(struct folds *folds, const struct training *training,
                     struct prediction_table *table);
// Gives the last fold's result the keys `folds`, `mean` and `std`, and the detail `fold_table`.
void folds_summarize(const struct folds *folds, struct result *result);
void folds_free(struct folds *folds);

// ---- resume.c
// What a checkpoint stores of its run, so that --resume ends with exactly the same weights.

// Puts the run's settings and data in the metadata of its session, which has its plans. With
// --resume it refuses other data, and warns of whatever will change the result.
tly_status resume_record(const struct workload *work, tly_session *session);

// ---- agreement.c
// Ranks that share a run must start from the same model, data and plan.

// In this order: once the model is read, before planning, and when all is ready for the first step.
tly_status agree_on_model(const struct workload *work);
tly_status agree_on_machine(struct ranks *ranks, struct scenario *scenario);
tly_status agree_on_run(const struct workload *work, const struct plan *plan);
