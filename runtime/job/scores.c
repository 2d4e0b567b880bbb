#include "job/scores.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/json_build.h"
#include "ops/loss.h"

static const struct scorer *scorer_for(const struct job *job) {
    static const struct scorer *const scorers[] = {[LABEL_CLASS] = &class_scorer,
                                                   [LABEL_VALUES] = &number_scorer,
                                                   [LABEL_MASK] = &mask_scorer,
                                                   [LABEL_FILES] = &box_scorer};
    return job->datasets[0]->request.labels.binary ? &yes_no_scorer : scorers[job->label_kind];
}

static bool has_confusion(const struct scorer *scorer, int64_t classes) {
    return scorer->confuses && classes <= MOST_CONFUSED_CLASSES;
}

int64_t scores_bytes(const struct job *job) {
    if (job->mode == TLY_TRAIN && job->loading.order_count == 1)
        return 0;
    const struct scorer *scorer = scorer_for(job);
    int64_t classes = scorer->classes(job),
            examples = order_examples(&job->loading.orders[job->loading.order_count - 1]);
    int64_t bytes = size_multiply(classes, sizeof(struct class_score));
    bytes = size_add(
        bytes, has_confusion(scorer, classes) ? classes * classes * (int64_t)sizeof(int32_t) : 0);
    bytes = size_add(bytes, scorer->ranks ? ranking_bytes(classes, examples) : 0);
    return size_add(bytes, scorer->work_bytes ? scorer->work_bytes(job) : 0);
}

tly_status scores_check(const struct job *job, const char *key) {
    const struct node *output = job_output(job), *loss = graph_first(job->graph, "loss");
    const struct scorer *scorer = scorer_for(job);
    if (job->datasets[0]->request.bags && !output->one_row)
        return FAIL(TLY_INVALID,
                    "%s cannot be evaluated: its output, %s, comes before the bag, and a label "
                    "belongs to the whole bag",
                    job->options.model, output->name);
    if ((job->label_kind == LABEL_VALUES || job->label_kind == LABEL_MASK) &&
        shape_size(output->shape) != shape_size(loss->input_shapes[0]))
        return FAIL(
            TLY_INVALID,
            "%s cannot be evaluated: its output, %s, is not of the size that its loss reads",
            job->options.model, output->name);
    const char *keys[MOST_SCORE_COLUMNS + 3] = {"loss"}, **next = keys + 1;
    if (scorer != &number_scorer)
        *next++ = "accuracy";
    for (const struct score_column *column = scorer->columns;
         column < scorer->columns + MOST_SCORE_COLUMNS; column++)
        if (column->mean_key)
            *next++ = column->mean_key;
    for (next = keys; key && *next; next++)
        if (strcmp(*next, key) == 0)
            return TLY_OK;
    return key ? FAIL(TLY_INVALID, "--keep-best: this model has no score '%s'; %s", key,
                      text_suggest(key, keys).text)
               : TLY_OK;
}

bool scores_prefer_lower(const char *key) {
    static const char *const errors[] = {"loss", "mae", "rmse", NULL};
    return text_find_word(key, errors) >= 0;
}

tly_status scores_fail_unless_finite(struct scores *scores, int64_t example) {
    scores->diverged = !isfinite(scores->totals.loss);
    if (!scores->diverged)
        return TLY_OK;
    return FAIL(TLY_FAILED, "%s: the loss is not finite",
                dataset_example_name(scores->order->dataset, example).text);
}

static tly_status begin(struct scores *scores) {
    const struct scorer *scorer = scores->scorer;
    size_t classes = (size_t)scores->classes;
    scores->by_class = calloc(classes, sizeof *scores->by_class);
    scores->confusion =
        has_confusion(scorer, scores->classes) ? calloc(classes * classes, sizeof(int32_t)) : NULL;
    scores->work = calloc(1, scorer->work_bytes ? (size_t)scorer->work_bytes(scores->job) : 1);
    if (!scores->by_class || !scores->work ||
        (has_confusion(scorer, scores->classes) && !scores->confusion))
        return OUT_OF_MEMORY();
    if (scorer == &box_scorer)
        return precision_create(scores->classes, order_examples(scores->order), &scores->precision);
    if (!scorer->ranks)
        return TLY_OK;
    bool opened =
        ranking_open(&scores->ranking, scores->classes, order_examples(scores->order)) == TLY_OK;
    double failures = !opened;
    if (!opened)
        job_warn(scores->job, "there will be no auc: %s", tly_error());
    TRY(ranks_sum(scores->job->ranks, TLY_F64, &failures, 1));
    if (failures > 0 && opened) {
        job_warn(scores->job, "there will be no auc: another rank has no room for its scores");
        ranking_close(&scores->ranking);
    }
    return TLY_OK;
}

static tly_status finish_boxes(struct scores *scores) {
    precision_finish(scores->precision);
    for (int64_t class_index = 0; class_index < scores->classes; class_index++)
        scores->by_class[class_index].count =
            (double)precision_of(scores->precision, class_index).labels;
    return TLY_OK;
}

static tly_status sum_over_ranks(struct scores *scores) {
    struct ranks *ranks = scores->job->ranks;
    TRY(ranks_sum(ranks, TLY_F64, &scores->totals, sizeof scores->totals / sizeof(double)));
    TRY(ranks_sum(ranks, TLY_F64, scores->by_class,
                  scores->classes * (int64_t)(sizeof *scores->by_class / sizeof(double))));
    if (scores->confusion)
        TRY(ranks_sum(ranks, TLY_I32, scores->confusion, scores->classes * scores->classes));
    for (int64_t class_index = 0; class_index < scores->classes; class_index++)
        TRY(ranking_area(&scores->ranking, class_index, ranks, &scores->by_class[class_index].auc));
    return TLY_OK;
}

double scores_f1(const struct scores *scores, int64_t class_index) {
    const struct class_score *score = &scores->by_class[class_index];
    return 2 * score->correct / (score->count + score->predicted);
}

double scores_auc(const struct scores *scores, int64_t class_index) {
    return scores->by_class[class_index].auc;
}

static double mean_of(const struct scores *scores, const struct score_column *column) {
    double sum = 0, count = 0;
    for (int64_t class_index = 0; class_index < scores->classes; class_index++) {
        double value = column->of(scores, class_index);
        if (!isnan(value))
            sum += value, count++;
    }
    return count > 0 ? sum / count : NAN;
}

static tly_status work_out_figures(struct scores *scores) {
    const struct score_totals *totals = &scores->totals;
    const struct score_column *columns = scores->scorer->columns;
    json_t *figures =
        json_pack("{so}", "loss",
                  json_figure((totals->weight > 0 ? totals->loss / totals->weight : 0) +
                              totals->example_loss / totals->examples));
    if (scores->scorer != &number_scorer)
        json_put(&figures, "accuracy",
                 json_figure(scores->precision ? precision_mean(scores->precision)
                                               : totals->correct / totals->judged));
    json_put(&figures, "count", json_integer((json_int_t)totals->examples));
    for (const struct score_column *column = columns; column < columns + MOST_SCORE_COLUMNS;
         column++)
        if (column->mean_key)
            json_put(&figures, column->mean_key,
                     json_figure(scores->precision ? precision_mean(scores->precision)
                                                   : mean_of(scores, column)));
    scores->figures = figures;
    return figures ? TLY_OK : OUT_OF_MEMORY();
}

tly_status scores_gather(struct job *job, int order, struct scores *scores) {
    *scores = (struct scores){scorer_for(job), job, &job->loading.orders[order],
                              .classes = scorer_for(job)->classes(job)};
    TRY(begin(scores));
    for (int64_t step = 0; step < order_steps(scores->order) && !job_stopped(job); step++) {
        TRY(scores->scorer->score_step(scores, order, step));
        scores->totals.examples += (double)order_step_examples(scores->order, step);
    }
    if (job_stopped(job))
        return TLY_OK;
    TRY(scores->precision ? finish_boxes(scores) : sum_over_ranks(scores));
    ranking_close(&scores->ranking);
    return work_out_figures(scores);
}

void scores_free(struct scores *scores) {
    free(scores->by_class);
    free(scores->confusion);
    free(scores->work);
    ranking_close(&scores->ranking);
    precision_free(scores->precision);
    json_decref(scores->figures);
    *scores = (struct scores){0};
}

double scores_figure(const struct scores *scores, const char *key) {
    const json_t *figure = json_object_get(scores->figures, key);
    return json_is_number(figure) ? json_number_value(figure) : NAN;
}
