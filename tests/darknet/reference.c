// Runs a model in libdarknet.
//   reference forward|train NAME     writes what case.h describes for NAME.cfg
//   reference time-forward|time-train NAME   prints the seconds of a pass or a step, as JSON
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <darknet.h>

#include "tests/darknet/case.h"

static char *file_name(const char *name, const char *extension) {
    static char path[4096];
    snprintf(path, sizeof path, "%s.%s", name, extension);
    return path;
}

static void fill(float *values, int count, float centre, float spread) {
    static uint64_t counter;
    for (int i = 0; values && i < count; i++)
        values[i] = centre + spread * (2 * random_unit(random_mix(0, counter++)) - 1);
}

// Values that keep their size from layer to layer, so that a deep network's output says something.
static void randomise(const network *net) {
    for (int i = 0; i < net->n; i++) {
        const layer *part = &net->layers[i];
        if (part->type != CONVOLUTIONAL && part->type != CONNECTED && part->type != LOCAL)
            continue;
        int units = part->type == CONVOLUTIONAL ? part->n : part->outputs;
        int fan_in = part->type == CONNECTED ? part->inputs
                     : part->type == LOCAL   ? part->size * part->size * part->c
                                             : part->nweights / part->n;
        bool residual = i + 1 < net->n && net->layers[i + 1].type == SHORTCUT;
        float gain = residual ? 0.25F : part->activation == LINEAR ? 0.5F : 1;
        fill(part->weights, units * fan_in, 0, gain * sqrtf(6 / (float)fan_in));
        fill(part->biases, units, 0, 0.1F);
        fill(part->scales, units, 1, 0.2F);
        fill(part->rolling_mean, units, 0, 0.1F);
        fill(part->rolling_variance, units, 1, 0.3F);
    }
}

static void feed_images(const network *net, int first_image) {
    for (int row = 0; row < net->batch; row++)
        for (int i = 0; i < net->inputs; i++)
            net->input[row * net->inputs + i] = case_pixel(first_image + row, i);
}

static void fill_grid(const layer *head, int number, float *truth) {
    float side = (float)head->side;
    for (int label = 0; label < CASE_BOXES; label++) {
        float x = case_box(number, label, 0) * side, y = case_box(number, label, 1) * side;
        float *cell = truth + ((int)y * head->side + (int)x) * (5 + head->classes);
        if (cell[0] != 0)
            continue;
        cell[0] = cell[1 + case_class(number, label, head->classes)] = 1;
        float place[] = {x - floorf(x), y - floorf(y), case_box(number, label, 2),
                         case_box(number, label, 3)};
        memcpy(cell + 1 + head->classes, place, sizeof place);
    }
}

static void feed_truth(const network *net, int first_image) {
    const layer *last = &net->layers[net->n - 1];
    memset(net->truth, 0, (size_t)(net->batch * net->truths) * sizeof(float));
    for (int row = 0; row < net->batch; row++) {
        float *truth = net->truth + row * net->truths;
        if (last->type == DETECTION)
            fill_grid(last, first_image + row, truth);
        else if (last->type == SOFTMAX)
            truth[case_class(first_image + row, 0, last->outputs)] = 1;
        else
            for (int i = 0; i < net->truths; i++)
                truth[i] = case_target(first_image + row, i);
    }
}

// Darknet prints the sum of its squared gradients; this is the loss that they are the gradient of.
static double grid_loss(const layer *head, const float *delta) {
    int cells = head->side * head->side, boxes = cells * head->n;
    const float *confidences = delta + cells * head->classes, *places = confidences + boxes;
    double sum = 0;
    for (int i = 0; i < cells * head->classes; i++)
        sum += !head->softmax ? delta[i] * delta[i] / head->class_scale
               : delta[i] > 0 ? -2 * head->class_scale * logf(1 - delta[i] / head->class_scale)
                              : 0;
    for (int i = 0; i < boxes; i++)
        sum += confidences[i] * confidences[i] /
               (places[4 * i] != 0 ? head->object_scale : head->noobject_scale);
    for (int i = 0; i < 4 * boxes; i++)
        sum += places[i] * places[i] / head->coord_scale;
    return sum / 2;
}

static double summed_loss(const layer *last) {
    if (last->type != DETECTION)
        return last->type == COST ? last->scale * *last->cost / 2 : *last->cost;
    double sum = 0;
    for (int row = 0; row < last->batch; row++)
        sum += grid_loss(last, last->delta + row * last->outputs);
    return sum;
}

static float train_step(network *net, int step) {
    double loss = 0;
    for (int pass = 0; pass < net->subdivisions; pass++) {
        feed_images(net, (step * net->subdivisions + pass) * net->batch);
        feed_truth(net, (step * net->subdivisions + pass) * net->batch);
        train_network_datum(net);
        loss += summed_loss(&net->layers[net->n - 1]);
    }
    return (float)(loss / (net->batch * net->subdivisions));
}

static void write_outputs(network *net, FILE *file) {
    int last = net->n - 1 - (net->layers[net->n - 1].type == COST);
    // Ours is the detection layer's input, which differs from its output only with softmax=1.
    last -= net->layers[last].type == DETECTION;
    for (int i = 0; i <= last; i++)
        if (i == last || net->layers[i].type == YOLO)
            fwrite(net->layers[i].output, sizeof(float),
                   (size_t)net->batch * (size_t)net->layers[i].outputs, file);
}

static void write_boxes(network *net, FILE *file) {
    set_batch_network(net, 1); // with 2, Darknet would average an image with its mirror
    int count;
    detection *found = get_network_boxes(net, net->w, net->h, CASE_THRESHOLD, 0, NULL, 1, &count);
    bool in_pixels = net->layers[net->n - 1].type == DETECTION;
    float width = in_pixels ? (float)net->w : 1, height = in_pixels ? (float)net->h : 1, total = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (const detection *one = found; one < found + count; one++)
            for (int index = 0; index < net->layers[net->n - 1].classes; index++) {
                if (one->prob[index] == 0 || one->objectness < 0)
                    continue;
                float values[] = {one->bbox.x / width,  one->bbox.y / height, one->bbox.w / width,
                                  one->bbox.h / height, (float)index,         one->prob[index]};
                total++;
                fwrite(values, sizeof values, (size_t)pass, file);
            }
        fwrite(&total, sizeof total, pass == 0, file);
    }
    free_detections(found, count);
}

static int write_case(network *net, const char *name, bool trains) {
    FILE *file = fopen(file_name(name, "expected"), "wb");
    if (!file)
        return EXIT_FAILURE;
    save_weights(net, file_name(name, "weights"));
    feed_images(net, 0);
    network_predict(net, net->input);
    write_outputs(net, file);
    int batch = net->batch;
    write_boxes(net, file);
    set_batch_network(net, batch);
    for (int step = 0; trains && step < CASE_STEPS; step++)
        fwrite(&(float){train_step(net, step)}, sizeof(float), 1, file);
    if (trains)
        save_weights(net, file_name(name, "trained"));
    return fclose(file) == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}

int main(int count, char **arguments) {
    if (count != 3) {
        fprintf(stderr, "usage: reference forward|train|time-forward|time-train NAME\n");
        return EXIT_FAILURE;
    }
    bool trains = strstr(arguments[1], "train");
    network *net = parse_network_cfg(file_name(arguments[2], "cfg"));
    randomise(net);
    if (!strstr(arguments[1], "time"))
        return write_case(net, arguments[2], trains);

    int results = dup(STDOUT_FILENO); // Darknet prints there too
    dup2(STDERR_FILENO, STDOUT_FILENO);
    feed_images(net, 0);
    double start = what_time_is_it_now();
    if (trains)
        train_step(net, 0);
    else
        network_predict(net, net->input);
    dprintf(results, "{\"step\":1,\"seconds\":%f}\n", what_time_is_it_now() - start);
    return EXIT_SUCCESS;
}
