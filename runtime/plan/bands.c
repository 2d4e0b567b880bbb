// Works out which lines each step of a loop over bands runs on, and each instance holds.
//
// Every band owns an even share of each picture's lines. Whatever leaves the loop, or is summed,
// is computed on the band's own lines, and so counts once. From there a gradient spreads, as each
// layer's window does: a band holds its own lines' share of it, and since the backward pass is
// linear in the gradient, the shares add up. The forward pass computes whatever all that reads.
#include "plan/compiler.h"

static int64_t divide_down(int64_t dividend, int64_t divisor) {
    return divisor == 1 ? dividend : (dividend - (dividend < 0 ? divisor - 1 : 0)) / divisor;
}

// Padding is not read, but an input always gives one line at least.
static struct lines input_lines(const struct reach *reach, struct lines lines, int64_t height) {
    int64_t first = divide_down(lines.first * reach->stride - reach->before, reach->divisor);
    int64_t last = divide_down((lines.end - 1) * reach->stride - reach->before + reach->size - 1,
                               reach->divisor);
    first = size_min(size_max(first, 0), height - 1);
    return (struct lines){(int32_t)first, (int32_t)size_min(size_max(last, first) + 1, height)};
}

struct lines operand_lines(const struct plan *plan, const struct instruction *instruction,
                           const struct operand *operand, struct lines lines) {
    int64_t height = plan->values[operand->value].lines;
    if (height == 1)
        return (struct lines){0, 1};
    const struct block *block = &plan->blocks[instruction->block];
    bool of_input = operand->slot == SLOT_INPUT || operand->slot == SLOT_INPUT_GRADIENT;
    // A fused add's other term is line for line with the output.
    if (!of_input || (operand->index == 1 && block->fusion.adds))
        return lines;
    // A line of a view's array may fill several of the input's.
    int64_t zoom =
        operand->index < block->node.input_count ? 1 : block->node.input_shapes[0].height / height;
    lines = input_lines(&block->node.reach, lines, height * zoom);
    return (struct lines){(int32_t)(lines.first / zoom), (int32_t)divide_up(lines.end, zoom)};
}

void cut_call(struct call *call, struct lines lines, struct node *band_node) {
    const struct node *whole = call->node;
    *band_node = *whole;
    if (whole->shape.height > 1)
        band_node->shape.height = lines.end - lines.first;
    if (call->fusion->adds)
        band_node->input_shapes[1] = band_node->shape;
    for (int input = 0; input < whole->input_count - call->fusion->adds; input++) {
        struct lines read = input_lines(&whole->reach, lines, whole->input_shapes[input].height);
        band_node->input_shapes[input].height = read.end - read.first;
        call->band.first_input_line = size_max(call->band.first_input_line, read.first);
    }
    call->node = band_node;
    call->band.first_line = lines.first;
}

static struct lines hull(struct lines one, struct lines other) {
    if (one.first == one.end || other.first == other.end)
        return one.first == one.end ? other : one;
    return (struct lines){one.first < other.first ? one.first : other.first,
                          one.end > other.end ? one.end : other.end};
}

struct band_pass {
    const struct plan *plan;
    struct timeline *timeline;
    struct step *first, *end;         // the loop's steps
    struct instance *born, *end_born; // and the instances that they make
    int band, bands;
    bool typical;
};

// The typical band is in the middle, and as tall as any.
static struct lines own(const struct band_pass *sweep, int64_t height) {
    struct lines lines = own_lines(height, sweep->band, sweep->bands);
    if (sweep->typical)
        lines.end = (int32_t)size_min(height, lines.first + divide_up(height, sweep->bands));
    return lines;
}

// The instance of an operand, if it is a picture that this loop makes.
static struct instance *picture_of(const struct band_pass *sweep, const struct step *step,
                                   int index) {
    struct instance *instance = &sweep->timeline->instances[step->uses[index]];
    return instance >= sweep->born && sweep->plan->values[instance->value].lines > 1 ? instance
                                                                                     : NULL;
}

static bool is_gradient(const struct band_pass *sweep, const struct instance *instance) {
    return sweep->plan->values[instance->value].category == CATEGORY_GRADIENT;
}

static struct lines touched(const struct band_pass *sweep, const struct step *step, int index) {
    const struct instruction *instruction = &step->action->instruction;
    return step->lines.first == step->lines.end
               ? (struct lines){0}
               : operand_lines(sweep->plan, instruction, &instruction->operands[index],
                               step->lines);
}

// A gradient's band takes in its own lines, for the terms that batch norm adds once to each.
static void begin_band(const struct band_pass *sweep) {
    for (struct instance *instance = sweep->born; instance < sweep->end_born; instance++)
        instance->lines = instance->looped && !is_gradient(sweep, instance)
                              ? (struct lines){0}
                              : own(sweep, sweep->plan->values[instance->value].lines);
}

static void spread_gradients(const struct band_pass *sweep, struct step *step) {
    const struct operand *operands = step->action->instruction.operands;
    step->lines = own(sweep, step->action->lines);
    for (int index = 0; index < step->action->made_count; index++) { // those read come first
        struct instance *instance = picture_of(sweep, step, index);
        if (!instance || !is_gradient(sweep, instance))
            continue;
        if (operands[index].writes)
            instance->lines = hull(instance->lines, touched(sweep, step, index));
        else
            step->lines = instance->lines;
    }
}

static void gather_needs(const struct band_pass *sweep, struct step *step) {
    const struct operand *operands = step->action->instruction.operands;
    if (!is_backward(step->action)) {
        bool fills = false;
        step->lines = (struct lines){0};
        for (int index = 0; index < step->action->made_count; index++) {
            const struct instance *instance = picture_of(sweep, step, index);
            if (instance && operands[index].writes) {
                step->lines = hull(step->lines, instance->lines);
                fills = true;
            }
        }
        step->lines = fills ? step->lines : own(sweep, step->action->lines);
    }
    for (int index = 0; index < step->action->made_count; index++) {
        struct instance *instance = picture_of(sweep, step, index);
        if (instance && !is_gradient(sweep, instance))
            instance->lines = hull(instance->lines, touched(sweep, step, index));
    }
}

static void measure_band(const struct band_pass *sweep) {
    for (struct step *step = sweep->first; step < sweep->end; step++) {
        int count = step->lines.end - step->lines.first;
        step->share +=
            (float)count * (float)(sweep->typical ? sweep->bands : 1) / (float)step->action->lines;
        for (int index = 0; index < step->action->made_count; index++) {
            const struct instance *instance = picture_of(sweep, step, index);
            struct lines lines = instance ? touched(sweep, step, index) : (struct lines){0};
            if (instance && lines.end - lines.first != instance->lines.end - instance->lines.first)
                step->partial |= UINT64_C(1) << size_min(index, 63);
        }
        if (!sweep->typical && count > 0)
            step->price.workspace_bytes =
                size_max(step->price.workspace_bytes,
                         band_workspace(sweep->plan, step->action, step->lines));
        if (step->table)
            step->table[sweep->band] = step->lines;
    }
    for (struct instance *instance = sweep->born; instance < sweep->end_born; instance++) {
        instance->most_lines =
            (int32_t)size_max(instance->most_lines, instance->lines.end - instance->lines.first);
        if (instance->table)
            instance->table[sweep->band] = instance->lines;
    }
}

static void sweep_loop(struct band_pass sweep, bool tables) {
    struct region *region = sweep.plan->region;
    for (struct step *step = sweep.first; step < sweep.end; step++) {
        step->share = 0;
        step->table = tables ? REGION_ARRAY(region, struct lines, sweep.bands) : NULL;
    }
    for (struct instance *instance = sweep.born; instance < sweep.end_born; instance++) {
        instance->looped = stays_in_loop(sweep.plan, sweep.timeline, instance);
        instance->most_lines = 1;
        if (tables && instance->looped && sweep.plan->values[instance->value].lines > 1)
            instance->table = REGION_ARRAY(region, struct lines, sweep.bands);
    }
    int end = sweep.typical ? sweep.bands / 2 + 1 : sweep.bands;
    for (sweep.band = sweep.typical ? end - 1 : 0; sweep.band < end; sweep.band++) {
        begin_band(&sweep);
        for (struct step *step = sweep.first; step < sweep.end; step++)
            if (is_backward(step->action))
                spread_gradients(&sweep, step);
        for (struct step *step = sweep.end; step > sweep.first; step--)
            gather_needs(&sweep, step - 1);
        measure_band(&sweep);
    }
}

void find_bands(const struct compiler *compiler, struct timeline *timeline,
                enum precision precision) {
    struct instance *born = timeline->instances, *last = born + timeline->instance_count;
    for (int first = 0; timeline->band_steps > 0 && first < timeline->step_count; first++) {
        struct step *step = &timeline->steps[first];
        if (step->loop != first || step_bands(compiler, step) == 1)
            continue;
        while (born < last && born->born < first)
            born++;
        struct instance *end = born;
        while (end < last && end->born <= step->loop_last)
            end++;
        sweep_loop((struct band_pass){compiler->plan, timeline, step,
                                      &timeline->steps[step->loop_last + 1], born, end,
                                      .bands = step_bands(compiler, step),
                                      .typical = precision == TYPICAL_BAND},
                   precision == BAND_TABLES);
    }
}
