// The forward pass of a few pixels through many weights. Packing the weights would cost more than
// using them, so an image's patches become the rows of a dense layer, which reads them in order.
#include <math.h>

#include "kernels/dense_kernels.h"
#include "kernels/vector/staging.h"

enum { MOST_PIXELS = 192 };

struct streamed {
    struct dense_problem action;
    struct kernel_cost product;
    int64_t patches, results, dense, floats;
};

static struct streamed lay_out(const struct correlation *correlation) {
    struct dense shape = {tap_count(correlation) * correlation->inputs, correlation->outputs,
                          false};
    int64_t pixels = correlation->vertical.outputs * correlation->horizontal.outputs;
    struct streamed plan = {
        .action = {{correlation->processor, shape, pixels, NULL}, .product = PRODUCT_FORWARD}};
    plan.product = VARIANT(dense).estimate(&plan.action);
    plan.patches = reserve(&plan.floats, pixels * shape.inputs + LANES);
    plan.results = reserve(&plan.floats, pixels * shape.outputs + LANES);
    plan.dense = reserve(&plan.floats, plan.product.workspace_floats);
    return plan;
}

static struct kernel_cost estimate(const struct correlation *correlation) {
    int64_t pixels = correlation->vertical.outputs * correlation->horizontal.outputs;
    if (correlation->groups != 1 || pixels > MOST_PIXELS)
        return (struct kernel_cost){INFINITY, 0};
    struct streamed plan = lay_out(correlation);
    // One thread stages and finishes, while the others wait.
    double alone = moving_cycles((double)(pixels * tap_count(correlation)), correlation->inputs) +
                   moving_cycles((double)pixels, correlation->outputs) + 5000;
    double weights = 0.75 * (double)(tap_count(correlation) * correlation->inputs *
                                     correlation->outputs); // from memory
    return (struct kernel_cost){
        (plan.product.cycles + weights + alone * correlation->processor->threads) *
            (double)correlation->images,
        plan.floats};
}

static void stage_patches(const struct correlation *correlation, int64_t image, float *patch) {
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    int64_t channels = correlation->inputs;
    for (int64_t y = 0; y < down.outputs; y++)
        for (int64_t x = 0; x < across.outputs; x++, patch += tap_count(correlation) * channels)
            stage_taps(correlation, y, x,
                       (struct pixel_box){image, 0, 0, down.taps, across.taps, {0, channels}},
                       patch);
}

static void correlate(const struct correlation *correlation) {
    struct streamed plan = lay_out(correlation);
    int64_t height = correlation->vertical.outputs, width = correlation->horizontal.outputs,
            filters = correlation->outputs;
    plan.action.call.workspace = correlation->workspace + plan.dense;
    plan.action.input = correlation->workspace + plan.patches;
    plan.action.weights = correlation->weights.values;
    plan.action.result = correlation->workspace + plan.results;
    for (int64_t image = 0; image < correlation->images; image++) {
        stage_patches(correlation, image, correlation->workspace + plan.patches);
        VARIANT(dense).run(&plan.action);
        struct pixel_box all = {image, 0, 0, height, width, {0, filters}};
        finish(&correlation->output, all,
               (struct patch){plan.action.result, width * filters, filters});
        sum_written(&correlation->output, 0, all);
    }
}

const struct kernel VARIANT(streamed_correlation) = {estimate, .run = correlate};
