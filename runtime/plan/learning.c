#include "plan/learning.h"

bool parameter_learns(const struct node *node, int parameter) {
    return !node->frozen && !node->parameters[parameter].statistic;
}

// A node needs a backward step if it lies between a weight that learns and a loss.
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

static void find_variables(struct compiler *compiler, struct learning *learning) {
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
    plan->variables = REGION_ARRAY(plan->region, struct variable, most);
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

struct learning find_learning(struct compiler *compiler) {
    struct learning learning;
    find_backward_nodes(compiler, &learning);
    find_variables(compiler, &learning);
    return learning;
}
