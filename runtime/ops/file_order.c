#include "ops/file_order.h"

struct file_order file_order_begin(const struct parameter *parameter) {
    struct file_order order = {0};
    for (int axis = parameter->axis_count - 1; axis >= 0; axis--)
        if (parameter->axes[axis].extent > 1)
            order.axes[order.axis_count++] = parameter->axes[axis];
    if (order.axis_count == 0)
        order.axes[order.axis_count++] = (struct axis){parameter_size(parameter), 1};
    return order;
}

// Steps over as many of `most` values as lie evenly spaced, and returns how many.
static inline int64_t advance(struct file_order *order, int64_t most) {
    int64_t count = size_min(most, order->axes[0].extent - order->indices[0]);
    for (int64_t axis = 0, step = count; axis < order->axis_count; axis++, step = 1) {
        order->position += step * order->axes[axis].stride;
        order->indices[axis] += step;
        if (order->indices[axis] < order->axes[axis].extent)
            break;
        order->position -= order->axes[axis].extent * order->axes[axis].stride;
        order->indices[axis] = 0;
    }
    return count;
}

void file_order_gather(struct file_order *order, const float *memory, float *run, int64_t count) {
    for (int64_t done = 0, stride = order->axes[0].stride; done < count;) {
        const float *values = memory + order->position;
        for (int64_t i = 0, length = advance(order, count - done); i < length; i++)
            run[done++] = values[i * stride];
    }
}

void file_order_scatter(struct file_order *order, float *memory, const float *run, int64_t count) {
    for (int64_t done = 0, stride = order->axes[0].stride; done < count;) {
        float *values = memory + order->position;
        for (int64_t i = 0, length = advance(order, count - done); i < length; i++)
            values[i * stride] = run[done++];
    }
}
