#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "job/detect.h"
#include "ops/darknet/heads.h"

// Unlikely boxes cost nothing in average precision, and they reach the end of its curve.
static const double least_probability = 0.005;

static tly_status score_picture(const struct job *job, const struct dataset *dataset,
                                int64_t example, int64_t position, struct scores *scores) {
    struct labelled_box labels[MOST_BOXES];
    TRY(dataset_read_label(dataset, example, labels));
    precision_add(scores->precision, detect_boxes(job, position, least_probability), labels);
    for (int index = 0; index < job->detector.head_count; index++) {
        const struct node *head = job->graph->nodes[job->detector.heads[index]];
        const float *values = job_answer(job, index, position).values;
        scores->loss += grid_head_of(head) ? grid_loss(head, values, labels, 1, NULL) : NAN;
    }
    scores->count++;
    return TLY_OK;
}

tly_status detect_scores_gather(struct job *job, int order_index, struct scores *scores) {
    const struct order *order = &job->loading.orders[order_index];
    *scores = (struct scores){.classes = job->detector.classes};
    TRY(precision_create(scores->classes, order_examples(order), &scores->precision));
    for (int64_t step = 0; step < order_steps(order) && !job_stopped(job); step++) {
        TRY(job_infer(job, order_index, step));
        for (int64_t position = 0; position < order_step_examples(order, step); position++)
            TRY(score_picture(job, order->dataset, order_example(order, step, position), position,
                              scores));
    }
    scores->loss /= (double)size_max(scores->count, 1);
    precision_finish(scores->precision);
    return TLY_OK;
}

tly_status detect_scores_print(const struct job *job, const struct scores *scores) {
    fprintf(job->results, "%s\n\n", scores_summary(scores).text);
    struct table table = {.alignment = "rlr"};
    table_row(&table, "class\t%s\tboxes\taverage precision", job->class_names ? "name" : "");
    for (int64_t index = 0; index < scores->classes; index++) {
        struct class_precision score = precision_of(scores->precision, index);
        const char *name = job_class_name(job, index);
        if (score.labels > 0)
            table_row(&table, "%" PRId64 "\t%s\t%s\t%.4f", index, name ? name : "",
                      text_of_count(score.labels).text, score.average);
    }
    return table_print(&table, job->results);
}

tly_status detect_scores_print_json(const struct job *job, const struct scores *scores) {
    double mean = precision_mean(scores->precision);
    TRY(print_json_part(job->results, "{",
                        json_pack("{sososIso}", "loss", json_figure(scores->loss), "accuracy",
                                  json_figure(mean), "count", (json_int_t)scores->count,
                                  "mean_average_precision", json_figure(mean))));
    fprintf(job->results, ",\"classes\":[");
    for (int64_t index = 0; index < scores->classes; index++) {
        struct class_precision score = precision_of(scores->precision, index);
        const char *name = job_class_name(job, index);
        TRY(print_json_part(job->results, index ? ",{" : "{",
                            json_pack("{so*sIso}", "name", name ? json_name(name) : NULL, "count",
                                      (json_int_t)score.labels, "average_precision",
                                      json_figure(score.labels ? score.average : NAN))));
        fputc('}', job->results);
    }
    fprintf(job->results, "]}\n");
    return TLY_OK;
}
