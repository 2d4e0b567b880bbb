// Carries out one instruction on the run's current round.
#include <string.h>

#include "base/error.h"
#include "execution/state.h"
#include "kernels/update.h"

// ---- Moving rows ----

static tly_status read_rows(const struct run *run, const struct instruction *instruction,
                            struct extent extent, char *target) {
    const tly_feed *feed = &run->request->feeds[instruction->index];
    tly_line_reader *read_lines = run->request->line_readers[instruction->index];
    if (instruction->lines && read_lines)
        return read_lines(feed->data, extent.first_row, extent.lines.first,
                          span_length(extent.lines), target);
    if (feed->read) {
        // Unless the reader says more.
        error_set("%s: its reader failed", block_node(run->plan, instruction->block)->name);
        return feed->read(feed->data, extent.first_row, extent.rows, target);
    }
    int64_t row_bytes = run->plan->values[instruction->operands->value].bytes;
    memcpy(target, (const char *)feed->data + extent.first_row * row_bytes + extent.first_byte,
           (size_t)(extent.rows * extent.bytes));
    return TLY_OK;
}

static tly_status load(const struct run *run, const struct instruction *instruction) {
    const struct node *node = block_node(run->plan, instruction->block);
    struct extent all = extent_of(run, instruction, instruction->operands), part = all;
    part.rows = all.towers > 1 ? 1 : all.rows;
    for (int64_t row = 0; row < all.rows; row += part.rows, part.first_row += part.rows) {
        char *target = address_of(run, instruction, instruction->operands, row);
        TRY(read_rows(run, instruction, part, target));
        int64_t labels = part.rows * part.bytes / element_types[node->extras.label_type].bytes;
        if (node->operation->check_labels &&
            node->operation->check_labels(node, target, labels) != TLY_OK)
            return graph_blame(run->session->graph, node, TLY_INVALID);
    }
    return TLY_OK;
}

static tly_status fetch(const struct run *run, const struct instruction *instruction) {
    const struct operand *operand = instruction->operands;
    const struct plan_value *value = &run->plan->values[operand->value];
    struct extent extent = extent_of(run, instruction, operand);
    float *data = run->request->fetches[instruction->index].data;
    tly_line_writer *write_lines = run->request->line_writers[instruction->index];
    for (int64_t row = 0; row < extent.rows; row++) {
        const float *source = address_of(run, instruction, operand, row);
        if (write_lines) {
            TRY(write_lines(data, extent.first_row + row, extent.lines.first,
                            span_length(extent.lines), source));
        } else if (operand->slot == SLOT_WEIGHT_GRADIENT) {
            const struct node *node = block_node(run->plan, instruction->block);
            struct file_order order = file_order_begin(&node->parameters[operand->index]);
            file_order_gather(&order, source, data, extent.bytes / (int64_t)sizeof(float));
        } else {
            memcpy((char *)data + (extent.first_row + row) * value->bytes + extent.first_byte,
                   source, (size_t)extent.bytes);
        }
    }
    return TLY_OK;
}

static void copy(const struct run *run, const struct instruction *instruction) {
    const struct operand *from = &instruction->operands[0], *to = &instruction->operands[1];
    struct extent extent = extent_of(run, instruction, from);
    for (int64_t row = 0; row < extent.rows; row++) {
        void *source = address_of(run, instruction, from, row),
             *target = address_of(run, instruction, to, row);
        if (to->adds)
            add_floats(processor_for(run, instruction, instruction->device),
                       extent.bytes / (int64_t)sizeof(float), source, target);
        else
            memcpy(target, source, (size_t)extent.bytes);
    }
}

static tly_status merge(const struct run *run, const struct instruction *instruction) {
    const struct operand *sums = &instruction->operands[0];
    struct extent extent = extent_of(run, instruction, sums);
    void *total = address_of(run, instruction, sums, 0);
    tly_type type = sums->slot == SLOT_WEIGHT_GRADIENT ? TLY_F32 : TLY_F64;
    int64_t count = extent.bytes / element_types[type].bytes;
    for (int tower = 1; tower < extent.towers; tower++) {
        void *incoming = address_of(run, instruction, &instruction->operands[1], 0);
        memcpy(incoming, address_of(run, instruction, sums, tower), (size_t)extent.bytes);
        if (type == TLY_F32)
            add_floats(processor_for(run, instruction, 0), count, incoming, total);
        else
            add_doubles(count, incoming, total);
    }
    return instruction->index ? sum_over_processes(run, type, total, count) : TLY_OK;
}

// ---- Stages ----

struct tower_job {
    const struct run *run;
    const struct instruction *instruction;
};

static void run_tower(void *context, int tower, int towers) {
    (void)towers;
    const struct tower_job *job = context;
    struct node cut;
    struct call call = call_for(job->run, job->instruction, tower, &cut);
    if (call.rows > 0 || !job->instruction->on_rows)
        stage_run(job->instruction->stage, &call);
}

static void run_stage(const struct run *run, const struct instruction *instruction) {
    struct tower_job job = {run, instruction};
    run->session->moved_statistics |= (instruction->stage->flags & COMMIT) != 0;
    if (instruction->device == TOWERS)
        processor_run(&run->session->tower_team, run_tower, &job);
    else
        run_tower(&job, 0, 1);
}

// ---- Updates ----

static void update(const struct run *run, const struct instruction *instruction,
                   const float *gradient, struct span span) {
    static const enum update_rule rules[] = {[OPTIMIZER_SGD] = UPDATE_SGD,
                                             [OPTIMIZER_MOMENTUM] = UPDATE_MOMENTUM,
                                             [OPTIMIZER_ADAM] = UPDATE_ADAM,
                                             [OPTIMIZER_ADAMW] = UPDATE_ADAMW};
    const struct plan *plan = run->plan;
    const struct optimizer *optimizer = &plan->graph->optimizer;
    const struct variable *weight = &plan->variables[instruction->index];
    bool decays = optimizer->decay_biases ||
                  !block_node(plan, instruction->block)->parameters[weight->parameter].bias;
    double rate = run->session->settings.learning_rate;
    struct update step = {
        rules[optimizer->kind],
        (rate >= 0 ? rate : optimizer->learning_rate) *
            schedule_factor(&plan->graph->schedule, run->step, run->session->settings.run_steps),
        decays ? optimizer->weight_decay : 0,
        optimizer->momentum,
        optimizer->beta1,
        optimizer->beta2,
        optimizer->epsilon,
        size_max(run->step - *session_missed_updates(run->session, weight->node, weight->parameter),
                 1)};
    float *arrays[ROLE_COUNT] = {0}, **next = arrays; // the weight, then its slots
    for (int index = 0; index < instruction->operand_count; index++)
        if (instruction->operands[index].slot == SLOT_WEIGHTS)
            *next++ = (float *)address_of(run, instruction, &instruction->operands[index], 0) +
                      span.first;
    run->session->half_updated = true; // until the step ends
    update_weights(processor_for(run, instruction, weight->device), &step, span_length(span),
                   arrays[0], gradient, arrays[1], arrays[2]);
}

static void update_in_slices(const struct run *run, const struct instruction *instruction) {
    struct call call = call_for(run, instruction, 0, NULL);
    const struct operand *slice = instruction->operands;
    while (slice->slot != SLOT_WEIGHT_GRADIENT)
        slice++;
    int64_t count = call.slice.end, bytes = run->plan->values[slice->value].bytes;
    for (call.slice.end = 0; call.slice.end < count;) {
        call.slice = (struct span){
            call.slice.end, size_min(count, call.slice.end + bytes / (int64_t)sizeof(float))};
        fill_zero(call.processor, call.parameter_gradients[0], bytes);
        instruction->stage->run(&call);
        update(run, instruction, call.parameter_gradients[0], call.slice);
    }
}

tly_status perform(struct run *run, const struct instruction *instruction) {
    // A diagnosing run must change nothing, even if a reader gives other rows this time.
    if (run->diagnosing &&
        (instruction->phase == PHASE_UPDATE || instruction->kind == INSTRUCTION_SLICED_UPDATE))
        return TLY_OK;
    if (skips_instruction(run, instruction))
        return TLY_OK;
    switch (instruction->kind) {
    case INSTRUCTION_LOAD:
        TRY(load(run, instruction));
        break;
    case INSTRUCTION_STAGE:
        run_stage(run, instruction);
        break;
    case INSTRUCTION_COPY:
        copy(run, instruction);
        break;
    case INSTRUCTION_MERGE:
        TRY(merge(run, instruction));
        break;
    case INSTRUCTION_UPDATE:
        update(run, instruction, address_of(run, instruction, instruction->operands, 0),
               (struct span){0, run->plan->variables[instruction->index].bytes /
                                    (int64_t)sizeof(float)});
        break;
    case INSTRUCTION_SLICED_UPDATE:
        update_in_slices(run, instruction);
        break;
    case INSTRUCTION_FETCH:
        TRY(fetch(run, instruction));
        break;
    }
    return watch(run, instruction);
}
