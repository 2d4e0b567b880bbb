// A flip along y, or a turn, needs all of a picture before it can give a line. So where a model
// begins with those, a large picture is turned as it is read instead, by the same random draws.
#include <string.h>

#include "base/error.h"
#include "base/random.h"
#include "workload/runner.h"

enum { LEAST_PIXELS = 512 * 512 }; // below that, a whole picture costs little

static bool is_read_only_by_next(const tly_graph *graph, tly_node node) {
    for (tly_node reader = node + 1; reader < graph->node_count; reader++)
        for (int input = 0; input < graph->nodes[reader]->input_count; input++)
            if ((graph->nodes[reader]->inputs[input] == node) != (reader == node + 1))
                return false;
    return true;
}

tly_status turning_take_over(struct model *model) {
    const tly_graph *graph = model->graph;
    struct shape shape = model_input(model)->shape;
    for (tly_node node = model->input + 1;
         node < graph->node_count && size_multiply(shape.height, shape.width) >= LEAST_PIXELS;
         node++) {
        const char *kind = graph->nodes[node]->operation->kind;
        if ((strcmp(kind, "random_flip") != 0 && strcmp(kind, "random_turn") != 0) ||
            !is_read_only_by_next(graph, node - 1))
            break;
        if (!graph->nodes[node]->reach.lines)
            model->turned_count = node - model->input;
    }
    for (tly_node node = model->input + 1; model->turned_count && node < graph->node_count;
         node++) {
        graph->nodes[node]->done_by_data = node <= model->input + model->turned_count;
        TRY(node_configure(graph->nodes[node]));
    }
    return TLY_OK;
}

int64_t turning_bytes(const struct model *model) {
    struct shape shape = model_input(model)->shape;
    return model->turned_count
               ? size_multiply(size_multiply(shape.width, shape.channels), sizeof(float))
               : 0;
}

// From the last layer's pixels back to the picture's.
static struct picture_map draw_map(const struct runner *runner, int64_t step, int64_t image) {
    const struct model *model = runner->model;
    uint64_t step_key = random_mix(runner->loading->orders[0].seed, (uint64_t)step + 1);
    struct picture_map map = picture_shift(0, 0);
    for (tly_node handle = model->input + model->turned_count; handle > model->input; handle--) {
        const struct node *node = model->graph->nodes[handle];
        uint64_t key = random_mix(random_mix_text(step_key, node->name), (uint64_t)image);
        map = picture_map_then(map, node->operation->map(node, key, true));
    }
    return map;
}

// The shortest span that holds both places.
static struct span spanning(int64_t one, int64_t other) {
    return (struct span){size_min(one, other), size_max(one, other) + 1};
}

// A file is read from the top down, so the pixels of each of its lines are put where they belong.
tly_status turning_read(const struct runner *runner, int64_t step, int64_t row, int64_t image,
                        enum part part, struct span lines, void *values) {
    const struct dataset *dataset = runner->loading->orders[0].dataset;
    struct shape shape = dataset_shape(dataset, part);
    struct picture band = {span_length(lines), shape.width, 1};
    struct picture_map map =
        picture_map_then(picture_shift(lines.first, 0), draw_map(runner, step, image));
    struct picture_map corner =
        picture_map_then(picture_shift(band.height - 1, band.width - 1), map);
    struct picture_map back = picture_map_inverse(map);
    struct span down = spanning(map.top, corner.top), across = spanning(map.left, corner.left);
    int64_t pixel_bytes = dataset_line_bytes(dataset, part) / shape.width;
    for (int64_t y = down.first; y < down.end; y++) {
        TRY(loader_read(runner->loader, part, row, (struct span){y, y + 1},
                        runner->turning_buffer));
        for (int64_t x = across.first; x < across.end; x++)
            memcpy((char *)values + picture_map_find(back, band, y, x) * pixel_bytes,
                   runner->turning_buffer + x * pixel_bytes, (size_t)pixel_bytes);
    }
    return TLY_OK;
}
