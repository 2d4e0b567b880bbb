// Carries out one instruction on the run's current rows.
#include <math.h>
#include <string.h>

#include "base/error.h"
#include "base/random.h"
#include "execution/state.h"
#include "kernels/update.h"

static const struct value *value_of(const struct run *run, const struct operand *operand) {
    return &run->compiled->plan->values[operand->value];
}

static int towers_of(const struct run *run, const struct operand *operand) {
    return value_of(run, operand)->device == TOWERS ? run->compiled->plan->options.towers : 1;
}

// Where a tower finds the round's first row of an operand. Sums are written apart, but read merged.
static char *address_of(const struct run *run, const struct operand *operand, int tower) {
    const struct value *value = value_of(run, operand);
    int towers = towers_of(run, operand);
    int buffer = operand->buffer + (towers > 1 && (value->has_rows || operand->writes) ? tower : 0);
    char *address =
        allocator_address(&run->session->allocator, &run->compiled->allocations[buffer]);
    bool holds_all_rows = value->has_rows && !run->compiled->plan->buffers[buffer].looped;
    return address + (holds_all_rows ? run->round.first / towers * value->bytes : 0);
}

static char *row_address(const struct run *run, const struct operand *operand, int64_t row) {
    int towers = towers_of(run, operand);
    return address_of(run, operand, (int)(row % towers)) +
           row / towers * value_of(run, operand)->bytes;
}

static int64_t rows_of(const struct run *run, const struct operand *operand) {
    return value_of(run, operand)->has_rows ? run->round.end - run->round.first : 1;
}

// The round's first row among those that the caller feeds and fetches.
static int64_t first_row_of(const struct run *run, const struct operand *operand) {
    return value_of(run, operand)->has_rows ? run->pass.first + run->round.first : 0;
}

static float *variable_address(const struct run *run, int variable) {
    return allocator_address(&run->session->allocator, &run->compiled->variables[variable]);
}

static const struct processor *processor_of(const struct run *run, int device) {
    return &run->session->processors[device == TOWERS ? 0 : device];
}

// ---- Moving rows ----

static tly_status load(const struct run *run, const struct instruction *instruction) {
    const tly_feed *feed = &run->feeds[instruction->index];
    const struct operand *operand = instruction->operands;
    const struct node *node = block_node(run->compiled->plan, instruction->block);
    int64_t rows = rows_of(run, operand), first = first_row_of(run, operand),
            bytes = value_of(run, operand)->bytes;
    int64_t together = towers_of(run, operand) > 1 ? 1 : rows;
    for (int64_t row = 0; row < rows; row += together) {
        char *target = row_address(run, operand, row);
        if (feed->read) {
            error_set("%s: its reader failed", node->name); // unless the reader says more
            TRY(feed->read(feed->data, first + row, together, target));
        } else {
            memcpy(target, (const char *)feed->data + (first + row) * bytes,
                   (size_t)(together * bytes));
        }
        tly_status status = node->operation->check_labels
                                ? node->operation->check_labels(node, target, together)
                                : TLY_OK;
        if (status != TLY_OK)
            return graph_blame(run->session->graph, node, status);
    }
    return TLY_OK;
}

static void fetch(const struct run *run, const struct instruction *instruction) {
    const struct operand *operand = instruction->operands;
    int64_t bytes = value_of(run, operand)->bytes;
    char *target =
        (char *)run->fetches[instruction->index].data + first_row_of(run, operand) * bytes;
    for (int64_t row = 0; row < rows_of(run, operand); row++)
        memcpy(target + row * bytes, row_address(run, operand, row), (size_t)bytes);
}

static void copy(const struct run *run, const struct instruction *instruction) {
    const struct operand *from = &instruction->operands[0], *to = &instruction->operands[1];
    int64_t bytes = value_of(run, from)->bytes;
    for (int64_t row = 0; row < rows_of(run, from); row++) {
        void *source = row_address(run, from, row), *target = row_address(run, to, row);
        if (to->reads)
            add_floats(processor_of(run, instruction->device), bytes / (int64_t)sizeof(float),
                       source, target);
        else
            memcpy(target, source, (size_t)bytes);
    }
}

static void merge(const struct run *run, const struct instruction *instruction) {
    const struct operand *sums = &instruction->operands[0];
    int64_t bytes = value_of(run, sums)->bytes;
    void *total = address_of(run, sums, 0),
         *incoming = address_of(run, &instruction->operands[1], 0);
    for (int tower = 1; tower < towers_of(run, sums); tower++) {
        memcpy(incoming, address_of(run, sums, tower), (size_t)bytes);
        if (sums->slot == SLOT_WEIGHT_GRADIENT)
            add_floats(processor_of(run, 0), bytes / (int64_t)sizeof(float), incoming, total);
        else
            add_doubles(bytes / (int64_t)sizeof(double), incoming, total);
    }
}

// ---- Stages ----

static void bind(struct call *call, const struct operand *operand, void *address) {
    switch (operand->slot) {
    case SLOT_FED:
        call->fed = address;
        break;
    case SLOT_INPUT:
        call->inputs[operand->index] = address;
        break;
    case SLOT_OUTPUT:
        call->output = address;
        break;
    case SLOT_NOTE:
        call->note = address;
        break;
    case SLOT_PART:
        call->part = address;
        break;
    case SLOT_OUTPUT_GRADIENT:
        call->output_gradient = address;
        break;
    case SLOT_INNER_GRADIENT:
        call->inner_gradient = address;
        break;
    case SLOT_INPUT_GRADIENT:
        call->input_gradient = address;
        call->add = operand->reads;
        break;
    case SLOT_SUMS:
        call->sums = address;
        break;
    case SLOT_STATISTICS:
        call->statistics = address;
        break;
    case SLOT_GRADIENT_SUMS:
        call->gradient_sums = address;
        break;
    case SLOT_WEIGHT_GRADIENT:
        call->parameter_gradients[operand->index] = address;
        break;
    default:
        call->workspace = address;
    }
}

static struct call call_for(const struct run *run, const struct instruction *instruction,
                            int tower) {
    const struct plan *plan = run->compiled->plan;
    const struct block *block = &plan->blocks[instruction->block];
    const struct node *node = &block->node;
    int towers = instruction->device == TOWERS ? plan->options.towers : 1;
    bool one_row = !takes_rows(node);
    struct call call = {
        .node = node,
        .fusion = &block->fusion,
        .methods = block->methods,
        .processor = processor_of(run, towers > 1 ? tower : instruction->device),
        .training = plan->request.mode == TLY_TRAIN,
        .rows = one_row ? 1 : tower_rows(run->round.end - run->round.first, tower, towers),
        .batch_rows = one_row ? 1 : run->pass.end - run->pass.first,
        .loss_rows = one_row ? 1 : run->rows,
        .first_row = run->round.first + tower,
        .random_key = random_mix_text(
            random_mix((uint64_t)run->session->settings.seed, (uint64_t)run->step), node->name),
        .first_image = run->pass.first + run->round.first + tower,
        .image_stride = towers,
        .input_index = instruction->kind == INSTRUCTION_STAGE ? instruction->index : 0,
        .slice = {0, node->parameter_count > 0 ? parameter_size(node->parameters) : 0},
    };

    for (int parameter = 0; parameter < node->parameter_count; parameter++)
        call.parameters[parameter] = variable_address(run, block->variables[parameter]);
    for (int index = 0; index < instruction->operand_count; index++)
        bind(&call, &instruction->operands[index],
             address_of(run, &instruction->operands[index], tower));
    return call;
}

static void clear_new_sums(const struct run *run, const struct instruction *instruction) {
    for (const struct operand *operand = instruction->operands;
         operand < instruction->operands + instruction->operand_count; operand++) {
        const struct value *value = value_of(run, operand);
        bool begins = run->round.first == 0 && (run->pass.first == 0 || !value->spans_passes);
        for (int tower = 0;
             value->accumulates && !operand->reads && begins && tower < towers_of(run, operand);
             tower++)
            fill_zero(processor_of(run, instruction->device), address_of(run, operand, tower),
                      value->bytes);
    }
}

struct tower_job {
    const struct run *run;
    const struct instruction *instruction;
};

static void run_tower(void *context, int tower, int towers) {
    const struct tower_job *job = context;
    const struct instruction *instruction = job->instruction;
    struct call call = call_for(job->run, instruction, tower);
    bool in_place = instruction->stage->flags & HANDS_ON &&
                    instruction->operands[0].buffer ==
                        instruction->operands[instruction->operand_count - 1].buffer;
    (void)towers;
    if (call.rows > 0 && !in_place)
        instruction->stage->run(&call);
}

static void run_stage(const struct run *run, const struct instruction *instruction) {
    struct tower_job job = {run, instruction};
    clear_new_sums(run, instruction);
    run->session->moved_statistics |= (instruction->stage->flags & COMMIT) != 0;
    if (instruction->device == TOWERS)
        processor_run(&run->session->tower_team, run_tower, &job);
    else
        run_tower(&job, 0, 1);
}

// ---- Updates ----

static void update(const struct run *run, const struct instruction *instruction,
                   const float *gradient, struct span span) {
    const struct plan *plan = run->compiled->plan;
    const struct optimizer *optimizer = &plan->graph->optimizer;
    const struct variable *weight = &plan->variables[instruction->index];
    bool decays = optimizer->decay_biases ||
                  !block_node(plan, instruction->block)->parameters[weight->parameter].bias;
    static const enum update_rule rules[] = {[OPTIMIZER_SGD] = UPDATE_SGD,
                                             [OPTIMIZER_MOMENTUM] = UPDATE_MOMENTUM,
                                             [OPTIMIZER_ADAM] = UPDATE_ADAM,
                                             [OPTIMIZER_ADAMW] = UPDATE_ADAMW};
    struct update step = {rules[optimizer->kind],
                          optimizer->learning_rate *
                              schedule_factor(&plan->graph->schedule, run->step),
                          decays ? optimizer->weight_decay : 0,
                          optimizer->momentum,
                          optimizer->beta1,
                          optimizer->beta2,
                          optimizer->epsilon,
                          run->step - updates_missed(run->session, weight)};
    float *arrays[3] = {0}; // the weight, then its slots
    for (int role = ROLE_WEIGHT, count = 0; role < ROLE_COUNT; role++)
        if (optimizer_uses(optimizer, (enum role)role)) {
            arrays[count] = variable_address(run, instruction->index + count) + span.first;
            count++;
        }
    run->session->half_updated = true; // until the step ends
    update_weights(processor_of(run, weight->device), &step, span.end - span.first, arrays[0],
                   gradient, arrays[1], arrays[2]);
}

static void update_in_slices(const struct run *run, const struct instruction *instruction) {
    struct call call = call_for(run, instruction, 0);
    const struct operand *slice = instruction->operands;
    while (slice->slot != SLOT_WEIGHT_GRADIENT)
        slice++;
    int64_t count = call.slice.end, bytes = value_of(run, slice)->bytes;
    for (call.slice.end = 0; call.slice.end < count;) {
        call.slice = (struct span){
            call.slice.end, size_min(count, call.slice.end + bytes / (int64_t)sizeof(float))};
        fill_zero(call.processor, call.parameter_gradients[0], bytes);
        instruction->stage->run(&call);
        update(run, instruction, call.parameter_gradients[0], call.slice);
    }
}

// ---- Watching for values that are not finite ----

static bool all_finite(const float *values, int64_t count) {
    for (int64_t index = 0; index < count; index++)
        if (!isfinite(values[index]))
            return false;
    return true;
}

static tly_status blame_layer(const struct run *run, const struct block *block) {
    const struct node *node = &block->node;
    bool weights = true;
    for (int parameter = 0; parameter < node->parameter_count; parameter++)
        weights &= all_finite(variable_address(run, block->variables[parameter]),
                              parameter_size(&node->parameters[parameter]));
    return FAIL(TLY_FAILED,
                LOSS_NOT_FINITE
                " at step %lld: %s is the first layer to give a value that is not%s",
                (long long)run->step, node->name, weights ? "" : ", and neither are its weights");
}

// A loss is always watched, and it comes before every update. The rest only on a second look.
static tly_status watch(struct run *run, const struct instruction *instruction) {
    const struct node *node = block_node(run->compiled->plan, instruction->block);
    bool is_loss = node->operation->flags & IS_LOSS;
    if (!is_loss && !run->diagnosing)
        return TLY_OK;
    for (const struct operand *operand = instruction->operands;
         operand < instruction->operands + instruction->operand_count; operand++) {
        const struct value *value = value_of(run, operand);
        if (!operand->writes || (operand->slot != SLOT_OUTPUT && operand->slot != SLOT_FED) ||
            value->element != ELEMENT_F32)
            continue;
        for (int64_t row = 0; row < rows_of(run, operand); row++)
            if (!all_finite((void *)row_address(run, operand, row),
                            value->bytes / (int64_t)sizeof(float))) {
                run->diverged = true;
                return blame_layer(run, &run->compiled->plan->blocks[instruction->block]);
            }
        if (is_loss && operand->slot == SLOT_OUTPUT)
            run->loss = *(float *)(void *)address_of(run, operand, 0);
    }
    return TLY_OK;
}

tly_status perform(struct run *run, const struct instruction *instruction) {
    // A second look must change nothing, even if a reader gives other rows this time.
    if (run->diagnosing &&
        (instruction->phase == PHASE_UPDATE || instruction->kind == INSTRUCTION_SLICED_UPDATE))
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
        merge(run, instruction);
        break;
    case INSTRUCTION_UPDATE:
        update(
            run, instruction, (void *)address_of(run, instruction->operands, 0),
            (struct span){0, value_of(run, instruction->operands)->bytes / (int64_t)sizeof(float)});
        break;
    case INSTRUCTION_SLICED_UPDATE:
        update_in_slices(run, instruction);
        break;
    case INSTRUCTION_FETCH:
        fetch(run, instruction);
        break;
    }
    return watch(run, instruction);
}
