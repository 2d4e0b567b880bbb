// Windows overlap by as much as the model sees around a pixel, so that no seam shows.
#include <math.h>

#include "job/job.h"
#include "ops/loss.h"
#include "ops/moves.h"

// In the input's pixels. Going up and down a U-Net is one path, so the sum over all layers bounds
// the longest.
struct sight {
    double radius, grain; // the grain is the coarsest layer's pixel
};

static struct sight measure_sight(const struct job *job) {
    const tly_graph *graph = job->graph;
    double height = (double)graph->nodes[job->input]->shape.height;
    struct sight sight = {0, 1};
    for (tly_node handle = 0; handle < graph->node_count; handle++) {
        const struct node *node = graph->nodes[handle];
        if (node->input_count == 0 || node->operation->map || node->operation->flags & IS_LOSS)
            continue;
        double pixel = height / (double)node->input_shapes[0].height;
        if (node->shape.height == 1 && node->input_shapes[0].height > 1)
            sight.radius = height;
        else if (node->reach.lines)
            sight.radius +=
                pixel * (double)(node->reach.size - 1) / (double)(2 * node->reach.divisor);
        if (node->shape.height > 1)
            sight.grain = fmax(sight.grain, height / (double)node->shape.height);
    }
    return sight;
}

// Windows start on the grain, so that pools meet the same pixels as in the whole picture. At least
// half of a window is its own, which bounds the work at four times the picture's.
static int64_t stride_for(int64_t size, struct sight sight) {
    int64_t grain = llround(sight.grain),
            margin = size_of_double(ceil(sight.radius + sight.grain / 2 - 0.5));
    int64_t stride = size_max(size - 2 * size_min(margin, size / 4), 1);
    return stride < grain ? stride : stride / grain * grain;
}

struct cover job_cover(const struct job *job) {
    const struct node *loss = graph_first(job->graph, "loss");
    struct shape shape = job->label_kind == LABEL_MASK ? job_output(job)->shape
                                                       : job->graph->nodes[job->input]->shape;
    struct cover cover = {.size = {shape.height, shape.width},
                          .stride = {shape.height, shape.width}};
    if (job->label_kind != LABEL_MASK)
        return cover;
    struct sight sight = measure_sight(job);
    cover.grain = llround(sight.grain);
    cover.stride = (struct pair){stride_for(shape.height, sight), stride_for(shape.width, sight)};
    if (loss && loss_kind_of(loss) == LOSS_PIXELS) { // in inference, a crop takes the middle
        struct picture_map map = moves_before(loss, NULL, 0);
        cover.offset = (struct pair){map.top, map.left};
    }
    return cover;
}
