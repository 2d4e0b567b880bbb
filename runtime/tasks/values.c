// The two tasks with a target for each output: a yes or no, or a number.
#include <math.h>

#include "base/error.h"
#include "tasks/scores.h"
#include "tasks/task.h"

enum { MOST_VALUES_SHOWN = 40 };

static int64_t count_outputs(const struct model *model) {
    return model_loss(model)->extras.label_count;
}

static struct wanted_labels wanted_labels(const struct model *model) {
    return (struct wanted_labels){.kind = LABEL_VALUES,
                                  .count =
                                      graph_needs_classes(model->graph) ? 0 : count_outputs(model),
                                  .binary = model->task == &yes_no_task,
                                  .ignored = -1};
}

// ---- Scores

// The state has a float for each output in each of these.
enum { FIRST_TARGETS, TARGETS, RAW_SCORES, ARRAY_COUNT };

static int64_t scoring_bytes(const struct model *model, const struct order *order) {
    (void)order;
    return size_multiply(count_outputs(model), ARRAY_COUNT * sizeof(float));
}

static float *array_of(const struct scores *scores, int array) {
    return (float *)scores->state + array * scores->classes;
}

// Reads the example's targets, adds its loss, and gives its raw scores.
static tly_status add_loss(struct scores *scores, const struct example *example,
                           const float **values) {
    const struct node *loss = model_loss(example->model);
    TRY(loader_read_label(example->loader, example->position, array_of(scores, TARGETS)));
    *values = output_raw_scores(example_main_output(example), loss, array_of(scores, RAW_SCORES));
    double sum = loss->operation->example_loss(loss, *values, array_of(scores, TARGETS));
    double weight = loss_counted_share(loss, array_of(scores, TARGETS));
    scores->totals.loss += sum;
    scores->totals.weight += weight;
    scores->latest.loss = weight > 0 ? sum / weight : 0;
    scores->latest.is_wrong = scores->task == &number_task && sum > 0;
    return scores_check_finite(scores, example);
}

static tly_status score_yes_no(struct scores *scores, const struct example *example) {
    const float *values;
    TRY(add_loss(scores, example, &values));
    for (int64_t output = 0; output < scores->classes; output++) {
        struct class_score *score = &scores->by_class[output];
        if (isnan(array_of(scores, TARGETS)[output])) // --label-values ignores it
            continue;
        score->judged++;
        bool says_yes = values[output] > 0, is_yes = array_of(scores, TARGETS)[output] >= 0.5F;
        scores->totals.judged++;
        scores->totals.correct += says_yes == is_yes;
        scores->latest.is_wrong |= says_yes != is_yes;
        score->count += is_yes;
        score->predicted += says_yes;
        score->correct += says_yes && is_yes;
        ranking_set(&scores->ranking, output, example->position, values[output], is_yes);
    }
    return TLY_OK;
}

static tly_status score_numbers(struct scores *scores, const struct example *example) {
    const float *values;
    TRY(add_loss(scores, example, &values));
    if (scores->totals.examples == 0) // the same on every rank, whatever its first example is
        TRY(dataset_read_label(example->order->dataset, 0, array_of(scores, FIRST_TARGETS)));
    for (int64_t output = 0; output < scores->classes; output++) {
        struct class_score *score = &scores->by_class[output];
        double target = array_of(scores, TARGETS)[output], error = values[output] - target;
        if (isnan(target))
            continue;
        // Subtracting the first target keeps the sums of squares accurate if the mean is large.
        double first = array_of(scores, FIRST_TARGETS)[output];
        double shifted = isnan(first) ? target : target - first;
        score->count++;
        score->errors += fabs(error);
        score->squared_errors += error * error;
        score->targets += shifted;
        score->squared_targets += shifted * shifted;
    }
    return TLY_OK;
}

static double f1_or_zero(const struct scores *scores, int64_t output) {
    if (scores->by_class[output].judged == 0)
        return NAN;
    return scores->by_class[output].correct > 0 ? scores_f1(scores, output) : 0;
}

static double correct_by_commonest(const struct scores *scores) {
    double correct = 0;
    for (int64_t output = 0; output < scores->classes; output++) {
        double yes = scores->by_class[output].count;
        correct += fmax(yes, scores->by_class[output].judged - yes);
    }
    return correct;
}

static double mean_error(const struct scores *scores, int64_t output) {
    return scores->by_class[output].errors / scores->by_class[output].count;
}

static double root_mean_square(const struct scores *scores, int64_t output) {
    return sqrt(scores->by_class[output].squared_errors / scores->by_class[output].count);
}

static double explained_variance(const struct scores *scores, int64_t output) {
    const struct class_score *score = &scores->by_class[output];
    if (score->count == 0)
        return NAN;
    double spread = score->squared_targets - score->targets * score->targets / score->count;
    return spread > 1e-14 * score->squared_targets ? 1 - score->squared_errors / spread
                                                   : score->squared_errors == 0;
}

// ---- Predictions

static double probability_of_yes(const void *example, int64_t index) {
    struct output_row output = example_main_output(example);
    double value = output.values[index];
    return output_is_probabilities(output.node) ? value : 1 / (1 + exp(-value));
}

static tly_status show_values(struct predictions *predictions, struct result *result) {
    static const struct layout layout[] = {
        {.text = "{input}: {values}[{?has_more}, and more, which --json has]"}, {0}};
    const struct example *example = &predictions->example;
    struct output_row output = example_main_output(example);
    json_t *values = json_array();
    for (int64_t index = 0; index < size_min(output.count, MOST_VALUES_SHOWN); index++) {
        const char *name = model_output_name(example->model, index);
        struct data_name text =
            name ? name_format("%s", name) : name_format("output %s", text_of_integer(index).text);
        text = example->model->task == &yes_no_task
                   ? name_format("%s (%.1f%%)", text.text, 100 * probability_of_yes(example, index))
                   : name_format("%s %g", text.text, output.values[index]);
        json_push(&values, json_name(text.text));
    }
    result_add_detail(result, "values", values);
    result_add_detail(result, "has_more", json_boolean(output.count > MOST_VALUES_SHOWN));
    result->layout = layout;
    return evidence_draw(predictions, output_best_class(output));
}

static tly_status predict_yes_no(struct predictions *predictions, struct result *result) {
    const struct example *example = &predictions->example;
    result_add_list(result, (struct long_list){"probabilities", example_main_output(example).count,
                                               example, .number = probability_of_yes});
    return show_values(predictions, result);
}

static tly_status predict_numbers(struct predictions *predictions, struct result *result) {
    // Darknet also trains classifiers with `sse`, so programs are told the largest output too.
    if (model_has_loss(predictions->example.model, LOSS_SQUARES))
        TRY(class_task.predict(predictions, result));
    return show_values(predictions, result);
}

// ---- Cells

static double target_of(const void *scores, int64_t output) {
    return array_of(scores, TARGETS)[output];
}

// For one output the cell is a class, or 1 or 0. For several it lists the tags that get a yes.
static void put_yes_or_no(struct cells cells, const char *column, const struct model *model,
                          double (*probability)(const void *, int64_t), const void *context) {
    struct data_name text = {""};
    if (count_outputs(model) == 1 && !isnan(probability(context, 0))) {
        int is_yes = probability(context, 0) >= 0.5;
        bool has_classes = model->class_name_count == 2;
        text = name_format("%s", has_classes ? model->class_names[is_yes] : is_yes ? "1" : "0");
    }
    for (int64_t output = 0; count_outputs(model) > 1 && output < count_outputs(model); output++) {
        const char *name = model_class_name(model, output);
        if (probability(context, output) >= 0.5)
            text = name_format("%s%s%s", text.text, *text.text ? "|" : "",
                               name ? name : text_of_integer(output).text);
    }
    cells.put(cells.context, column, text.text);
}

static void tabulate_yes_no(struct judged_example judged, struct cells cells) {
    const struct model *model = judged.example->model;
    if (judged.scores) {
        put_yes_or_no(cells, "truth", model, target_of, judged.scores);
        cells_put_number(cells, "loss", judged.scores->latest.loss);
    }
    put_yes_or_no(cells, "prediction", model, probability_of_yes, judged.example);
    if (cells.is_brief)
        return;
    if (count_outputs(model) == 1 && model->class_name_count == 2)
        cells_put_for_class(cells, "p", model->class_names[0], 0,
                            1 - probability_of_yes(judged.example, 0));
    for (int64_t output = 0; output < count_outputs(model); output++)
        cells_put_for_class(cells, "p", model_output_name(model, output), output,
                            probability_of_yes(judged.example, output));
}

static void put_numbers(struct cells cells, const char *column, const struct model *model,
                        const float *values) {
    int64_t count = shape_size(model_output(model)->shape);
    if (count == 1)
        cells_put_number(cells, column, values[0]);
    for (int64_t output = 0; count > 1 && !cells.is_brief && output < count; output++)
        cells_put_for_class(cells, column, model_class_name(model, output), output, values[output]);
}

static void tabulate_numbers(struct judged_example judged, struct cells cells) {
    const struct model *model = judged.example->model;
    if (judged.scores) {
        put_numbers(cells, "truth", model, array_of(judged.scores, TARGETS));
        cells_put_number(cells, "loss", judged.scores->latest.loss);
    }
    put_numbers(cells, "prediction", model, example_main_output(judged.example).values);
}

const struct task yes_no_task = {
    .open = evidence_open,
    .classes = count_outputs,
    .labels = wanted_labels,
    .describe_labels = task_list_classes,
    .headline = "auc",
    .item = "output",
    .counted = "yes",
    .has_auc = true,
    .columns = {{"f1", "f1", f1_or_zero}, {"auc", "auc", scores_auc}},
    .accuracy = scores_share_correct,
    .correct_by_guessing = correct_by_commonest,
    .scoring_bytes = scoring_bytes,
    .score_example = score_yes_no,
    .drawing_bytes = evidence_bytes,
    .begin_predictions = evidence_begin,
    .predict = predict_yes_no,
    .free_predictions = evidence_free,
    .tabulate = tabulate_yes_no,
};

const struct task number_task = {
    .open = evidence_open,
    .classes = count_outputs,
    .labels = wanted_labels,
    .describe_labels = task_list_classes,
    .headline = "rmse",
    .item = "output",
    .counted = "count",
    .columns = {{"mae", "mae", mean_error},
                {"rmse", "rmse", root_mean_square},
                {"r2", "r2", explained_variance}},
    .scoring_bytes = scoring_bytes,
    .score_example = score_numbers,
    .drawing_bytes = evidence_bytes,
    .begin_predictions = evidence_begin,
    .predict = predict_numbers,
    .free_predictions = evidence_free,
    .tabulate = tabulate_numbers,
};
