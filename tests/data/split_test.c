// What a split promises, on data sets that are only labels, groups and hashes.
#include <string.h>

#include "data/sources/source.h"
#include "data/split.h"
#include "tests/data/datasets.h"

enum { MOST = 400, CLASSES = 4 };

struct sample {
    struct dataset dataset;
    int32_t labels[MOST], groups[MOST];
    uint64_t hashes[MOST];
};

static void make_sample(struct sample *sample, int64_t count, bool related, uint64_t *seed) {
    static const struct source source = {0};
    sample->dataset = (struct dataset){.request.path = "sample",
                                       .source = &source,
                                       .rows = count,
                                       .examples = count,
                                       .largest_example = 1,
                                       .classes = CLASSES,
                                       .unordered = related,
                                       .labels = sample->labels,
                                       .hashes = sample->hashes,
                                       .groups = related ? sample->groups : NULL};
    for (int64_t example = 0; example < count; example++) {
        sample->labels[example] = (int32_t)(example * example * CLASSES / (count * count));
        sample->groups[example] = (int32_t)(example / 3);
        sample->hashes[example] = (uint64_t)example + 1;
        if (related && draw_integer(seed, 0, 30) == 0)
            sample->hashes[example] = sample->hashes[draw_integer(seed, 0, example)];
    }
}

static int64_t hold(const struct sample *sample, struct split_request request, uint64_t seed,
                    bool *held) {
    const struct dataset *dataset = &sample->dataset;
    request.group = dataset->groups ? "patient" : NULL;
    assert_ok(split_make(dataset, &request, seed, held, &(struct split_summary){0}));
    int64_t count = 0;
    for (int64_t one = 0; one < dataset->examples; one++) {
        count += held[one];
        for (int64_t other = 0; other < one; other++)
            if (sample->hashes[one] == sample->hashes[other] ||
                (dataset->groups && sample->groups[one] == sample->groups[other]))
                assert_int_equal(held[one], held[other]);
    }
    return count;
}

static void train_on_some(const struct sample *sample, const bool *held, int64_t percent,
                          struct hash_set *trained, uint64_t *seed) {
    for (int64_t example = 0; example < sample->dataset.examples; example++)
        if (!held[example] && draw_integer(seed, 1, 100) <= percent)
            assert_ok(hash_set_add(trained, &sample->hashes[example], 1));
}

static void what_was_trained_on_stays_out_and_training_changes_no_split(void **state) {
    (void)state;
    uint64_t seed = 1;
    for (int trial = 0; trial < 300; trial++) {
        struct sample sample;
        bool held[MOST], again[MOST];
        struct hash_set trained = {0};
        make_sample(&sample, draw_integer(&seed, 1, MOST / 2), trial % 2, &seed);
        for (uint64_t run = 0; run < 3; run++) {
            struct split_request request = {(double)draw_integer(&seed, 1, 9) / 10,
                                            .trained = &trained};
            hold(&sample, request, run, held);
            int64_t examples[CLASSES] = {0}, kept[CLASSES] = {0};
            for (int64_t example = 0; example < sample.dataset.examples; example++) {
                assert_false(held[example] && hash_set_has(&trained, sample.hashes[example]));
                examples[sample.labels[example]]++;
                kept[sample.labels[example]] += !held[example];
            }
            for (int label = 0; label < CLASSES; label++)
                assert_int_equal(kept[label] > 0, examples[label] > 0);
            train_on_some(&sample, held, draw_integer(&seed, 0, 100), &trained, &seed);
            hold(&sample, request, run, again);
            assert_memory_equal(held, again, (size_t)sample.dataset.examples);
        }
        hash_set_free(&trained);
    }
}

static void another_seed_holds_out_about_as_many(void **state) {
    (void)state;
    uint64_t seed = 2;
    for (int related = 0; related < 2; related++) {
        struct sample sample;
        bool held[MOST];
        struct hash_set trained = {0};
        make_sample(&sample, MOST, related, &seed);
        assert_in_range(hold(&sample, (struct split_request){.share = 0.2}, 1, held), 76, 84);
        train_on_some(&sample, held, 100, &trained, &seed);
        assert_in_range(hold(&sample, (struct split_request){0.2, .trained = &trained}, 2, held),
                        68, 84);
        hash_set_free(&trained);
    }
}

static void folds_hold_each_example_out_once_and_share_each_class(void **state) {
    (void)state;
    uint64_t seed = 3;
    for (int related = 0; related < 2; related++) {
        struct sample sample;
        int times[MOST] = {0}, examples[CLASSES] = {0};
        make_sample(&sample, MOST, related, &seed);
        for (int example = 0; example < MOST; example++)
            examples[sample.labels[example]]++;
        for (int fold = 0; fold < 5; fold++) {
            bool held[MOST];
            int counts[CLASSES] = {0}, slack = related ? 9 : 1;
            hold(&sample, (struct split_request){.folds = 5, .fold = fold}, 7, held);
            for (int example = 0; example < MOST; example++) {
                times[example] += held[example];
                counts[sample.labels[example]] += held[example];
            }
            for (int label = 0; label < CLASSES; label++)
                assert_true(abs(counts[label] - examples[label] / 5) <= slack);
        }
        for (int example = 0; example < MOST; example++)
            assert_int_equal(times[example], 1);
    }
}

static const char *grouped_by(const char *header) {
    const char *table = formatted("file,%s\n", header);
    for (int row = 0; row < 60; row++) {
        scratch_shade(formatted("table/%d.pgm", row), row);
        table = formatted("%s%d.pgm,%c,P%d,Q%d\n", table, row, "ab"[row / 30], row / 3, row);
    }
    char target[32] = "";
    memcpy(target, header, strcspn(header, ","));
    struct dataset *dataset = prepared((struct dataset_request){
        .path = scratch_text("table/t.csv", table), .shape = {1, 1, 1}, .columns.targets = target});
    bool held[60];
    struct split_summary summary;
    assert_ok(split_make(dataset, &(struct split_request){.share = 0.2}, 0, held, &summary));
    assert_int_equal(summary.groups, *summary.grouped_by.text ? 20 : 60);
    dataset_close(dataset);
    return formatted("%s", summary.grouped_by.text);
}

static void a_plain_identifier_whose_values_repeat_makes_groups(void **state) {
    (void)state;
    assert_string_equal(grouped_by("label,PatientID,x"), "the column 'PatientID'");
    assert_string_equal(grouped_by("label,Slide No.,patient"), "the column 'Slide No.'");
    assert_string_equal(grouped_by("label,bcr_patient_barcode,x"),
                        "the column 'bcr_patient_barcode'");
    assert_string_equal(grouped_by("subject,case,x"), "the column 'case'");
    assert_string_equal(grouped_by("label,patient_age,case_id"), "");
    assert_string_equal(grouped_by("label,subj_id,x"), "the column 'subj_id'");
    assert_string_equal(grouped_by("label,case_submitter_id,x"), "the column 'case_submitter_id'");
    assert_string_equal(grouped_by("label,patient_nbr,x"), "the column 'patient_nbr'");
    assert_string_equal(grouped_by("label,lipid,x"), "");
    assert_string_equal(grouped_by("label,inpatient,x"), "");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(what_was_trained_on_stays_out_and_training_changes_no_split),
        cmocka_unit_test(another_seed_holds_out_about_as_many),
        cmocka_unit_test(folds_hold_each_example_out_once_and_share_each_class),
        cmocka_unit_test(a_plain_identifier_whose_values_repeat_makes_groups),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
