// The groups are sorted by class, and at random within a class. Some are chosen by the seed alone;
// those that were trained on are then replaced by others of their class.
#include "data/split.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"

struct splitter {
    const struct dataset *dataset;
    const struct split_request *request;
    uint64_t key;
    int32_t *first;     // of each example's group, which stands for the group
    int32_t *strata;    // of each group
    int32_t *sorted;    // the examples, with each group's together
    int64_t *remaining; // of each class, the examples that are not held out
    bool *chosen;       // for each group
    bool *held;
    int64_t held_count;
};

int64_t split_bytes(const struct dataset *dataset) {
    // Finding the groups takes the most: `first`, the keys, their order and qsort's copy of it.
    return size_multiply(dataset_pictures(dataset, dataset->examples - 1).end,
                         3 * sizeof(int32_t) + sizeof(uint64_t) + sizeof(bool));
}

int32_t split_stratum(const struct dataset *dataset, int64_t example) {
    enum { MOST_COMBINED = 16 };
    int32_t stratum = dataset_label(dataset, example);
    int64_t combined = dataset->values && dataset->request.labels.binary ? dataset->classes : 0;
    for (int64_t index = 0; index < size_min(combined, MOST_COMBINED); index++)
        stratum |= (dataset->values[example * dataset->classes + index] >= 0.5F) << index;
    return stratum;
}

// ---- Sorting ----

static int compare_groups(const void *left, const void *right, void *context) {
    const struct splitter *splitter = context;
    int32_t one = splitter->first[*(const int32_t *)left];
    int32_t other = splitter->first[*(const int32_t *)right];
    if (splitter->strata[one] != splitter->strata[other])
        return splitter->strata[one] < splitter->strata[other] ? -1 : 1;
    const int32_t *numbers = splitter->dataset->groups;
    uint64_t draw = random_mix(splitter->key, (uint64_t)(numbers ? numbers[one] : one));
    uint64_t other_draw = random_mix(splitter->key, (uint64_t)(numbers ? numbers[other] : other));
    return (draw > other_draw) - (draw < other_draw);
}

static void sort_groups(struct splitter *splitter) {
    const struct dataset *dataset = splitter->dataset;
    for (int32_t example = 0; example < dataset->examples; example++) {
        // A patient with one positive picture is a positive patient.
        int32_t *stratum = &splitter->strata[splitter->first[example]];
        *stratum = (int32_t)size_max(*stratum, split_stratum(dataset, example));
        splitter->sorted[example] = example;
        splitter->remaining[dataset_label(dataset, example)]++;
    }
    qsort_r(splitter->sorted, (size_t)dataset->examples, sizeof *splitter->sorted, compare_groups,
            splitter);
}

// A group is a range of the sorted examples. Past the last, it is empty.
struct group {
    int64_t start, end, size;
    int32_t first, stratum;
};

static struct group group_at(const struct splitter *splitter, int64_t start) {
    int64_t count = splitter->dataset->examples, end = start;
    if (start == count)
        return (struct group){start, end, .stratum = -1};
    int32_t first = splitter->first[splitter->sorted[start]];
    while (end < count && splitter->first[splitter->sorted[end]] == first)
        end++;
    return (struct group){start, end, end - start, first, splitter->strata[first]};
}

static struct group next_group(const struct splitter *splitter, struct group group) {
    return group_at(splitter, group.end);
}

// ---- Choosing ----

// Unrelated examples that are in order of class: one from each of so many equal ranges.
static void choose_from_ranges(struct splitter *splitter) {
    int64_t count = splitter->dataset->examples;
    int64_t ranges = size_max(llround(splitter->request->share * (double)count), 1);
    for (int64_t range = 0; range < ranges; range++) {
        int64_t start = range * count / ranges, end = (range + 1) * count / ranges;
        uint64_t draw = random_mix(splitter->key, (uint64_t)range);
        splitter->chosen[start + (int64_t)(draw % (uint64_t)(end - start))] = true;
    }
}

// A group is chosen whenever that brings the share nearer to what was asked.
static void choose_by_share(struct splitter *splitter) {
    int64_t chosen = 0;
    for (struct group group = group_at(splitter, 0); group.size;
         group = next_group(splitter, group)) {
        double short_by = splitter->request->share * (double)group.end - (double)chosen;
        splitter->chosen[group.first] = short_by >= (double)group.size / 2 ||
                                        (group.end == splitter->dataset->examples && chosen == 0);
        chosen += splitter->chosen[group.first] ? group.size : 0;
    }
}

// A group goes to the fold with the fewest of its class, and then with the fewest in all.
static tly_status choose_fold(struct splitter *splitter) {
    int folds = splitter->request->folds;
    struct {
        int64_t of_stratum, all;
    } *sizes = calloc((size_t)folds, sizeof *sizes);
    if (!sizes)
        return OUT_OF_MEMORY();
    int32_t stratum = -1;
    for (struct group group = group_at(splitter, 0); group.size;
         group = next_group(splitter, group)) {
        int best = 0;
        for (int fold = 0; fold < folds; fold++) {
            if (group.stratum != stratum)
                sizes[fold].of_stratum = 0;
            int64_t more = sizes[fold].of_stratum - sizes[best].of_stratum;
            if (more < 0 || (more == 0 && sizes[fold].all < sizes[best].all))
                best = fold;
        }
        stratum = group.stratum;
        sizes[best].of_stratum += group.size;
        sizes[best].all += group.size;
        splitter->chosen[group.first] = best == splitter->request->fold;
    }
    free(sizes);
    return TLY_OK;
}

// ---- Holding out ----

static bool was_trained_on(const struct splitter *splitter, struct group group) {
    struct hash_set *trained = splitter->request->first_version ? NULL : splitter->request->trained;
    for (int64_t at = group.start; trained && at < group.end; at++)
        if (dataset_example_in(splitter->dataset, splitter->sorted[at], trained))
            return true;
    return false;
}

// Returns whether each of the group's classes still has an example to train on.
static bool set_held(struct splitter *splitter, struct group group, bool held) {
    bool each_remains = true;
    for (int64_t at = group.start; at < group.end; at++) {
        int64_t *remaining =
            &splitter->remaining[dataset_label(splitter->dataset, splitter->sorted[at])];
        *remaining += held ? -1 : 1;
        each_remains &= *remaining > 0;
        splitter->held[splitter->sorted[at]] = held;
    }
    splitter->held_count += held ? group.size : -group.size;
    return each_remains;
}

static bool try_to_hold(struct splitter *splitter, struct group group) {
    const struct split_request *request = splitter->request;
    if (splitter->held[group.first] || was_trained_on(splitter, group))
        return false;
    if (set_held(splitter, group, true) || request->folds || request->first_version ||
        request->share >= 1)
        return true;
    set_held(splitter, group, false);
    return false;
}

// Holds out the chosen groups of the class that begins with `start`, and others in place of those
// that must stay. Returns the next class's first group.
static struct group hold_class(struct splitter *splitter, struct group start) {
    int64_t missing = 0;
    struct group end = start;
    for (; end.stratum == start.stratum; end = next_group(splitter, end))
        if (splitter->chosen[end.first] && !try_to_hold(splitter, end) && !splitter->request->folds)
            missing += end.size;
    for (; missing > 0 && start.start < end.start; start = next_group(splitter, start))
        if (2 * missing >= start.size && try_to_hold(splitter, start))
            missing -= start.size;
    return end;
}

// Groups that the user did not ask for must give a split that is worth scoring.
static bool has_too_few_groups(const struct splitter *splitter, int64_t groups) {
    const struct dataset *dataset = splitter->dataset;
    int64_t chosen = 0, classes = 0;
    int32_t label = -1;
    bool chose_two_classes = false;
    for (int64_t example = 0; example < dataset->examples; example++) {
        if (!splitter->chosen[splitter->first[example]])
            continue;
        chose_two_classes |= chosen++ > 0 && dataset_label(dataset, example) != label;
        label = dataset_label(dataset, example);
    }
    for (int64_t index = 0; index < dataset->classes; index++)
        classes += splitter->remaining[index] > 0;
    double asked = splitter->request->share * (double)dataset->examples;
    return groups < 2 || (double)chosen > 2 * asked || (classes > 1 && !chose_two_classes);
}

static tly_status refuse_groups(const struct splitter *splitter,
                                const struct split_summary *summary) {
    return FAIL(TLY_INVALID,
                "%s: its examples are grouped by %s, which makes %" PRId64
                " group%s: too few to hold out a fair part. Give --group none if the examples of "
                "a group are not related, or else %s",
                splitter->dataset->request.path, summary->grouped_by.text, summary->groups,
                summary->groups == 1 ? "" : "s",
                splitter->request->folds ? "fewer --folds"
                                         : "a larger --validation, or --eval DATA");
}

static tly_status split(struct splitter *splitter, struct split_summary *summary) {
    const struct dataset *dataset = splitter->dataset;
    const struct split_request *request = splitter->request;
    bool found_groups = *summary->grouped_by.text && !request->group;
    sort_groups(splitter);
    if (request->folds)
        TRY(choose_fold(splitter));
    else if (dataset->unordered || summary->groups < dataset->examples)
        choose_by_share(splitter);
    else
        choose_from_ranges(splitter);
    if (found_groups && (request->folds ? summary->groups < request->folds
                                        : has_too_few_groups(splitter, summary->groups)))
        return refuse_groups(splitter, summary);
    for (struct group group = group_at(splitter, 0); group.size;)
        group = hold_class(splitter, group);
    for (struct group group = group_at(splitter, 0); group.size;
         group = next_group(splitter, group)) {
        bool was_trained = was_trained_on(splitter, group);
        summary->trained += was_trained ? group.size : 0;
        summary->avoided_trained |= was_trained && splitter->chosen[group.first];
        if (splitter->held_count == 0 && !request->folds) // any group is better than none
            try_to_hold(splitter, group);
    }
    return TLY_OK;
}

tly_status split_make(const struct dataset *dataset, const struct split_request *request,
                      uint64_t seed, bool *held, struct split_summary *summary) {
    size_t count = (size_t)dataset->examples;
    *summary = (struct split_summary){0};
    memset(held, 0, count * sizeof *held);
    struct splitter splitter = {dataset, request, random_mix_text(seed, "split"),
                                calloc(count, sizeof *splitter.first), .held = held};
    tly_status status =
        splitter.first ? groups_find(dataset, request, splitter.first, summary) : OUT_OF_MEMORY();
    splitter.strata = calloc(count, sizeof *splitter.strata);
    splitter.sorted = calloc(count, sizeof *splitter.sorted);
    splitter.chosen = calloc(count, sizeof *splitter.chosen);
    splitter.remaining = calloc((size_t)dataset->classes + 1, sizeof *splitter.remaining);
    if (status == TLY_OK)
        status = splitter.strata && splitter.sorted && splitter.chosen && splitter.remaining
                     ? split(&splitter, summary)
                     : OUT_OF_MEMORY();
    free(splitter.first);
    free(splitter.strata);
    free(splitter.sorted);
    free(splitter.chosen);
    free(splitter.remaining);
    return status;
}
