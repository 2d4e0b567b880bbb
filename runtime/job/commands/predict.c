// tensortally predict
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "job/commands/commands.h"
#include "job/detect.h"
#include "job/pictures.h"
#include "job/stitching.h"

enum { MOST_VALUES_SHOWN = 40 };

// Values are printed one by one: an output of millions, as one JSON value, would not fit the
// budget.
static void print_values(const struct job *job, struct answer answer, int64_t rows) {
    for (int64_t row = 0; row < rows; row++, answer.values += answer.count)
        for (int64_t index = 0; index < answer.count; index++) {
            float value = answer_value(answer, index);
            fputc(row || index ? ',' : '[', job->results);
            if (isfinite(value))
                fprintf(job->results, "%.9g", value);
            else
                fprintf(job->results, "null");
        }
    fputc(']', job->results);
}

// An output before a bag has a row for each of the bag's pictures.
static int64_t rows_of(const struct job *job, int64_t step, struct answer answer) {
    return job->datasets[0]->request.bags && !answer.node->one_row
               ? order_step_rows(&job->loading.orders[0], step)
               : 1;
}

// Values that an `output` line wants channels last are printed as they lie.
static void print_output(const struct job *job, int output, int64_t step, int64_t position) {
    struct answer answer = job_answer(job, output, position);
    struct node flat = {.shape = {1, 1, answer.count}};
    int64_t rows = rows_of(job, step, answer);
    answer.node = job->graph->output_forms[output].channels_last ? &flat : answer.node;
    print_values(job, answer, rows);
}

static tly_status print_outputs_json(const struct job *job, int64_t step, int64_t position) {
    fprintf(job->results, ",\"output\":");
    print_output(job, job->output_count - 1, step, position);
    for (int output = 0; output < job->output_count - 1; output++) {
        const char *name = job->graph->output_forms[output].name;
        TRY(print_json_part(job->results, output ? "," : ",\"other_outputs\":{",
                            json_name(*name ? name : job_answer(job, output, 0).node->name)));
        fputc(':', job->results);
        print_output(job, output, step, position);
    }
    fprintf(job->results, "%s", job->output_count > 1 ? "}" : "");
    return TLY_OK;
}

// ---- A bag's rows ----

static bool tells_of_rows(const struct job *job, int64_t step) {
    bool tells = job->has_attention;
    for (int output = 0; output < job->output_count; output++)
        tells |= rows_of(job, step, job_answer(job, output, 0)) > 1;
    return tells;
}

static tly_status print_rows_json(const struct job *job, int64_t step) {
    const struct order *order = &job->loading.orders[0];
    const float *attention = job->has_attention ? job->outputs[job->output_count].data : NULL;
    int64_t rows = order_step_rows(order, step);
    struct shape shape = order->dataset->request.shape;
    if (attention) {
        fprintf(job->results, ",\"attention\":");
        print_values(job, (struct answer){&(struct node){.shape = {1, 1, 1}}, attention, 1}, rows);
    }
    fprintf(job->results, ",\"%s\":", order->dataset->tiles ? "tiles" : "images");
    for (int64_t row = 0; row < rows; row++) {
        struct piece tile = order_piece(order, step, row);
        if (!order->dataset->tiles) {
            TRY(print_json_part(job->results, row ? "," : "[",
                                json_name(dataset_row_name(order->dataset, tile.picture).text)));
            continue;
        }
        TRY(print_json_part(job->results, row ? ",{" : "[{",
                            json_pack("{sIsIsIsIso*}", "x", (json_int_t)tile.left, "y",
                                      (json_int_t)tile.top, "width", (json_int_t)shape.width,
                                      "height", (json_int_t)shape.height, "attention",
                                      attention ? json_figure(attention[row]) : NULL)));
        fputc('}', job->results);
    }
    fputc(']', job->results);
    return TLY_OK;
}

static void print_row_name(const struct job *job, int64_t step, int64_t row) {
    const struct order *order = &job->loading.orders[0];
    struct piece tile = order_piece(order, step, row);
    if (order->dataset->tiles)
        fprintf(job->results, "x %" PRId64 ", y %" PRId64, tile.left, tile.top);
    else
        print_name(job->results, dataset_row_name(order->dataset, tile.picture).text);
}

// ---- One example ----

static double chance_of_yes(struct answer answer, int64_t index) {
    double value = answer.values[index];
    return answer.node->operation->flags & SQUASHES ? value : 1 / (1 + exp(-value));
}

static void print_class_name(const struct job *job, const char *kind, int64_t index) {
    const char *name = job_class_name(job, index);
    fputs(name ? "" : kind, job->results);
    print_name(job->results, name ? name : text_of_integer(index).text);
}

static void print_answer(const struct job *job, struct answer answer) {
    bool yes_or_no = job_has_loss(job, LOSS_BINARY);
    if (yes_or_no || job_has_loss(job, LOSS_MEAN_SQUARES)) {
        for (int64_t index = 0; index < size_min(answer.count, MOST_VALUES_SHOWN); index++) {
            fputs(index ? ", " : ": ", job->results);
            // One output that was learnt from two classes is the second of them.
            print_class_name(job, "output ",
                             answer.count == 1 && job->class_name_count == 2 ? 1 : index);
            fprintf(job->results, yes_or_no ? " (%.1f%%)" : " %g",
                    yes_or_no ? 100 * chance_of_yes(answer, index) : answer.values[index]);
        }
        fputs(answer.count > MOST_VALUES_SHOWN ? ", and more, which --json has\n" : "\n",
              job->results);
        return;
    }
    double probability =
        exp(answer_log_probability(answer, answer_class(answer), answer_log_total(answer)));
    fputs(": ", job->results);
    print_class_name(job, "class ", answer_class(answer));
    if (isfinite(probability))
        fprintf(job->results, " (%.1f%%)", 100 * probability);
    fputc('\n', job->results);
}

static tly_status print_answer_json(const struct job *job, struct answer answer) {
    if (job_has_loss(job, LOSS_BINARY)) {
        for (int64_t index = 0; index < answer.count; index++)
            fprintf(job->results, "%s%.9g", index ? "," : ",\"probabilities\":[",
                    chance_of_yes(answer, index));
        fputc(']', job->results);
    }
    if (job_has_loss(job, LOSS_BINARY) || job_has_loss(job, LOSS_MEAN_SQUARES))
        return TLY_OK;
    int64_t class_index = answer_class(answer);
    const char *name = job_class_name(job, class_index);
    return print_json_part(job->results, ",",
                           json_pack("{sIsoso*}", "class", (json_int_t)class_index, "probability",
                                     json_figure(exp(answer_log_probability(
                                         answer, class_index, answer_log_total(answer)))),
                                     "class_name", name ? json_name(name) : NULL));
}

static tly_status print_prediction(const struct job *job, int64_t step, int64_t position) {
    const struct order *order = &job->loading.orders[0];
    struct data_name input =
        dataset_example_name(order->dataset, order_example(order, step, position));
    struct answer answer = job_answer(job, job->output_count - 1, position), surest = answer;
    int64_t rows = rows_of(job, step, answer);
    for (int64_t index = 0, best = 0; index < rows * answer.count; index++) {
        if (isnan(answer.values[index]))
            return FAIL(TLY_FAILED, "%s: the output, %s, is not a number", input.text,
                        answer.node->name);
        best = answer.values[index] > answer.values[best] ? index : best;
        surest.values = answer.values + best / answer.count * answer.count;
    }
    TRY(job_draw_attention(job, step));
    if (job->json) {
        TRY(print_json_part(job->results, "{", json_pack("{so}", "input", json_name(input.text))));
        TRY(print_answer_json(job, surest));
        return tells_of_rows(job, step) ? print_rows_json(job, step) : TLY_OK;
    }
    print_name(job->results, input.text);
    print_answer(job, surest);
    for (int64_t row = 0; (job->has_attention || rows > 1) && row < order_step_rows(order, step);
         row++) {
        fputs("  ", job->results);
        if (job->has_attention)
            fprintf(job->results, "attention %.4f  ", job->outputs[job->output_count].data[row]);
        print_row_name(job, step, row);
        if (rows > 1)
            print_answer(job, job_answer(job, job->output_count - 1, row));
        else
            fputc('\n', job->results);
    }
    return TLY_OK;
}

static tly_status predict_step(struct job *job, int64_t step, struct stitching *stitching) {
    const struct order *order = &job->loading.orders[0];
    TRY(job_infer(job, 0, step, stitching_listen(stitching, step)));
    for (int64_t position = 0; position < order_step_examples(order, step); position++) {
        TRY(job->detects ? detect_print(job, order_example(order, step, position), position)
            : job->label_kind == LABEL_MASK ? stitching_print(stitching, position)
                                            : print_prediction(job, step, position));
        if (job->json && job->outputs[0].data)
            TRY(print_outputs_json(job, step, position));
        fputs(job->json ? "}\n" : "", job->results);
    }
    return job_flush(job);
}

static tly_status predict(struct job *job) {
    TRY(job_open(job, TLY_INFER));
    TRY(job_start(job));
    struct stitching stitching;
    tly_status status = stitching_open(job, &stitching);
    for (int64_t step = 0;
         status == TLY_OK && step < order_steps(&job->loading.orders[0]) && !job_stopped(job);
         step++)
        status = predict_step(job, step, &stitching);
    stitching_close(&stitching);
    return status;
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
