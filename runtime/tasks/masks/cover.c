// Windows overlap by as much as the model sees around a pixel, so that no seam shows.
#include <math.h>

#include "ops/moves.h"
#include "tasks/masks/masks.h"

// In the input's pixels. The radius is summed over all layers, which is exact for a U-Net's longest
// path and never too small for another network.
struct receptive_field {
    double radius;
    double grain; // the total stride: the size of a pixel of the coarsest layer
};

static struct receptive_field measure_field(const struct model *model) {
    const tly_graph *graph = model->graph;
    double height = (double)model_input(model)->shape.height;
    struct receptive_field field = {0, 1};
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        if (node->input_count == 0 || node->operation->map || node->operation->flags & IS_LOSS)
            continue;
        double pixel = height / (double)node->input_shapes[0].height;
        if (node->shape.height == 1 && node->input_shapes[0].height > 1)
            field.radius = height;
        else if (node->reach.lines)
            field.radius +=
                pixel * (double)(node->reach.size - 1) / (double)(2 * node->reach.divisor);
        if (node->shape.height > 1)
            field.grain = fmax(field.grain, height / (double)node->shape.height);
    }
    return field;
}

// Windows start at multiples of the total stride, so that pools see the same pixels as in the whole
// picture. They overlap by at most half, which bounds the work at four times the picture's.
static int64_t stride_for(int64_t size, struct receptive_field field) {
    int64_t grain = llround(field.grain),
            margin = size_of_double(ceil(field.radius + field.grain / 2 - 0.5));
    int64_t stride = size_max(size - 2 * size_min(margin, size / 4), 1);
    return stride < grain ? stride : stride / grain * grain;
}

struct pair mask_frame(const struct model *model) {
    const struct node *output = model_output(model), *node = output;
    double stride = 1;
    for (; node->input_count > 0; node = model->graph->nodes[node->inputs[0]]) {
        const struct attribute *key = node_attribute(node, "stride");
        const struct pair *own = node_setting(node, "stride");
        if (key && key->type == ATTRIBUTE_PAIR && own->height != own->width)
            return (struct pair){0};
        stride *= node->reach.lines
                      ? (double)node->reach.stride / (double)node->reach.divisor
                      : (double)node->input_shapes[0].height / (double)node->shape.height;
    }
    struct pair frame = {size_of_double((double)node->shape.height / stride + 1e-6),
                         size_of_double((double)node->shape.width / stride + 1e-6)};
    bool is_smaller = frame.height >= output->shape.height && frame.width >= output->shape.width &&
                      frame.height + frame.width > output->shape.height + output->shape.width;
    return is_smaller && !output->last_move ? frame : (struct pair){0};
}

struct cover mask_cover(const struct model *model) {
    struct shape shape = model_output(model)->shape;
    struct receptive_field field = measure_field(model);
    struct cover cover = {
        .size = {shape.height, shape.width},
        .stride = {stride_for(shape.height, field), stride_for(shape.width, field)},
        .grain = llround(field.grain)};
    if (model_has_loss(model, LOSS_PIXELS)) { // in inference, a crop takes the middle
        struct picture_map map = moves_before(model_loss(model), NULL, 0);
        cover.offset = (struct pair){map.top, map.left};
    }
    struct pair frame = mask_frame(model);
    if (frame.height)
        cover.offset =
            (struct pair){(frame.height - shape.height) / 2, (frame.width - shape.width) / 2};
    return cover;
}
