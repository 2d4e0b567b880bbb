// Times single convolutions beside the cost model's estimate. See docs/performance.md.
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "kernels/blas.h"
#include "kernels/methods.h"

static const char usage[] =
    "usage: layers [-t threads] [-k kernels] [-p products] [-a] [-w] "
    "IMAGESxSIDExCHANNELS:FILTERSxSIZE/STRIDE[bdgnhpr]...\n"
    "  -p  any of f (forward), i (input gradient), w (weight gradient)\n"
    "  -a  also time each method that is estimated within 1.5 times the chosen one\n"
    "  -w  with -a, try the smaller workspaces too\n"
    "  b: the input is bytes; d: depthwise; g: groups of 16; h: bfloat16; n: the input is "
    "normalised;\n"
    "  p: fused activation and pool; r: weights are prepared\n";

struct options {
    struct processor processor;
    const char *products;
    bool all, tiers;
};

struct layer {
    struct convolution shape;
    int64_t images;
    float *input, *output, *weights, *scales;
    uint8_t *winners;
    bool prepares;
};

// One thread is timed by its own clock, which other programs disturb less.
static double seconds_now(const struct convolution_call *call) {
    struct timespec now;
    clock_gettime(call->processor->threads == 1 ? CLOCK_THREAD_CPUTIME_ID : CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static float *filled(int64_t count) {
    float *values = aligned_alloc(64, (size_t)(count / 16 + 1) * 64);
    if (!values)
        abort();
    for (int64_t index = 0; index < count; index++)
        values[index] = (float)(index * 37 % 101 - 50) / 128; // a bfloat16 and a zero, too
    return values;
}

static bool make_layer(const char *text, struct layer *layer) {
    int64_t numbers[6];
    char *rest = (char *)text;
    for (int index = 0; index < 6; index++) {
        numbers[index] = strtol(rest + (index > 0 && *rest), &rest, 10);
        if (numbers[index] < 1 || numbers[index] > 1 << 14)
            return false;
    }
    int64_t side = numbers[1], channels = numbers[2], filters = numbers[3], size = numbers[4];
    int64_t stride = numbers[5], result = (side - 1) / stride + 1;
    bool pools = strchr(rest, 'p'), depthwise = strchr(rest, 'd');
    int64_t groups = depthwise ? channels : strchr(rest, 'g') ? size_max(channels / 16, 1) : 1;
    if (filters % groups != 0 || channels % groups != 0)
        return false;
    layer->images = numbers[0];
    layer->shape = (struct convolution){
        side,
        side,
        channels,
        result,
        result,
        filters,
        size,
        size,
        stride,
        stride,
        size / 2,
        size / 2,
        groups,
        1,
        1,
        .activation = {pools ? ACTIVATION_RECTIFIER : ACTIVATION_NONE, .slope = 0.1F},
        .pools = pools};
    layer->shape.bf16_input = layer->shape.bf16_output = layer->shape.rounds = strchr(rest, 'h');
    layer->shape.reads_view = strchr(rest, 'n');
    layer->prepares = strchr(rest, 'r');
    int64_t outputs = layer->images * result * result * filters / (pools ? 4 : 1);
    layer->input = filled(layer->images * side * side * channels);
    layer->output = filled(outputs);
    layer->weights = filled(size * size * channels * filters);
    layer->scales = filled(channels + filters);
    layer->winners = (uint8_t *)filled(outputs / 4 + 1);
    for (int64_t index = 0; index < outputs; index++)
        layer->winners[index] = (uint8_t)((uint32_t)index * 2654435761U >> 29);
    if (strchr(rest, 'b'))
        layer->shape.pixels = (struct pixel_scale){layer->scales, layer->scales};
    layer->shape.bf16_input &= !layer->shape.pixels.scale;
    return true;
}

static double best_seconds(const struct layer *layer, const struct convolution_call *call,
                           enum convolution_product product) {
    float *bias = layer->shape.pools ? layer->scales + layer->shape.channels : NULL;
    double best = INFINITY, start = seconds_now(call);
    for (int runs = 0; runs < 3 || seconds_now(call) < start + 0.05; runs++) {
        double before = seconds_now(call);
        if (product == PRODUCT_FORWARD)
            convolution_forward(call, layer->input, layer->weights, bias, layer->output,
                                layer->winners);
        else if (product == PRODUCT_INPUT_GRADIENT)
            convolution_input_gradient(call, layer->output, layer->winners, layer->weights,
                                       layer->input, false);
        else
            convolution_weight_gradient(call, layer->input, layer->output, layer->winners,
                                        layer->weights, bias);
        best = fmin(best, seconds_now(call) - before);
    }
    return best;
}

static void time_method(const struct processor *processor, const struct layer *layer,
                        enum convolution_product product, struct convolution_method method,
                        bool chosen) {
    const struct convolution *shape = &layer->shape;
    int64_t bytes = convolution_workspace(processor, shape, product, method, layer->images);
    struct view_part normalised = {layer->input, shape->channels, shape->bf16_input,
                                   .norm = {layer->scales, layer->scales, layer->scales},
                                   .zoom = 1};
    struct convolution_call call = {processor,
                                    shape,
                                    method,
                                    layer->images,
                                    filled(bytes / 4),
                                    filled(convolution_prepared(processor, shape, method) / 4),
                                    .view = {&normalised, shape->reads_view}};
    if (method.variation.prepared)
        convolution_prepare(&call, layer->weights);
    double seconds = best_seconds(layer, &call, product);
    int64_t depth = shape->kernel_height * shape->kernel_width * shape->channels / shape->groups;
    int64_t outputs = layer->images * shape->output_height * shape->output_width * shape->filters;
    printf("  %c%c %-9s %-6s %2dx%-2d %d %8.2f ms, estimated %8.2f; %4.0f GFLOP/s; %5.1f MB\n",
           "fiw"[product], chosen ? '*' : ' ', convolution_method_name(method),
           (const char *[]){"floats", "pairs", "tiles"}[method.variation.multiplier],
           method.variation.vertical_points, method.variation.horizontal_points,
           method.variation.tier, 1e3 * seconds,
           1e3 * convolution_seconds(processor, shape, product, method, layer->images) /
               processor->threads,
           2e-9 * (double)depth * (double)outputs / seconds, 1e-6 * (double)bytes);
    free(call.workspace), free(call.prepared);
}

static void time_product(const struct options *options, const struct layer *layer,
                         enum convolution_product product) {
    const struct processor *processor = &options->processor;
    struct convolution_method chosen =
        convolution_choose(processor, &layer->shape, product, layer->images,
                           (struct convolution_limits){false, INT64_MAX, layer->prepares});
    time_method(processor, layer, product, chosen, true);
    double limit =
        1.5 * convolution_seconds(processor, &layer->shape, product, chosen, layer->images);
    struct convolution_method methods[MOST_METHODS];
    int count = options->all ? convolution_methods(processor, &layer->shape, product, methods) : 0;
    for (int index = 0; index < count; index += options->tiers ? 1 : WORKSPACE_TIERS) {
        struct convolution_method method = methods[index];
        method.variation.prepared = chosen.variation.prepared &&
                                    (method.algorithm == DIRECT || method.algorithm == WINOGRAD);
        if (method.variation.multiplier ||
            convolution_seconds(processor, &layer->shape, product, method, layer->images) < limit)
            time_method(processor, layer, product, method, false);
    }
}

int main(int count, char **arguments) {
    struct options options = {{instruction_set_best(), 1, NULL}, "fiw", false, false};
    for (int option; (option = getopt(count, arguments, "t:k:p:aw")) != -1;) {
        if (option == 't')
            options.processor.threads = (int)strtol(optarg, NULL, 10);
        for (enum instruction_set set = 0; option == 'k' && set < SET_COUNT; set++)
            if (strcmp(optarg, instruction_set_names[set]) == 0 && instruction_set_runs_here(set))
                options.processor.set = set;
        options.products = option == 'p' ? optarg : options.products;
        options.all |= option == 'a';
        options.tiers |= option == 'w';
    }
    int threads = options.processor.threads;
    bool valid = optind < count && threads >= 1 && threads <= MOST_THREADS &&
                 processor_start(&options.processor);
    blas_prepare();
    for (struct layer layer; valid && optind < count; optind++) {
        valid = make_layer(arguments[optind], &layer);
        if (!valid)
            break;
        printf("%s\n", arguments[optind]);
        for (enum convolution_product product = 0; product < PRODUCT_COUNT; product++)
            if (strchr(options.products, "fiw"[product]) &&
                !(product == PRODUCT_INPUT_GRADIENT && layer.shape.pixels.scale))
                time_product(&options, &layer, product);
        free(layer.input), free(layer.output), free(layer.weights), free(layer.scales),
            free(layer.winners);
    }
    processor_stop(&options.processor);
    if (!valid)
        fputs(usage, stderr);
    return valid ? 0 : 2;
}
