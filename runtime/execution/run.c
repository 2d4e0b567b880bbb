// Finds a request's plan, gets the memory and threads that it needs, and runs it.
#include <math.h>

#include "base/error.h"
#include "base/machine.h"
#include "execution/state.h"
#include "kernels/blas.h"

tly_status tly_session_plan_request(tly_session *session, const tly_request *request) {
    struct plan_request planned;
    if (!session)
        return FAIL(TLY_INVALID, INCOMPLETE_REQUEST);
    TRY(read_request(session->graph, request, false, &planned));
    TRY(find_plan(session, &planned, true));
    TRY(check_training(session->last->plan, false));
    return session->last->plan->fits ? TLY_OK : refuse_plan(session, session->last);
}

tly_status tly_session_plan(tly_session *session, tly_mode mode, const tly_feed *feeds,
                            size_t feed_count, const tly_fetch *fetches, size_t fetch_count) {
    return tly_session_plan_request(
        session, &(tly_request){mode, feeds, feed_count, fetches, .fetch_count = fetch_count});
}

// ---- Getting ready ----

void stop_threads(tly_session *session) {
    processor_stop(&session->tower_team);
    session->tower_team.threads = 0;
    for (int device = 0; device < MOST_DEVICES; device++) {
        processor_stop(&session->processors[device]);
        session->processors[device].threads = 0;
    }
}

static tly_status start_once(struct processor *processor, struct processor wanted) {
    if (processor_is_running(processor) && processor->threads == wanted.threads)
        return TLY_OK;
    processor_stop(processor);
    if (!processor_start(&wanted))
        return FAIL(TLY_NO_MEMORY, "there is no memory for %d threads", wanted.threads);
    *processor = wanted;
    return TLY_OK;
}

static tly_status start_threads(tly_session *session, const struct plan *plan) {
    TRY(start_once(&session->tower_team,
                   (struct processor){plan->options.processor.set, plan->options.towers, NULL}));
    for (int device = 0; device < plan->device_count; device++) {
        TRY(start_once(&session->processors[device], device_processor(&plan->options, device)));
        session->lone_processors[device] = processor_alone(&session->processors[device]);
    }
    return TLY_OK;
}

static tly_status start_blas(tly_session *session, const struct plan *plan) {
    int threads = 0;
    for (int device = 0; device < plan->device_count; device++)
        threads += session->processors[device].threads;
    if (threads <= session->blas_threads || !plan_uses_blas(plan))
        return TLY_OK;
    // OpenBLAS would retry for ever if it could not map its buffers.
    int64_t bytes = (int64_t)threads * BLAS_MAPPED_BYTES_PER_THREAD;
    if (machine_commit_left() < bytes || !blas_can_map(threads))
        return FAIL(TLY_NO_MEMORY,
                    "OpenBLAS needs %lld bytes of address space for %d threads, which `ulimit -v` "
                    "or strict overcommit does not leave",
                    (long long)bytes, threads);
    blas_prepare();
    session->blas_threads = threads;
    return TLY_OK;
}

static tly_status take_memory(struct run *run) {
    tly_session *session = run->session;
    struct compiled_plan *compiled = run->compiled;
    const struct plan *plan = compiled->plan;
    if (session->resident != compiled)
        release_resident(session);
    announce_plan(run);
    int64_t bytes[MOST_DEVICES];
    plan_needs(session, plan, bytes);
    TRY(size_pools(session, bytes));
    for (int index = 0; index < plan->variable_count; index++)
        TRY(hold_variable(session, &plan->variables[index], &compiled->allocations[index]));
    take_resident(run);
    return TLY_OK;
}

static struct run run_of(tly_session *session, const tly_request *request, struct share share,
                         int64_t rows) {
    const struct plan *plan = session->last->plan;
    if (request->bags && request->bag_ends)
        rows = request->bag_ends[request->bags - 1];
    return (struct run){session,
                        session->last,
                        plan,
                        request,
                        share,
                        share.sum ? span_length(share.rows) : rows,
                        session->step + (plan->request.mode == TLY_TRAIN),
                        .loss = NAN};
}

// A divisor that depends on the labels must be known before the first subdivision's gradient is.
static tly_status weigh_labels(struct run *run) {
    for (size_t index = 0; index < run->request->feed_count; index++) {
        const tly_feed *feed = &run->request->feeds[index];
        const struct node *node = run->session->graph->nodes[feed->node];
        if (!node->extras.weighs_labels)
            continue;
        const struct share *share = &run->share;
        int64_t bags = share->sum ? span_length(share->bags) : size_max(run->request->bags, 1);
        int64_t rows = node->one_row ? bags : run->rows;
        size_t bytes = (size_t)node->extras.label_count * sizeof(float);
        void *label = malloc(bytes);
        tly_status status = label ? TLY_OK : OUT_OF_MEMORY();
        for (int64_t row = 0; status == TLY_OK && row < rows; row++) {
            if (feed->read)
                status = feed->read(feed->data, row, 1, label);
            else
                memcpy(label, (const char *)feed->data + (size_t)row * bytes, bytes);
            if (status == TLY_OK)
                run->label_weights[index] += node->operation->weigh_label(node, label);
        }
        free(label);
        TRY(status);
        TRY(sum_over_processes(run, TLY_F64, &run->label_weights[index], 1));
    }
    return TLY_OK;
}

static tly_status traced_run(struct run *run) {
    struct span traced = run->session->settings.traced_steps;
    struct journal *journal = &run->session->allocator.journal;
    int64_t start = machine_nanoseconds();
    journal->muted = traced.end > 0 && (run->step < traced.first || run->step >= traced.end);
    announce_run(run);
    run->session->divergence = (struct divergence){0};
    split_statistics(run);
    tly_status status = execute(run);
    if (status == TLY_OK)
        status = join_statistics(run);
    if (status == TLY_OK)
        announce_step(run, machine_nanoseconds() - start);
    if (status == TLY_OK && run->step > run->session->step)
        run->session->half_updated = run->session->moved_statistics = false;
    // Running it again, with every layer watched, finds the first that went wrong.
    if (run->session->divergence.happened) {
        journal->muted = run->diagnosing = true;
        execute(run);
    }
    journal->muted = false;
    return status;
}

// What only a run needs, and planning does not.
static tly_status check_data(const tly_graph *graph, const tly_request *request, int64_t rows,
                             bool is_shared) {
    for (const tly_feed *feed = request->feeds; feed < request->feeds + request->feed_count; feed++)
        if (!feed->read && (!feed->data || request->line_readers[feed - request->feeds]))
            return FAIL(TLY_INVALID, "the feed for %s has no data, or a line reader and no `read`",
                        graph->nodes[feed->node]->name);
    for (size_t index = 0; index < request->fetch_count; index++)
        if (!request->fetches[index].data && !request->line_writers[index])
            return FAIL(TLY_INVALID, "the fetch of %s has nowhere to go",
                        graph->nodes[request->fetches[index].node]->name);
    for (int64_t bag = 0, start = 0; bag < request->bags && !is_shared; bag++) {
        int64_t end = request->bag_ends ? request->bag_ends[bag] : 0;
        if (end <= start || end - start > rows)
            return FAIL(TLY_INVALID, "bag_ends must give each bag from 1 to %lld images",
                        (long long)rows);
        start = end;
    }
    return TLY_OK;
}

tly_status session_run_shared(tly_session *session, const tly_request *request,
                              struct share share) {
    struct plan_request planned;
    if (!session)
        return FAIL(TLY_INVALID, INCOMPLETE_REQUEST);
    TRY(read_request(session->graph, request, share.sum, &planned));
    TRY(check_data(session->graph, request, planned.rows, share.sum));
    if (request->mode == TLY_TRAIN)
        TRY(schedule_check_step(&session->graph->schedule, session->step + 1));
    TRY(journal_join_environment(&session->allocator.journal));
    TRY(find_plan(session, &planned, false));
    TRY(check_training(session->last->plan, true));
    TRY(plan_check_kernels(session->last->plan));
    if (!session->last->plan->fits)
        return refuse_plan(session, session->last);

    struct run run = run_of(session, request, share, planned.rows);
    TRY(weigh_labels(&run));
    TRY(start_threads(session, run.plan));
    TRY(take_memory(&run));
    TRY(start_blas(session, run.plan));
    TRY(traced_run(&run));
    // Training clears this again if it has recorded the examples.
    session->provenance.incomplete |= run.plan->request.mode == TLY_TRAIN;
    session->step = run.step;
    run.compiled->runs++;
    return journal_flush(&session->allocator.journal);
}

tly_status tly_session_run_request(tly_session *session, const tly_request *request) {
    return session_run_shared(session, request, (struct share){0});
}

tly_status tly_session_run(tly_session *session, tly_mode mode, const tly_feed *feeds,
                           size_t feed_count, const tly_fetch *fetches, size_t fetch_count) {
    return tly_session_run_request(
        session, &(tly_request){mode, feeds, feed_count, fetches, .fetch_count = fetch_count});
}

tly_status session_dry_run(tly_session *session, void (*visit)(void *, const struct event *),
                           void *context) {
    if (!session->last || allocator_reserved_bytes(&session->allocator) > 0)
        return FAIL(TLY_INVALID,
                    "only a session that has planned, and has not run, can do a dry run");
    session->allocator.journal.dry_run = true;
    session->allocator.journal.visit = visit;
    session->allocator.journal.context = context;
    const struct plan_request *request = &session->last->plan->request;
    tly_request without_data = {.bags = request->bags};
    struct run run = run_of(session, &without_data, (struct share){0},
                            request->rows * size_max(request->bags, 1));
    TRY(take_memory(&run));
    TRY(traced_run(&run));
    session->step = run.step;
    return journal_flush(&session->allocator.journal);
}
