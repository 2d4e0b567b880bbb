// Operators that move a window over a picture, or change its size. A line of values, as a
// one-dimensional convolution has, is a picture of one row.
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "formats/onnx/importer.h"

#define PAIR "%" PRId64 "x%" PRId64
#define SIDES "%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64

static struct draft *picture_of(struct importer *importer, const struct value *value,
                                struct layout layout) {
    if (value->view.rank != 3 && value->view.rank != 4)
        refuse_node(importer, "only one or two dimensions beside batch and channels are supported");
    return layout_arrange(importer, value, layout);
}

static const struct value *picture_like(struct importer *importer, const struct value *value,
                                        struct draft *draft, struct layout layout) {
    const int64_t sides[SIDE_COUNT] = {importer->batch, draft->shape.channels, draft->shape.height,
                                       draft->shape.width};
    int64_t shape[MOST_RANK];
    for (int axis = 0; axis < value->view.rank; axis++)
        shape[axis] = sides[layout.of[axis]];
    return layout_place(importer, draft, value->view.rank, shape, layout);
}

// ---- Windows ----

static struct pair given_pair(struct importer *importer, const char *name, int axes,
                              int64_t fallback) {
    struct integers list = given_integers(importer, name, -1);
    if (list.given && list.count != axes)
        refuse_node(importer, "its %s need a number for each dimension", name);
    return (struct pair){list.given && axes == 2 ? list.values[0] : fallback,
                         list.given ? list.values[axes - 1] : fallback};
}

enum { PADS_LISTED, PADS_NONE, PADS_SAME_UPPER, PADS_SAME_LOWER };

struct window_attributes {
    struct pair size, stride, dilation;
    int rule;
    int64_t pads[4]; // top, left, bottom, right
};

static struct window_attributes given_window(struct importer *importer, int axes) {
    static const char *const rules[] = {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", NULL};
    struct window_attributes keys = {given_pair(importer, "kernel_shape", axes, 1),
                                     given_pair(importer, "strides", axes, 1),
                                     given_pair(importer, "dilations", axes, 1),
                                     .rule = given_word(importer, "auto_pad", rules)};
    struct integers pads = given_integers(importer, "pads", -1);
    if (pads.given && pads.count != 2 * axes)
        refuse_node(importer, "its pads need two numbers for each dimension");
    for (int index = 0; keys.rule == PADS_LISTED && index < pads.count; index++)
        keys.pads[axes == 2 ? index : 2 * index + 1] = pads.values[index];
    return keys;
}

static void share_padding(struct window_attributes *keys, int axis, int64_t total) {
    keys->pads[axis] = keys->rule == PADS_SAME_UPPER ? total / 2 : total - total / 2;
    keys->pads[axis + 2] = total - keys->pads[axis];
}

static int64_t window_span(int64_t size, int64_t dilation) {
    return size_add(size_multiply(size - 1, dilation), 1);
}

static struct draft *draft_window(struct importer *importer, struct draft *input, const char *kind,
                                  struct window_attributes keys, const char *more) {
    const int64_t in[] = {input->shape.height, input->shape.width},
                  strides[] = {keys.stride.height, keys.stride.width};
    const int64_t spans[] = {window_span(keys.size.height, keys.dilation.height),
                             window_span(keys.size.width, keys.dilation.width)};
    for (int axis = 0;
         keys.rule == PADS_SAME_LOWER && axis < 2 && strides[axis] > 0 && spans[axis] > 0; axis++)
        share_padding(&keys, axis, size_max(spans[axis] - 1 - (in[axis] - 1) % strides[axis], 0));
    struct draft *draft =
        DRAFT(importer, input, kind, "%s size=" PAIR " stride=" PAIR " pad=%s", more,
              keys.size.height, keys.size.width, strides[0], strides[1],
              keys.rule == PADS_SAME_UPPER
                  ? "same"
                  : TEXT(importer, SIDES, keys.pads[0], keys.pads[1], keys.pads[2], keys.pads[3]));
    draft->sized = keys.rule == PADS_SAME_LOWER && size_max(strides[0], strides[1]) > 1;
    return draft;
}

// A transposed convolution cuts off what a convolution would have padded.
static const char *transposed_keys(struct importer *importer, struct window_attributes *keys,
                                   struct shape in, int axes) {
    struct pair listed = given_pair(importer, "output_padding", axes, 0);
    struct integers shape = given_integers(importer, "output_shape", -1);
    if (shape.given && shape.count != axes && shape.count != axes + 2)
        refuse_node(importer, "its output_shape needs a number for each dimension");
    int64_t extra[] = {listed.height, listed.width};
    const int64_t sides[] = {in.height, in.width},
                  strides[] = {keys->stride.height, keys->stride.width},
                  spans[] = {window_span(keys->size.height, keys->dilation.height),
                             window_span(keys->size.width, keys->dilation.width)};
    for (int axis = 2 - axes; axis < 2 && (shape.given || keys->rule >= PADS_SAME_UPPER); axis++) {
        if (size_max(size_max(llabs(strides[axis]), llabs(spans[axis])), llabs(extra[axis])) >
                INT32_MAX ||
            sides[axis] > INT32_MAX)
            refuse_node(importer, "its window is too large");
        int64_t wanted =
            shape.given ? shape.values[shape.count - 2 + axis] : sides[axis] * strides[axis];
        int64_t total = (sides[axis] - 1) * strides[axis] + spans[axis] + extra[axis] - wanted;
        share_padding(keys, axis, shape.given ? size_max(total, 0) : total);
        extra[axis] -= shape.given ? size_min(total, 0) : 0;
    }
    keys->rule = PADS_LISTED;
    return TEXT(importer, "output_pad=" PAIR, extra[0], extra[1]);
}

static const struct value *convolution(struct importer *importer) {
    bool transposed = importer->variant;
    const struct value *value = operand(importer, 0), *weight = operand(importer, 1),
                       *bias = optional_operand(importer, 2);
    int rank = value->view.rank;
    struct draft *input = picture_of(importer, value, layout_listed(rank));
    const int64_t *shape = weight->view.shape, groups = given_integer(importer, "group", 1);
    if (weight->view.rank != rank ||
        input->shape.channels != (transposed ? shape[0] : size_multiply(shape[1], groups)))
        refuse_node(importer, "its weights do not fit its input's %" PRId64 " channels",
                    input->shape.channels);
    struct window_attributes keys = given_window(importer, rank - 2);
    struct pair size = {rank == 4 ? shape[2] : 1, shape[rank - 1]};
    if (given(importer, "kernel_shape", GIVEN_INTEGERS) &&
        memcmp(&size, &keys.size, sizeof size) != 0)
        refuse_node(importer, "its kernel_shape is not that of its weights");
    keys.size = size;
    if (!transposed && input->form == FORM_PADDING && keys.rule <= PADS_NONE) {
        for (int side = 0; side < 4; side++)
            keys.pads[side] += keys.pads[side] < 0 ? 0 : input->sides[side];
        input = input->inputs[0];
    }
    int64_t filters = transposed ? size_multiply(shape[1], groups) : shape[0];
    const char *more =
        TEXT(importer, "%" PRId64 " dilation=" PAIR " groups=%" PRId64 " dims=%d %s", filters,
             keys.dilation.height, keys.dilation.width, groups, rank - 2,
             transposed ? transposed_keys(importer, &keys, input->shape, rank - 2) : "");
    struct draft *draft =
        draft_window(importer, input, transposed ? "conv_transpose" : "conv", keys, more);
    draft->form = FORM_LINEAR;
    draft->sized |= transposed && given(importer, "output_shape", GIVEN_INTEGERS);
    draft_take_weight(importer, draft, 0, weight, view_count(&weight->view));
    refuse_lost_bias(importer);
    if (bias)
        draft_take_weight(importer, draft, 1, bias, filters);
    return picture_like(importer, value, draft, layout_listed(rank));
}

static const struct value *pool(struct importer *importer) {
    bool averages = importer->variant;
    const struct value *value = operand(importer, 0);
    struct layout layout = layout_listed(value->view.rank);
    struct draft *input = picture_of(importer, value, layout);
    struct window_attributes keys = given_window(importer, value->view.rank - 2);
    if (keys.dilation.height != 1 || keys.dilation.width != 1)
        refuse_node(importer, "dilations are not supported");
    given_integer(importer, "storage_order", 0); // of a second output, which is refused
    bool rounds_up = given_integer(importer, "ceil_mode", 0);
    if (rounds_up && keys.rule == PADS_NONE)
        refuse_node(importer, "ceil_mode with auto_pad=VALID is not supported");
    const char *more =
        TEXT(importer, "ceil=%d%s", rounds_up && keys.rule == PADS_LISTED,
             averages && given_integer(importer, "count_include_pad", 0) ? " count_pad=yes" : "");
    return picture_like(importer, value,
                        draft_window(importer, input, averages ? "avgpool" : "maxpool", keys, more),
                        layout);
}

// ---- Pad and Resize ----

// Channels first, unless the second axis is among those that change, or the last is the channels.
static struct layout layout_changing(struct importer *importer, const struct value *value,
                                     unsigned axes) {
    int rank = value->view.rank;
    struct layout last = {{SIDE_BATCH, SIDE_ROWS, SIDE_COLUMNS, SIDE_CHANNELS}};
    bool is_last = rank == 4 && !(axes & 8) &&
                   (axes & 2 || layout_natural(importer, value).of[3] == SIDE_CHANNELS);
    if (axes & (is_last ? 1 : 3))
        refuse_node(importer, "it may change only the height and the width");
    return is_last ? last : layout_listed(rank);
}

// Which axis each of `count` numbers is for.
static struct integers listed_axes(struct importer *importer, int input, int rank, int64_t count) {
    struct integers axes = given_integers(importer, "axes", input);
    axes_from(importer, &axes, rank);
    axes.count = axes.given ? axes.count : rank;
    for (int index = 0; index < axes.count; index++)
        axes.values[index] = axes.given ? axis_from(importer, axes.values[index], rank) : index;
    if (count != axes.count)
        refuse_node(importer, "it needs a number for each axis");
    return axes;
}

// As some shortcuts do, to match a wider branch. The new channels are old ones, times 0.
static const struct value *pad_channels(struct importer *importer, const struct value *value,
                                        int axis, const int64_t counts[2], double fill) {
    struct value *pieces = sequence_new(importer, 3);
    pieces->items[1] = value;
    for (size_t end = 0; end < 2; end++) {
        const struct value *some = value_slice(importer, value, axis, 0, counts[end],
                                               counts[end] <= value->view.shape[axis]);
        pieces->items[2 * end] =
            value_function(importer, some, (struct function){FUNCTION_SCALE, 0, fill});
    }
    return value_join(importer, pieces, axis);
}

static const struct value *pad(struct importer *importer) {
    const struct value *value = operand(importer, 0), *given_fill = optional_operand(importer, 2);
    struct integers pads = given_integers(importer, "pads", 1);
    struct integers axes =
        listed_axes(importer, 3, value->view.rank, pads.count % 2 ? -1 : pads.count / 2);
    int mode =
        given_word(importer, "mode", (const char *const[]){"constant", "reflect", "edge", NULL});
    double fill =
        given_fill ? constant_scalar(importer, given_fill) : given_float(importer, "value", 0);
    struct layout natural = layout_natural(importer, value);
    for (int index = 0; index < axes.count; index++) {
        int axis = (int)axes.values[index];
        int64_t counts[] = {pads.values[index], pads.values[axes.count + index]};
        if (mode || natural.of[axis] != SIDE_CHANNELS || value->view.shape[axis] == 1 ||
            size_min(counts[0], counts[1]) < 0 || size_max(counts[0], counts[1]) == 0)
            continue;
        value = pad_channels(importer, value, axis, counts, fill);
        pads.values[index] = pads.values[axes.count + index] = 0;
    }
    unsigned changed = 0;
    for (int index = 0; index < pads.count; index++)
        changed |= (unsigned)(pads.values[index] != 0) << axes.values[index % axes.count];
    if (!changed)
        return value;
    struct layout layout = layout_changing(importer, value, changed);
    struct draft *input = picture_of(importer, value, layout);
    int64_t sides[4] = {0}, least = 0;
    for (int index = 0; index < pads.count; index++) {
        enum side side = layout.of[axes.values[index % axes.count]];
        if (side >= SIDE_ROWS)
            sides[(side == SIDE_COLUMNS) + 2 * (index / axes.count)] = pads.values[index];
        least = size_min(least, pads.values[index]);
    }
    if (isnan(fill) || (mode && least < 0))
        refuse_node(importer, "it is not supported with these pads and this value");
    struct draft *draft =
        DRAFT(importer, input, "pad", SIDES " %s%s", sides[0], sides[1], sides[2], sides[3],
              (const char *[]){"value=", "mode=reflect", "mode=replicate"}[mode],
              mode ? "" : text_of_float(fill).text);
    draft->form = mode == 0 && fill == 0 && least == 0 ? FORM_PADDING : FORM_OTHER;
    memcpy(draft->sides, sides, sizeof sides);
    return picture_like(importer, value, draft, layout);
}

// The shape that a Resize or an Upsample asks for.
static struct view resized(struct importer *importer, const struct view *view, bool is_old) {
    const struct onnx_attribute *attribute = given(importer, "scales", GIVEN_FLOATS);
    const struct value *list = optional_operand(importer, is_old ? 1 : 2);
    bool has_scales = attribute || (list && view_count(&list->view) > 0);
    list = attribute ? NULL : operand(importer, !has_scales ? 3 : is_old ? 1 : 2);
    struct integers axes = listed_axes(importer, -1, view->rank,
                                       attribute ? attribute->count : view_count(&list->view));
    const double *numbers = attribute ? attribute->numbers : constant_numbers(importer, list);
    struct view result = *view;
    for (int index = 0; index < axes.count; index++) {
        int64_t *side = &result.shape[axes.values[index]];
        double exact = has_scales ? (float)((double)*side * numbers[index]) : numbers[index];
        if (exact != floor(exact)) // its pixels would then not span the input
            refuse_node(importer, "its scales must give whole sides; export it with sizes");
        *side = integer_of(exact);
    }
    if (!has_scales) // a batch that was fixed at export
        result.shape[0] = result.shape[0] == 1 ? view->shape[0] : result.shape[0];
    return result;
}

static const char *resize_keys(struct importer *importer, struct shape in, struct pair out,
                               bool is_old) {
    enum { HALF_PIXEL, ALIGN_CORNERS, ASYMMETRIC, PYTORCH, SYMMETRIC, FOR_NEAREST };
    static const char *const rules[] = {
        "half_pixel",           "align_corners",        "asymmetric", "pytorch_half_pixel",
        "half_pixel_symmetric", "tf_half_pixel_for_nn", NULL};
    bool linear =
        given_word(importer, "mode", (const char *const[]){"nearest", "linear", "bilinear", NULL});
    int rule = is_old ? ASYMMETRIC : given_word(importer, "coordinate_transformation_mode", rules);
    int rounding = is_old
                       ? 2
                       : given_word(importer, "nearest_mode",
                                    (const char *const[]){"round_prefer_floor", "round_prefer_ceil",
                                                          "floor", "ceil", NULL});
    bool shrinks = out.height < in.height || out.width < in.width;
    bool to_one_pixel = (out.height == 1 && in.height > 1) || (out.width == 1 && in.width > 1);
    // These concern other modes.
    given_float(importer, "cubic_coeff_a", 0), given_float(importer, "extrapolation_value", 0);
    given_integer(importer, "exclude_outside", 0);
    given_word(importer, "keep_aspect_ratio_policy", (const char *const[]){"stretch", NULL});
    if (given_integer(importer, "antialias", 0))
        refuse_node(importer, "antialias=1 is not supported");
    if ((is_old && shrinks && !linear) || (rule == PYTORCH && to_one_pixel) ||
        (rule == FOR_NEAREST && (linear || rounding != 2)))
        refuse_node(importer, "its coordinates are not supported with this mode and size");
    rounding = rule == FOR_NEAREST ? 1 : rounding; // half a pixel on, and then down
    rule = rule > ASYMMETRIC ? HALF_PIXEL : rule;
    return TEXT(
        importer, "coordinates=%s %s",
        rule == (linear ? HALF_PIXEL : ASYMMETRIC) ? "usual" : rules[rule],
        linear ? "mode=bilinear"
               : (const char *[]){"round=half_down", "round=half_up", "", "round=ceil"}[rounding]);
}

static const struct value *resize(struct importer *importer) {
    bool is_upsample = importer->variant;
    const struct value *value = operand(importer, 0);
    bool is_old = is_upsample || importer->file.opset < 11;
    struct view wanted = resized(importer, &value->view, is_old);
    unsigned changed = 0;
    for (int axis = 0; axis < wanted.rank; axis++)
        changed |= (unsigned)(wanted.shape[axis] != value->view.shape[axis]) << axis;
    struct layout layout = layout_changing(importer, value, changed);
    struct draft *input = picture_of(importer, value, layout);
    struct shape in = input->shape;
    struct pair out = {in.height, in.width};
    for (int axis = 0; axis < wanted.rank; axis++)
        if (layout.of[axis] >= SIDE_ROWS)
            *(layout.of[axis] == SIDE_ROWS ? &out.height : &out.width) = wanted.shape[axis];
    // From one pixel, the size is that of some other layer, and no multiple of this one's.
    bool multiplies =
        out.height % in.height == 0 && out.width % in.width == 0 && in.height * in.width > 1;
    struct draft *draft =
        DRAFT(importer, input, "upsample", "%s=" PAIR " %s", multiplies ? "stride" : "size",
              out.height / (multiplies ? in.height : 1), out.width / (multiplies ? in.width : 1),
              resize_keys(importer, in, out, is_old));
    draft->sized = !multiplies;
    return changed ? picture_like(importer, value, draft, layout) : value;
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
