#include "tests/support/layer.h"

#include <malloc.h>
#include <stdlib.h>
#include <string.h>

static void *filled(int64_t bytes, int byte) {
    void *array = memalign(64, (size_t)size_max(bytes, 1)); // exact, so that overruns show
    if (!array)
        abort();
    return memset(array, byte, (size_t)bytes);
}

// All bits set is NaN, which shows if it is read.
static float *unwritten(int64_t count) {
    return filled(4 * count, 0xFF);
}

static float *random_floats(uint64_t *seed, int64_t count, float centre, float spread) {
    float *values = unwritten(count);
    for (int64_t at = 0; at < count; at++)
        values[at] = centre + spread * draw_float(seed);
    return values;
}

static float *copied(float *target, const float *source, size_t bytes) {
    if (!target || !source) // the stage overwrites an array that it has not declared
        abort();
    return memcpy(target, source, bytes);
}

static struct node create_node(tly_graph *graph, const struct shape *shapes, struct fusion fusion,
                               const char *line) {
    const char *from = "";
    for (int input = 0; shapes[input].height; input++) {
        const char *shape = formatted("%dx%dx%d name=in%d", (int)shapes[input].height,
                                      (int)shapes[input].width, (int)shapes[input].channels, input);
        assert_ok(tly_graph_add(graph, "input", shape, NULL));
        from = formatted("%s%sin%d", from, input ? "," : "", input);
    }
    int kind_length = (int)strcspn(line, " ");
    tly_node handle = 0;
    assert_ok(tly_graph_add(graph, formatted("%.*s", kind_length, line),
                            formatted("%s from=%s", line + kind_length, from), &handle));
    struct node node = *graph->nodes[handle];
    if (fusion.adds)
        node.input_shapes[node.input_count++] = node.shape;
    if (fusion.pools) {
        node.shape =
            (struct shape){node.shape.height / 2, node.shape.width / 2, node.shape.channels};
        node.extras = (struct extras){.saved_bytes = shape_size(node.shape)};
    }
    return node;
}

struct layer layer_create(uint64_t *seed, int64_t rows, const struct shape *shapes,
                          struct fusion fusion, const char *line) {
    struct layer layer = {.fusion = fusion, .rows = rows};
    assert_ok(tly_graph_create(&layer.graph));
    layer.node = create_node(layer.graph, shapes, fusion, line);
    const struct node *node = &layer.node;
    for (int input = 0; input < node->input_count; input++) {
        layer.counts[input] = rows * shape_size(node->input_shapes[input]);
        layer.operands[input] = random_floats(seed, layer.counts[input], 0.25F, 2);
    }
    for (int index = 0; index < node->parameter_count; index++) {
        const struct parameter *parameter = &node->parameters[index];
        int64_t count = layer.counts[LAYER_INPUTS + index] = parameter_size(parameter);
        layer.operands[LAYER_INPUTS + index] = random_floats(
            seed, count, parameter->centre, parameter->spread > 0 ? parameter->spread : 0.5F);
    }
    bool is_loss = node->operation->flags & IS_LOSS;
    layer.output_count = (node->one_row || is_loss ? 1 : rows) * shape_size(node->shape);
    layer.output_gradient =
        random_floats(seed, layer.output_count, is_loss ? 1 : 0, is_loss ? 0 : 1);
    layer.labels = filled(4 * rows, 0);
    for (int64_t row = 0; row < rows; row++)
        layer.labels[row] = (int32_t)draw_integer(seed, 0, shape_size(shapes[0]) - 1);
    return layer;
}

struct layer layer_on(uint64_t *seed, int64_t rows, struct shape shape, const char *line) {
    return layer_create(seed, rows, (struct shape[]){shape, {0}}, (struct fusion){0}, line);
}

struct shape draw_shape(uint64_t *seed, int trial) {
    static const int64_t channels[] = {1, 3, 8, 21, 6, 35};
    int64_t height = draw_integer(seed, 3, 8), width = draw_integer(seed, 3, 8);
    return (struct shape){height, width, channels[(size_t)trial % COUNT_OF(channels)]};
}

void layer_free(struct layer *layer) {
    for (int index = 0; index < LAYER_OPERANDS; index++)
        free(layer->operands[index]);
    free(layer->output_gradient);
    free(layer->labels);
    tly_graph_free(layer->graph);
}

// What lasts from one stage to the next.
struct arrays {
    const struct layer *layer;
    struct layer_mode mode;
    struct node node;
    struct convolution_method methods[PRODUCT_COUNT];
    struct layer_result result;
    float *parameters[MOST_PARAMETERS], *parameter_gradients[MOST_PARAMETERS]; // in memory order
    float *inner_gradient, *statistics;
    char *saved;
    double *sums, *gradient_sums, *row_sums, *row_gradient_sums;
};

static void set_row_arrays(struct call *call, const struct arrays *arrays, unsigned slots) {
    const struct layer *layer = arrays->layer;
    const struct node *node = call->node;
    int64_t row = call->first_row;
    bool has_rows = !node->one_row && !(node->operation->flags & IS_LOSS);
    int64_t output = has_rows ? row * shape_size(node->shape) : 0;
    for (int input = 0; input < node->input_count; input++)
        if (slots & slot_bits(SLOT_INPUT, input))
            call->inputs[input] =
                layer->operands[input] + row * shape_size(node->input_shapes[input]);
    call->fed = slots & FED ? layer->labels + row : NULL;
    call->output = slots & OUTPUT ? arrays->result.output + output : NULL;
    call->saved = slots & SAVED ? arrays->saved + row * node->extras.saved_bytes : NULL;
    int64_t sums = row * node->extras.row_sum_count;
    call->row_sums = slots & ROW_SUMS ? arrays->row_sums + sums : NULL;
    call->row_gradient_sums = slots & ROW_GRADIENT_SUMS ? arrays->row_gradient_sums + sums : NULL;
    call->part = slots & PART ? arrays->result.part + row : NULL;
    call->output_gradient = slots & OUTPUT_GRADIENT ? layer->output_gradient + output : NULL;
    call->inner_gradient = slots & INNER_GRADIENT ? arrays->inner_gradient + output : NULL;
    if (slots & INPUT_GRADIENT)
        call->input_gradient = arrays->result.gradients[call->input_index] +
                               row * shape_size(node->input_shapes[call->input_index]);
}

// Moves an array that the stage may overwrite to where it will write.
static void work_in_place(struct call *call, const struct stage *stage) {
    float *target = stage->writes & OUTPUT           ? call->output
                    : stage->writes & INNER_GRADIENT ? call->inner_gradient
                                                     : call->input_gradient;
    struct shape shape = stage->writes & INPUT_GRADIENT
                             ? call->node->input_shapes[call->input_index]
                             : call->node->shape;
    size_t bytes = (size_t)(4 * call->rows * shape_size(shape));
    unsigned gradients = stage->overwrites & (OUTPUT_GRADIENT | INNER_GRADIENT);
    bool takes_input = !gradients || (gradients != stage->overwrites && call->first_row % 2);
    int input = stage->overwrites & INPUT ? (int)(call->first_row % call->node->input_count)
                                          : (stage->overwrites & SECOND_INPUT) != 0;
    if (takes_input)
        call->inputs[input] = copied(target, call->inputs[input], bytes);
    else if (gradients == OUTPUT_GRADIENT)
        call->output_gradient = copied(target, call->output_gradient, bytes);
    else
        call->inner_gradient = copied(target, call->inner_gradient, bytes);
}

static void run_rows(const struct arrays *arrays, const struct stage *stage, int input,
                     struct span rows) {
    unsigned slots = stage->reads | stage->writes;
    struct call call = {
        .node = &arrays->node,
        .band = {&arrays->node, .own = {0, arrays->node.reach.lines}},
        .fusion = &arrays->layer->fusion,
        .methods = arrays->methods,
        .processor = arrays->mode.processor,
        .training = !arrays->layer->inference,
        .rows = rows.end - rows.first,
        .batch_rows = arrays->layer->rows,
        .loss_rows = arrays->layer->rows,
        .first_row = rows.first,
        .step_key = arrays->mode.random_key,
        .first_image = rows.first,
        .image_stride = 1,
        .input_index = input,
        .add = arrays->mode.add && stage->writes & INPUT_GRADIENT,
        .sums = slots & SUMS ? arrays->sums : NULL,
        .gradient_sums = slots & GRADIENT_SUMS ? arrays->gradient_sums : NULL,
        .statistics = slots & STATISTICS ? arrays->statistics : NULL,
        .slice = {0, arrays->layer->counts[LAYER_INPUTS]},
    };
    set_row_arrays(&call, arrays, slots);
    for (int index = 0; index < call.node->parameter_count; index++) {
        call.parameters[index] = slots & WEIGHTS ? arrays->parameters[index] : NULL;
        if (slots & WEIGHT_GRADIENT && (!stage->parameters || stage->parameters >> index & 1))
            call.parameter_gradients[index] = arrays->parameter_gradients[index];
    }
    if (arrays->mode.in_place && stage->overwrites && !call.add)
        work_in_place(&call, stage);
    void *workspace = stage->workspace ? filled(stage->workspace(&call), 0xFF) : NULL;
    call.workspace = workspace;
    stage_run(stage, &call);
    free(workspace);
}

static void run_stage(const struct arrays *arrays, const struct stage *stage) {
    int64_t rows = arrays->layer->rows;
    int64_t chunk = stage->flags & WHOLE || !arrays->mode.chunk ? rows : arrays->mode.chunk;
    int last_input = stage->flags & EACH_INPUT ? arrays->node.input_count - 1 : stage->input_index;
    for (int input = stage->input_index; input <= last_input; input++)
        for (int64_t first = 0; first < rows; first += chunk)
            run_rows(arrays, stage, input, (struct span){first, size_min(first + chunk, rows)});
}

static void open_arrays(struct arrays *arrays) {
    const struct layer *layer = arrays->layer;
    const struct node *node = &arrays->node;
    arrays->result.output =
        filled(4 * layer->output_count, node->operation->flags & IS_LOSS ? 0 : 0xFF);
    arrays->result.part = unwritten(layer->rows);
    arrays->inner_gradient = unwritten(layer->output_count);
    arrays->statistics = unwritten(node->extras.statistic_count);
    arrays->saved = filled(layer->rows * node->extras.saved_bytes, 0xFF);
    arrays->row_sums = filled(8 * layer->rows * node->extras.row_sum_count, 0xFF);
    arrays->row_gradient_sums = filled(8 * layer->rows * node->extras.row_sum_count, 0xFF);
    arrays->sums = filled(8 * node->extras.sum_count, 0);
    arrays->gradient_sums = filled(8 * node->extras.sum_count, 0);
    for (int index = 0; index < LAYER_OPERANDS; index++) {
        arrays->result.gradients[index] = unwritten(layer->counts[index]);
        for (int64_t at = 0; at < layer->counts[index] && arrays->mode.add; at++)
            arrays->result.gradients[index][at] = 1;
    }
    for (int index = 0; index < node->parameter_count; index++) {
        int64_t count = layer->counts[LAYER_INPUTS + index];
        arrays->parameters[index] = unwritten(count);
        arrays->parameter_gradients[index] = filled(4 * count, 0);
        for (int64_t at = 0; at < count; at++)
            arrays->parameters[index][parameter_position(&node->parameters[index], at)] =
                layer->operands[LAYER_INPUTS + index][at];
    }
}

static void close_arrays(struct arrays *arrays) {
    const struct node *node = &arrays->node;
    for (int input = 0; input < node->input_count && arrays->mode.add; input++)
        for (int64_t at = 0; at < arrays->layer->counts[input]; at++)
            arrays->result.gradients[input][at] -= 1;
    for (int index = 0; index < node->parameter_count; index++) {
        const struct parameter *parameter = &node->parameters[index];
        const float *values =
            parameter->statistic ? arrays->parameters[index] : arrays->parameter_gradients[index];
        for (int64_t at = 0; at < parameter_size(parameter); at++)
            arrays->result.gradients[LAYER_INPUTS + index][at] =
                values[parameter_position(parameter, at)];
        free(arrays->parameters[index]);
        free(arrays->parameter_gradients[index]);
    }
    free(arrays->inner_gradient);
    free(arrays->statistics);
    free(arrays->saved);
    free(arrays->row_sums);
    free(arrays->row_gradient_sums);
    free(arrays->sums);
    free(arrays->gradient_sums);
}

struct layer_result layer_run(const struct layer *layer, struct layer_mode mode) {
    struct arrays arrays = {layer, mode, .node = layer->node};
    const struct operation *operation = layer->node.operation;
    if (operation->choose)
        operation->choose(&(struct call){&arrays.node, &layer->fusion, NULL, mode.processor,
                                         .band.whole = &arrays.node, .rows = layer->rows},
                          (struct convolution_limits){.workspace_bytes = TOO_LARGE},
                          arrays.methods);
    open_arrays(&arrays);
    const struct stage *stages[MOST_STAGES];
    struct situation situation = {!layer->inference, mode.lean, !layer->inference, layer->fusion};
    int count = operation->stages(&arrays.node, situation, stages);
    for (int index = 0; index < count; index++)
        if (!layer->inference || !(stages[index]->flags & BACKWARD))
            run_stage(&arrays, stages[index]);
    close_arrays(&arrays);
    return arrays.result;
}

void layer_result_free(struct layer_result *result) {
    free(result->output);
    free(result->part);
    for (int index = 0; index < LAYER_OPERANDS; index++)
        free(result->gradients[index]);
}

struct processor processors[2 * SET_COUNT];
int processor_count;

int processors_start(void **state) {
    (void)state;
    for (enum instruction_set set = 0; set < SET_COUNT; set++)
        for (int threads = 1; threads <= 3 && instruction_set_runs_here(set); threads += 2) {
            processors[processor_count] = (struct processor){.set = set, .threads = threads};
            if (!processor_start(&processors[processor_count++]))
                return -1;
        }
    return 0;
}

int processors_stop(void **state) {
    (void)state;
    while (processor_count > 0)
        processor_stop(&processors[--processor_count]);
    return 0;
}

int64_t parameter_position(const struct parameter *parameter, int64_t index) {
    if (parameter->axis_count == 0)
        return index;
    int64_t position = 0;
    for (int axis = parameter->axis_count - 1; axis >= 0; axis--) {
        position += index % parameter->axes[axis].extent * parameter->axes[axis].stride;
        index /= parameter->axes[axis].extent;
    }
    return position;
}
