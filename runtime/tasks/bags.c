// The task of a model that joins a bag of pictures, or a slide's tiles, under one label. The
// labels' own task scores it; this adds what each picture had to do with the prediction.
#include <inttypes.h>
#include <math.h>

#include "base/error.h"
#include "ops/input.h"
#include "tasks/task.h"

enum { TILES_SHOWN = 5 };

static tly_status open_bags(struct model *model, const struct settings *settings) {
    const tly_graph *graph = model->graph;
    for (tly_node handle = graph->node_count - 1; handle >= 0; handle--) {
        const struct node *node = graph->nodes[handle];
        // Of the bags, only attention has parameters.
        if (node->operation->flags & JOINS_ROWS && node->parameter_count > 0) {
            model->outputs[model->output_count] = (tly_fetch){handle, NULL, node->operation->part};
            model->has_attention = true;
        }
    }
    enum input_resize resize = input_resize(model_input(model));
    if (resize == INPUT_WINDOW)
        return graph_blame(graph, model_input(model),
                           FAIL(TLY_INVALID, "a bag takes resize=tiles, not resize=window"));
    if (settings->draw && !(model->has_attention && resize == INPUT_TILES))
        return FAIL(TLY_INVALID,
                    "--draw shows a bag's `attention` over resize=tiles, which %s does not have",
                    graph->path);
    return TLY_OK;
}

static double attention_of(const void *context, int64_t row) {
    const struct example *example = context;
    return example->outputs[example->model->output_count].data[row];
}

static float find_tile(const void *context, int64_t row, struct rectangle *place) {
    const struct example *example = context;
    struct piece tile = order_piece(example->order, example->step, row);
    struct shape shape = example->order->dataset->request.shape;
    *place = (struct rectangle){tile.top, tile.left, shape.height, shape.width};
    return (float)attention_of(example, row);
}

// ---- The bag's pictures

static struct data_name row_name(const struct example *example, int64_t row) {
    struct piece piece = order_piece(example->order, example->step, row);
    return example->order->dataset->tiles
               ? name_format("x %" PRId64 ", y %" PRId64, piece.left, piece.top)
               : dataset_row_name(example->order->dataset, piece.picture);
}

static json_t *image_json(const void *example, int64_t row) {
    return json_name(row_name(example, row).text);
}

static json_t *tile_json(const void *context, int64_t row) {
    const struct example *example = context;
    struct piece tile = order_piece(example->order, example->step, row);
    struct shape shape = example->order->dataset->request.shape;
    return json_pack(
        "{sI sI sI sI so*}", "x", (json_int_t)tile.left, "y", (json_int_t)tile.top, "width",
        (json_int_t)shape.width, "height", (json_int_t)shape.height, "attention",
        example->model->has_attention ? json_figure(attention_of(example, row)) : NULL);
}

static bool has_output_for_each_row(const struct example *example) {
    return example_output_rows(example, example->model->output_count - 1) > 1;
}

// A picture's attention, or else its largest score.
static double importance_of(const struct example *bag, int64_t row, bool by_attention) {
    if (by_attention)
        return attention_of(bag, row);
    struct example picture = *bag;
    picture.row = row;
    return output_log_total(example_main_output(&picture)).largest;
}

// The most important row after `previous`, which may be -1. Equals come in their own order.
static int64_t next_in_importance(const struct example *example, int64_t previous,
                                  bool by_attention) {
    double ceiling = previous < 0 ? INFINITY : importance_of(example, previous, by_attention);
    int64_t next = -1;
    for (int64_t row = 0; row < order_step_rows(example->order, example->step); row++) {
        double importance = importance_of(example, row, by_attention);
        bool is_later = importance < ceiling || (importance == ceiling && row > previous);
        if (is_later && (next < 0 || importance > importance_of(example, next, by_attention)))
            next = row;
    }
    return size_max(next, 0);
}

// One line about a picture, with its own prediction if the output comes before the bag.
static tly_status print_row(struct predictions picture, FILE *stream) {
    static const struct layout name_alone[] = {{.text = "{input}"}, {0}};
    const struct example *example = &picture.example;
    fputs("  ", stream);
    if (example->model->has_attention)
        fprintf(stream, "attention %.4f  ", attention_of(example, example->row));
    struct result result = {
        json_pack("{so}", "input", json_name(row_name(example, example->row).text)),
        .layout = name_alone};
    if (has_output_for_each_row(example))
        TRY(example->model->task->predict(&picture, &result));
    return result_print(stream, &result, false);
}

// For people: each of a folder's pictures, or the few tiles of a slide that matter most.
static tly_status print_rows(const struct predictions *predictions, FILE *stream) {
    struct predictions picture = *predictions;
    const struct example *bag = &predictions->example;
    int64_t rows = order_step_rows(bag->order, bag->step);
    bool is_slide = bag->order->dataset->tiles;
    if (!bag->model->has_attention && !has_output_for_each_row(bag))
        return TLY_OK;
    picture.example.row = -1;
    for (int64_t shown = 0; shown < (is_slide ? size_min(rows, TILES_SHOWN) : rows); shown++) {
        picture.example.row =
            is_slide ? next_in_importance(bag, picture.example.row, bag->model->has_attention)
                     : shown;
        TRY(print_row(picture, stream));
    }
    if (is_slide && rows > TILES_SHOWN)
        fprintf(stream, "  and %s more tiles, which --json has\n",
                text_of_count(rows - TILES_SHOWN).text);
    return TLY_OK;
}

static tly_status predict(struct predictions *predictions, struct result *result) {
    struct example *example = &predictions->example;
    const struct model *model = example->model;
    int64_t rows = order_step_rows(example->order, example->step);
    if (predictions->settings->draw)
        TRY(picture_draw(
            predictions,
            (struct thumbnail_request){.tile_count = rows, .tile = find_tile, .context = example}));
    // Where each picture has an output, the bag's prediction is that of its most confident one.
    example->row = has_output_for_each_row(example) ? next_in_importance(example, -1, false) : 0;
    TRY(model->task->predict(predictions, result));

    bool lists_rows = model->has_attention;
    for (int output = 0; output < model->output_count; output++)
        lists_rows |= example_output_rows(example, output) > 1;
    if (model->has_attention)
        result_add_list(result,
                        (struct long_list){"attention", rows, example, .number = attention_of});
    if (lists_rows && example->order->dataset->tiles)
        result_add_list(result, (struct long_list){"tiles", rows, example, .item = tile_json});
    else if (lists_rows)
        result_add_list(result, (struct long_list){"images", rows, example, .item = image_json});
    return TLY_OK;
}

const struct task bag_task = {
    .open = open_bags,
    .drawing_bytes = picture_drawing_bytes,
    .predict = predict,
    .print_parts = print_rows,
};
