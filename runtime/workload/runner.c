// Planning and running build their requests with the same code, so a run is not planned again.
#include "workload/runner.h"

#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"
#include "execution/session.h"
#include "tasks/boxes/boxes.h"

// One request to the session, with what its callbacks need.
struct step_request {
    const struct runner *runner;
    const struct order *order;
    int64_t number;
    int64_t first_row; // a picture's windows may take several requests
    pixel_listener *listener;
    void *listener_context;
    struct jitter jitter; // its amount is 0 if there is none

    tly_request request;
    struct share share;
    tly_feed feeds[MOST_FEEDS];
    tly_fetch fetches[MOST_FEEDS + MOST_OUTPUTS];
    struct port { // the context of the callback that reads or writes one output
        const struct step_request *step;
        int output;
    } ports[MOST_OUTPUTS + 1];
    float losses[MOST_FEEDS];
};

// ---- Feeds

static tly_status read_part(const struct step_request *step, enum part part, int64_t row,
                            struct span lines, void *values) {
    const struct runner *runner = step->runner;
    if (!runner->model->turned_count || !step->order->training)
        return loader_read(runner->loader, part, step->first_row + row, lines, values);
    return turning_read(runner, step->number, row, step->share.rows.first + row, part, lines,
                        values);
}

static tly_status read_image_lines(const void *step, int64_t row, int64_t first, int64_t count,
                                   void *values) {
    return read_part(step, PART_IMAGE, row, (struct span){first, first + count}, values);
}

static tly_status read_mask_lines(const void *step, int64_t row, int64_t first, int64_t count,
                                  void *values) {
    return read_part(step, PART_MASK, row, (struct span){first, first + count}, values);
}

static tly_status read_images(const void *context, int64_t first, int64_t count, void *rows) {
    const struct step_request *step = context;
    const struct dataset *dataset = step->order->dataset;
    for (int64_t row = 0; row < count; row++) {
        char *image = (char *)rows + row * dataset->row_bytes;
        TRY(read_image_lines(step, first + row, 0, dataset->request.shape.height, image));
        if (step->jitter.amount > 0)
            jitter_picture(&step->jitter, first + row, image);
    }
    return TLY_OK;
}

static tly_status read_labels(const void *context, int64_t first, int64_t count, void *rows) {
    const struct step_request *step = context;
    const struct dataset *dataset = step->order->dataset;
    for (int64_t row = 0; row < count; row++) {
        char *label = (char *)rows + row * dataset->label_bytes;
        TRY(dataset->masks.classes
                ? read_mask_lines(step, first + row, 0, dataset->request.labels.mask_size.height,
                                  label)
                : loader_read_label(step->runner->loader, first + row, label));
        if (step->jitter.amount > 0)
            jitter_boxes(&step->jitter, first + row, (struct labelled_box *)label);
    }
    return TLY_OK;
}

static int64_t feature_offset(const struct port *port, int64_t row) {
    const struct step_request *step = port->step;
    return features_offset(step->runner->features, step->order->dataset,
                           order_row(step->order, step->number, step->first_row + row),
                           port->output);
}

static tly_status read_features(const void *context, int64_t first, int64_t count, void *rows) {
    const struct port *port = context;
    const struct runner *runner = port->step->runner;
    int64_t bytes =
        shape_size(model_encoder_shape(runner->model, port->output)) * (int64_t)sizeof(float);
    for (int64_t row = 0; row < count; row++)
        TRY(spill_read(&runner->features->spill, feature_offset(port, first + row), bytes,
                       (char *)rows + row * bytes));
    return TLY_OK;
}

// ---- Fetches

static tly_status write_features(void *context, int64_t row, int64_t first, int64_t count,
                                 const float *values) {
    const struct port *port = context;
    const struct runner *runner = port->step->runner;
    struct shape shape = model_encoder_shape(runner->model, port->output);
    int64_t line_bytes = shape.width * shape.channels * (int64_t)sizeof(float);
    return spill_write(&runner->features->spill, feature_offset(port, row) + first * line_bytes,
                       count * line_bytes, values);
}

// Passes on the pixels that this row predicts: of overlapping windows, those nearest its centre.
static tly_status send_pixels(const struct step_request *step, int64_t row, struct span lines,
                              const float *scores) {
    const struct order *order = step->order;
    const struct runner *runner = step->runner;
    struct shape shape = model_output(runner->model)->shape;
    struct pair margin = dataset_mask_margin(order->dataset), offset = order->cover.offset;
    struct piece piece = order_piece(order, step->number, row);
    struct rectangle own = order_covers(order) ? order_own_part(order, step->number, row)
                                               : (struct rectangle){offset.height, offset.width,
                                                                    shape.height, shape.width};
    struct example example = {runner->model,  order,
                              runner->loader, runner->outputs,
                              step->number,   .position = order_covers(order) ? 0 : row};
    // The corner of the scores, in the picture.
    int64_t top = piece.top + offset.height;
    int64_t left = piece.left + offset.width;
    int64_t first = size_max(own.left, left);
    int64_t end = size_min(own.left + own.width, left + shape.width);
    for (int64_t y = size_max(own.top, top + lines.first);
         y < size_min(own.top + own.height, top + lines.end); y++) {
        int64_t pixel = (y - top - lines.first) * shape.width + first - left;
        struct scored_pixels run = {
            .example = &example,
            .row = row,
            .label = {y - piece.top - margin.height, first - piece.left - margin.width},
            .place = {y, first},
            .count = end - first,
            .scores = scores + pixel * shape.channels};
        TRY(step->listener(step->listener_context, run));
    }
    return TLY_OK;
}

static tly_status write_lines(void *context, int64_t row, int64_t first, int64_t count,
                              const float *values) {
    const struct port *writer = context;
    const struct step_request *step = writer->step;
    const struct model *model = step->runner->model;
    tly_fetch output = step->runner->outputs[writer->output];
    struct shape shape = model->graph->nodes[output.node]->shape;
    int64_t line = shape.width * shape.channels;
    row += step->first_row;
    if (output.data && order_covers(step->order)) {
        float share = 1 / (float)order_step_rows(step->order, step->number);
        float *mean = output.data + first * line;
        for (int64_t at = 0; at < count * line; at++)
            mean[at] = (row ? mean[at] : 0) + share * values[at];
    } else if (output.data) {
        memcpy(output.data + row * shape_size(shape) + first * line, values,
               (size_t)(count * line) * sizeof *values);
    }
    return step->listener && writer->output == model->output_count - 1
               ? send_pixels(step, row, (struct span){first, first + count}, values)
               : TLY_OK;
}

// ---- The request

static void request_outputs(struct step_request *step) {
    const struct model *model = step->runner->model;
    for (int index = 0; index < model_fetch_count(model); index++) {
        tly_fetch *fetch = &step->fetches[step->request.fetch_count++];
        *fetch = model->outputs[index];
        fetch->data = step->runner->outputs[index].data;
        if (!model->task->score_pixels && !order_covers(step->order))
            continue;
        fetch->data = (float *)&step->ports[index];
        step->request.line_writers[index] = write_lines;
    }
}

static void request_losses(struct step_request *step, tly_feed labels) {
    const tly_graph *graph = step->runner->model->graph;
    tly_request *request = &step->request;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        if (!(node->operation->flags & IS_LOSS))
            continue;
        labels.node = handle;
        labels.type = node->extras.label_type;
        if (node->extras.label_lines > 1)
            request->line_readers[request->feed_count] = read_mask_lines;
        step->feeds[request->feed_count++] = labels;
        step->fetches[request->fetch_count] =
            (tly_fetch){handle, &step->losses[request->fetch_count], NULL};
        request->fetch_count++;
    }
}

static void request_features(struct step_request *step) {
    const struct model *model = step->runner->model;
    step->request.fetch_count = (size_t)model->encoder_output_count;
    for (int output = 0; output < model->encoder_output_count; output++) {
        step->fetches[output] =
            (tly_fetch){model->encoder_outputs[output], (float *)&step->ports[output], NULL};
        step->request.line_writers[output] = write_features;
    }
}

static void add_jitter(struct step_request *step) {
    const struct order *order = step->order;
    step->jitter = (struct jitter){
        .shape = order->dataset->request.shape,
        .type = order->dataset->type,
        .amount = (float)step->runner->settings->jitter,
        .key = random_mix(random_mix_text(order->seed, "jitter"), (uint64_t)step->number),
        .spare = step->runner->jitter_buffer,
        .first_row = order_share(order, step->number).first};
    step->request.line_readers[0] = NULL; // it moves whole pictures
}

static void feed_features(struct step_request *step, int64_t rows) {
    const struct model *model = step->runner->model;
    step->request.feed_count = (size_t)model->encoder_output_count;
    step->request.line_readers[0] = NULL;
    for (int output = 0; output < model->encoder_output_count; output++)
        step->feeds[output] = (tly_feed){model->encoder_outputs[output], TLY_F32, rows,
                                         &step->ports[output], read_features};
}

static void make_request(struct step_request *step, int64_t rows) {
    const struct runner *runner = step->runner;
    const struct order *order = step->order;
    bool has_bags = runner->model->bag;
    for (int output = 0; output <= MOST_OUTPUTS; output++)
        step->ports[output] = (struct port){step, output};
    step->feeds[0] =
        (tly_feed){runner->model->input, order->dataset->type, rows, step, read_images};
    step->request = (tly_request){order->training ? TLY_TRAIN : TLY_INFER, step->feeds, 1,
                                  step->fetches, .line_readers = {read_image_lines}};
    if (runner->loading->without_pictures)
        feed_features(step, rows);
    if (!order->training) {
        (runner->encodes ? request_features : request_outputs)(step);
        return;
    }
    if (runner->settings->jitter > 0)
        add_jitter(step);
    request_losses(step,
                   (tly_feed){.rows = has_bags ? 1 : rows, .data = step, .read = read_labels});
    if (has_bags && (order->batch > 1 || order->ranks > 1))
        step->request.bags = order_most_examples(order);
    step->share = (struct share){order->ranks > 1 ? ranks_sum : NULL, .context = runner->ranks};
}

// The images take one feed, and each loss another.
static tly_status check_losses(const struct model *model) {
    const struct node *first = model_loss(model);
    int losses = 0;
    for (tly_node handle = 0; handle < model->graph->node_count; handle++) {
        const struct node *node = model->graph->nodes[handle];
        if (!(node->operation->flags & IS_LOSS))
            continue;
        losses++;
        if (node->extras.label_type != first->extras.label_type ||
            node->extras.label_count != first->extras.label_count)
            return graph_blame(model->graph, node,
                               FAIL(TLY_INVALID,
                                    "it takes other labels than %s does, and the data has one kind",
                                    first->name));
    }
    int most = MOST_FEEDS - (int)size_max(model->encoder_output_count, 1);
    if (losses <= most)
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s has %d losses, and at most %d can be trained", model->graph->path,
                losses, most);
}

tly_status runner_plan_request(const struct runner *runner, const struct order *order, int64_t rows,
                               struct plan_request *request) {
    if (order->training)
        TRY(check_losses(runner->model));
    struct step_request step = {runner, .order = order};
    make_request(&step, rows);
    return read_request(runner->model->graph, &step.request, step.share.sum, request);
}

// ---- Memory

static int64_t output_bytes(const struct runner *runner, int index) {
    const struct model *model = runner->model;
    const struct settings *settings = runner->settings;
    const struct order *order = inference_order(runner->loading);
    if (!order)
        return 0;
    bool prints_all_scores = settings->input_count > 0 && settings->results == RESULTS_JSON &&
                             !settings->masks && !order_covers(order);
    if (model->task->score_pixels && !prints_all_scores)
        return 0;
    const struct node *node = model->graph->nodes[model->outputs[index].node];
    int64_t rows = order_covers(order) ? 1 : order_largest_step(order);
    int64_t values = model->outputs[index].part
                         ? rows
                         : size_multiply(shape_size(node->shape), node->one_row ? 1 : rows);
    return work_buffer_needed(size_multiply(values, sizeof(float)));
}

static int64_t jitter_bytes(const struct runner *runner) {
    return runner->settings->jitter > 0 ? runner->loading->orders[0].dataset->row_bytes : 0;
}

int64_t runner_bytes(const struct runner *runner) {
    int64_t bytes = size_add(work_buffer_needed(jitter_bytes(runner)),
                             work_buffer_needed(turning_bytes(runner->model)));
    for (int index = 0; index < model_fetch_count(runner->model); index++)
        bytes = size_add(bytes, output_bytes(runner, index));
    return bytes;
}

tly_status runner_open(struct runner *runner, int64_t loader_bytes) {
    const struct model *model = runner->model;
    size_t bags = (size_t)runner->loading->orders[0].batch;
    if (model->bag && !(runner->bag_ends = calloc(bags, sizeof *runner->bag_ends)))
        return OUT_OF_MEMORY();
    TRY(work_buffer_reserve(runner_bytes(runner), &runner->buffer));
    struct work_buffer rest = runner->buffer;
    runner->jitter_buffer = work_buffer_take(&rest, jitter_bytes(runner));
    runner->turning_buffer = work_buffer_take(&rest, turning_bytes(model));
    for (int index = 0; index < model_fetch_count(model); index++) {
        runner->outputs[index] = model->outputs[index];
        if (output_bytes(runner, index) > 0)
            runner->outputs[index].data = work_buffer_take(&rest, output_bytes(runner, index));
    }
    return loader_open(runner->loading, loader_bytes, &runner->loader);
}

void runner_close(struct runner *runner) {
    loader_close(runner->loader);
    work_buffer_release(&runner->buffer);
    free(runner->bag_ends);
    *runner = (struct runner){0};
}

// ---- Running

bool runner_stopped(const struct runner *runner) {
    return runner->ranks->count > 1 ? runner->some_rank_stopped : runner->console->stop_requested;
}

// Sums the loss over the ranks, and finds out whether any of them was asked to stop.
static tly_status end_step(struct runner *runner, double *loss) {
    double sums[] = {*loss, runner->console->stop_requested};
    TRY(ranks_sum(runner->ranks, TLY_F64, sums, COUNT_OF(sums)));
    *loss = sums[0];
    runner->some_rank_stopped = sums[1] > 0;
    return TLY_OK;
}

// Where this rank's examples lie among the step's.
static void find_share(struct step_request *step) {
    struct order whole = order_whole(step->order);
    struct span examples = order_share(step->order, step->number);
    struct share *share = &step->share;
    share->rows = examples;
    share->all_rows = order_step_rows(&whole, step->number);
    if (!step->request.bags)
        return;
    share->bags = examples;
    share->all_bags = order_step_examples(&whole, step->number);
    share->rows = (struct span){0, 0};
    int64_t *ends = step->runner->bag_ends;
    ends[0] = 0;
    for (int64_t position = 0; position < examples.end; position++) {
        int64_t bag = order_example(&whole, step->number, position);
        share->rows.end +=
            dataset_first_row(whole.dataset, bag + 1) - dataset_first_row(whole.dataset, bag);
        if (position < examples.first)
            share->rows.first = share->rows.end;
        else
            ends[position - examples.first] = span_length(share->rows);
    }
    step->request.bag_ends = ends;
    step->request.bags = size_max(span_length(examples), 1);
}

tly_status runner_train(struct runner *runner, int64_t number, double *loss) {
    const struct order *order = &runner->loading->orders[0];
    struct step_request step = {runner, order, .number = number};
    loader_begin(runner->loader, 0, number);
    // Several ranks, or several bags, run the plan for the most rows that any of them has.
    bool is_one_batch = order->ranks == 1 && !(runner->model->bag && order->batch > 1);
    make_request(&step, is_one_batch ? order_step_rows(order, number) : order_largest_step(order));
    find_share(&step);
    TRY(session_run_shared(runner->session, &step.request, step.share));
    *loss = 0;
    for (size_t index = 0; index < step.request.fetch_count; index++)
        *loss += step.losses[index];
    return end_step(runner, loss);
}

struct example runner_example(const struct runner *runner, int order, int64_t step) {
    return (struct example){runner->model, &runner->loading->orders[order], runner->loader,
                            runner->outputs, .step = step};
}

tly_status runner_infer(struct runner *runner, int order, int64_t number, pixel_listener *listener,
                        void *context) {
    struct step_request step = {runner, &runner->loading->orders[order], number,
                                .listener = listener, .listener_context = context};
    int64_t most_rows = runner->encodes ? features_batch(runner->model, runner->features->data)
                                        : order_largest_step(step.order);
    loader_begin(runner->loader, order, number);
    for (int64_t rows = order_step_rows(step.order, number); step.first_row < rows;
         step.first_row += step.feeds[0].rows) {
        make_request(&step, size_min(rows - step.first_row, most_rows));
        TRY(tly_session_run_request(runner->session, &step.request));
    }
    double no_loss = 0;
    TRY(end_step(runner, &no_loss));
    return console_progress(runner->console,
                            json_pack("{sI sI}", "batch", (json_int_t)number + 1, "last_batch",
                                      (json_int_t)order_steps(step.order)));
}
