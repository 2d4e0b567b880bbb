// Walks a plan: each loop's rounds and each instruction, with the allocations before it and the
// frees after.
#include "base/error.h"
#include "base/machine.h"
#include "execution/state.h"
#include "kernels/update.h"

// ---- Buffers ----

static void take_buffer(struct run *run, const struct instruction *instruction, int index) {
    const struct plan *plan = run->plan;
    const struct buffer *buffer = &plan->buffers[index];
    const struct plan_value *value = &plan->values[buffer->value];
    struct allocator *allocator = &run->session->allocator;
    int64_t rows = buffer->rows;
    if (value->has_rows && !buffer->whole_run) {
        rows = span_length(round_of(run, buffer->loop)->rows);
        rows = buffer->tower == NONE ? rows : tower_rows(rows, buffer->tower, plan->options.towers);
    }
    struct allocation *allocation = &run->compiled->allocations[index];
    *allocation = (struct allocation){
        0, buffer->device, allocator->devices[buffer->device].variable_bytes + buffer->offset,
        rows == buffer->rows ? buffer->bytes : rows * value->bytes};

    // A buffer that is allocated before its first writer runs is traced under its own layer.
    bool ahead = buffer->whole_run || buffer->loop != instruction->loop;
    struct event event = {.step = run->step,
                          .op = block_node(plan, ahead ? value->block : instruction->block)->name,
                          .phase = buffer->whole_run ? PHASE_SETUP : instruction->phase,
                          .tensor = {.name = value->name,
                                     .dtype = element_types[value->element].name,
                                     .shape = {rows},
                                     .rank = value->rank + value->has_rows,
                                     .category = value->category,
                                     .kept_for = block_node(plan, buffer->kept_for)->name,
                                     .why = buffer->why}};
    int64_t *shape = event.tensor.shape + value->has_rows;
    for (int axis = 0; axis < value->rank; axis++)
        shape[axis] = value->bytes ? value->shape[axis] : buffer->bytes;
    if (buffer->lines && value->bytes)
        shape[0] = shape[0] / value->lines * (buffer->bytes / (value->bytes / value->lines));
    allocator_take(allocator, allocation, &event);
}

static void release_buffer(tly_session *session, struct compiled_plan *compiled, int index,
                           int block, enum phase phase, int64_t step) {
    const struct plan *plan = compiled->plan;
    struct event event = {.step = step,
                          .op = block_node(plan, block)->name,
                          .phase = phase,
                          .tensor.name = plan->values[plan->buffers[index].value].name};
    allocator_release(&session->allocator, &compiled->allocations[index], &event);
}

static void release_all(tly_session *session, struct compiled_plan *compiled, bool whole_run,
                        int64_t step) {
    const struct plan *plan = compiled->plan;
    for (int index = plan->held_count; index < plan->buffer_count; index++)
        if (compiled->allocations[index].id && plan->buffers[index].whole_run == whole_run)
            release_buffer(session, compiled, index, plan->values[plan->buffers[index].value].block,
                           PHASE_TEARDOWN, step);
}

void release_resident(tly_session *session) {
    if (session->resident)
        release_all(session, session->resident, true, session->step);
    session->resident = NULL;
    session->prepared = false;
}

void take_resident(struct run *run) {
    if (run->session->resident == run->compiled)
        return;
    for (int index = run->plan->held_count; index < run->plan->buffer_count; index++)
        if (run->plan->buffers[index].whole_run)
            take_buffer(run, run->plan->instructions, index);
    run->session->resident = run->compiled;
}

// A buffer lives through all the rounds of the loops inside its own.
static bool at_edge(const struct run *run, const struct buffer *buffer, enum edge edge) {
    const struct round *home = round_of(run, buffer->loop);
    for (const struct round *round = run->round; round != home; round = round->outer)
        if (!round->is[edge])
            return false;
    return true;
}

static void begin_buffer(struct run *run, const struct instruction *instruction, int index) {
    const struct buffer *buffer = &run->plan->buffers[index];
    const struct allocation *allocation = &run->compiled->allocations[index];
    tly_session *session = run->session;
    if (!buffer->whole_run)
        take_buffer(run, instruction, index);
    if (buffer->zeroed && !session->allocator.journal.dry_run)
        fill_zero(&session->processors[buffer->device],
                  allocator_address(&session->allocator, allocation), allocation->bytes);
}

// ---- Instructions and loops ----

static tly_status step_through(struct run *run, int index) {
    const struct plan *plan = run->plan;
    const struct instruction *instruction = &plan->instructions[index];
    struct journal *journal = &run->session->allocator.journal;
    int64_t start = run->session->settings.profile ? machine_nanoseconds() : 0;
    for (int born = instruction->first_born; born != NONE; born = plan->buffers[born].next_born)
        if (at_edge(run, &plan->buffers[born], EDGE_FIRST))
            begin_buffer(run, instruction, born);

    const struct lines *lines = instruction->lines ? &instruction->lines[run->round->band] : NULL;
    bool is_done = instruction->lasts && run->session->prepared;
    if (!is_done && (!lines || lines->first < lines->end)) {
        announce_operation(run, instruction);
        double share = (double)span_length(run->round->rows) / (double)plan->subdivision_rows /
                       (lines ? plan->loops[instruction->loop].bands : 1);
        if (journal->dry_run)
            journal->model_ns =
                size_add(journal->model_ns, size_of_double(1e9 * share * instruction->seconds));
        else
            TRY(perform(run, instruction));
    }
    run->compiled->nanoseconds[index] += start ? machine_nanoseconds() - start : 0;

    for (int dying = instruction->first_dying; dying != NONE;
         dying = plan->buffers[dying].next_dying)
        if (!plan->buffers[dying].whole_run && at_edge(run, &plan->buffers[dying], EDGE_LAST))
            release_buffer(run->session, run->compiled, dying, instruction->block,
                           instruction->phase, run->step);
    return TLY_OK;
}

// Moves on to the next band, or else to the next images. Bags have lengths of their own.
static void advance(const struct run *run, const struct loop *loop, struct round *round) {
    const int64_t *bag_ends = round->loop == SUBDIVISIONS ? run->request->bag_ends : NULL;
    int64_t end = round->outer->rows.end;
    round->band = (int)(++round->number % loop->bands);
    if (round->band == 0)
        round->rows =
            (struct span){round->rows.end, bag_ends ? bag_ends[round->number]
                                                    : size_min(round->rows.end + loop->rows, end)};
    round->is[EDGE_FIRST] = round->number == 0;
    round->is[EDGE_LAST] = round->rows.end == end && round->band == loop->bands - 1;
}

// The outermost loop that an instruction is in, inside the current one; or NONE.
static int next_loop(const struct run *run, int instruction) {
    int found = NONE;
    for (int loop = run->plan->instructions[instruction].loop; loop != run->round->loop;
         loop = run->plan->loops[loop].outer)
        found = loop;
    return found;
}

static tly_status run_round(struct run *run, const struct round *round, int first, int last) {
    for (int index = first; index <= last; index++) {
        run->round = round;
        int inner = next_loop(run, index);
        if (inner == NONE) {
            TRY(step_through(run, index));
            continue;
        }
        const struct loop *loop = &run->plan->loops[inner];
        struct round next = {round, inner, {0, round->rows.first}, .number = -1};
        while (!next.is[EDGE_LAST]) {
            advance(run, loop, &next);
            TRY(run_round(run, &next, loop->first, loop->last));
        }
        index = loop->last;
    }
    return TLY_OK;
}

tly_status execute(struct run *run) {
    struct round whole = {NULL, NONE, .rows = {0, run->rows}};
    tly_status status = run_round(run, &whole, 0, run->plan->instruction_count - 1);
    run->round = NULL;
    run->session->prepared = status == TLY_OK;
    if (status != TLY_OK)
        release_all(run->session, run->compiled, false, run->step);
    return status;
}
