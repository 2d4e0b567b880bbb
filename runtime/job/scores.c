#include "job/scores.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "job/detect.h"

enum { MOST_MATRIX_COLUMNS = 40 };

struct answer job_answer(const struct job *job, int output, int64_t position) {
    const struct node *node = job->graph->nodes[job->outputs[output].node];
    int64_t count = shape_size(node->shape);
    return (struct answer){node, job->outputs[output].data + position * count, count};
}

float answer_value(struct answer answer, int64_t index) {
    int64_t channels = answer.node->shape.channels, area = answer.count / channels;
    return answer.values[index % area * channels + index / area];
}

static bool is_class_already(struct answer answer) {
    return answer.count == 1 && strcmp(answer.node->operation->kind, "argmax") == 0;
}

int64_t answer_class(struct answer answer) {
    if (is_class_already(answer))
        return (int64_t)answer.values[0];
    int64_t best = 0;
    for (int64_t index = 1; index < answer.count; index++)
        if (answer_value(answer, index) > answer_value(answer, best))
            best = index;
    return best;
}

double answer_log_probability(struct answer answer, int64_t class_index) {
    if (is_class_already(answer))
        return NAN;
    double value = answer_value(answer, class_index);
    if (answer.node->operation->flags & SQUASHES)
        return log(value < FLT_TRUE_MIN ? FLT_TRUE_MIN : value);
    double largest = answer_value(answer, answer_class(answer)), sum = 0;
    for (int64_t index = 0; index < answer.count; index++)
        sum += exp(answer.values[index] - largest);
    return value - largest - log(sum);
}

static tly_status score_example(const struct job *job, const struct order *order, int64_t step,
                                int64_t position, struct scores *scores) {
    int64_t example = order_example(order, step, position);
    struct answer answer = job_answer(job, job->output_count - 1, position);
    int64_t label = dataset_label(order->dataset, example), predicted = answer_class(answer);
    if (label >= scores->classes || is_class_already(answer))
        return FAIL(TLY_INVALID, "%s: the output, %s, has no score for class %" PRId64,
                    dataset_example_name(order->dataset, example).text, answer.node->name, label);
    scores->loss -= answer_log_probability(answer, label);
    scores->diverged = !isfinite(scores->loss);
    if (scores->diverged)
        return FAIL(TLY_FAILED, "%s: the loss is not finite",
                    dataset_example_name(order->dataset, example).text);
    scores->count++;
    scores->correct += predicted == label;
    scores->by_class[label].count++;
    scores->by_class[label].correct += predicted == label;
    if (scores->confusion)
        scores->confusion[label * scores->classes + predicted]++;
    return TLY_OK;
}

tly_status scores_check(const struct job *job) {
    if (job_has_scores(job))
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s cannot be evaluated: `loss sse` has no classes to score",
                job->options.model);
}

tly_status scores_gather(struct job *job, int order_index, struct scores *scores) {
    if (job->detects)
        return detect_scores_gather(job, order_index, scores);
    const struct order *order = &job->loading.orders[order_index];
    size_t outputs = (size_t)job_answer(job, job->output_count - 1, 0).count;
    size_t classes = outputs < MOST_CLASSES ? outputs : MOST_CLASSES;
    *scores = (struct scores){.classes = (int64_t)classes};
    scores->by_class = calloc(classes, sizeof *scores->by_class);
    if (classes <= MOST_CONFUSED_CLASSES)
        scores->confusion = calloc(classes * classes, sizeof *scores->confusion);
    if (!scores->by_class || (classes <= MOST_CONFUSED_CLASSES && !scores->confusion))
        return OUT_OF_MEMORY();
    for (int64_t step = 0; step < order_steps(order) && !job_stopped(job); step++) {
        TRY(job_infer(job, order_index, step));
        for (int64_t position = 0; position < order_step_examples(order, step); position++)
            TRY(score_example(job, order, step, position, scores));
    }
    scores->loss /= (double)size_max(scores->count, 1);
    return TLY_OK;
}

void scores_free(struct scores *scores) {
    free(scores->by_class);
    free(scores->confusion);
    precision_free(scores->precision);
    *scores = (struct scores){0};
}

static double share(int64_t part, int64_t whole) {
    return (double)part / (double)whole;
}

double scores_accuracy(const struct scores *scores) {
    return scores->precision ? precision_mean(scores->precision)
                             : share(scores->correct, scores->count);
}

struct short_text scores_summary(const struct scores *scores) {
    struct short_text summary;
    char *end = summary.text;
    if (scores->precision)
        end +=
            sprintf(end, "mean average precision %.4f (%.32s picture%s)", scores_accuracy(scores),
                    text_of_count(scores->count).text, plural(scores->count));
    else
        end += sprintf(end, "accuracy %.4f (%.32s of %.32s)", scores_accuracy(scores),
                       text_of_count(scores->correct).text, text_of_count(scores->count).text);
    if (!isnan(scores->loss))
        snprintf(end, sizeof summary.text - (size_t)(end - summary.text), ", loss %.4f",
                 scores->loss);
    return summary;
}

static void print_confusion(const struct job *job, const struct scores *scores) {
    int width = 2 + (int)strlen(text_of_integer(size_max(scores->count, scores->classes)).text);
    fprintf(job->results,
            "\nConfusion matrix: a row for each true class, a column for each predicted one\n%5s",
            "");
    for (int64_t column = 0; column < scores->classes; column++)
        fprintf(job->results, "%*" PRId64, width, column);
    for (int64_t row = 0; row < scores->classes; row++) {
        fprintf(job->results, "\n%5" PRId64, row);
        for (int64_t column = 0; column < scores->classes; column++)
            fprintf(job->results, "%*d", width, scores->confusion[row * scores->classes + column]);
    }
    fprintf(job->results, "\n");
}

tly_status scores_print(const struct job *job, const struct scores *scores) {
    if (job->detects)
        return detect_scores_print(job, scores);
    fprintf(job->results, "%s\n\n", scores_summary(scores).text);
    struct table table = {.alignment = "rlr"};
    table_row(&table, "class\t%s\tcount\taccuracy", job->class_names ? "name" : "");
    for (int64_t index = 0; index < scores->classes; index++) {
        const struct class_score *score = &scores->by_class[index];
        const char *name = job_class_name(job, index);
        if (score->count > 0)
            table_row(&table, "%" PRId64 "\t%s\t%s\t%.4f", index, name ? name : "",
                      text_of_count(score->count).text, share(score->correct, score->count));
    }
    TRY(table_print(&table, job->results));
    if (scores->classes <= MOST_MATRIX_COLUMNS)
        print_confusion(job, scores);
    return TLY_OK;
}

// The lists are printed as they are gone through: as one JSON value they would not fit the budget.
tly_status scores_print_json(const struct job *job, const struct scores *scores) {
    if (job->detects)
        return detect_scores_print_json(job, scores);
    TRY(print_json_part(job->results, "{",
                        json_pack("{sososI}", "loss", json_figure(scores->loss), "accuracy",
                                  json_figure(scores_accuracy(scores)), "count",
                                  (json_int_t)scores->count)));
    fprintf(job->results, ",\"classes\":[");
    for (int64_t index = 0; index < scores->classes; index++) {
        const struct class_score *score = &scores->by_class[index];
        const char *name = job_class_name(job, index);
        TRY(print_json_part(job->results, index ? ",{" : "{",
                            json_pack("{so*sIso}", "name", name ? json_name(name) : NULL, "count",
                                      (json_int_t)score->count, "accuracy",
                                      json_figure(share(score->correct, score->count)))));
        fprintf(job->results, "}");
    }
    for (int64_t cell = 0; scores->confusion && cell < scores->classes * scores->classes; cell++)
        fprintf(job->results, "%s%d",
                cell == 0                ? "],\"confusion\":[["
                : cell % scores->classes ? ","
                                         : "],[",
                scores->confusion[cell]);
    fprintf(job->results, "%s}\n", scores->confusion ? "]]" : "]");
    return TLY_OK;
}
