// Operators that move a window over a picture, or change its size. A line of values, as a
// one-dimensional convolution has, is a picture of one row.
#include "formats/onnx/importer.h"

static struct draft *picture_of(const struct value *value, struct axis_map layout) {
    if (value->view.rank != 3 && value->view.rank != 4)
        refuse_node("only one or two dimensions beside batch and channels are supported");
    return layout_arrange(value, layout);
}

static const struct value *picture_like(const struct value *value, struct draft *draft,
                                        struct axis_map layout) {
    const int64_t sides[SIDE_COUNT] = {importer->batch, draft->shape.channels, draft->shape.height,
                                       draft->shape.width};
    struct strided_view shape = value->view;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.shape[axis] = sides[layout.of[axis]];
    return layout_place(draft, &shape, layout);
}

// ---- Windows ----

// One axis of a window.
struct window_axis {
    int64_t size, stride, dilation, before, after;
    int64_t extra; // of a transposed convolution's output
};

enum { PADS_LISTED, PADS_NONE, PADS_SAME_UPPER, PADS_SAME_LOWER };

struct window_keys {
    int axes; // that the node has; with one, the rows keep their defaults
    int rule;
    struct window_axis of[2]; // rows, then columns
};

// An axis's number in a list that has one for each axis, or two if they are the pads.
static int64_t given_for(const char *name, int axes, int place, int64_t fallback) {
    struct integers list = given_integers(name, -1);
    bool are_pads = strcmp(name, "pads") == 0;
    if (list.given && list.count != (are_pads ? 2 * axes : axes))
        refuse_node("its %s need %s for each dimension", name,
                    are_pads ? "two numbers" : "a number");
    if (list.given && llabs(list.values[place]) > INT32_MAX)
        refuse_node("its window is too large");
    return list.given ? list.values[place] : fallback;
}

// `sizes` are those of the weights, or NULL.
static struct window_keys given_window(int axes, const int64_t *sizes) {
    struct window_keys keys = {axes, .of[0] = {1, 1, .dilation = 1}};
    keys.rule = given_word("auto_pad", WORDS("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"));
    for (int index = 0; index < axes; index++) {
        struct window_axis *axis = &keys.of[2 - axes + index];
        axis->size = given_for("kernel_shape", axes, index, sizes ? sizes[index] : 1);
        axis->stride = given_for("strides", axes, index, 1);
        axis->dilation = given_for("dilations", axes, index, 1);
        axis->before = given_for("pads", axes, index, 0) * (keys.rule == PADS_LISTED);
        axis->after = given_for("pads", axes, axes + index, 0) * (keys.rule == PADS_LISTED);
        if (sizes && (axis->size != sizes[index] || axis->size > INT32_MAX))
            refuse_node("its kernel_shape is not that of its weights");
    }
    return keys;
}

static void share_padding(struct window_axis *axis, bool more_after, int64_t total) {
    axis->before = more_after ? total / 2 : total - total / 2;
    axis->after = total - axis->before;
}

static struct draft *draft_window(struct draft *input, const char *start, struct window_keys keys) {
    struct window_axis *rows = &keys.of[0], *columns = &keys.of[1];
    for (struct window_axis *axis = rows; keys.rule == PADS_SAME_LOWER && axis <= columns; axis++) {
        int64_t side = axis == rows ? input->shape.height : input->shape.width;
        int64_t total = (axis->size - 1) * axis->dilation - (side - 1) % size_max(axis->stride, 1);
        share_padding(axis, false, size_max(total, 0));
    }
    const char *pad = TEXT(SIDES, rows->before, columns->before, rows->after, columns->after);
    struct draft *draft =
        DRAFT(input, "%s size=" PAIR " stride=" PAIR " pad=%s", start, rows->size, columns->size,
              rows->stride, columns->stride, keys.rule == PADS_SAME_UPPER ? "same" : pad);
    draft->sized = keys.rule == PADS_SAME_LOWER && size_max(rows->stride, columns->stride) > 1;
    return draft;
}

// A transposed convolution cuts off what a convolution would have padded.
static const char *transposed_keys(struct window_keys *keys, struct shape in) {
    struct integers shape = given_integers("output_shape", -1);
    if (shape.given && shape.count != keys->axes && shape.count != keys->axes + 2)
        refuse_node("its output_shape needs a number for each dimension");
    for (int index = 2 - keys->axes; index < 2; index++) {
        struct window_axis *axis = &keys->of[index];
        int64_t side = index == 0 ? in.height : in.width;
        axis->extra = given_for("output_padding", keys->axes, index + keys->axes - 2, 0);
        if (!shape.given && keys->rule < PADS_SAME_UPPER)
            continue;
        if (side > INT32_MAX || axis->size * llabs(axis->dilation) > INT32_MAX)
            refuse_node("its window is too large");
        int64_t wanted = shape.given ? shape.values[shape.count - 2 + index] : side * axis->stride;
        int64_t total = (side - 1) * axis->stride + (axis->size - 1) * axis->dilation + 1 +
                        axis->extra - wanted;
        share_padding(axis, keys->rule == PADS_SAME_UPPER,
                      shape.given ? size_max(total, 0) : total);
        axis->extra -= shape.given ? size_min(total, 0) : 0;
    }
    keys->rule = PADS_LISTED;
    return TEXT("output_pad=" PAIR, keys->of[0].extra, keys->of[1].extra);
}

static const struct value *convolution(void) {
    bool transposed = importer->row->variant;
    const struct value *value = operand(0), *weight = operand(1);
    int rank = value->view.rank;
    struct draft *input = picture_of(value, layout_listed(rank));
    const int64_t *shape = weight->view.shape, groups = given_integer("group", 1);
    if (weight->view.rank != rank ||
        input->shape.channels != (transposed ? shape[0] : size_multiply(shape[1], groups)))
        refuse_node("its weights do not fit its input's %" PRId64 " channels",
                    input->shape.channels);
    struct window_keys keys = given_window(rank - 2, shape + 2);
    if (!transposed && input->form == FORM_PADDING && keys.rule <= PADS_NONE) {
        for (int index = 0; index < 2; index++) {
            keys.of[index].before += keys.of[index].before < 0 ? 0 : input->sides[index];
            keys.of[index].after += keys.of[index].after < 0 ? 0 : input->sides[index + 2];
        }
        input = input->inputs[0];
    }
    int64_t filters = transposed ? size_multiply(shape[1], groups) : shape[0];
    const char *start = TEXT("%s %" PRId64 " dilation=" PAIR " groups=%" PRId64 " dims=%d %s",
                             transposed ? "conv_transpose" : "conv", filters, keys.of[0].dilation,
                             keys.of[1].dilation, groups, rank - 2,
                             transposed ? transposed_keys(&keys, input->shape) : "");
    struct draft *draft = draft_window(input, start, keys);
    draft->form = FORM_LINEAR;
    draft->sized |= transposed && given("output_shape", GIVEN_INTEGERS);
    draft_take_weight(draft, 0, weight, view_count(&weight->view));
    refuse_lost_bias();
    if (optional_operand(2))
        draft_take_weight(draft, 1, operand(2), filters);
    return picture_like(value, draft, layout_listed(rank));
}

static const struct value *pool(void) {
    bool averages = importer->row->variant;
    const struct value *value = operand(0);
    struct axis_map layout = layout_listed(value->view.rank);
    struct draft *input = picture_of(value, layout);
    struct window_keys keys = given_window(value->view.rank - 2, NULL);
    if (keys.of[0].dilation != 1 || keys.of[1].dilation != 1)
        refuse_node("dilations are not supported");
    given_integer("storage_order", 0); // of a second output, which is refused
    bool rounds_up = given_integer("ceil_mode", 0);
    if (rounds_up && keys.rule == PADS_NONE)
        refuse_node("ceil_mode with auto_pad=VALID is not supported");
    bool counts_padding = averages && given_integer("count_include_pad", 0);
    const char *start =
        TEXT("%s ceil=%d %s", averages ? "avgpool" : "maxpool",
             rounds_up && keys.rule == PADS_LISTED, counts_padding ? "count_pad=yes" : "");
    return picture_like(value, draft_window(input, start, keys), layout);
}

// ---- Pad and Resize ----

// The layout for padding or resizing `axes`, which cannot be the channels. Those come first, unless
// the second axis changes or the value already has its channels last.
static struct axis_map layout_changing(const struct value *value, unsigned axes) {
    int rank = value->view.rank;
    struct axis_map last = {{SIDE_BATCH, SIDE_ROWS, SIDE_COLUMNS, SIDE_CHANNELS}};
    bool is_last =
        rank == 4 && !(axes & 8) && (axes & 2 || layout_natural(value).of[3] == SIDE_CHANNELS);
    if (axes & (is_last ? 1 : 3))
        refuse_node("it may change only the height and the width");
    return is_last ? last : layout_listed(rank);
}

// Which axis each of `count` numbers is for.
static struct integers listed_axes(int input, int rank, int64_t count) {
    struct integers axes = given_integers("axes", input);
    axes_from(&axes, rank);
    axes.count = axes.given ? axes.count : rank;
    for (int index = 0; index < axes.count; index++)
        axes.values[index] = axes.given ? axis_from(axes.values[index], rank) : index;
    if (count != axes.count)
        refuse_node("it needs a number for each axis");
    return axes;
}

// As some shortcuts do, to match a wider branch. The new channels are old ones, times 0.
static const struct value *pad_channels(const struct value *value, int axis,
                                        const int64_t counts[2], double fill) {
    struct value *pieces = sequence_new(3);
    pieces->items[1] = value;
    for (size_t end = 0; end < 2; end++) {
        const struct value *some =
            value_slice(value, axis, 0, counts[end], counts[end] <= value->view.shape[axis]);
        pieces->items[2 * end] = value_function(some, (struct function){FUNCTION_SCALE, 0, fill});
    }
    return value_join(pieces, axis);
}

static const struct value *pad(void) {
    const struct value *value = operand(0);
    struct integers pads = given_integers("pads", 1);
    struct integers axes = listed_axes(3, value->view.rank, pads.count % 2 ? -1 : pads.count / 2);
    int mode = given_word("mode", WORDS("constant", "reflect", "edge"));
    double fill = given_number("value", 2, 0);
    struct axis_map natural = layout_natural(value);
    unsigned changed = 0;
    for (int index = 0; index < axes.count; index++) {
        int axis = (int)axes.values[index];
        int64_t counts[] = {pads.values[index], pads.values[axes.count + index]};
        if (counts[0] == 0 && counts[1] == 0)
            continue;
        if (!mode && natural.of[axis] == SIDE_CHANNELS && value->view.shape[axis] != 1 &&
            size_min(counts[0], counts[1]) >= 0)
            value = pad_channels(value, axis, counts, fill);
        else
            changed |= 1U << axis;
    }
    if (!changed)
        return value;
    struct axis_map layout = layout_changing(value, changed);
    struct draft *input = picture_of(value, layout);
    int64_t sides[4] = {0}, least = 0;
    for (int index = 0; index < pads.count; index++) {
        int64_t axis = axes.values[index % axes.count];
        if (changed >> axis & 1)
            sides[(layout.of[axis] == SIDE_COLUMNS) + 2 * (index / axes.count)] =
                pads.values[index];
        least = size_min(least, pads.values[index]);
    }
    if (isnan(fill) || (mode && least < 0))
        refuse_node("it is not supported with these pads and this value");
    const char *const modes[] = {TEXT("value=%s", text_of_float(fill)), "mode=reflect",
                                 "mode=replicate"};
    struct draft *draft =
        DRAFT(input, "pad " SIDES " %s", sides[0], sides[1], sides[2], sides[3], modes[mode]);
    draft->form = mode == 0 && fill == 0 && least == 0 ? FORM_PADDING : FORM_OTHER;
    memcpy(draft->sides, sides, sizeof sides);
    return picture_like(value, draft, layout);
}

// The shape that a Resize or an Upsample asks for.
static struct strided_view resized(const struct strided_view *view, bool is_old) {
    const struct onnx_attribute *attribute = given("scales", GIVEN_FLOATS);
    const struct value *list = optional_operand(is_old ? 1 : 2);
    bool has_scales = attribute || (list && view_count(&list->view) > 0);
    list = attribute ? NULL : operand(!has_scales ? 3 : is_old ? 1 : 2);
    struct integers axes =
        listed_axes(-1, view->rank, attribute ? attribute->count : view_count(&list->view));
    const double *numbers = attribute ? attribute->numbers : constant_numbers(list);
    struct strided_view result = *view;
    for (int index = 0; index < axes.count; index++) {
        int64_t *side = &result.shape[axes.values[index]];
        double exact = has_scales ? (float)((double)*side * numbers[index]) : numbers[index];
        if (exact != floor(exact)) // its pixels would then not span the input
            refuse_node("its scales must give whole sides; export it with sizes");
        *side = integer_of(exact);
    }
    if (!has_scales) // a batch that was fixed at export
        result.shape[0] = result.shape[0] == 1 ? view->shape[0] : result.shape[0];
    return result;
}

static const char *resize_keys(struct shape in, struct pair out, bool is_old) {
    enum { HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, PYTORCH, SYMMETRIC, FOR_NEAREST };
    enum { HALF_DOWN, HALF_UP, FLOOR };
    const char *const *rules =
        WORDS("half_pixel", "align_corners", "asymmetric", "pytorch_half_pixel",
              "half_pixel_symmetric", "tf_half_pixel_for_nn");
    const char *const *roundings =
        WORDS("round_prefer_floor", "round_prefer_ceil", "floor", "ceil");
    bool linear = given_word("mode", WORDS("nearest", "linear", "bilinear"));
    int rule = is_old ? ASYMMETRIC : given_word("coordinate_transformation_mode", rules);
    int rounding = is_old ? FLOOR : given_word("nearest_mode", roundings);
    bool shrinks = out.height < in.height || out.width < in.width;
    bool to_one_pixel = (out.height == 1 && in.height > 1) || (out.width == 1 && in.width > 1);
    // These concern other modes.
    given_float("cubic_coeff_a", 0);
    given_float("extrapolation_value", 0);
    given_integer("exclude_outside", 0);
    given_word("keep_aspect_ratio_policy", WORDS("stretch"));
    if (given_integer("antialias", 0))
        refuse_node("antialias=1 is not supported");
    if ((is_old && shrinks && !linear) || (rule == PYTORCH && to_one_pixel) ||
        (rule == FOR_NEAREST && (linear || rounding != FLOOR)))
        refuse_node("its coordinates are not supported with this mode and size");
    rounding = rule == FOR_NEAREST ? HALF_UP : rounding; // half a pixel on, and then down
    rule = rule > ASYMMETRIC ? HALF_PIXEL : rule;
    const char *const ours[] = {"round=half_down", "round=half_up", "", "round=ceil"};
    bool is_usual = rule == (linear ? HALF_PIXEL : ASYMMETRIC);
    return TEXT("coordinates=%s %s", is_usual ? "usual" : rules[rule],
                linear ? "mode=bilinear" : ours[rounding]);
}

static const struct value *resize(void) {
    bool is_upsample = importer->row->variant;
    const struct value *value = operand(0);
    bool is_old = is_upsample || importer->model.opset < 11;
    struct strided_view wanted = resized(&value->view, is_old);
    unsigned changed = 0;
    for (int axis = 0; axis < wanted.rank; axis++)
        changed |= (unsigned)(wanted.shape[axis] != value->view.shape[axis]) << axis;
    struct axis_map layout = layout_changing(value, changed);
    struct draft *input = picture_of(value, layout);
    struct shape in = input->shape;
    struct pair out = {in.height, in.width};
    for (int axis = 0; axis < wanted.rank; axis++)
        if (layout.of[axis] >= SIDE_ROWS)
            *(layout.of[axis] == SIDE_ROWS ? &out.height : &out.width) = wanted.shape[axis];
    // From one pixel, the size is that of some other layer, and no multiple of this one's.
    bool multiplies =
        out.height % in.height == 0 && out.width % in.width == 0 && in.height * in.width > 1;
    struct draft *draft =
        DRAFT(input, "upsample %s=" PAIR " %s", multiplies ? "stride" : "size",
              out.height / (multiplies ? in.height : 1), out.width / (multiplies ? in.width : 1),
              resize_keys(in, out, is_old));
    draft->sized = !multiplies;
    return changed ? picture_like(value, draft, layout) : value;
}

const struct onnx_operator window_operators[] = {
    {"Conv", convolution, false, .constants = LATER_INPUTS},
    {"ConvTranspose", convolution, true, .constants = LATER_INPUTS},
    {"MaxPool", pool, .variant = false},
    {"AveragePool", pool, .variant = true},
    {"Pad", pad, .constants = LATER_INPUTS},
    {"Resize", resize, false, .constants = LATER_INPUTS},
    {"Upsample", resize, true, .constants = LATER_INPUTS},
    {0},
};
