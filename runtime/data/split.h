// Which examples are held out. Related examples form a group, which stays on one side: copies of
// one another, the pictures of a folder, or the rows of a table with one patient.
#pragma once

#include "base/hash_set.h"
#include "data/dataset.h"

struct split_request {
    double share;      // of the examples to hold out; or
    int folds, fold;   // deal the groups out to `folds`, and hold out the one numbered `fold`
    const char *group; // "none", "folder" or a table's column; NULL looks for what is related
    struct hash_set *trained; // a group with one of these pictures is never held out; or NULL
    // The split of release 0.1.0, whose checkpoints need it. It knows only of a named column.
    bool first_version;
};

struct split_summary {
    struct short_text grouped_by; // such as "folder" or "the column 'patient'"; or empty
    int64_t groups;
    int64_t copies;       // examples whose bytes are those of an earlier one
    int64_t trained;      // examples that cannot be held out, as their group was trained on
    bool avoided_trained; // the seed alone would have held out some of those
};

static inline bool split_is_wanted(const struct split_request *request) {
    return request->share > 0 || request->folds > 0;
}

static inline bool split_names_column(const char *group) {
    return group && !text_same_word(group, "none") && !text_same_word(group, "folder");
}

// Sets held[example] for each example. Training on the others, and then asking again with their
// hashes in `trained`, gives the same result. Copies are known only once the dataset is prepared.
tly_status split_make(const struct dataset *dataset, const struct split_request *request,
                      uint64_t seed, bool *held, struct split_summary *summary);
int64_t split_bytes(const struct dataset *dataset); // the most that split_make and `held` take

// What a split keeps in proportion: the class, or the combination of the first few yes/no labels.
int32_t split_stratum(const struct dataset *dataset, int64_t example);

// groups.c: sets first[example] to the first example of its group.
tly_status groups_find(const struct dataset *dataset, const struct split_request *request,
                       int32_t *first, struct split_summary *summary);
