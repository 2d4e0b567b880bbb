#include "ops/node.h"

#include <string.h>

#include "base/error.h"
#include "ops/operation.h"

int64_t parameter_size(const struct parameter *parameter) {
    int64_t size = 1;
    for (int axis = 0; axis < parameter->rank; axis++)
        size = size_multiply(size, parameter->shape[axis]);
    return size;
}

int64_t node_parameter_count(const struct node *node, tly_node handle) {
    int64_t count = 0;
    for (int index = 0; node->owner == handle && index < node->parameter_count; index++)
        if (!node->parameters[index].statistic)
            count = size_add(count, parameter_size(&node->parameters[index]));
    return count;
}

tly_status node_configure(struct node *node) {
    node->shape = (struct shape){0};
    node->extras = (struct extras){0};
    node->reach = (struct reach){0};
    node->parameter_count = 0;
    memset(node->parameters, 0, sizeof node->parameters);
    TRY(node->operation->configure(node));
    if (node->operation->flags & BY_LINES)
        node->reach = line_by_line(node->shape.height);
    return TLY_OK;
}
