#include "tasks/scores.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"

static bool has_confusion(const struct task *task, int64_t classes) {
    return task->has_confusion && classes <= MOST_CONFUSED_CLASSES;
}

int64_t scores_bytes(const struct model *model, const struct order *order) {
    const struct task *task = model->task;
    int64_t classes = task->classes(model);
    int64_t bytes = size_multiply(classes, sizeof(struct class_score));
    if (has_confusion(task, classes))
        bytes += classes * classes * (int64_t)sizeof(int32_t);
    if (task->has_auc)
        bytes = size_add(bytes,
                         ranking_bytes(classes, order_examples(order), order_most_examples(order)));
    return size_add(bytes, task->scoring_bytes(model, order));
}

// Returns their count. The list ends with NULL.
static int list_keys(const struct task *task, const char *keys[MOST_FIGURES + 1]) {
    int count = 0;
    keys[count++] = "loss";
    if (task->accuracy)
        keys[count++] = "accuracy";
    for (int column = 0; column < MOST_SCORE_COLUMNS && task->columns[column].key; column++)
        keys[count++] = task->columns[column].mean_key;
    keys[count] = NULL;
    return count;
}

tly_status scores_check(const struct model *model, const char *key) {
    const struct node *output = model_output(model), *loss = model_loss(model);
    if (model->bag && !output->one_row)
        return FAIL(TLY_INVALID,
                    "%s cannot be evaluated: its output, %s, comes before the bag, and a label "
                    "belongs to the whole bag",
                    model->graph->path, output->name);
    if (model->task != &box_task &&
        (!loss || shape_size(output->shape) != shape_size(loss->input_shapes[0])))
        return FAIL(
            TLY_INVALID,
            "%s cannot be evaluated: its output, %s, is not of the size that its loss reads",
            model->graph->path, output->name);
    const char *keys[MOST_FIGURES + 1];
    for (int index = list_keys(model->task, keys) - 1; key && index >= 0; index--)
        if (strcmp(keys[index], key) == 0)
            return TLY_OK;
    return key ? FAIL(TLY_INVALID, "--keep-best: this model has no score '%s'; %s", key,
                      text_suggest(key, keys).text)
               : TLY_OK;
}

// ---- Gathering

// The other scores need no scratch file, so they are given even if the AUC cannot be.
static tly_status begin_ranking(struct scores *scores, struct ranks *ranks,
                                struct console *console) {
    bool is_open = ranking_open(&scores->ranking, scores->classes, order_examples(scores->order),
                                order_most_examples(scores->order)) == TLY_OK;
    double failures = !is_open;
    if (!is_open)
        console_warn(console, "there will be no auc: %s", tly_error());
    TRY(ranks_sum(ranks, TLY_F64, &failures, 1));
    if (failures > 0 && is_open) {
        console_warn(console, "there will be no auc: another rank has no space for its scores");
        ranking_close(&scores->ranking);
    }
    return TLY_OK;
}

tly_status scores_begin(struct scores *scores, const struct model *model, const struct order *order,
                        struct ranks *ranks, struct console *console) {
    const struct task *task = model->task;
    *scores = (struct scores){model, order, task, .classes = task->classes(model)};
    size_t classes = (size_t)scores->classes;
    if (!(scores->by_class = calloc(classes, sizeof *scores->by_class)))
        return OUT_OF_MEMORY();
    if (has_confusion(task, scores->classes) &&
        !(scores->confusion = calloc(classes * classes, sizeof *scores->confusion)))
        return OUT_OF_MEMORY();
    if (task->begin_scores)
        TRY(task->begin_scores(scores));
    else if (!(scores->state = calloc(1, (size_t)task->scoring_bytes(model, order))))
        return OUT_OF_MEMORY();
    return task->has_auc ? begin_ranking(scores, ranks, console) : TLY_OK;
}

static void put_in_object(void *object, const char *column, const char *text) {
    bool is_dice = strcmp(column, "dice") == 0;
    json_put(object, column, is_dice ? json_figure(strtod(text, NULL)) : json_name(text));
}

static void list_if_among_worst(struct scores *scores, const struct example *example) {
    double *losses = scores->worst_losses;
    size_t place = json_array_size(scores->worst);
    for (; place > 0 && losses[place - 1] < scores->latest.loss; place--)
        losses[place] = losses[place - 1];
    losses[place] = scores->latest.loss;
    if (place == MOST_MISTAKES)
        return;
    json_t *mistake = json_pack("{so}", "input", json_name(example_name(example).text));
    scores->task->tabulate((struct judged_example){example, .scores = scores},
                           (struct cells){put_in_object, &mistake, .is_brief = true});
    json_put(&mistake, "loss", json_figure(scores->latest.loss));
    json_array_insert_new(scores->worst, place, mistake);
    json_array_remove(scores->worst, MOST_MISTAKES);
}

tly_status scores_add_step(struct scores *scores, struct example example,
                           struct prediction_table *table) {
    int64_t count = order_step_examples(example.order, example.step);
    for (example.position = 0; example.position < count; example.position++) {
        TRY(scores->task->score_example(scores, &example));
        if (scores->worst && scores->latest.is_wrong)
            list_if_among_worst(scores, &example);
        TRY(prediction_table_add(table, (struct judged_example){&example, .scores = scores}));
    }
    scores->totals.examples += (double)count;
    int64_t first = scores->first_position + order_first_position(example.order, example.step);
    return ranking_store(&scores->ranking, first, count);
}

void scores_count(struct scores *scores, int64_t label, int64_t predicted) {
    scores->totals.judged++;
    scores->totals.correct += predicted == label;
    scores->by_class[label].count++;
    scores->by_class[label].correct += predicted == label;
    scores->by_class[predicted].predicted++;
    if (scores->confusion)
        scores->confusion[label * scores->classes + predicted]++;
}

tly_status scores_check_finite(struct scores *scores, const struct example *example) {
    scores->diverged = !isfinite(scores->totals.loss);
    return scores->diverged
               ? FAIL(TLY_FAILED, "%s: the loss is not finite", example_name(example).text)
               : TLY_OK;
}

static tly_status sum_over_ranks(struct scores *scores, struct ranks *ranks) {
    TRY(ranks_sum(ranks, TLY_F64, &scores->totals, sizeof scores->totals / sizeof(double)));
    TRY(ranks_sum(ranks, TLY_F64, scores->by_class,
                  scores->classes * (int64_t)(sizeof *scores->by_class / sizeof(double))));
    if (scores->confusion)
        TRY(ranks_sum(ranks, TLY_I32, scores->confusion, scores->classes * scores->classes));
    for (int64_t class_index = 0; class_index < scores->classes; class_index++)
        TRY(ranking_area(&scores->ranking, class_index, ranks, &scores->by_class[class_index].auc,
                         class_index < MOST_ROC_CURVES ? &scores->curves[class_index] : NULL));
    return TLY_OK;
}

double scores_mean_over_classes(const struct scores *scores,
                                double (*of)(const struct scores *, int64_t)) {
    double sum = 0, count = 0;
    for (int64_t class_index = 0; class_index < scores->classes; class_index++) {
        double value = of(scores, class_index);
        if (isnan(value))
            continue;
        sum += value;
        count++;
    }
    return count > 0 ? sum / count : NAN;
}

static void add_figure(struct scores *scores, const char *key, double value) {
    scores->figures[scores->figure_count++] = (struct figure){key, value};
}

tly_status scores_finish(struct scores *scores, struct ranks *ranks) {
    const struct task *task = scores->task;
    const struct score_totals *totals = &scores->totals;
    if (!task->scores_alone)
        TRY(sum_over_ranks(scores, ranks));
    if (task->finish_scores)
        task->finish_scores(scores);
    ranking_close(&scores->ranking);
    add_figure(scores, "loss",
               (totals->weight > 0 ? totals->loss / totals->weight : 0) +
                   totals->example_loss / totals->examples);
    if (task->accuracy)
        add_figure(scores, "accuracy", task->accuracy(scores));
    for (const struct score_column *column = task->columns;
         column < task->columns + MOST_SCORE_COLUMNS && column->key; column++)
        add_figure(scores, column->mean_key, scores_mean_over_classes(scores, column->of));
    return TLY_OK;
}

void scores_free(struct scores *scores) {
    if (scores->state && scores->task->free_scores)
        scores->task->free_scores(scores);
    free(scores->state);
    json_decref(scores->worst);
    free(scores->by_class);
    free(scores->confusion);
    ranking_close(&scores->ranking);
    *scores = (struct scores){0};
}

// ---- Figures

double scores_figure(const struct scores *scores, const char *key) {
    for (int index = 0; index < scores->figure_count; index++)
        if (strcmp(scores->figures[index].key, key) == 0)
            return scores->figures[index].value;
    return NAN;
}

bool scores_prefer_lower(const char *key) {
    static const char *const errors[] = {"loss", "mae", "rmse", NULL};
    return text_find_word(key, errors) >= 0;
}

double scores_f1(const struct scores *scores, int64_t class_index) {
    const struct class_score *score = &scores->by_class[class_index];
    return 2 * score->correct / (score->count + score->predicted);
}

double scores_auc(const struct scores *scores, int64_t class_index) {
    return scores->by_class[class_index].auc;
}

double scores_share_correct(const struct scores *scores) {
    return scores->totals.correct / scores->totals.judged;
}

double scores_commonest_count(const struct scores *scores) {
    double most = 0;
    for (int64_t class_index = 0; class_index < scores->classes; class_index++)
        most = fmax(most, scores->by_class[class_index].count);
    return most;
}

void scores_warn_if_no_better_than_guessing(const struct scores *scores, struct console *console) {
    if (scores->figure_count == 0 || !scores->task->correct_by_guessing)
        return;
    double guessed = scores->task->correct_by_guessing(scores);
    if (scores->totals.correct <= guessed && guessed < scores->totals.judged)
        console_warn(console,
                     "accuracy %.4f is no better than always giving the commonest class, which "
                     "scores %.4f",
                     scores_share_correct(scores), guessed / scores->totals.judged);
}
