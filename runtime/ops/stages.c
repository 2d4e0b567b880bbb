#include "ops/stages.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/random.h"

int list_stages(const struct stage *stages[MOST_STAGES], const struct stage *const *list) {
    int count = 0;
    for (; list[count]; count++)
        stages[count] = list[count];
    return count;
}

int list_table(const struct stage **stages, const struct stage *table) {
    int count = 0;
    for (; table[count].action; count++)
        stages[count] = &table[count];
    return count;
}

int table_stages(const struct node *node, struct situation situation, const struct stage **stages) {
    (void)situation;
    return list_table(stages, node->operation->stage_table);
}

int training_stages(const struct node *node, struct situation situation,
                    const struct stage **stages) {
    return situation.training ? table_stages(node, situation, stages)
                              : LIST_STAGES(stages, &identity_forward);
}

tly_status keep_shape(struct node *node) {
    node->shape = node->input_shapes[0];
    return TLY_OK;
}

const char *const unit_words[] = {"classes", NULL};

int64_t units_of(struct node *node, int64_t given) {
    enum { CLASSES_UNTIL_KNOWN = 10 };
    node->needs_classes = given < 0;
    return given >= 0 ? given : node->classes > 0 ? node->classes : CLASSES_UNTIL_KNOWN;
}

void add_scale_and_shift(struct node *node) {
    int64_t channels = node->shape.channels;
    node->parameters[0] = (struct parameter){"weight", 1, {channels}, .centre = 1, .bias = true};
    node->parameters[1] = (struct parameter){"bias", 1, {channels}, .bias = true};
    node->parameter_count = 2;
}

struct extras byte_per_output(const struct node *node, const char *name) {
    return (struct extras){
        .saved_bytes = shape_size(node->shape), .saved_name = name, .saved_type = TLY_U8};
}

const float *incoming_gradient(const struct call *call) {
    return call->inner_gradient ? call->inner_gradient : call->output_gradient;
}

bool is_bf16(const struct call *call, const void *array) {
    if (!array)
        return false;
    if (array == call->input_gradient)
        return call->bf16.inputs >> call->input_index & 1;
    for (int input = 0; input < call->node->input_count; input++)
        if (array == call->inputs[input])
            return call->bf16.inputs >> input & 1;
    return call->bf16.output && (array == call->output || array == call->output_gradient ||
                                 array == call->inner_gradient);
}

void run_elementwise(const struct call *call, struct elementwise job) {
    job.bf16_values = is_bf16(call, job.values);
    job.bf16_reference = is_bf16(call, job.reference);
    job.bf16_result = is_bf16(call, job.result);
    job.bf16_terms = call->bf16.inputs;
    job.count = call->rows * shape_size(call->node->shape);
    VARIANT_FOR(call->processor, elementwise)->apply(call->processor, job);
}

struct channel_norm norm_from(const float *statistics, int64_t channels) {
    if (!statistics)
        return (struct channel_norm){0};
    return (struct channel_norm){statistics + NORM_MEAN * channels,
                                 statistics + NORM_SCALE * channels,
                                 statistics + NORM_SHIFT * channels};
}

struct input_view view_of(const struct call *call, struct view_part parts[MOST_VIEW_ARRAYS]) {
    int count = call->inputs[FIRST_VIEW_ARRAY] ? call->fusion->part_count : 0;
    for (int index = 0; index < count; index++) {
        const struct planned_part *planned = &call->fusion->parts[index];
        struct view_part *part = &parts[index];
        *part = planned->part;
        part->values = call->inputs[planned->values];
        part->pixel_norm = call->inputs[planned->pixel_norm];
        part->gate = call->inputs[planned->gate];
        if (planned->norm)
            part->norm = norm_from(call->inputs[planned->norm] + planned->first_norm_channel,
                                   planned->norm_channels);
        part->skipped_rows = call->band.first_input_line % part->zoom;
    }
    return (struct input_view){parts, count};
}

struct row_job {
    const struct call *call;
    row_function *function;
    int64_t count;
};

static void row_share(void *context, int thread, int threads) {
    const struct row_job *job = context;
    struct span rows = thread_share(job->count, thread, threads);
    for (int64_t row = rows.first; row < rows.end; row++)
        job->function(job->call, row);
}

void for_each_row(const struct call *call, row_function *function) {
    processor_run(call->processor, row_share, &(struct row_job){call, function, call->rows});
}

void stage_run(const struct stage *stage, const struct call *call) {
    if (stage->run_row)
        for_each_row(call, stage->run_row);
    else
        stage->run(call);
}

void for_each_pixel(const struct call *call, row_function *function) {
    int64_t pixels = call->rows * call->node->shape.height * call->node->shape.width;
    processor_run(call->processor, row_share, &(struct row_job){call, function, pixels});
}

uint64_t image_key(const struct call *call, uint64_t layer_key, int64_t row) {
    return random_mix(layer_key, (uint64_t)(call->first_image + row * call->image_stride));
}

double *row_sums_to_add_to(const struct call *call, double *sums, int64_t row) {
    int64_t count = call->node->extras.row_sum_count;
    return call->add ? sums + row * count
                     : memset(sums + row * count, 0, (size_t)count * sizeof *sums);
}

uint64_t row_random_key(const struct call *call, int64_t row) {
    return image_key(call, random_mix_text(call->step_key, call->node->name), row);
}

struct shape_text shape_text(struct shape shape) {
    struct shape_text result;
    snprintf(result.text, sizeof result.text, "%" PRId64 "x%" PRId64 "x%" PRId64, shape.height,
             shape.width, shape.channels);
    return result;
}

static void copy(const struct call *call, const float *source, float *target, bool add) {
    if (source != target || add)
        run_elementwise(call, (struct elementwise){ELEMENTWISE_COPY, .values = source,
                                                   .result = target, .add = add});
}

static void copy_input(const struct call *call) {
    copy(call, call->inputs[0], call->output, false);
}

void copy_gradient(const struct call *call) {
    copy(call, incoming_gradient(call), call->input_gradient, call->add);
}

static void through_activation(const struct call *call) {
    run_elementwise(call, (struct elementwise){
                              ELEMENTWISE_ACTIVATION_GRADIENT, .values = call->output_gradient,
                              .reference = call->output, .activation = call->fusion->activation,
                              .result = call->inner_gradient, .add = call->add});
}

const struct stage identity_forward = {
    .action = "forward",
    .reads = INPUT,
    .writes = OUTPUT,
    .overwrites = INPUT,
    .run = copy_input,
};

const struct stage identity_gradient = {
    .action = "input gradient",
    .flags = BACKWARD | EACH_INPUT,
    .reads = OUTPUT_GRADIENT,
    .writes = INPUT_GRADIENT,
    .overwrites = OUTPUT_GRADIENT,
    .run = copy_gradient,
};

#define ACTIVATION_STAGE(reason)                                                      \
    {                                                                                 \
        "activation gradient", BACKWARD, OUTPUT_GRADIENT | OUTPUT, INNER_GRADIENT,    \
            .overwrites = OUTPUT_GRADIENT, .why = (reason), .run = through_activation \
    }

const struct stage *fused_activation_gradient(struct activation activation) {
    static const struct stage by_sign =
        ACTIVATION_STAGE("needs its output to see where the activation fused into it was positive");
    static const struct stage by_value =
        ACTIVATION_STAGE("needs its output to find the slope of the activation fused into it");
    return activation.kind == ACTIVATION_RECTIFIER ? &by_sign : &by_value;
}
