// Weights, running statistics and optimizer slots. The session owns them, outside any plan.
#include <stdlib.h>
#include <string.h>

#include "base/array.h"
#include "base/error.h"
#include "base/random.h"
#include "execution/state.h"

static int index_of(const tly_session *session, const struct variable *variable) {
    return variable->node < session->indexed_nodes
               ? session->parameters[variable->node][variable->parameter].places[variable->role] - 1
               : NONE;
}

bool holds_variable(const tly_session *session, const struct variable *variable) {
    return index_of(session, variable) != NONE;
}

static tly_status grow_variables(tly_session *session) {
    size_t nodes = (size_t)session->graph->node_count, indexed = (size_t)session->indexed_nodes;
    size_t count = (size_t)session->variable_count + 1;
    if (!array_reserve(&session->parameters, &session->node_capacity, nodes,
                       sizeof *session->parameters) ||
        !array_reserve(&session->variables, &session->variable_capacity, count,
                       sizeof *session->variables) ||
        !array_reserve(&session->variable_allocations, &session->allocation_capacity, count,
                       sizeof *session->variable_allocations))
        return OUT_OF_MEMORY();
    if (indexed < nodes) {
        memset(session->parameters + indexed, 0, (nodes - indexed) * sizeof *session->parameters);
        session->indexed_nodes = (int)nodes;
    }
    return TLY_OK;
}

// Each weight's draws are keyed by its name, so other layers and the order of runs do not matter.
static void initialise(const tly_session *session, const struct variable *variable, float *values) {
    const struct parameter *parameter =
        &session->graph->nodes[variable->node]->parameters[variable->parameter];
    int64_t count = parameter_size(parameter);
    if (variable->role != ROLE_WEIGHT) {
        memset(values, 0, (size_t)variable->bytes);
        return;
    }
    uint64_t key = random_mix_text(settings_seed(&session->settings),
                                   variable_name(session->graph, variable).text);
    for (int64_t index = 0; index < count; index++)
        values[index] = parameter->centre +
                        parameter->spread * (2 * random_unit(random_mix(key, (uint64_t)index)) - 1);
}

static struct event event_of(const tly_session *session, const struct variable *variable,
                             const char *name, enum phase phase) {
    const struct node *node = session->graph->nodes[variable->node];
    const struct parameter *parameter = &node->parameters[variable->parameter];
    struct event event = {.step = session->step,
                          .op = node->name,
                          .phase = phase,
                          .tensor = {.name = name,
                                     .dtype = "f32",
                                     .rank = parameter->rank,
                                     .category = variable_value(session->graph, variable).category,
                                     .kept_for = node->name,
                                     .why = variable_reason(variable)}};
    memcpy(event.tensor.shape, parameter->shape, sizeof parameter->shape);
    return event;
}

static tly_status add_variable(tly_session *session, const struct variable *variable) {
    struct allocator *allocator = &session->allocator;
    struct tensor_name name = variable_name(session->graph, variable);
    TRY(journal_join_environment(&allocator->journal));
    TRY(grow_variables(session));
    release_resident(session); // the arena is about to move

    int64_t bytes[MOST_DEVICES], offset = allocator->devices[variable->device].variable_bytes;
    for (int device = 0; device < MOST_DEVICES; device++)
        bytes[device] = allocator->devices[device].variable_bytes;
    bytes[variable->device] = size_add(offset, round_up(variable->bytes, ALIGNMENT));
    struct event event = event_of(session, variable, name.text, PHASE_SETUP);
    tly_status status = size_pools(session, bytes);
    if (status != TLY_OK) {
        event.kind = EVENT_REFUSED;
        event.tensor.bytes = variable->bytes;
        event.tensor.device = device_names[variable->device];
        journal_write(&allocator->journal, &event);
        return FAIL(status, "%s (%lld bytes) does not fit: %s", name.text,
                    (long long)variable->bytes, tly_error());
    }
    allocator->devices[variable->device].variable_bytes = bytes[variable->device];

    int index = session->variable_count++;
    struct allocation *allocation = &session->variable_allocations[index];
    session->variables[index] = *variable;
    session->parameters[variable->node][variable->parameter].places[variable->role] = index + 1;
    if (variable->role == ROLE_ADAM_M)
        *session_missed_updates(session, variable->node, variable->parameter) = session->step;
    *allocation = (struct allocation){0, variable->device, offset, variable->bytes};
    allocator_take(allocator, allocation, &event);
    if (!allocator->journal.dry_run)
        initialise(session, variable, allocator_address(allocator, allocation));
    return TLY_OK;
}

int64_t *session_missed_updates(tly_session *session, tly_node node, int parameter) {
    return &session->parameters[node][parameter].missed_updates;
}

tly_status hold_variable(tly_session *session, const struct variable *variable,
                         struct allocation *allocation) {
    if (!holds_variable(session, variable))
        TRY(add_variable(session, variable));
    *allocation = session->variable_allocations[index_of(session, variable)];
    if (allocation->bytes != variable->bytes)
        return FAIL(TLY_INVALID,
                    "%s has changed shape since this session made it: open a new session",
                    variable_name(session->graph, variable).text);
    return TLY_OK;
}

void release_variables(tly_session *session) {
    for (int index = session->variable_count - 1; index >= 0; index--) {
        struct tensor_name name = variable_name(session->graph, &session->variables[index]);
        struct event event =
            event_of(session, &session->variables[index], name.text, PHASE_TEARDOWN);
        allocator_release(&session->allocator, &session->variable_allocations[index], &event);
    }
    free(session->variables);
    free(session->variable_allocations);
    free(session->parameters);
    session->variables = NULL;
    session->variable_allocations = NULL;
    session->parameters = NULL;
    session->variable_count = session->indexed_nodes = 0;
    session->variable_capacity = session->allocation_capacity = session->node_capacity = 0;
    for (int device = 0; device < MOST_DEVICES; device++)
        session->allocator.devices[device].variable_bytes = 0;
}

tly_status session_variable(tly_session *session, tly_node node, int parameter, enum role role,
                            float **values) {
    struct variable variable = variable_of(session->graph, node, parameter, role);
    struct allocation allocation;
    TRY(hold_variable(session, &variable, &allocation));
    *values = allocator_address(&session->allocator, &allocation);
    session->prepared = false; // the caller may write to it
    return TLY_OK;
}

bool session_has_variable(const tly_session *session, tly_node node, int parameter,
                          enum role role) {
    return holds_variable(session, &(struct variable){node, parameter, .role = role});
}

int64_t session_weight_bytes(const tly_session *session) {
    int64_t bytes = 0;
    for (tly_node handle = 0; handle < session->graph->node_count; handle++) {
        const struct node *node = session->graph->nodes[handle];
        for (int index = 0; node->owner == handle && index < node->parameter_count; index++)
            bytes += parameter_size(&node->parameters[index]) * (int64_t)sizeof(float);
    }
    return bytes;
}

tly_status session_copy_weights(tly_session *session, const struct spill *spill,
                                enum spill_direction direction) {
    int64_t offset = 0;
    for (tly_node handle = 0; handle < session->graph->node_count; handle++) {
        const struct node *node = session->graph->nodes[handle];
        for (int index = 0; node->owner == handle && index < node->parameter_count; index++) {
            int64_t bytes = parameter_size(&node->parameters[index]) * (int64_t)sizeof(float);
            float *values;
            TRY(session_variable(session, handle, index, ROLE_WEIGHT, &values));
            TRY(direction == TO_SPILL ? spill_write(spill, offset, bytes, values)
                                      : spill_read(spill, offset, bytes, values));
            offset += bytes;
        }
    }
    return TLY_OK;
}
