// Writes out one step as actions: the forward pass, the backward pass and the updates.
#include <string.h>

#include "base/error.h"
#include "plan/learning.h"
#include "plan/values.h"

// The gradient of a large weight is applied in slices of about this size, which stay in the cache.
#define SLICE_BYTES (512 * KIB)

struct lowering {
    struct compiler *compiler;
    struct plan *plan;
    struct value_index values;
    struct learning learning;
    bool *merged, *partial; // for each value; the second if other processes have a part of it
};

static bool is_lean(const struct plan *plan) {
    return plan->options.policy == POLICY_LEAN;
}

struct action_draft {
    struct action action;
    struct operand operands[MOST_OPERANDS], variables[MOST_PARAMETERS + ROLE_COUNT];
    int variable_count;
};

static struct action_draft draft_action(const struct plan *plan, enum instruction_kind kind,
                                        enum phase phase, int node, int index) {
    int device = block_node(plan, node)->device;
    return (struct action_draft){.action.instruction = {.kind = kind,
                                                        .phase = phase,
                                                        .block = node,
                                                        .index = index,
                                                        .device = device == TOWERS ? 0 : device}};
}

static void run_on_rows(const struct plan *plan, struct action_draft *draft) {
    struct instruction *instruction = &draft->action.instruction;
    instruction->on_rows = true;
    instruction->device = block_node(plan, instruction->block)->device;
}

static void add_operand(struct action_draft *draft, enum slot slot, int index, int value,
                        bool writes) {
    draft->operands[draft->action.instruction.operand_count++] =
        (struct operand){slot, index, value, NONE, .reads = !writes, .writes = writes};
}

static void add_variable(struct action_draft *draft, int parameter, int variable, bool writes) {
    draft->variables[draft->variable_count++] = (struct operand){
        SLOT_WEIGHTS, parameter, variable, variable, .reads = true, .writes = writes};
}

// An update writes a weight and the slots that follow it.
static void add_updated(const struct plan *plan, struct action_draft *draft, int weight) {
    draft->variable_count = 0;
    add_variable(draft, plan->variables[weight].parameter, weight, true);
    for (int slot = weight + 1;
         slot < plan->variable_count && plan->variables[slot].role != ROLE_WEIGHT; slot++)
        add_variable(draft, NONE, slot, true);
}

static struct action finish(const struct lowering *lowering, struct action_draft *draft) {
    struct action action = draft->action;
    struct instruction *instruction = &action.instruction;
    action.made_count = instruction->operand_count;
    for (int index = 0; index < draft->variable_count; index++)
        draft->operands[instruction->operand_count++] = draft->variables[index];
    instruction->operands = region_copy(lowering->compiler->scratch, draft->operands,
                                        instruction->operand_count, sizeof *draft->operands);
    return action;
}

// Each process has rows of its own. If it has whole bags, only the weights are common ground.
static bool writes_a_part(const struct plan *plan, const struct instruction *instruction,
                          enum slot slot) {
    if (!plan->request.shared || plan->request.bags)
        return plan->request.shared && slot == SLOT_WEIGHT_GRADIENT;
    return instruction->on_rows &&
           (slot == SLOT_SUMS || slot == SLOT_GRADIENT_SUMS || slot == SLOT_WEIGHT_GRADIENT);
}

static void append(struct lowering *lowering, struct action_draft *draft) {
    struct compiler *compiler = lowering->compiler;
    for (int index = 0; index < draft->action.instruction.operand_count; index++) {
        struct operand *operand = &draft->operands[index];
        struct plan_value *value = &lowering->plan->values[operand->value];
        if (!operand->writes || operand->slot == SLOT_WORKSPACE)
            continue;
        value->lasts = draft->action.instruction.lasts;
        // Whoever writes a value after the first adds to it.
        operand->reads = operand->adds = compiler->producer[operand->value] != NONE;
        if (!operand->reads)
            compiler->producer[operand->value] = compiler->action_count;
        if (value->accumulates && draft->action.instruction.device == TOWERS)
            value->device = TOWERS;
        lowering->partial[operand->value] |=
            writes_a_part(lowering->plan, &draft->action.instruction, operand->slot);
    }
    compiler->actions[compiler->action_count++] = finish(lowering, draft);
}

// Each tower has added up its own rows; a reader needs the total.
static void merge_towers(struct lowering *lowering, int node, int value, enum phase phase) {
    struct plan *plan = lowering->plan;
    bool apart = plan->values[value].device == TOWERS || lowering->partial[value];
    if (!plan->values[value].accumulates || !apart || lowering->merged[value])
        return;
    lowering->merged[value] = true;
    int copy = value_like(plan, value, ".copy");
    plan->values[copy].device = 0;
    plan->values[copy].slot = SLOT_WORKSPACE;
    struct action_draft draft =
        draft_action(plan, INSTRUCTION_MERGE, phase, node, lowering->partial[value]);
    draft.action.instruction.device = 0;
    draft.action.waits = phase == PHASE_UPDATE;
    add_operand(&draft, plan->values[value].slot, 0, value, true);
    add_operand(&draft, SLOT_WORKSPACE, 0, copy, true);
    append(lowering, &draft);
}

// Adds an operand if the stage declares that it reads one of the arrays in `mask`.
static void add_read(struct lowering *lowering, struct action_draft *draft, enum slot slot,
                     unsigned mask, struct read read) {
    const struct instruction *instruction = &draft->action.instruction;
    const struct stage *stage = instruction->stage;
    if (!(stage->reads & mask) || stage->writes & mask)
        return;
    int value = value_for(&lowering->values, read.block, read.slot, 0);
    merge_towers(lowering, instruction->block, value, instruction->phase);
    bool is_whole_input = read.position == read.input;
    if (is_lean(lowering->plan) && stage->overwrites & mask && is_whole_input &&
        instruction->operand_count < 64)
        draft->action.overwritable |= UINT64_C(1) << instruction->operand_count;
    add_operand(draft, slot, read.position, value, false);
}

static void add_reads(struct lowering *lowering, struct action_draft *draft) {
    const struct instruction *instruction = &draft->action.instruction;
    const struct stage *stage = instruction->stage;
    const struct block *block = &lowering->plan->blocks[instruction->block];
    const struct node *node = &block->node;
    for (const struct read *read = block->reads; read < block->reads + block->read_count; read++) {
        unsigned mask = slot_bits(SLOT_INPUT, read->input);
        if (stage->flags & EACH_INPUT && read->input != instruction->index)
            mask &= ~(unsigned)INPUT;
        add_read(lowering, draft, SLOT_INPUT, mask, *read);
    }
    for (enum slot slot = 0; slot < SLOT_WEIGHT_GRADIENT; slot++)
        if (slot != SLOT_INPUT)
            add_read(lowering, draft, slot, 1U << slot,
                     (struct read){.block = instruction->block, slot});
    for (int index = 0; index < node->parameter_count; index++) {
        bool writes = stage->writes & WEIGHTS && node->parameters[index].statistic;
        if (writes || stage->reads & WEIGHTS)
            add_variable(draft, index, block->variables[index], writes);
    }
}

static void add_writes(struct lowering *lowering, struct action_draft *draft) {
    const struct instruction *instruction = &draft->action.instruction;
    const struct stage *stage = instruction->stage;
    const struct node *node = block_node(lowering->plan, instruction->block);
    const int *inputs = gradient_node(&lowering->plan->blocks[instruction->block])->inputs;
    for (enum slot slot = 0; slot < SLOT_WEIGHT_GRADIENT; slot++) {
        int index = slot == SLOT_INPUT_GRADIENT ? instruction->index : 0;
        if (stage->writes & 1U << slot &&
            (slot != SLOT_INPUT_GRADIENT || lowering->learning.needs_backward[inputs[index]]))
            add_operand(draft, slot, index,
                        value_for(&lowering->values, instruction->block, slot, index), true);
    }
    for (int index = 0; stage->writes & WEIGHT_GRADIENT && index < node->parameter_count; index++)
        if (parameter_learns(node, index) && (!stage->parameters || stage->parameters >> index & 1))
            add_operand(
                draft, SLOT_WEIGHT_GRADIENT, index,
                value_for(&lowering->values, instruction->block, SLOT_WEIGHT_GRADIENT, index),
                true);
}

static bool updates_early(const struct plan *plan) {
    return is_lean(plan) && plan->subdivisions == 1;
}

// The first fetch from `from` on that asks for a weight's gradient, or NONE.
static int fetch_of_gradient(const struct plan *plan, int weight, int from) {
    for (int index = from; index < plan->request.fetch_count; index++) {
        const struct plan_fetch *fetch = &plan->request.fetches[index];
        if (fetch->slot == SLOT_WEIGHT_GRADIENT &&
            plan->graph->nodes[fetch->node]->owner == plan->variables[weight].node &&
            fetch->parameter == plan->variables[weight].parameter)
            return index;
    }
    return NONE;
}

static void offer_slices(struct lowering *lowering, struct action_draft draft) {
    struct plan *plan = lowering->plan;
    struct instruction *instruction = &draft.action.instruction;
    const struct node *node = block_node(plan, instruction->block);
    int weight = plan->blocks[instruction->block].variables[0];
    int64_t bytes = round_up(SLICE_BYTES, size_multiply(node->parameters[0].slice, sizeof(float)));
    if (!updates_early(plan) || lowering->learning.user_count[weight] > 1 ||
        fetch_of_gradient(plan, weight, 0) != NONE || node->device == TOWERS ||
        plan->request.shared || plan->variables[weight].bytes / 2 < bytes)
        return;
    for (int index = 0; index < instruction->operand_count; index++) {
        struct operand *operand = &draft.operands[index];
        if (operand->slot != SLOT_WEIGHT_GRADIENT || operand->index != 0)
            continue;
        operand->value = value_like(plan, operand->value, "");
        struct plan_value *slice = &plan->values[operand->value];
        slice->bytes = bytes;
        slice->rank = 1;
        slice->shape[0] = bytes / (int64_t)sizeof(float);
        instruction->kind = INSTRUCTION_SLICED_UPDATE;
        instruction->index = weight;
        add_updated(plan, &draft, weight);
        struct action sliced = finish(lowering, &draft);
        struct compiler *compiler = lowering->compiler;
        compiler->actions[compiler->action_count - 1].sliced =
            region_copy(compiler->scratch, &sliced, 1, sizeof sliced);
    }
}

static void add_stage(struct lowering *lowering, int index, const struct stage *stage, int input) {
    const struct node *node = block_node(lowering->plan, index);
    enum phase phase = stage->flags & COMMIT     ? PHASE_UPDATE
                       : stage->flags & BACKWARD ? PHASE_BACKWARD
                                                 : PHASE_FORWARD;
    struct action_draft draft = draft_action(
        lowering->plan, node->operation == &copy_operation ? INSTRUCTION_COPY : INSTRUCTION_STAGE,
        phase, index, input);
    draft.action.instruction.stage = stage;
    draft.action.instruction.lasts = stage->flags & LASTING && lowering->plan->options.prepares;
    if (!(stage->flags & (WHOLE | COMMIT)) && takes_rows(node))
        run_on_rows(lowering->plan, &draft);
    add_reads(lowering, &draft);
    add_writes(lowering, &draft);
    if (stage->workspace)
        add_operand(&draft, SLOT_WORKSPACE, 0,
                    value_for(&lowering->values, index, SLOT_WORKSPACE, 0), true);
    append(lowering, &draft);
    if (stage->sliced && node->parameters[0].slice > 0)
        offer_slices(lowering, draft);
}

// Adds the node's stages of one kind: EARLY, forward (0), BACKWARD or COMMIT.
static void add_stages(struct lowering *lowering, int index, unsigned kind) {
    const struct node *node = block_node(lowering->plan, index);
    struct situation situation = {lowering->plan->request.mode == TLY_TRAIN,
                                  is_lean(lowering->plan), lowering->learning.needs_backward[index],
                                  lowering->plan->blocks[index].fusion};
    const struct stage *stages[MOST_STAGES];
    int count = node->operation->stages(node, situation, stages);
    for (const struct stage **stage = stages; stage < stages + count; stage++) {
        unsigned flags = (*stage)->flags;
        if ((flags & (EARLY | BACKWARD | COMMIT)) != kind)
            continue;
        int inputs = gradient_node(&lowering->plan->blocks[index])->input_count;
        for (int input = 0; input < (flags & EACH_INPUT ? inputs : 1); input++)
            add_stage(lowering, index, *stage, flags & EACH_INPUT ? input : (*stage)->input_index);
    }
}

// Returns whether what is loaded is the node's output already.
static bool add_load(struct lowering *lowering, int index) {
    const struct node *node = block_node(lowering->plan, index);
    int feed, fed = value_for(&lowering->values, index, SLOT_FED, 0);
    request_feeds(&lowering->plan->request, lowering->plan->blocks[index].handle, &feed);
    struct action_draft draft =
        draft_action(lowering->plan, INSTRUCTION_LOAD, PHASE_LOAD, index, feed);
    if (!node->one_row)
        run_on_rows(lowering->plan, &draft);
    add_operand(&draft, SLOT_FED, 0, fed, true);
    if (lowering->compiler->producer[fed] == NONE)
        append(lowering, &draft);
    return value_for(&lowering->values, index, SLOT_OUTPUT, 0) == fed;
}

static void add_forward(struct lowering *lowering) {
    const struct plan *plan = lowering->plan;
    for (int index = 0; index < plan->block_count; index++) {
        if (block_node(plan, index)->extras.label_lines)
            add_load(lowering, index);
        add_stages(lowering, index, EARLY);
    }
    for (int index = 0; index < plan->block_count; index++)
        if (!(block_node(plan, index)->operation->flags & (IS_INPUT | IS_LOSS)) ||
            !add_load(lowering, index))
            add_stages(lowering, index, 0);
}

// Going backwards, a weight's first user is its last.
static void add_updates(struct lowering *lowering, int index) {
    const struct plan *plan = lowering->plan;
    const struct node *node = block_node(lowering->plan, index);
    for (int parameter = 0; parameter < node->parameter_count; parameter++) {
        int weight = lowering->plan->blocks[index].variables[parameter];
        if (!lowering->learning.learns[weight] || lowering->learning.first_user[weight] != index)
            continue;
        int gradient = value_for(&lowering->values, index, SLOT_WEIGHT_GRADIENT, parameter);
        merge_towers(lowering, index, gradient, PHASE_UPDATE);
        struct action_draft draft = draft_action(plan, INSTRUCTION_FETCH, PHASE_UPDATE, index, 0);
        draft.action.waits = true;
        add_operand(&draft, SLOT_WEIGHT_GRADIENT, parameter, gradient, false);
        for (int fetch = fetch_of_gradient(plan, weight, 0); fetch != NONE;
             fetch = fetch_of_gradient(plan, weight, fetch + 1)) {
            draft.action.instruction.index = fetch;
            append(lowering, &draft);
        }
        draft.action.instruction.kind = INSTRUCTION_UPDATE;
        draft.action.instruction.index = weight;
        add_updated(plan, &draft, weight);
        append(lowering, &draft);
    }
}

static void add_fetches(struct lowering *lowering, bool after_subdivisions) {
    const struct plan *plan = lowering->plan;
    bool trains = plan->request.mode == TLY_TRAIN;
    for (int index = 0; index < plan->request.fetch_count; index++) {
        const struct plan_fetch *fetch = &plan->request.fetches[index];
        if (fetch->slot == SLOT_WEIGHT_GRADIENT)
            continue;
        int block = lowering->compiler->block_of[fetch->node];
        int value = value_for(&lowering->values, block, fetch->slot, 0);
        if (plan->values[value].spans_step != after_subdivisions)
            continue;
        struct action_draft draft = draft_action(
            plan, INSTRUCTION_FETCH, trains ? PHASE_UPDATE : PHASE_FORWARD, block, index);
        draft.action.instruction.on_rows = !trains && plan->values[value].has_rows;
        add_operand(&draft, fetch->slot, 0, value, false);
        append(lowering, &draft);
    }
}

static void add_actions(struct lowering *lowering) {
    struct compiler *compiler = lowering->compiler;
    const struct plan *plan = lowering->plan;
    add_forward(lowering);
    compiler->forward_count = compiler->action_count;
    for (int node = plan->block_count - 1; node >= 0; node--) {
        if (lowering->learning.needs_backward[node])
            add_stages(lowering, node, BACKWARD);
        if (updates_early(plan))
            add_updates(lowering, node);
    }
    for (int node = 0; plan->request.mode == TLY_TRAIN && node < plan->block_count; node++)
        add_stages(lowering, node, COMMIT);
    add_fetches(lowering, false);
    compiler->repeated_count = compiler->action_count;
    for (int node = 0; !updates_early(plan) && node < plan->block_count; node++)
        add_updates(lowering, node);
    add_fetches(lowering, true);
}

static struct operand operand_in(const struct instruction *instruction, enum slot slot) {
    const struct operand *operand = instruction->operands;
    while (operand->slot != slot)
        operand++;
    return *operand;
}

// A batch norm's sums stay an action of their own, since neither a replay nor overlapping bands may
// add to them. The action that writes what they sum gets a second form, which does both.
static void join_sums(struct compiler *compiler, struct action *sums) {
    const struct instruction *instruction = &sums->instruction;
    const struct stage *stage = instruction->stage;
    if (instruction->kind != INSTRUCTION_STAGE ||
        !(block_node(compiler->plan, instruction->block)->operation->flags & IS_BATCH_NORM))
        return;
    bool forward = stage->writes == SUMS;
    if (!forward && !(stage->writes == GRADIENT_SUMS && stage->reads & INNER_GRADIENT))
        return;
    struct operand summed = operand_in(instruction, forward ? SLOT_INPUT : SLOT_INNER_GRADIENT);
    struct operand total = operand_in(instruction, forward ? SLOT_SUMS : SLOT_GRADIENT_SUMS);
    struct action *writer = &compiler->actions[compiler->producer[summed.value]];
    bool takes_sums = forward ? compiler->plan->blocks[writer->instruction.block].fusion.sums
                              : writer->instruction.stage->may_write & GRADIENT_SUMS;
    if (summed.index != 0 || !takes_sums || writer->summing)
        return;
    struct action *both = region_copy(compiler->scratch, writer, 1, sizeof *writer);
    struct operand *operands =
        REGION_ARRAY(compiler->scratch, struct operand, ++both->instruction.operand_count);
    const struct operand *own = writer->instruction.operands;
    for (int index = 0; index < both->instruction.operand_count; index++)
        operands[index] =
            index == writer->made_count ? total : own[index - (index > writer->made_count)];
    both->instruction.operands = operands;
    both->made_count++;
    both->sums_action = (int)(sums - compiler->actions);
    writer->summing = both;
}

tly_status lower(struct compiler *compiler, const struct plan_limits *limits) {
    struct plan *plan = compiler->plan;
    struct lowering lowering = {
        .compiler = compiler, .plan = plan, .learning = find_learning(compiler, limits)};

    // Bounds: the scratch pages beyond what is used are never touched.
    int most_actions = plan->request.fetch_count;
    for (int block = 0; block < plan->block_count; block++)
        most_actions += MOST_STAGES * (1 + block_node(plan, block)->input_count) +
                        2 * block_node(plan, block)->parameter_count + 3;
    int most_values = plan->held_count + plan->block_count * (SLOT_COUNT + 3 * MOST_PARAMETERS);
    compiler->actions = REGION_ARRAY(compiler->scratch, struct action, most_actions);
    compiler->producer = REGION_ARRAY(compiler->scratch, int, most_values);
    memset(compiler->producer, NONE, (size_t)most_values * sizeof(int));
    lowering.merged = REGION_ARRAY(compiler->scratch, bool, most_values);
    lowering.partial = REGION_ARRAY(compiler->scratch, bool, most_values);
    lowering.values = value_index_create(compiler, most_values);
    add_actions(&lowering);
    plan->values = region_copy(plan->region, plan->values, plan->value_count, sizeof *plan->values);
    TRY(drop_dead_actions(compiler));
    for (int index = 0; index < compiler->repeated_count; index++)
        join_sums(compiler, &compiler->actions[index]);
    return TLY_OK;
}
