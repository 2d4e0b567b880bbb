// Writes every trace event but those of allocations: layers, plans, runs and operations.
#include "execution/state.h"

static const char *mode_name(const struct plan *plan) {
    return plan->request.mode == TLY_TRAIN ? "train" : "infer";
}

static void announce_layers(tly_session *session) {
    const tly_graph *graph = session->graph;
    for (; session->announced_nodes < graph->node_count; session->announced_nodes++) {
        const struct node *node = graph->nodes[session->announced_nodes];
        const char *inputs[MOST_INPUTS];
        for (int input = 0; input < node->input_count; input++)
            inputs[input] = graph->nodes[node->inputs[input]]->name;
        journal_write(
            &session->allocator.journal,
            &(struct event){EVENT_LAYER, .step = session->step,
                            .layer = {node->name,
                                      node->operation->kind,
                                      device_names[node->device],
                                      inputs,
                                      (size_t)node->input_count,
                                      {node->shape.height, node->shape.width, node->shape.channels},
                                      node_parameter_count(node, session->announced_nodes)}});
    }
}

static struct event plan_event(const struct run *run, enum event_kind kind) {
    const tly_session *session = run->session;
    const struct plan *plan = run->plan;
    return (struct event){
        kind, .step = run->step,
        .plan = {.model = session->graph->path,
                 .mode = mode_name(plan),
                 .policy = policy_names[plan->options.policy],
                 .dry_run = session->allocator.journal.dry_run,
                 .batch = kind == EVENT_RUN ? run->rows : plan->request.rows,
                 .graph_version = session->graph->version,
                 .nodes_added = session->graph->node_count - session->announced_nodes,
                 .duration_ns = run->compiled->announced ? 0 : plan->compile_ns,
                 .tensor_peak_bytes = plan->peak_bytes,
                 .arena_bytes = plan->arena_bytes,
                 .flops = size_of_double(plan->flops),
                 .recomputed_flops = size_of_double(plan->recomputed_flops),
                 .budget_bytes = session->settings.budget,
                 .overhead_bytes = session->settings.overhead}};
}

void announce_plan(const struct run *run) {
    tly_session *session = run->session;
    const struct journal *journal = &session->allocator.journal;
    if (session->announced_nodes > 0 && session->announced_nodes < session->graph->node_count) {
        struct event extension = plan_event(run, EVENT_EXTEND);
        session->extensions++;
        journal_write(journal, &extension);
    }
    announce_layers(session);
    if (!run->compiled->announced) {
        struct event event = plan_event(run, EVENT_PLAN);
        journal_write(journal, &event);
        run->compiled->announced = true;
    }
}

void announce_run(const struct run *run) {
    struct event event = plan_event(run, EVENT_RUN);
    journal_write(&run->session->allocator.journal, &event);
}

enum { MOST_ACCESSES = MOST_INPUTS + SLOT_COUNT + 2 * MOST_PARAMETERS + ROLE_COUNT + MOST_DEVICES };

struct accesses {
    struct event_access reads[MOST_ACCESSES], writes[MOST_ACCESSES];
    size_t read_count, write_count;
};

// With `tower` NONE, every tower's share of each operand.
static void add_operands(const struct run *run, const struct instruction *instruction, int tower,
                         struct accesses *accesses) {
    const struct plan *plan = run->plan;
    for (const struct operand *operand = instruction->operands;
         operand < instruction->operands + instruction->operand_count; operand++) {
        const struct plan_value *value = &plan->values[operand->value];
        bool apart = value->device == TOWERS && (value->has_rows || operand->writes);
        int first = apart && tower != NONE ? tower : 0,
            end = apart && tower == NONE ? plan->options.towers : first + 1;
        for (int share = first; share < end; share++) {
            struct event_access access = {run->compiled->allocations[operand->buffer + share].id,
                                          value->name, operand->why};
            if (operand->reads && accesses->read_count < MOST_ACCESSES)
                accesses->reads[accesses->read_count++] = access;
            if (operand->writes && accesses->write_count < MOST_ACCESSES)
                accesses->writes[accesses->write_count++] = access;
        }
    }
}

// The layers that a step covers, if it is more than one.
static size_t list_layers(const struct plan *plan, const struct instruction *instruction,
                          const char *layers[2 + MOST_FUSED]) {
    const struct block *block = &plan->blocks[instruction->block];
    size_t count = 0;
    if (!instruction->stage)
        return 0;
    if (block->fusion.inlined_layer && instruction->stage->writes & OUTPUT)
        layers[count++] = block->fusion.inlined_layer;
    layers[count++] = block->node.name;
    for (int index = 1; index < block->fusion.layer_count; index++)
        layers[count++] = block->fusion.layers[index];
    return count > 1 ? count : 0;
}

void announce_operation(const struct run *run, const struct instruction *instruction) {
    const struct journal *journal = &run->session->allocator.journal;
    const struct plan *plan = run->plan;
    const struct node *node = block_node(plan, instruction->block);
    if (!journal_is_active(journal))
        return;
    const char *layers[2 + MOST_FUSED];
    size_t layer_count = list_layers(plan, instruction, layers);
    int towers = instruction->device == TOWERS ? plan->options.towers : 1;
    struct span rows = run->round->rows;
    int bands = instruction->lines ? plan->loops[instruction->loop].bands : 0;
    double replayed_per_row = instruction->phase == PHASE_RECOMPUTE
                                  ? instruction->flops / (double)plan->subdivision_rows
                                  : 0;
    for (int tower = 0; tower < towers; tower++) {
        int64_t own_rows = tower_rows(span_length(rows), tower, towers);
        struct accesses accesses;
        accesses.read_count = accesses.write_count = 0;
        add_operands(run, instruction, towers > 1 ? tower : NONE, &accesses);
        journal_write(
            journal,
            &(struct event){
                EVENT_OP, .step = run->step, .op = node->name, .phase = instruction->phase,
                .operation = {instruction_action(instruction),
                              device_names[towers > 1 ? tower : instruction->device], layers,
                              layer_count, accesses.reads, accesses.writes, accesses.read_count,
                              accesses.write_count, rows.first + tower, own_rows,
                              bands ? run->round->band + 1 : 0, bands,
                              .recomputed_flops = size_of_double(
                                  replayed_per_row * (double)own_rows / (bands ? bands : 1))}});
    }
}

void announce_step(const struct run *run, int64_t duration_ns) {
    struct allocator *allocator = &run->session->allocator;
    bool real = !allocator->journal.dry_run;
    if (journal_is_active(&allocator->journal))
        journal_write(
            &allocator->journal,
            &(struct event){
                EVENT_STEP, .step = run->step,
                .usage = {NULL, mode_name(run->plan), allocator->total.in_use_bytes,
                          allocator_reserved_bytes(allocator),
                          journal_resident_bytes(&allocator->journal), run->loss,
                          .duration_ns = real ? duration_ns : allocator->journal.model_ns}});
}

tly_status session_trace_score(tly_session *session, const char *name, double value) {
    struct journal *journal = &session->allocator.journal;
    if (journal_is_active(journal))
        journal_write(journal,
                      &(struct event){EVENT_EVAL, .step = session->step, .score = {name, value}});
    return journal_flush(journal);
}
