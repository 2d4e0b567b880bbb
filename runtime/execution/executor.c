// Walks a plan: passes, loops and instructions, with the allocations before each and the frees
// after.
#include "base/error.h"
#include "base/machine.h"
#include "execution/state.h"

static void take_buffer(struct run *run, const struct instruction *instruction, int index) {
    const struct plan *plan = run->compiled->plan;
    const struct buffer *buffer = &plan->buffers[index];
    const struct value *value = &plan->values[buffer->value];
    struct allocator *allocator = &run->session->allocator;
    struct span span = buffer->looped ? run->round : run->pass;
    int64_t rows = buffer->whole_run ? buffer->rows
                   : buffer->tower == NONE
                       ? span.end - span.first
                       : tower_rows(span.end - span.first, buffer->tower, plan->options.towers);
    struct allocation *allocation = &run->compiled->allocations[index];
    *allocation = (struct allocation){
        0, buffer->device, allocator->devices[buffer->device].variable_bytes + buffer->offset,
        value->has_rows ? rows * value->bytes : buffer->bytes};

    // What is allocated ahead of its first writer is told under its own layer.
    bool ahead = buffer->whole_run || (instruction->loop_first != NONE && !buffer->looped) ||
                 value->spans_passes;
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
    for (int axis = 0; axis < value->rank; axis++)
        event.tensor.shape[axis + value->has_rows] =
            value->bytes ? value->shape[axis] : buffer->bytes;
    allocator_take(allocator, allocation, &event);
}

static void release_buffer(tly_session *session, struct compiled_plan *compiled, int index,
                           int node, enum phase phase, int64_t step) {
    const struct plan *plan = compiled->plan;
    struct event event = {.step = step,
                          .op = block_node(plan, node)->name,
                          .phase = phase,
                          .tensor.name = plan->values[plan->buffers[index].value].name};
    allocator_release(&session->allocator, &compiled->allocations[index], &event);
}

static void release_all(tly_session *session, struct compiled_plan *compiled, bool whole_run,
                        int64_t step) {
    const struct plan *plan = compiled->plan;
    for (int index = 0; index < plan->buffer_count; index++)
        if (compiled->allocations[index].id && plan->buffers[index].whole_run == whole_run)
            release_buffer(session, compiled, index, plan->values[plan->buffers[index].value].block,
                           PHASE_TEARDOWN, step);
}

void release_resident(tly_session *session) {
    if (session->resident)
        release_all(session, session->resident, true, session->step);
    session->resident = NULL;
}

void take_resident(struct run *run) {
    const struct plan *plan = run->compiled->plan;
    for (int index = 0; run->session->resident != run->compiled && index < plan->buffer_count;
         index++)
        if (plan->buffers[index].whole_run)
            take_buffer(run, plan->instructions, index);
    run->session->resident = run->compiled;
}

// A buffer that spans a loop's rounds, or the passes, is freed only in the last.
static bool dies_now(const struct run *run, const struct buffer *buffer) {
    if (buffer->whole_run)
        return false;
    bool last_round = run->round.end == run->pass.end - run->pass.first,
         last_pass = run->pass.end == run->rows;
    return buffer->looped ||
           (last_round && (last_pass || !run->compiled->plan->values[buffer->value].spans_passes));
}

static tly_status step_through(struct run *run, int index) {
    struct compiled_plan *compiled = run->compiled;
    const struct plan *plan = compiled->plan;
    const struct instruction *instruction = &plan->instructions[index];
    struct journal *journal = &run->session->allocator.journal;
    for (int buffer = instruction->first_born; buffer != NONE;
         buffer = plan->buffers[buffer].next_born)
        if (!compiled->allocations[buffer].id)
            take_buffer(run, instruction, buffer);
    announce_operation(run, instruction);

    if (journal->rehearsing) {
        double share = (double)(run->round.end - run->round.first) / (double)plan->pass_rows;
        journal->model_ns =
            size_add(journal->model_ns, size_of_double(1e9 * share * instruction->seconds));
    } else {
        int64_t start = run->session->settings.profile ? machine_nanoseconds() : 0;
        TRY(perform(run, instruction));
        compiled->nanoseconds[index] += start ? machine_nanoseconds() - start : 0;
    }

    for (int buffer = instruction->first_dying; buffer != NONE;
         buffer = plan->buffers[buffer].next_dying)
        if (dies_now(run, &plan->buffers[buffer]))
            release_buffer(run->session, compiled, buffer, instruction->block, instruction->phase,
                           run->step);
    return TLY_OK;
}

// An instruction outside any loop is a loop of one instruction and one round.
static tly_status run_instructions(struct run *run, int first, int end) {
    const struct plan *plan = run->compiled->plan;
    int64_t rows = run->pass.end - run->pass.first;
    while (first < end) {
        bool loops = plan->instructions[first].loop_first != NONE;
        int last = loops ? plan->instructions[first].loop_last : first;
        for (run->round.end = 0; run->round.end < rows;) {
            run->round = (struct span){
                run->round.end, loops ? size_min(rows, run->round.end + plan->chunk_rows) : rows};
            for (int index = first; index <= last; index++)
                TRY(step_through(run, index));
        }
        first = last + 1;
    }
    return TLY_OK;
}

static tly_status run_passes(struct run *run) {
    const struct plan *plan = run->compiled->plan;
    for (run->pass.end = 0; run->pass.end < run->rows;) {
        run->pass =
            (struct span){run->pass.end, size_min(run->rows, run->pass.end + plan->pass_rows)};
        TRY(run_instructions(run, 0, plan->pass_end));
    }
    return run_instructions(run, plan->pass_end, plan->instruction_count);
}

tly_status execute(struct run *run) {
    tly_status status = run_passes(run);
    if (status != TLY_OK)
        release_all(run->session, run->compiled, false, run->step);
    return status;
}
