// Cross-validation. Each fold is a training run of its own, from the same weights, and is saved as
// NAME.fold-N.safetensors. Its held-out predictions are added to scores that all folds share.
#ifndef TRAINING_FOLDS_H
#define TRAINING_FOLDS_H

#include "training/training.h"

struct folds {
    struct settings settings; // of the whole run
    struct data_name name;    // that the folds' files are named after; or empty
    struct data_name file;    // the current fold's
    bool resumes;
    json_t *recalled; // the metadata that a resumed run's settings point into

    struct order all_examples;
    struct scores pooled;
    json_t *results; // one for each fold so far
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

#endif
