#include "tasks/model.h"

#include <float.h>
#include <math.h>

int64_t example_index(const struct example *example) {
    return order_example(example->order, example->step, example->position);
}

struct data_name example_name(const struct example *example) {
    return dataset_example_name(example->order->dataset, example_index(example));
}

int64_t example_output_rows(const struct example *example, int output) {
    const struct node *node = example->model->graph->nodes[example->outputs[output].node];
    return example->model->bag && !node->one_row ? order_step_rows(example->order, example->step)
                                                 : 1;
}

struct output_row example_output(const struct example *example, int output) {
    const struct node *node = example->model->graph->nodes[example->outputs[output].node];
    int64_t count = shape_size(node->shape);
    int64_t row = example->model->bag && !node->one_row ? example->row : example->position;
    return (struct output_row){node, example->outputs[output].data + row * count, count};
}

struct output_row example_main_output(const struct example *example) {
    return example_output(example, example->model->output_count - 1);
}

float output_value(struct output_row row, int64_t index) {
    int64_t channels = row.node->shape.channels, area = row.count / channels;
    return row.values[index % area * channels + index / area];
}

bool output_is_class_number(struct output_row row) {
    return row.count == 1 && node_is(row.node, "argmax");
}

bool output_is_probabilities(const struct node *output) {
    return output->operation->flags & SQUASHES;
}

int64_t output_best_class(struct output_row row) {
    if (output_is_class_number(row))
        return (int64_t)row.values[0];
    int64_t best = 0;
    for (int64_t index = 1; index < row.count; index++)
        if (output_value(row, index) > output_value(row, best))
            best = index;
    return best;
}

struct log_total output_log_total(struct output_row row) {
    int64_t best = 0;
    for (int64_t index = 1; index < row.count; index++)
        if (row.values[index] > row.values[best])
            best = index;
    double others = 0;
    for (int64_t index = 0; index < row.count; index++)
        if (index != best)
            others += exp((double)row.values[index] - row.values[best]);
    return (struct log_total){row.values[best], log1p(others)};
}

static double safe_log(double probability) {
    return log(probability < FLT_TRUE_MIN ? FLT_TRUE_MIN : probability);
}

double output_log_probability(struct output_row row, int64_t class_index, struct log_total total) {
    if (output_is_class_number(row))
        return NAN;
    double value = output_value(row, class_index);
    return output_is_probabilities(row.node) ? safe_log(value) : value - total.largest - total.rest;
}

const float *output_raw_scores(struct output_row row, const struct node *loss, float *buffer) {
    enum loss_kind kind = loss_kind_of(loss);
    if (!output_is_probabilities(row.node) || kind == LOSS_SQUARES || kind == LOSS_MEAN_SQUARES)
        return row.values;
    for (int64_t index = 0; index < row.count; index++) {
        double probability = row.values[index];
        buffer[index] =
            (float)(safe_log(probability) - (kind == LOSS_BINARY ? safe_log(1 - probability) : 0));
    }
    return buffer;
}
