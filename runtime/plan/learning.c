#include "plan/learning.h"

bool parameter_learns(const struct node *node, int parameter) {
    return !node->frozen && !node->parameters[parameter].statistic;
}

static bool fetches_gradient(const struct plan *plan, int block) {
    for (int index = 0; index < plan->request.fetch_count; index++)
        if (plan->request.fetches[index].node == plan->blocks[block].handle &&
            plan->request.fetches[index].slot == SLOT_OUTPUT_GRADIENT)
            return true;
    return false;
}

// A block needs a backward step if it lies between a loss and a gradient that is wanted.
static void find_backward_nodes(struct compiler *compiler, struct learning *learning) {
    const struct plan *plan = compiler->plan;
    bool *after_weight = REGION_ARRAY(compiler->scratch, bool, plan->block_count);
    for (int index = 0; index < plan->block_count; index++) {
        const struct node *node = block_node(plan, index);
        for (int parameter = 0; parameter < node->parameter_count; parameter++)
            after_weight[index] |= parameter_learns(node, parameter);
        for (int input = 0; input < node->input_count; input++)
            after_weight[index] |= after_weight[node->inputs[input]];
        after_weight[index] &= !(node->operation->flags & NO_GRADIENT);
        after_weight[index] |= fetches_gradient(plan, index);
    }
    bool *needs = REGION_ARRAY(compiler->scratch, bool, plan->block_count);
    for (int index = plan->block_count - 1; index >= 0; index--) {
        const struct node *node = block_node(plan, index);
        needs[index] |=
            node->operation != &copy_operation && starts_backward(plan, plan->blocks[index].handle);
        needs[index] &= after_weight[index];
        for (int input = 0; input < node->input_count; input++)
            needs[node->inputs[input]] |= needs[index];
    }
    learning->needs_backward = needs;
}

static int add_variables(struct compiler *compiler, struct learning *learning, tly_node owner,
                         int parameter, bool learns) {
    struct plan *plan = compiler->plan;
    int weight = plan->variable_count;
    learning->learns[weight] = learns;
    for (enum role role = ROLE_WEIGHT; role < ROLE_COUNT; role++)
        if (role == ROLE_WEIGHT || (learns && optimizer_uses(&plan->graph->optimizer, role)))
            plan->variables[plan->variable_count++] =
                variable_of(plan->graph, owner, parameter, role);
    return weight;
}

static void find_variables(struct compiler *compiler, struct learning *learning, int spare) {
    struct plan *plan = compiler->plan;
    struct region *scratch = compiler->scratch;
    int most = 0, *first_of_owner = REGION_ARRAY(scratch, int, plan->graph->node_count);
    bool *owner_learns = REGION_ARRAY(scratch, bool, plan->graph->node_count);
    for (int index = plan->block_count - 1; index >= 0; index--) {
        const struct node *node = block_node(plan, index);
        most += node->parameter_count * (ROLE_COUNT - 1);
        if (node->parameter_count > 0) {
            first_of_owner[node->owner] = index;
            owner_learns[node->owner] |= learning->needs_backward[index] && !node->frozen;
        }
    }
    plan->variables = REGION_ARRAY(scratch, struct variable, most + spare);
    learning->learns = REGION_ARRAY(scratch, bool, most);
    learning->first_user = REGION_ARRAY(scratch, int, most);
    learning->user_count = REGION_ARRAY(scratch, int, most);
    for (int index = 0; index < plan->block_count; index++) {
        const struct node *node = block_node(plan, index);
        for (int parameter = 0; parameter < node->parameter_count; parameter++) {
            int first = first_of_owner[node->owner];
            bool learns = owner_learns[node->owner] && !node->parameters[parameter].statistic;
            int weight = first == index
                             ? add_variables(compiler, learning, node->owner, parameter, learns)
                             : plan->blocks[first].variables[parameter];
            plan->blocks[index].variables[parameter] = weight;
            learning->first_user[weight] = first;
            learning->user_count[weight]++;
        }
    }
}

// False if the variable was marked before.
static bool mark(uint32_t *marks, const struct variable *variable) {
    _Static_assert(MOST_PARAMETERS * ROLE_COUNT <= 32, "a bit for each of a node's variables");
    uint32_t before = marks[variable->node];
    marks[variable->node] |= 1U << (variable->parameter * ROLE_COUNT + (int)variable->role);
    return marks[variable->node] != before;
}

// The session holds these too, though the plan does not use them.
static void add_idle_variables(struct compiler *compiler, const struct plan_limits *limits) {
    struct plan *plan = compiler->plan;
    const tly_graph *graph = plan->graph;
    uint32_t *marks = REGION_ARRAY(compiler->scratch, uint32_t, graph->node_count);
    for (; plan->held_count < plan->variable_count; plan->held_count++)
        mark(marks, &plan->variables[plan->held_count]);
    for (int index = 0; index < limits->held_count; index++)
        if (mark(marks, &limits->held[index]))
            plan->variables[plan->held_count++] = limits->held[index];
    for (tly_node node = 0; plan->options.holds_all && node < graph->node_count; node++)
        for (int index = 0; index < graph->nodes[node]->parameter_count; index++) {
            struct variable weight =
                variable_of(graph, graph->nodes[node]->owner, index, ROLE_WEIGHT);
            if (mark(marks, &weight))
                plan->variables[plan->held_count++] = weight;
        }
}

struct learning find_learning(struct compiler *compiler, const struct plan_limits *limits) {
    struct plan *plan = compiler->plan;
    struct learning learning;
    find_backward_nodes(compiler, &learning);
    find_variables(compiler, &learning,
                   limits->held_count + MOST_PARAMETERS * plan->graph->node_count);
    add_idle_variables(compiler, limits);
    plan->variables =
        region_copy(plan->region, plan->variables, plan->held_count, sizeof *plan->variables);
    return learning;
}
