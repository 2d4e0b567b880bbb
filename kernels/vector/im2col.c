// The general method: copy patches into a matrix, and call sgemm. Pixels, filters and the patch
// itself are all cut into blocks, so the workspace is small whatever the kernel's size.
#include "kernels/blas.h"
#include "kernels/vector/staging.h"

// A box is a block of the patch that is contiguous in the weights.
struct im2col {
    const struct correlation *correlation;
    int64_t block_rows, block_columns, blocks_down, blocks_across;
    int64_t box_rows, box_columns, box_channels, boxes_down, boxes_across, boxes_deep;
    int64_t filters, slabs; // in a group
    int64_t patches, weights, results, thread_floats;
};

static struct im2col lay_out(const struct correlation *correlation) {
    struct im2col plan = {.correlation = correlation};
    struct tap_axis down = correlation->vertical, across = correlation->horizontal;
    int64_t side = BLAS_LONGEST_SIDE >> correlation->variation.tier;
    plan.block_columns = even_piece(across.outputs, side / 2, 2);
    plan.block_rows = even_piece(down.outputs, side / plan.block_columns, 2);
    plan.blocks_down = divide_up(down.outputs, plan.block_rows);
    plan.blocks_across = divide_up(across.outputs, plan.block_columns);

    plan.box_channels = even_piece(correlation->inputs, side, 1);
    plan.box_columns = even_piece(across.taps, side / plan.box_channels, 1);
    plan.box_rows = even_piece(down.taps, side / plan.box_channels / plan.box_columns, 1);
    plan.boxes_deep = divide_up(correlation->inputs, plan.box_channels);
    plan.boxes_across = divide_up(across.taps, plan.box_columns);
    plan.boxes_down = divide_up(down.taps, plan.box_rows);

    plan.filters = even_piece(correlation->outputs, side, LANES);
    plan.slabs = divide_up(correlation->outputs, plan.filters);
    // Sized by the kernel alone, so that the phase with the most taps needs the most.
    double patch = (double)down.taps * (double)across.taps * (double)correlation->inputs;
    int64_t depth = patch < (double)side ? (int64_t)patch : side;
    plan.patches = reserve(&plan.thread_floats, side * depth + LANES);
    plan.weights = reserve(&plan.thread_floats, depth * plan.filters);
    plan.results = reserve(&plan.thread_floats, side * plan.filters);
    return plan;
}

static struct kernel_cost estimate(const struct correlation *correlation) {
    struct im2col plan = lay_out(correlation);
    double pixels = (double)correlation->images * (double)correlation->groups *
                    (double)correlation->vertical.outputs * (double)correlation->horizontal.outputs;
    double boxes = (double)plan.boxes_down * (double)plan.boxes_across * (double)plan.boxes_deep;
    double depth = (double)(plan.box_rows * plan.box_columns * plan.box_channels);
    double packing = 1.15 + 16 / (double)(plan.block_rows * plan.block_columns);
    double box = 40 + depth * (4 + 0.5 * packing * (double)plan.filters) / LANES;
    return (struct kernel_cost){pixels * (double)plan.slabs * boxes * box,
                                plan.thread_floats * correlation->processor->threads};
}

static struct pixel_box block_at(const struct im2col *plan, int64_t block, int64_t slab) {
    const struct correlation *correlation = plan->correlation;
    int64_t band = block / plan->blocks_across;
    struct span rows =
        piece_at(correlation->vertical.outputs, plan->block_rows, band % plan->blocks_down);
    struct span columns =
        piece_at(correlation->horizontal.outputs, plan->block_columns, block % plan->blocks_across);
    struct span filters = piece_at(correlation->outputs, plan->filters, slab % plan->slabs);
    return (struct pixel_box){band / plan->blocks_down,
                              rows.first,
                              columns.first,
                              span_length(rows),
                              span_length(columns),
                              in_group(filters, slab / plan->slabs, correlation->outputs)};
}

static int64_t box_count(const struct im2col *plan) {
    return plan->boxes_down * plan->boxes_across * plan->boxes_deep;
}

static struct pixel_box box_at(const struct im2col *plan, int64_t box) {
    const struct correlation *correlation = plan->correlation;
    int64_t place = box / plan->boxes_deep;
    struct span rows =
        piece_at(correlation->vertical.taps, plan->box_rows, place / plan->boxes_across);
    struct span columns =
        piece_at(correlation->horizontal.taps, plan->box_columns, place % plan->boxes_across);
    return (struct pixel_box){
        0,
        rows.first,
        columns.first,
        span_length(rows),
        span_length(columns),
        piece_at(correlation->inputs, plan->box_channels, box % plan->boxes_deep)};
}

static int64_t box_depth(struct pixel_box box) {
    return box.rows * box.columns * span_length(box.channels);
}

// Where the box starts in the forward pass's weights.
static int64_t box_offset(const struct correlation *correlation, struct pixel_box box) {
    const struct taps *weights = &correlation->weights;
    return box.top * weights->row_step + box.left * weights->column_step +
           box.channels.first * weights->pitch;
}

static void copy_patches(const struct correlation *correlation, struct pixel_box block,
                         struct pixel_box box, int64_t group, float *patches) {
    box.image = block.image;
    box.channels = in_group(box.channels, group, correlation->inputs);
    for (int64_t y = block.top; y < block.top + block.rows; y++)
        for (int64_t x = block.left; x < block.left + block.columns; x++, patches += box_depth(box))
            stage_taps(correlation, y, x, box, patches);
}

static struct blas_matrix box_weights(const struct im2col *plan, struct pixel_box box, int64_t slab,
                                      float *scratch) {
    const struct correlation *correlation = plan->correlation;
    const struct taps *weights = &correlation->weights;
    int64_t group = slab / plan->slabs;
    struct span filters = piece_at(correlation->outputs, plan->filters, slab % plan->slabs);
    if (!weights->transposed)
        return (struct blas_matrix){weights->values + box_offset(correlation, box) +
                                        group * correlation->outputs + filters.first,
                                    weights->pitch, false};
    float *target = scratch;
    for (int64_t row = box.top; row < box.top + box.rows; row++) {
        for (int64_t column = box.left; column < box.left + box.columns; column++) {
            stage_weights(correlation, group, row * correlation->horizontal.taps + column,
                          box.channels, filters, target, plan->filters);
            target += span_length(box.channels) * plan->filters;
        }
    }
    return (struct blas_matrix){scratch, plan->filters, false};
}

static void correlate_block(const void *context, int thread, int64_t slab, struct span blocks) {
    const struct im2col *plan = context;
    const struct correlation *correlation = plan->correlation;
    float *own = correlation->workspace + thread * plan->thread_floats;
    struct pixel_box block = block_at(plan, blocks.first, slab);
    for (int64_t index = 0; index < box_count(plan); index++) {
        struct pixel_box box = box_at(plan, index);
        copy_patches(correlation, block, box, slab / plan->slabs, own + plan->patches);
        blas_multiply(block.rows * block.columns, span_length(block.channels), box_depth(box),
                      (struct blas_matrix){own + plan->patches, box_depth(box), false},
                      box_weights(plan, box, slab, own + plan->weights), own + plan->results,
                      plan->filters, index > 0);
    }
    finish(&correlation->output, block,
           (struct patch){own + plan->results, block.columns * plan->filters, plan->filters});
    sum_written(&correlation->output, thread, block);
}

static void correlate(const struct correlation *correlation) {
    struct im2col plan = lay_out(correlation);
    struct sweep sweep = {.slabs = correlation->groups * plan.slabs,
                          .items = correlation->images * plan.blocks_down * plan.blocks_across,
                          .granule = 1,
                          .capacity = 1,
                          .work = correlate_block,
                          .fixed = correlation->output.partials};
    sweep_run(&sweep, correlation->processor, &plan);
}

// A part of the weight gradient is one box of one slab.
static void sum_block(const void *context, int thread, int64_t part, struct span blocks, bool add) {
    const struct im2col *plan = context;
    const struct correlation *correlation = plan->correlation;
    float *own = correlation->workspace + thread * plan->thread_floats;
    int64_t slab = part / box_count(plan);
    struct pixel_box block = block_at(plan, blocks.first, slab);
    struct pixel_box box = box_at(plan, part % box_count(plan));
    copy_patches(correlation, block, box, slab / plan->slabs, own + plan->patches);
    stage(&correlation->output_gradient, block,
          (struct patch){own + plan->results, block.columns * plan->filters, plan->filters});
    blas_multiply(box_depth(box), span_length(block.channels), block.rows * block.columns,
                  (struct blas_matrix){own + plan->patches, box_depth(box), true},
                  (struct blas_matrix){own + plan->results, plan->filters, false},
                  own + plan->weights, plan->filters, add);
}

static void flush(const void *context, int64_t part, float *sums, int member, int members) {
    const struct im2col *plan = context;
    const struct correlation *correlation = plan->correlation;
    struct pixel_box box = box_at(plan, part % box_count(plan));
    struct span filters = block_at(plan, 0, part / box_count(plan)).channels;
    struct span share = thread_share(box_depth(box), member, members);
    int64_t pitch = correlation->weights.pitch;
    copy_matrix(correlation->weight_gradient + box_offset(correlation, box) + share.first * pitch +
                    filters.first,
                pitch, sums + share.first * plan->filters, plan->filters, span_length(share),
                span_length(filters), true);
}

static void sum_gradient(const struct correlation *correlation) {
    struct im2col plan = lay_out(correlation);
    struct reduction reduction = {.parts = correlation->groups * plan.slabs * box_count(&plan),
                                  .items =
                                      correlation->images * plan.blocks_down * plan.blocks_across,
                                  .capacity = 1,
                                  .sums = correlation->workspace + plan.weights,
                                  .length = plan.results - plan.weights,
                                  .thread_pitch = plan.thread_floats,
                                  .work = sum_block,
                                  .flush = flush};
    reduction_run(&reduction, correlation->processor, &plan);
}

const struct kernel VARIANT(im2col_correlation) = {estimate, .run = correlate};
const struct kernel VARIANT(im2col_weight_gradient) = {estimate, .run = sum_gradient};
