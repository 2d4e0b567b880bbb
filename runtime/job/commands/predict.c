// tensortally predict
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "job/commands/commands.h"
#include "job/detect.h"
#include "job/scores.h"

// Values are printed one by one: an output of millions, as one JSON value, would not fit the
// budget.
static void print_values(const struct job *job, struct answer answer) {
    for (int64_t index = 0; index < answer.count; index++) {
        float value = answer_value(answer, index);
        fputc(index ? ',' : '[', job->results);
        if (isfinite(value))
            fprintf(job->results, "%.9g", value);
        else
            fprintf(job->results, "null");
    }
    fputc(']', job->results);
}

static tly_status print_outputs_json(const struct job *job, int64_t position) {
    fprintf(job->results, ",\"output\":");
    print_values(job, job_answer(job, job->output_count - 1, position));
    for (int output = 0; output < job->output_count - 1; output++) {
        struct answer answer = job_answer(job, output, position);
        TRY(print_json_part(job->results, output ? "," : ",\"other_outputs\":{",
                            json_name(answer.node->name)));
        fputc(':', job->results);
        print_values(job, answer);
    }
    fprintf(job->results, "%s", job->output_count > 1 ? "}" : "");
    return TLY_OK;
}

static tly_status print_attention_json(const struct job *job, int64_t step) {
    const struct order *order = &job->loading.orders[0];
    int64_t rows = order_step_rows(order, step);
    struct node weights = {.shape = {1, 1, rows}};
    fprintf(job->results, ",\"attention\":");
    print_values(job, (struct answer){&weights, job->outputs[job->output_count].data, rows});
    for (int64_t row = 0; row < rows; row++)
        TRY(print_json_part(
            job->results, row ? "," : ",\"images\":[",
            json_name(dataset_row_name(order->dataset, order_row(order, step, row)).text)));
    fputc(']', job->results);
    return TLY_OK;
}

static void print_attention(const struct job *job, int64_t step) {
    const struct order *order = &job->loading.orders[0];
    for (int64_t row = 0; row < order_step_rows(order, step); row++) {
        fprintf(job->results, "  attention %.4f  ", job->outputs[job->output_count].data[row]);
        print_name(job->results,
                   dataset_row_name(order->dataset, order_row(order, step, row)).text);
        fputc('\n', job->results);
    }
}

static tly_status print_prediction(const struct job *job, int64_t step, int64_t position) {
    const struct order *order = &job->loading.orders[0];
    struct data_name input =
        dataset_example_name(order->dataset, order_example(order, step, position));
    struct answer answer = job_answer(job, job->output_count - 1, position);
    for (int64_t index = 0; index < answer.count; index++)
        if (isnan(answer.values[index]))
            return FAIL(TLY_FAILED, "%s: the output, %s, is not a number", input.text,
                        answer.node->name);
    int64_t class_index = answer_class(answer);
    double probability = exp(answer_log_probability(answer, class_index));
    const char *name = job_class_name(job, class_index);
    if (job->json) {
        TRY(print_json_part(job->results, "{",
                            json_pack("{sosIsoso*}", "input", json_name(input.text), "class",
                                      (json_int_t)class_index, "probability",
                                      json_figure(probability), "class_name",
                                      name ? json_name(name) : NULL)));
        TRY(print_outputs_json(job, position));
        if (job->has_attention)
            TRY(print_attention_json(job, step));
        fprintf(job->results, "}\n");
        return TLY_OK;
    }
    print_name(job->results, input.text);
    fprintf(job->results, ": %s", name ? "" : "class ");
    print_name(job->results, name ? name : text_of_integer(class_index).text);
    if (isfinite(probability))
        fprintf(job->results, " (%.1f%%)", 100 * probability);
    fputc('\n', job->results);
    if (job->has_attention)
        print_attention(job, step);
    return TLY_OK;
}

static tly_status print_detection(const struct job *job, int64_t step, int64_t position) {
    TRY(detect_print(job, order_example(&job->loading.orders[0], step, position), position));
    if (job->json) {
        TRY(print_outputs_json(job, position));
        fprintf(job->results, "}\n");
    }
    return TLY_OK;
}

static tly_status predict(struct job *job) {
    TRY(job_open(job, TLY_INFER));
    TRY(job_start(job));
    const struct order *order = &job->loading.orders[0];
    for (int64_t step = 0; step < order_steps(order) && !job_stopped(job); step++) {
        TRY(job_infer(job, 0, step));
        for (int64_t position = 0; position < order_step_examples(order, step); position++)
            TRY((job->detects ? print_detection : print_prediction)(job, step, position));
        TRY(job_flush(job));
    }
    return TLY_OK;
}

// Pictures and their folders share a job; a file of arrays has one of its own.
static int inputs_in_one_job(const char *const *inputs, int input_count) {
    int count = 0;
    while (count < input_count && dataset_is_pictures(inputs[count]))
        count++;
    return count > 0 ? count : 1;
}

tly_status run_predict(struct job *job) {
    const char *const *inputs = job->inputs;
    int count = job->input_count;
    if (job->options.trace && inputs_in_one_job(inputs, count) < count)
        return FAIL(TLY_INVALID, "--trace takes pictures and folders, or else one file of arrays");
    for (int done = 0; done < count && !job_stopped(job);) {
        job->inputs = inputs + done;
        job->input_count = inputs_in_one_job(job->inputs, count - done);
        done += job->input_count;
        TRY(job_close(job, predict(job)));
    }
    return TLY_OK;
}
