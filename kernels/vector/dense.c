// A dense layer's three products, in blocks that are copied into the cache as they are needed.
#include "kernels/dense_kernels.h"
#include "kernels/vector/staging.h"

enum { MOST_ROWS = 192, MOST_OUTPUTS = 128, MOST_INPUTS = 96 };

// Blocks follow each other along the weights' rows, since a walk down a column meets a new page at
// every step. The forward pass therefore keeps sums for a wide band of outputs.
enum { MOST_BAND = 2048, BAND_FLOATS = 1 << 17 };

struct dense_job {
    const struct dense_problem *action;
    int64_t rows, inputs, outputs; // of a block
    int64_t band;
    int64_t left, right, result, thread_floats;
    struct span batch; // the rows that the forward pass is on
};

static struct dense_job lay_out(const struct dense_problem *action) {
    struct dense_job job = {
        .action = action,
        .rows = size_min(action->call.rows, MOST_ROWS),
        .inputs = size_min(round_up(action->call.shape.inputs, BLOCK_ROWS), MOST_INPUTS),
        .outputs = even_piece(action->call.shape.outputs, MOST_OUTPUTS, LANES)};
    job.band = even_piece(action->call.shape.outputs, MOST_BAND, LANES);
    if (action->product == PRODUCT_FORWARD)
        job.rows = size_min(job.rows, BAND_FLOATS / job.band);
    int64_t rows_by_inputs = job.rows * spread(job.inputs);
    int64_t rows_by_outputs = job.rows * spread(job.outputs);
    int64_t weights = size_max(job.inputs * spread(job.outputs), job.outputs * spread(job.inputs));
    bool sums_rows = action->product == PRODUCT_WEIGHT_GRADIENT;
    bool widens = action->product == PRODUCT_FORWARD && action->call.shape.bf16_input;
    job.left = reserve(&job.thread_floats, sums_rows || widens ? rows_by_inputs : 0);
    job.right = reserve(&job.thread_floats, sums_rows ? rows_by_outputs : weights);
    job.result = reserve(&job.thread_floats, sums_rows ? weights
                                             : action->product == PRODUCT_FORWARD
                                                 ? job.rows * spread(job.band)
                                                 : rows_by_inputs);
    return job;
}

static struct kernel_cost estimate(const struct dense_problem *action) {
    struct dense_job job = lay_out(action);
    double blocks = (double)action->call.rows / (double)job.rows *
                    ((double)action->call.shape.inputs / (double)job.inputs) *
                    (double)divide_up(action->call.shape.outputs, job.outputs);
    double block = multiply_cycles(job.rows, job.outputs, job.inputs) +
                   2 * moving_cycles((double)job.inputs, job.outputs);
    return (struct kernel_cost){blocks * block,
                                job.thread_floats * action->call.processor->threads};
}

static float *own_workspace(const struct dense_job *job, int thread) {
    return (float *)job->action->call.workspace + thread * job->thread_floats;
}

// Copies some rows of the input, as floats.
static void stage_inputs(const struct dense_job *job, struct span rows, struct span inputs,
                         float *target) {
    struct dense shape = job->action->call.shape;
    struct image_source source = {
        SOURCE_FLOATS, job->action->input,      1, 1, job->action->call.rows,
        shape.inputs,  .bf16 = shape.bf16_input};
    stage(&source, (struct pixel_box){0, 0, rows.first, 1, span_length(rows), inputs},
          (struct patch){target, .pixel_pitch = spread(job->inputs)});
}

// The forward pass is a sum over inputs, so that threads share even a layer with few outputs.
static void sum_inputs(const void *context, int thread, int64_t part, struct span inputs,
                       bool add) {
    const struct dense_job *job = context;
    struct dense shape = job->action->call.shape;
    struct span band = piece_at(shape.outputs, job->band, part);
    float *own = own_workspace(job, thread);
    int64_t pitch = spread(job->outputs);
    // The next inputs' weights lie straight after these, and arrive while these are multiplied.
    uintptr_t next = (uintptr_t)(job->action->weights + inputs.end * shape.outputs);
    int64_t bytes = span_length(inputs) * shape.outputs * (int64_t)sizeof(float);
    struct lookahead lookahead = {span_length(band) == shape.outputs,
                                  .streams = {stream_of(next, 1, bytes, bytes)}};
    advance_lookahead(&(struct product){span_length(job->batch), job->outputs, span_length(inputs),
                                        .lookahead = &lookahead},
                      divide_up(span_length(band), job->outputs));
    struct gathered left = {own + job->left, spread(job->inputs), .step_pitch = 1};
    if (shape.bf16_input) {
        stage_inputs(job, job->batch, inputs, own + job->left);
    } else {
        left.values =
            held_at(job->action->input, job->batch.first * shape.inputs + inputs.first, false);
        left.row_pitch = shape.inputs;
    }
    for (int64_t output = band.first; output < band.end; output += job->outputs) {
        int64_t width = size_min(job->outputs, band.end - output);
        const float *weights = job->action->weights + inputs.first * shape.outputs + output;
        // Weights that are used once are read where they lie, if whole vectors stay in the array.
        bool in_place =
            span_length(job->batch) <= BLOCK_ROWS &&
            output + round_up(width, LANES) <= (shape.inputs - inputs.end + 1) * shape.outputs;
        if (!in_place)
            copy_matrix(own + job->right, pitch, weights, shape.outputs, span_length(inputs), width,
                        false);
        multiply(&(struct product){span_length(job->batch), width, span_length(inputs),
                                   .left = left, in_place ? weights : own + job->right,
                                   in_place ? shape.outputs : pitch,
                                   own + job->result + output - band.first, spread(job->band), add,
                                   .lookahead = &lookahead});
    }
}

static void flush_outputs(const void *context, int64_t part, float *sums, int member, int members) {
    const struct dense_job *job = context;
    int64_t width = job->action->call.shape.outputs, pitch = spread(job->band);
    struct span outputs = piece_at(width, job->band, part);
    struct span share = thread_share(span_length(job->batch), member, members);
    copy_matrix(job->action->result + (job->batch.first + share.first) * width + outputs.first,
                width, sums + share.first * pitch, pitch, span_length(share), span_length(outputs),
                true);
}

static void forward(struct dense_job *job) {
    const struct dense_problem *action = job->action;
    struct dense shape = action->call.shape;
    for (int64_t row = 0; row < action->call.rows; row++) {
        float *output = action->result + row * shape.outputs;
        if (action->bias)
            memcpy(output, action->bias, (size_t)shape.outputs * sizeof(float));
        else
            memset(output, 0, (size_t)shape.outputs * sizeof(float));
    }
    struct reduction reduction = {.parts = divide_up(shape.outputs, job->band),
                                  .items = shape.inputs,
                                  .capacity = job->inputs,
                                  .sums = own_workspace(job, 0) + job->result,
                                  .length = job->thread_floats - job->result,
                                  .thread_pitch = job->thread_floats,
                                  .work = sum_inputs,
                                  .flush = flush_outputs};
    for (int64_t block = 0; block * job->rows < action->call.rows; block++) {
        job->batch = piece_at(action->call.rows, job->rows, block);
        reduction_run(&reduction, action->call.processor, job);
    }
}

static void input_gradient_block(const void *context, int thread, int64_t slab,
                                 struct span inputs) {
    const struct dense_job *job = context;
    const struct dense_problem *action = job->action;
    struct dense shape = action->call.shape;
    struct span rows = piece_at(action->call.rows, job->rows, slab);
    float *own = own_workspace(job, thread);
    int64_t pitch = spread(job->inputs);
    for (int64_t output = 0; output < shape.outputs; output += job->outputs) {
        int64_t depth = size_min(job->outputs, shape.outputs - output);
        transpose_matrix(own + job->right, pitch,
                         action->weights + inputs.first * shape.outputs + output, shape.outputs,
                         span_length(inputs), depth);
        multiply(&(struct product){
            span_length(rows), span_length(inputs), depth,
            .left = {.values = action->output_gradient + rows.first * shape.outputs + output,
                     .row_pitch = shape.outputs,
                     .step_pitch = 1},
            own + job->right, pitch, own + job->result, pitch, .add = output > 0});
    }
    struct sink sink = {action->result, .pixel_pitch = shape.inputs, .bf16 = shape.bf16_input,
                        .add = action->add};
    finish_pixels(&sink, rows.first * shape.inputs, span_length(rows), inputs, own + job->result,
                  pitch);
}

// `inputs` are counted from the first of the action's.
static void add_weight_gradient(const struct dense_job *job, int thread, struct span inputs,
                                struct span outputs) {
    const struct dense_problem *action = job->action;
    struct dense shape = action->call.shape;

    float *own = own_workspace(job, thread);
    int64_t left_pitch = spread(job->inputs), pitch = spread(job->outputs);
    for (int64_t row = 0; row < action->call.rows; row += job->rows) {
        int64_t depth = size_min(job->rows, action->call.rows - row);
        stage_inputs(
            job, (struct span){row, row + depth},
            (struct span){action->inputs.first + inputs.first, action->inputs.first + inputs.end},
            own + job->left);
        copy_matrix(own + job->right, pitch,
                    action->output_gradient + row * shape.outputs + outputs.first, shape.outputs,
                    depth, span_length(outputs), false);
        multiply(&(struct product){
            span_length(inputs), span_length(outputs), depth,
            .left = {.values = own + job->left, .row_pitch = 1, .step_pitch = left_pitch},
            own + job->right, pitch, own + job->result, pitch, .add = row > 0});
    }
    copy_matrix(action->result + inputs.first * shape.outputs + outputs.first, shape.outputs,
                own + job->result, pitch, span_length(inputs), span_length(outputs), true);
}

static void weight_gradient_block(const void *context, int thread, int64_t slab,
                                  struct span inputs) {
    const struct dense_job *job = context;
    struct span band = piece_at(job->action->call.shape.outputs, job->band, slab);
    for (int64_t output = band.first; output < band.end; output += job->outputs)
        add_weight_gradient(job, thread, inputs,
                            (struct span){output, size_min(output + job->outputs, band.end)});
}

static void run(const struct dense_problem *action) {
    struct dense_job job = lay_out(action);
    if (action->product == PRODUCT_FORWARD) {
        forward(&job);
        return;
    }
    struct sweep sweep = {.items = span_length(action->inputs), .capacity = job.inputs};
    if (action->product == PRODUCT_INPUT_GRADIENT) {
        sweep.slabs = divide_up(action->call.rows, job.rows);
        sweep.granule = LINE_FLOATS;
        sweep.work = input_gradient_block;
    } else {
        sweep.slabs = divide_up(action->call.shape.outputs, job.band);
        sweep.granule = BLOCK_ROWS;
        sweep.work = weight_gradient_block;
    }
    sweep_run(&sweep, action->call.processor, &job);
}

const struct dense_kernel VARIANT(dense) = {estimate, run};
