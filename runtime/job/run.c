// A job's feeds and fetches. Planning and running share them, so a run never compiles anew.
#include "base/error.h"
#include "base/random.h"
#include "detection/jitter.h"
#include "job/job.h"

struct run {
    tly_mode mode;
    tly_feed feeds[MOST_FEEDS];
    tly_fetch fetches[MOST_FEEDS + MOST_OUTPUTS];
    size_t feed_count, fetch_count;
    float losses[MOST_FEEDS];
};

static void describe_run(const struct job *job, int order, struct batch batch, struct run *run) {
    *run = (struct run){.mode = order == 0 ? job->mode : TLY_INFER, .feed_count = 1};
    run->feeds[0] = batch.images;
    run->feeds[0].node = job->input;
    if (run->mode == TLY_INFER) {
        for (int index = 0; index < job->output_count + job->has_attention; index++)
            run->fetches[run->fetch_count++] = job->outputs[index];
        return;
    }
    for (tly_node handle = 0; handle < job->graph->node_count; handle++) {
        const struct node *node = job->graph->nodes[handle];
        if (!(node->operation->flags & IS_LOSS))
            continue;
        batch.labels.node = handle;
        batch.labels.type = node->extras.label_type;
        run->feeds[run->feed_count++] = batch.labels;
        run->fetches[run->fetch_count] = (tly_fetch){handle, &run->losses[run->fetch_count], NULL};
        run->fetch_count++;
    }
}

int64_t job_rows(const struct job *job, int order) {
    return order == 0 && job->trial_rows ? job->trial_rows
                                         : order_largest_step(&job->loading.orders[order]);
}

// The images take one feed, and each loss another.
static tly_status check_losses(const struct job *job) {
    int losses = 0;
    for (tly_node handle = 0; handle < job->graph->node_count; handle++)
        losses += (job->graph->nodes[handle]->operation->flags & IS_LOSS) != 0;
    if (losses < MOST_FEEDS)
        return TLY_OK;
    return FAIL(TLY_INVALID, "%s has %d losses, and at most %d can be trained", job->options.model,
                losses, MOST_FEEDS - 1);
}

static tly_status never_read(const void *context, int64_t first, int64_t count, void *rows) {
    (void)context, (void)first, (void)count, (void)rows;
    return TLY_FAILED;
}

tly_status job_plan_order(struct job *job, int order) {
    if (job->mode == TLY_TRAIN)
        TRY(check_losses(job));
    const struct dataset *dataset = job->loading.orders[order].dataset;
    int64_t rows = job_rows(job, order);
    struct batch batch = {.images = {.type = dataset->type, .rows = rows, .read = never_read},
                          .labels = {.rows = dataset->request.bags ? 1 : rows, .read = never_read}};
    struct run run;
    describe_run(job, order, batch, &run);
    return tly_session_plan(job->session, run.mode, run.feeds, run.feed_count, run.fetches,
                            run.fetch_count);
}

// Room for one of job->outputs, in the order that infers, which is the last.
static int64_t fetch_bytes(const struct job *job, int index) {
    const struct node *node = job->graph->nodes[job->outputs[index].node];
    int64_t rows = job_rows(job, job->loading.order_count - 1);
    int64_t values = job->outputs[index].part
                         ? rows
                         : size_multiply(shape_size(node->shape), node->one_row ? 1 : rows);
    return room_needed(size_multiply(values, sizeof(float)));
}

int64_t job_output_bytes(const struct job *job) {
    int64_t bytes = 0;
    if (job->mode == TLY_INFER || job->loading.order_count > 1)
        for (int index = 0; index < job->output_count + job->has_attention; index++)
            bytes = size_add(bytes, fetch_bytes(job, index));
    return bytes;
}

tly_status job_reserve_outputs(struct job *job) {
    if (job_output_bytes(job) == 0)
        return TLY_OK;
    TRY(room_reserve(job_output_bytes(job), &job->output_room));
    struct room rest = job->output_room;
    for (int index = 0; index < job->output_count + job->has_attention; index++)
        job->outputs[index].data = room_take(&rest, fetch_bytes(job, index));
    return TLY_OK;
}

static tly_status run_step(struct job *job, int order, int64_t step, struct run *run) {
    struct batch batch = loader_batch(job->loader, order, step);
    uint64_t key = random_mix_text(job->loading.orders[order].seed, "jitter");
    struct jitter jitter = {batch, job->graph->nodes[job->input]->shape, (float)job->options.jitter,
                            random_mix(key, (uint64_t)step), job->jitter_room.start};
    describe_run(job, order, order == 0 && jitter.spare ? jitter_batch(&jitter) : batch, run);
    return tly_session_run(job->session, run->mode, run->feeds, run->feed_count, run->fetches,
                           run->fetch_count);
}

tly_status job_train(struct job *job, int64_t step, double *loss) {
    struct run run;
    TRY(run_step(job, 0, step, &run));
    *loss = 0;
    for (size_t index = 0; index < run.fetch_count; index++)
        *loss += run.losses[index];
    return TLY_OK;
}

tly_status job_infer(struct job *job, int order, int64_t step) {
    struct run run;
    TRY(run_step(job, order, step, &run));
    return job_progress(job, json_pack("{sIsI}", "batch", (json_int_t)step + 1, "last_batch",
                                       (json_int_t)order_steps(&job->loading.orders[order])));
}
