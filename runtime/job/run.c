// A job's feeds and fetches. Planning and running share them, so a run never compiles anew.
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"
#include "detection/jitter.h"
#include "job/turning.h"

struct run {
    const struct job *job;
    const struct order *order;
    int64_t step, first_row; // a picture's windows may take several runs
    struct pixel_listener pixels;
    struct jitter jitter;

    struct question question;
    tly_feed feeds[MOST_FEEDS];
    tly_fetch fetches[MOST_FEEDS + MOST_OUTPUTS];
    struct outlet {
        const struct run *run;
        int output;
    } outlets[MOST_OUTPUTS];
    float losses[MOST_FEEDS];
};

// ---- From the loader ----

static tly_status read_part(const struct run *run, enum part part, int64_t row, struct span lines,
                            void *values) {
    if (run->job->turned_count && run->order->training)
        return turning_read(run->job, part, run->step, run->question.share.rows.first + row, row,
                            lines, values);
    return loader_read(run->job->loader, part, run->first_row + row, lines, values);
}

static tly_status read_image_lines(const void *context, int64_t row, struct span lines,
                                   void *values) {
    return read_part(context, PART_IMAGE, row, lines, values);
}

static tly_status read_mask_lines(const void *context, int64_t row, struct span lines,
                                  void *values) {
    return read_part(context, PART_MASK, row, lines, values);
}

static tly_status read_images(const void *context, int64_t first, int64_t count, void *rows) {
    const struct dataset *dataset = ((const struct run *)context)->order->dataset;
    for (int64_t row = 0; row < count; row++)
        TRY(read_image_lines(context, first + row, (struct span){0, dataset->request.shape.height},
                             (char *)rows + row * dataset->row_bytes));
    return TLY_OK;
}

static tly_status read_labels(const void *context, int64_t first, int64_t count, void *rows) {
    const struct run *run = context;
    const struct dataset *dataset = run->order->dataset;
    struct span lines = {0, dataset->request.labels.mask_size.height};
    for (int64_t row = 0; row < count; row++) {
        char *label = (char *)rows + row * dataset->label_bytes;
        TRY(dataset->masks.classes ? read_mask_lines(run, first + row, lines, label)
                                   : loader_read_label(run->job->loader, first + row, label));
    }
    return TLY_OK;
}

// ---- To the job ----

static tly_status tell_pixels(const struct run *run, int64_t row, struct span lines,
                              const float *scores) {
    const struct order *order = run->order;
    struct shape shape = job_output(run->job)->shape,
                 mask = dataset_shape(order->dataset, PART_MASK);
    struct piece piece = order_piece(order, run->step, row);
    struct pair offset = order->cover.offset;
    struct rectangle own = order_covers(order) ? order_own_part(order, run->step, row)
                                               : (struct rectangle){0, 0, mask.height, mask.width};
    // The scores' corner, in the picture.
    int64_t top = piece.top + offset.height, left = piece.left + offset.width;
    int64_t first = size_max(own.left, left),
            end = size_min(own.left + own.width, left + shape.width);
    for (int64_t y = size_max(own.top, top + lines.first);
         y < size_min(own.top + own.height, top + lines.end); y++)
        TRY(run->pixels.take(
            run->pixels.context,
            (struct pixel_run){order_covers(order) ? 0 : row,
                               row,
                               {y - piece.top, first - piece.left},
                               {y, first},
                               end - first,
                               scores + ((y - top - lines.first) * shape.width + first - left) *
                                            shape.channels}));
    return TLY_OK;
}

static tly_status write_lines(void *context, int64_t row, struct span lines, const float *values) {
    const struct outlet *outlet = context;
    const struct run *run = outlet->run;
    const struct job *job = run->job;
    struct shape shape = job->graph->nodes[job->outputs[outlet->output].node]->shape;
    int64_t line = shape.width * shape.channels, count = span_length(lines) * line;
    float *kept = job->outputs[outlet->output].data;
    row += run->first_row;
    if (kept && order_covers(run->order)) {
        float share = 1 / (float)order_step_rows(run->order, run->step);
        for (int64_t at = lines.first * line; at < lines.end * line; at++)
            kept[at] = (row ? kept[at] : 0) + share * values[at - lines.first * line];
    } else if (kept) {
        memcpy(kept + row * shape_size(shape) + lines.first * line, values,
               (size_t)count * sizeof *values);
    }
    return run->pixels.take && outlet->output == job->output_count - 1
               ? tell_pixels(run, row, lines, values)
               : TLY_OK;
}

// ---- The question ----

static void ask_for_outputs(struct run *run) {
    const struct job *job = run->job;
    struct question *question = &run->question;
    for (int index = 0; index < job->output_count + job->has_attention; index++) {
        run->fetches[question->fetch_count++] = job->outputs[index];
        if (job->label_kind != LABEL_MASK && !order_covers(run->order))
            continue;
        run->outlets[index] = (struct outlet){run, index};
        run->fetches[index].data = (float *)&run->outlets[index];
        question->line_writers[index] = write_lines;
    }
}

static void ask_for_losses(struct run *run, tly_feed labels) {
    const tly_graph *graph = run->job->graph;
    struct question *question = &run->question;
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        if (!(node->operation->flags & IS_LOSS))
            continue;
        labels.node = handle;
        labels.type = node->extras.label_type;
        question->line_readers[question->feed_count] =
            node->extras.label_lines > 1 ? read_mask_lines : NULL;
        run->feeds[question->feed_count++] = labels;
        run->fetches[question->fetch_count] =
            (tly_fetch){handle, &run->losses[question->fetch_count], NULL};
        question->fetch_count++;
    }
}

static void ask(struct run *run, int64_t rows) {
    const struct job *job = run->job;
    const struct order *order = run->order;
    bool bags = order->dataset->request.bags, jitters = order->training && job->options.jitter > 0;
    struct batch batch = {{job->input, order->dataset->type, rows, run, read_images},
                          {.rows = bags ? 1 : rows, .data = run, .read = read_labels}};
    if (jitters) {
        uint64_t key = random_mix(random_mix_text(order->seed, "jitter"), (uint64_t)run->step);
        run->jitter = (struct jitter){
            batch, order->dataset->request.shape, (float)job->options.jitter,
            key,   job->jitter_buffer.start,      order_share(order, run->step).first};
        batch = jitter_batch(&run->jitter);
    }
    run->feeds[0] = batch.images;
    run->question =
        (struct question){order->training ? TLY_TRAIN : TLY_INFER, run->feeds, run->fetches, 1,
                          .line_readers = {jitters ? NULL : read_image_lines}};
    if (!order->training) {
        ask_for_outputs(run);
        return;
    }
    ask_for_losses(run, batch.labels);
    run->question.bags =
        bags && (order->batch > 1 || order->ranks > 1) ? order_most_examples(order) : 0;
    run->question.share =
        (struct share){order->ranks > 1 ? ranks_sum : NULL, .context = job->ranks};
}

int64_t job_rows(const struct job *job, int order) {
    return order == 0 && job->trial_rows ? job->trial_rows
                                         : order_largest_step(&job->loading.orders[order]);
}

// The images take one feed, and each loss another.
static tly_status check_losses(const struct job *job) {
    const struct node *first = graph_first(job->graph, "loss");
    int losses = 0;
    for (tly_node handle = 0; handle < job->graph->node_count; handle++) {
        const struct node *node = job->graph->nodes[handle];
        if (!(node->operation->flags & IS_LOSS))
            continue;
        losses++;
        if (node->extras.label_type != first->extras.label_type ||
            node->extras.label_count != first->extras.label_count)
            return graph_blame(job->graph, node,
                               FAIL(TLY_INVALID,
                                    "it takes other labels than %s does, and the data has one kind",
                                    first->name));
    }
    if (losses < MOST_FEEDS)
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s has %d losses, and at most %d can be trained", job->options.model,
                losses, MOST_FEEDS - 1);
}

tly_status job_plan_order(struct job *job, int index) {
    struct order order = job->loading.orders[index];
    order.training = index == 0 && job->mode == TLY_TRAIN; // a page plans both modes
    if (order.training)
        TRY(check_losses(job));
    struct run run = {job, .order = &order};
    ask(&run, job_rows(job, index));
    return session_plan_question(job->session, &run.question);
}

// ---- Room for results ----

// For one of job->outputs, in the order that infers, which is the last.
static int64_t fetch_bytes(const struct job *job, int index) {
    const struct node *node = job->graph->nodes[job->outputs[index].node];
    const struct order *order = &job->loading.orders[job->loading.order_count - 1];
    if (job->label_kind == LABEL_MASK &&
        (!job->unlabelled || !job->json || job->options.masks || order_covers(order)))
        return 0;
    int64_t rows = order_covers(order) ? 1 : job_rows(job, job->loading.order_count - 1);
    int64_t values = job->outputs[index].part
                         ? rows
                         : size_multiply(shape_size(node->shape), node->one_row ? 1 : rows);
    return work_buffer_needed(size_multiply(values, sizeof(float)));
}

int64_t job_output_bytes(const struct job *job) {
    int64_t bytes = 0;
    if (job->mode == TLY_INFER || job->loading.order_count > 1)
        for (int index = 0; index < job->output_count + job->has_attention; index++)
            bytes = size_add(bytes, fetch_bytes(job, index));
    return bytes;
}

tly_status job_reserve_outputs(struct job *job) {
    if (job->datasets[0]->request.bags &&
        !(job->bag_ends = calloc((size_t)job->loading.orders[0].batch, sizeof *job->bag_ends)))
        return OUT_OF_MEMORY();
    if (job_output_bytes(job) == 0)
        return TLY_OK;
    TRY(work_buffer_reserve(job_output_bytes(job), &job->output_buffer));
    struct work_buffer rest = job->output_buffer;
    for (int index = 0; index < job->output_count + job->has_attention; index++)
        job->outputs[index].data = work_buffer_take(&rest, fetch_bytes(job, index));
    return TLY_OK;
}

// ---- Running ----

// Where this process's examples lie among the step's.
static void find_share(struct run *run) {
    struct order whole = order_whole(run->order);
    struct span examples = order_share(run->order, run->step);
    struct share *share = &run->question.share;
    share->rows = examples;
    share->all_rows = order_step_rows(&whole, run->step);
    if (!run->question.bags)
        return;
    share->bags = examples, share->all_bags = order_step_examples(&whole, run->step);
    share->rows = (struct span){0, 0};
    int64_t *ends = run->job->bag_ends;
    ends[0] = 0;
    for (int64_t position = 0; position < examples.end; position++) {
        int64_t bag = order_example(&whole, run->step, position);
        share->rows.end +=
            dataset_first_row(whole.dataset, bag + 1) - dataset_first_row(whole.dataset, bag);
        if (position < examples.first)
            share->rows.first = share->rows.end;
        else
            ends[position - examples.first] = span_length(share->rows);
    }
    run->question.bag_ends = ends;
    run->question.bags = size_max(span_length(examples), 1);
}

tly_status job_train(struct job *job, int64_t step, double *loss) {
    struct run run = {job, &job->loading.orders[0], .step = step};
    loader_begin(job->loader, 0, step);
    bool alone =
        run.order->ranks == 1 && !(run.order->dataset->request.bags && run.order->batch > 1);
    ask(&run, alone ? order_step_rows(run.order, step) : job_rows(job, 0));
    find_share(&run);
    TRY(session_answer(job->session, &run.question));
    *loss = 0;
    for (size_t index = 0; index < run.question.fetch_count; index++)
        *loss += run.losses[index];
    return job_end_step(job, loss);
}

tly_status job_infer(struct job *job, int order, int64_t step, struct pixel_listener pixels) {
    struct run run = {job, &job->loading.orders[order], step, .pixels = pixels};
    loader_begin(job->loader, order, step);
    for (int64_t rows = order_step_rows(run.order, step); run.first_row < rows;
         run.first_row += run.feeds[0].rows) {
        ask(&run, size_min(rows - run.first_row, job_rows(job, order)));
        TRY(session_answer(job->session, &run.question));
    }
    TRY(job_end_step(job, &(double){0}));
    return job_progress(job, json_pack("{sIsI}", "batch", (json_int_t)step + 1, "last_batch",
                                       (json_int_t)order_steps(run.order)));
}
