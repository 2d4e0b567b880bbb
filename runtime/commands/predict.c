// tensortally predict
#include <math.h>
#include <stdlib.h>

#include "base/error.h"
#include "commands/job.h"
#include "tasks/task.h"

// All of one output's values for an example, in the order that the model's `output` line asks for.
struct output_values {
    struct output_row row;
    bool channels_last;
};

static double value_at(const void *context, int64_t index) {
    const struct output_values *values = context;
    struct output_row row = values->row;
    if (values->channels_last)
        return row.values[index];
    row.values += index / row.count * row.count; // before a bag, each picture has a row
    return output_value(row, index % row.count);
}

static void add_output(struct result *result, const char *key, const struct example *example,
                       int output, struct output_values *values) {
    *values = (struct output_values){example_output(example, output),
                                     example->model->graph->output_forms[output].channels_last};
    int64_t count = values->row.count * example_output_rows(example, output);
    result_add_list(result, (struct long_list){key, count, values, .number = value_at});
}

static tly_status check_is_number(const struct example *example) {
    struct output_row row = example_main_output(example);
    int64_t rows = example_output_rows(example, example->model->output_count - 1);
    for (int64_t index = 0; index < rows * row.count; index++)
        if (isnan(row.values[index]))
            return FAIL(TLY_FAILED, "%s: the output, %s, is not a number",
                        example_name(example).text, row.node->name);
    return TLY_OK;
}

static tly_status print_prediction(struct predictions *predictions, struct console *console) {
    const struct example example = predictions->example;
    const struct model *model = example.model;
    const struct task *task = task_for_predictions(model);
    bool has_values = example.outputs[0].data; // a mask's may have been passed on and not kept
    if (has_values)
        TRY(check_is_number(&example));
    struct result result = {.object =
                                json_pack("{so}", "input", json_name(example_name(&example).text))};
    tly_status status = task->predict(predictions, &result);
    if (status != TLY_OK) {
        result_release(&result);
        return status;
    }

    struct output_values values[MOST_OUTPUTS];
    struct result others = {0};
    int last = model->output_count - 1;
    if (has_values)
        add_output(&result, "output", &example, last, &values[last]);
    for (int output = 0; has_values && output < last; output++) {
        const char *name = model->graph->output_forms[output].name;
        add_output(&others, *name ? name : example_output(&example, output).node->name, &example,
                   output, &values[output]);
    }
    if (others.list_count > 0) {
        others.object = json_object();
        result.part_key = "other_outputs";
        result.part = &others;
    }
    FILE *stream = console_stream(console, TLY_RESULT);
    TRY(result_print(stream, &result, console->json));
    return task->print_parts && !console->json ? task->print_parts(predictions, stream) : TLY_OK;
}

static tly_status predict_all(struct job *job, struct predictions *predictions) {
    struct runner *runner = &job->runner;
    const struct model *model = runner->model;
    const struct order *order = predictions->example.order;
    if (task_for_predictions(model)->begin_predictions)
        TRY(task_for_predictions(model)->begin_predictions(predictions));
    TRY(picture_folders_prepare(order->dataset, predictions->settings));
    TRY(job_accept(job));
    for (int64_t step = 0; step < order_steps(order) && !runner_stopped(runner); step++) {
        TRY(runner_infer(runner, 0, step, model->task->predict_pixels, predictions));
        for (int64_t position = 0; position < order_step_examples(order, step); position++) {
            predictions->example = runner_example(runner, 0, step);
            predictions->example.position = position;
            TRY(print_prediction(predictions, runner->console));
            TRY(prediction_table_add(
                &job->table,
                (struct judged_example){&predictions->example, .predictions = predictions}));
        }
        TRY(console_flush(runner->console));
    }
    return runner_stopped(runner) ? TLY_OK : prediction_table_write(&job->table, runner->console);
}

static tly_status predict(struct job *job) {
    TRY(job_open(job));
    TRY(job_start(job));
    const struct task *task = task_for_predictions(&job->work.model);
    struct predictions predictions = {&job->work.settings, job->session,
                                      .example = runner_example(&job->runner, 0, 0)};
    tly_status status = predict_all(job, &predictions);
    if (predictions.state && task->free_predictions)
        task->free_predictions(&predictions);
    free(predictions.state);
    return status;
}

// Pictures and their folders are read as one dataset; a file of arrays is one by itself.
static int inputs_in_one_dataset(const char *const *inputs, int input_count) {
    int count = 0;
    while (count < input_count && dataset_is_pictures(inputs[count]))
        count++;
    return count > 0 ? count : 1;
}

tly_status run_predict(struct job *job) {
    const struct workload unopened = job->work;
    const char *const *inputs = unopened.settings.inputs;
    int count = unopened.settings.input_count;
    if ((unopened.settings.trace || unopened.settings.predictions) &&
        inputs_in_one_dataset(inputs, count) < count)
        return FAIL(TLY_INVALID,
                    "--%s takes pictures and folders, or else one file of arrays or one table",
                    unopened.settings.trace ? "trace" : "predictions");
    for (int done = 0; done < count && !unopened.console->stop_requested;) {
        job->work = unopened;
        job->work.settings.inputs = inputs + done;
        job->work.settings.input_count = inputs_in_one_dataset(inputs + done, count - done);
        done += job->work.settings.input_count;
        TRY(job_close(job, predict(job)));
    }
    return TLY_OK;
}
