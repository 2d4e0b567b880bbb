// tensortally predict
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "cli/commands/commands.h"
#include "cli/commands/detect.h"
#include "cli/commands/scores.h"
#include "cli/terminal/output.h"

// Values are printed one by one: an output of millions, as one JSON value, would not fit the
// budget.
static void print_values(struct answer answer) {
    for (int64_t index = 0; index < answer.count; index++) {
        float value = answer_value(answer, index);
        putchar(index ? ',' : '[');
        if (isfinite(value))
            printf("%.9g", value);
        else
            printf("null");
    }
    putchar(']');
}

static tly_status print_outputs_json(const struct job *job, int64_t position) {
    printf(",\"output\":");
    print_values(job_answer(job, job->output_count - 1, position));
    for (int output = 0; output < job->output_count - 1; output++) {
        struct answer answer = job_answer(job, output, position);
        TRY(print_json_part(output ? "," : ",\"other_outputs\":{", json_name(answer.node->name)));
        putchar(':');
        print_values(answer);
    }
    printf("%s", job->output_count > 1 ? "}" : "");
    return TLY_OK;
}

static tly_status print_attention_json(const struct job *job, int64_t step) {
    const struct order *order = &job->loading.orders[0];
    int64_t rows = order_step_rows(order, step);
    struct node weights = {.shape = {1, 1, rows}};
    printf(",\"attention\":");
    print_values((struct answer){&weights, job->outputs[job->output_count].data, rows});
    for (int64_t row = 0; row < rows; row++)
        TRY(print_json_part(
            row ? "," : ",\"images\":[",
            json_name(dataset_row_name(order->dataset, order_row(order, step, row)).text)));
    putchar(']');
    return TLY_OK;
}

static void print_attention(const struct job *job, int64_t step) {
    const struct order *order = &job->loading.orders[0];
    for (int64_t row = 0; row < order_step_rows(order, step); row++) {
        printf("  attention %.4f  ", job->outputs[job->output_count].data[row]);
        print_name(stdout, dataset_row_name(order->dataset, order_row(order, step, row)).text);
        putchar('\n');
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
    if (job->options.json) {
        TRY(print_json_part("{", json_pack("{sosIsoso*}", "input", json_name(input.text), "class",
                                           (json_int_t)class_index, "probability",
                                           json_figure(probability), "class_name",
                                           name ? json_name(name) : NULL)));
        TRY(print_outputs_json(job, position));
        if (job->has_attention)
            TRY(print_attention_json(job, step));
        printf("}\n");
        return TLY_OK;
    }
    print_name(stdout, input.text);
    printf(": %s", name ? "" : "class ");
    print_name(stdout, name ? name : text_of_integer(class_index).text);
    if (isfinite(probability))
        printf(" (%.1f%%)", 100 * probability);
    putchar('\n');
    if (job->has_attention)
        print_attention(job, step);
    return TLY_OK;
}

static tly_status print_detection(const struct job *job, int64_t step, int64_t position) {
    TRY(detect_print(job, order_example(&job->loading.orders[0], step, position), position));
    if (job->options.json) {
        TRY(print_outputs_json(job, position));
        printf("}\n");
    }
    return TLY_OK;
}

static tly_status predict(struct job *job, const struct options *options, struct arguments inputs) {
    TRY(job_open_inputs(job, options, inputs));
    TRY(job_start(job));
    const struct order *order = &job->loading.orders[0];
    for (int64_t step = 0; step < order_steps(order); step++) {
        TRY(job_infer(job, 0, step));
        for (int64_t position = 0; position < order_step_examples(order, step); position++)
            TRY((job->detects ? print_detection : print_prediction)(job, step, position));
        TRY(output_flush());
    }
    return TLY_OK;
}

// Pictures and their folders share a job; a file of arrays has one of its own.
static int inputs_in_one_job(struct arguments inputs) {
    int count = 0;
    while (count < inputs.count && dataset_is_pictures(inputs.items[count]))
        count++;
    return count > 0 ? count : 1;
}

static tly_status run_predict(const void *given, struct arguments arguments) {
    struct options options = *(const struct options *)given;
    options.model = arguments.items[0];
    struct arguments rest = {arguments.items + 1, arguments.count - 1};
    if (options.trace && inputs_in_one_job(rest) < rest.count)
        return FAIL(TLY_INVALID, "--trace takes pictures and folders, or else one file of arrays");
    while (rest.count > 0) {
        struct job job;
        struct arguments inputs = {rest.items, inputs_in_one_job(rest)};
        TRY(job_close(&job, predict(&job, &options, inputs)));
        rest = (struct arguments){rest.items + inputs.count, rest.count - inputs.count};
    }
    return TLY_OK;
}

static const struct option_row predict_options[] = {
    {"weights", OPTION_TEXT, OPTION_FIELD(weights), "FILE",
     .help = "a checkpoint, or other safetensors or Darknet weights"},
    {"skip-bad", OPTION_FLAG, OPTION_FIELD(skip_bad),
     .help = "skip and count unusable pictures instead of stopping"},
    {0},
};

static const struct option_row detector_options[] = {
    {"threshold", OPTION_NUMBER, OPTION_FIELD(threshold), "P", "show boxes likelier than this",
     .fallback = "0.25", .most = 1},
    {"overlap", OPTION_NUMBER, OPTION_FIELD(overlap), "IOU", .absent = -1, .most = 1,
     .help = "drop a box that overlaps a likelier one of its class by more; 0.45 if not given"},
    {"draw", OPTION_TEXT, OPTION_FIELD(draw), "FOLDER",
     .help = "write each picture there as a PNG, with its boxes"},
    {0},
};

const struct command predict_command = {
    .name = "predict",
    .usage = "MODEL [--weights FILE] IMAGE|FOLDER|FILE.safetensors ... [OPTIONS]",
    .summary = "Run a model on pictures, and print its answers.",
    .example = "tensortally predict photos.net --weights my.safetensors cat.jpg holiday/",
    .least_arguments = 2,
    .most_arguments = ANY_NUMBER,
    .groups = {{NULL, predict_options},
               {NULL, model_options},
               {"Detectors", detector_options},
               {"Memory", memory_options},
               {"Kernels", kernel_options},
               {"Output", output_options}},
    .settings_size = sizeof(struct options),
    .run = run_predict,
};
