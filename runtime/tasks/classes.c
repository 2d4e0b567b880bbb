// The task of one class for each example.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "tasks/scores.h"
#include "tasks/task.h"

enum { MOST_CLASSES_LISTED = 40 };

static int64_t count_classes(const struct model *model) {
    const struct node *loss = model_loss(model);
    return shape_size(loss ? loss->input_shapes[0] : model_output(model)->shape);
}

// ---- Labels

static struct wanted_labels wanted_labels(const struct model *model) {
    (void)model;
    return (struct wanted_labels){.kind = LABEL_CLASS, .ignored = -1};
}

// In a table, a typing error makes a class of its own.
static void warn_of_typing_errors(const struct dataset *dataset, const int64_t *counts,
                                  struct console *console) {
    int64_t listed = size_min(dataset->classes, MOST_CLASSES_LISTED);
    for (int64_t class_index = 0; class_index < listed; class_index++) {
        const char *name = dataset->class_names[class_index];
        if (counts[class_index] != 1 || strpbrk(name, "0123456789"))
            continue;
        for (int64_t other = 0; other < listed; other++) {
            const char *like = dataset->class_names[other];
            if ((counts[other] > 1 || other < class_index) &&
                text_nearest(name, (const char *const[]){like, NULL}) == 0)
                console_warn(console, "the class '%s' has one example, and is much like '%s'", name,
                             like);
        }
    }
}

tly_status task_list_classes(const struct model *model, const struct dataset *dataset,
                             const struct settings *settings, struct console *console) {
    (void)model;
    if (settings->mode != TLY_TRAIN || dataset->request.purpose != FOR_TRAINING ||
        !dataset->class_names || !(dataset->labels || dataset->request.labels.binary))
        return TLY_OK;
    int64_t *counts = calloc((size_t)dataset->classes, sizeof *counts);
    if (!counts)
        return OUT_OF_MEMORY();
    dataset_count_classes(dataset, counts);
    struct table table = {.alignment = "lr", .indent = "  "};
    for (int64_t index = 0; index < size_min(dataset->classes, MOST_CLASSES_LISTED); index++)
        table_row(&table, "%s\t%s", dataset->class_names[index], text_of_count(counts[index]).text);
    if (dataset->classes > MOST_CLASSES_LISTED)
        table_row(&table, "and %s more",
                  text_of_count(dataset->classes - MOST_CLASSES_LISTED).text);
    tly_status status = table_print(&table, console_stream(console, TLY_NOTE));
    if (dataset->unordered)
        warn_of_typing_errors(dataset, counts, console);
    free(counts);
    return status;
}

// ---- Scores

// For one example's raw scores.
static int64_t scoring_bytes(const struct model *model, const struct order *order) {
    (void)order;
    return size_multiply(count_classes(model), sizeof(float));
}

static tly_status score_example(struct scores *scores, const struct example *example) {
    const struct node *loss = model_loss(example->model);
    struct output_row output = example_main_output(example);
    int32_t label = dataset_label(example->order->dataset, example_index(example));
    if (label >= scores->classes)
        return FAIL(TLY_INVALID, "%s: the output, %s, has no score for class %" PRId32,
                    example_name(example).text, output.node->name, label);
    double weight = loss_class_weight(loss, label);
    double weighted =
        loss->operation->example_loss(loss, output_raw_scores(output, loss, scores->state), &label);
    scores->totals.loss += weighted;
    scores->totals.weight += weight;
    scores->latest.loss = weight > 0 ? weighted / weight : 0;
    scores->latest.is_wrong = output_best_class(output) != label;
    scores_count(scores, label, output_best_class(output));
    struct log_total total = output_log_total(output);
    for (int64_t class_index = 0; class_index < scores->classes; class_index++)
        ranking_set(&scores->ranking, class_index, example->position,
                    output_log_probability(output, class_index, total), class_index == label);
    return scores_check_finite(scores, example);
}

static double recall(const struct scores *scores, int64_t class_index) {
    return scores->by_class[class_index].correct / scores->by_class[class_index].count;
}

// ---- Predictions

// A file that names no loss may be a regressor or a detector, whose outputs are not classes.
static bool may_be_classes(const struct model *model) {
    struct shape shape = model_output(model)->shape;
    if (model_loss(model) && !model_loss(model)->assumed)
        return task_output_is_scored(model, model->output_count - 1);
    return node_is(model_output(model), "argmax") ||
           (shape.channels > 1 && shape.channels == shape_size(shape));
}

static tly_status predict(struct predictions *predictions, struct result *result) {
    static const struct layout layout[] = {
        {.text = "{input}: [{class_name}|class {class:integer}][ ({probability:percent})]"}, {0}};
    const struct model *model = predictions->example.model;
    if (!may_be_classes(model))
        return number_task.predict(predictions, result);
    struct output_row output = example_main_output(&predictions->example);
    int64_t best = output_best_class(output);
    json_put(&result->object, "class", json_integer(best));
    json_put(&result->object, "probability",
             json_figure(exp(output_log_probability(output, best, output_log_total(output)))));
    if (model_class_name(model, best))
        json_put(&result->object, "class_name", json_name(model_class_name(model, best)));
    result->layout = layout;
    return evidence_draw(predictions, best);
}

static void put_class(struct cells cells, const char *column, const struct model *model,
                      int64_t class_index) {
    const char *name = model_class_name(model, class_index);
    cells.put(cells.context, column, name ? name : text_of_integer(class_index).text);
}

static void tabulate(struct judged_example judged, struct cells cells) {
    const struct example *example = judged.example;
    const struct model *model = example->model;
    if (!judged.scores && !may_be_classes(model)) {
        number_task.tabulate(judged, cells);
        return;
    }
    if (judged.scores) {
        put_class(cells, "truth", model,
                  dataset_label(example->order->dataset, example_index(example)));
        cells_put_number(cells, "loss", judged.scores->latest.loss);
    }
    struct output_row output = example_main_output(example);
    struct log_total total = output_log_total(output);
    put_class(cells, "prediction", model, output_best_class(output));
    if (cells.is_brief || output_is_class_number(output))
        return;
    for (int64_t index = 0; index < output.count; index++)
        cells_put_for_class(cells, "p", model_class_name(model, index), index,
                            exp(output_log_probability(output, index, total)));
}

const struct task class_task = {
    .open = evidence_open,
    .classes = count_classes,
    .labels = wanted_labels,
    .describe_labels = task_list_classes,
    .headline = "accuracy",
    .item = "class",
    .counted = "count",
    .has_auc = true,
    .has_confusion = true,
    .columns = {{"accuracy", "balanced_accuracy", recall},
                {"f1", "f1", scores_f1},
                {"auc", "auc", scores_auc}},
    .accuracy = scores_share_correct,
    .correct_by_guessing = scores_commonest_count,
    .scoring_bytes = scoring_bytes,
    .score_example = score_example,
    .drawing_bytes = evidence_bytes,
    .begin_predictions = evidence_begin,
    .predict = predict,
    .free_predictions = evidence_free,
    .tabulate = tabulate,
};
