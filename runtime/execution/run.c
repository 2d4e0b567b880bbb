// From a caller's feeds and fetches to a plan, the memory and threads that it needs, and its run.
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/machine.h"
#include "execution/state.h"
#include "kernels/blas.h"

static tly_status check_feed(const struct node *node, const tly_feed *feed, int64_t batch) {
    unsigned flags = node->operation->flags;
    if (!(flags & (IS_INPUT | IS_LOSS)))
        return FAIL(TLY_INVALID, "only an input or a loss can be fed");
    if (flags & IS_INPUT && feed->type != TLY_U8 && feed->type != TLY_F32)
        return FAIL(TLY_INVALID, "images are TLY_U8 or TLY_F32");
    if (flags & IS_LOSS && feed->type != node->extras.label_type)
        return FAIL(TLY_INVALID, "its labels are %s",
                    node->extras.label_type == TLY_I32 ? "TLY_I32" : "TLY_F32");
    if (feed->rows != (node->one_row ? 1 : batch))
        return FAIL(TLY_INVALID, "it is fed %lld rows, but takes %lld", (long long)feed->rows,
                    (long long)(node->one_row ? 1 : batch));
    return TLY_OK;
}

static tly_status read_feeds(const tly_graph *graph, const tly_feed *feeds,
                             struct plan_request *request) {
    for (int index = request->feed_count - 1; index >= 0; index--) {
        TRY(graph_check_node(graph, feeds[index].node));
        if (graph->nodes[feeds[index].node]->operation->flags & IS_INPUT)
            request->rows = feeds[index].rows;
    }
    if (request->rows < 1)
        return FAIL(TLY_INVALID, "a run needs at least one image, fed to an input node");
    for (int index = 0; index < request->feed_count; index++) {
        const struct node *node = graph->nodes[feeds[index].node];
        tly_status status = check_feed(node, &feeds[index], request->rows);
        for (int earlier = 0; earlier < index; earlier++)
            if (feeds[earlier].node == feeds[index].node)
                status = FAIL(TLY_INVALID, "it is fed twice");
        if (status != TLY_OK)
            return graph_blame(graph, node, status);
        request->feeds[index] = (struct plan_feed){feeds[index].node, feeds[index].type};
    }
    return TLY_OK;
}

static tly_status read_fetches(const tly_graph *graph, const tly_fetch *fetches,
                               struct plan_request *request) {
    if (request->fetch_count == 0 && request->mode == TLY_INFER)
        return FAIL(TLY_INVALID, "a run that does not train must fetch something");
    for (int index = 0; index < request->fetch_count; index++) {
        TRY(graph_check_node(graph, fetches[index].node));
        const struct node *node = graph->nodes[fetches[index].node];
        const char *part = fetches[index].part;
        if (part && (!node->operation->part || strcmp(part, node->operation->part) != 0))
            return graph_blame(graph, node, FAIL(TLY_INVALID, "it has no part '%.60s'", part));
        request->fetches[index] = (struct plan_fetch){fetches[index].node, part != NULL};
    }
    return TLY_OK;
}

static tly_status read_request(const tly_session *session, tly_mode mode, const tly_feed *feeds,
                               size_t feed_count, const tly_fetch *fetches, size_t fetch_count,
                               struct plan_request *request) {
    if (!session || (feed_count && !feeds) || (fetch_count && !fetches) ||
        (mode != TLY_INFER && mode != TLY_TRAIN))
        return FAIL(TLY_INVALID, "a run takes a session, a mode, and arrays of feeds and fetches");
    if (feed_count > MOST_FEEDS || fetch_count > MOST_FETCHES)
        return FAIL(TLY_INVALID, "a run has at most %d feeds and %d fetches", MOST_FEEDS,
                    MOST_FETCHES);
    *request = (struct plan_request){mode, 0, (int)feed_count, .fetch_count = (int)fetch_count};
    TRY(read_feeds(session->graph, feeds, request));
    return read_fetches(session->graph, fetches, request);
}

// A loss that was only assumed may be wrong for a model that is only planned.
static tly_status check_training(const struct plan *plan, bool running) {
    const tly_graph *graph = plan->graph;
    for (int index = 0; plan->request.mode == TLY_TRAIN && index < plan->instruction_count;
         index++) {
        const struct instruction *instruction = &plan->instructions[index];
        const struct node *node = graph->nodes[plan->nodes[instruction->node].handle];
        bool has_no_kernel =
            running && instruction->kind == INSTRUCTION_STAGE && !instruction->stage->run;
        bool is_checked = node->operation->check_training &&
                          (running || (!node->assumed && node->operation->flags & IS_LOSS));
        tly_status status =
            is_checked ? node->operation->check_training(node, graph->nodes[node->inputs[0]])
                       : TLY_OK;
        if (status == TLY_OK && has_no_kernel)
            status = FAIL(TLY_INVALID, "a %s layer can be planned and run forward, but not trained",
                          node->operation->kind);
        if (status != TLY_OK)
            return graph_blame(graph, node, status);
    }
    return TLY_OK;
}

tly_status tly_session_plan(tly_session *session, tly_mode mode, const tly_feed *feeds,
                            size_t feed_count, const tly_fetch *fetches, size_t fetch_count) {
    struct plan_request request;
    TRY(read_request(session, mode, feeds, feed_count, fetches, fetch_count, &request));
    TRY(find_plan(session, &request, true));
    TRY(check_training(session->last->plan, false));
    return session->last->plan->fits ? TLY_OK : refuse_plan(session, session->last);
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
    if (processor->threads > 0)
        return TLY_OK;
    if (!processor_start(&wanted))
        return FAIL(TLY_NO_MEMORY, "there is no room for %d threads", wanted.threads);
    *processor = wanted;
    return TLY_OK;
}

static tly_status start_threads(tly_session *session, const struct plan *plan) {
    int threads = 0;
    TRY(start_once(&session->tower_team,
                   (struct processor){plan->options.processor.set, plan->options.towers, NULL}));
    for (int device = 0; device < plan->device_count; device++) {
        TRY(start_once(&session->processors[device], device_processor(&plan->options, device)));
        threads += session->processors[device].threads;
    }
    if (threads <= session->blas_threads || !plan_uses_blas(plan))
        return TLY_OK;
    // OpenBLAS would wait for this room for ever.
    int64_t bytes = (int64_t)threads * BLAS_MAPPED_BYTES_PER_THREAD;
    if (machine_address_space_left() < bytes)
        return FAIL(TLY_NO_MEMORY,
                    "OpenBLAS needs %lld bytes of address space for %d threads, which `ulimit -v` "
                    "does not leave",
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
        TRY(hold_variable(session, &plan->variables[index], &compiled->variables[index]));
    take_resident(run);
    return TLY_OK;
}

static struct run run_of(tly_session *session, int64_t rows) {
    bool trains = session->last->plan->request.mode == TLY_TRAIN;
    return (struct run){session, session->last, .rows = rows, .step = session->step + trains,
                        .loss = NAN};
}

static tly_status traced_run(struct run *run) {
    const struct settings *settings = &run->session->settings;
    struct journal *journal = &run->session->allocator.journal;
    int64_t start = machine_nanoseconds();
    journal->muted =
        run->step < settings->first_traced_step || run->step > settings->last_traced_step;
    announce_run(run);
    tly_status status = execute(run);
    if (status == TLY_OK)
        announce_step(run, machine_nanoseconds() - start);
    if (run->diverged) { // the same again, watching every layer, for the first that went wrong
        journal->muted = run->diagnosing = true;
        execute(run);
    }
    journal->muted = false;
    return status;
}

tly_status tly_session_run(tly_session *session, tly_mode mode, const tly_feed *feeds,
                           size_t feed_count, const tly_fetch *fetches, size_t fetch_count) {
    struct plan_request request;
    TRY(read_request(session, mode, feeds, feed_count, fetches, fetch_count, &request));
    for (size_t index = 0; index < feed_count; index++)
        if (!feeds[index].data && !feeds[index].read)
            return FAIL(TLY_INVALID, "the feed for %s has no data",
                        session->graph->nodes[feeds[index].node]->name);
    for (size_t index = 0; index < fetch_count; index++)
        if (!fetches[index].data)
            return FAIL(TLY_INVALID, "the fetch of %s has nowhere to go",
                        session->graph->nodes[fetches[index].node]->name);
    TRY(journal_join_environment(&session->allocator.journal));
    TRY(find_plan(session, &request, false));
    TRY(check_training(session->last->plan, true));
    if (!session->last->plan->fits)
        return refuse_plan(session, session->last);

    struct run run = run_of(session, request.rows);
    run.feeds = feeds;
    run.fetches = fetches;
    TRY(take_memory(&run));
    TRY(start_threads(session, run.compiled->plan));
    TRY(traced_run(&run));
    session->step = run.step;
    run.compiled->runs++;
    return journal_flush(&session->allocator.journal);
}

tly_status session_rehearse(tly_session *session) {
    if (!session->last || allocator_reserved_bytes(&session->allocator) > 0)
        return FAIL(TLY_INVALID, "only a session that has planned, and has not run, can rehearse");
    session->allocator.journal.rehearsing = true;
    struct run run = run_of(session, session->last->plan->request.rows);
    TRY(take_memory(&run));
    TRY(traced_run(&run));
    session->step = run.step;
    return journal_flush(&session->allocator.journal);
}
