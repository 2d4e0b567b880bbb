// Which weights learn, and so which nodes need a backward step and which weights need slots.
#pragma once

#include "plan/compiler.h"

struct learning {
    bool *needs_backward; // for each node
    bool *learns;         // for each variable
    int *first_user;      // for each variable, the first node to use it, and
    int *user_count;      // how many do
};

bool parameter_learns(const struct node *node, int parameter);
// Also lists the plan's variables.
struct learning find_learning(struct compiler *compiler, const struct plan_limits *limits);
