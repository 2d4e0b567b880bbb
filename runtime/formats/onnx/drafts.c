// Makes draft layers, among them those that move values into another order.
#include <float.h>

#include "formats/onnx/importer.h"
#include "ops/rearrange.h"

const char *text_of_float(double number) {
    number = fmax(fmin(number, FLT_MAX), -FLT_MAX);
    bool plain = fabs(number) > 1e-15 && fabs(number) < 1e15;
    for (int places = 0; plain && places <= 22; places++) {
        double rounded = round(number * pow(10, places)) / pow(10, places);
        if ((float)rounded == (float)number)
            return TEXT("%s", text_of_number(rounded).text);
    }
    return TEXT("%s", text_of_number(number).text);
}

struct draft *draft_blank(struct draft *const *inputs, int input_count) {
    if (importer->drafts.count == MOST_DRAFTS)
        wire_fail(&importer->wire, FAIL(TLY_INVALID, "%s: a model has at most %d layers",
                                        importer->wire.path, MOST_NODES));
    struct draft *draft = NEW(struct draft, 1);
    *draft = (struct draft){.settings = "",
                            .node = importer->node,
                            .inputs = NEW(struct draft *, input_count),
                            .input_count = input_count};
    for (int index = 0; index < input_count; index++) {
        draft->inputs[index] = inputs[index];
        draft->learned |= inputs[index]->learned;
    }
    if (!ARRAY_PUSH(&importer->drafts, draft))
        wire_fail(&importer->wire, OUT_OF_MEMORY());
    return draft;
}

struct draft *draft_line(struct draft *const *inputs, int input_count, const char *line) {
    struct node node = {.input_count = input_count};
    char *settings = (char *)TEXT("%s", line), *kind = strsep(&settings, " ");
    for (size_t index = 0; !node.operation; index++)
        node.operation = strcmp(operation_at(index)->kind, kind) == 0 ? operation_at(index) : NULL;
    if (input_count > MOST_INPUTS)
        refuse_node("it has more than %d inputs", MOST_INPUTS);
    for (int index = 0; index < input_count; index++)
        node.input_shapes[index] = inputs[index]->shape;
    node.settings = region_allocate(&importer->wire.region, 1, node.operation->settings_size);
    struct attribute_set set = {node.operation->attributes, node.settings};
    if (attributes_read(settings ? settings : (char[]){""}, kind, &set, 1) != TLY_OK ||
        node_configure(&node) != TLY_OK)
        refuse_node("%s", tly_error());
    if (size_multiply(shape_size(node.shape), importer->batch) > MOST_VIEW_VALUES)
        refuse_node("its result is too large");
    struct draft *draft = draft_blank(inputs, input_count);
    draft->kind = kind;
    draft->settings = line + strlen(kind);
    draft->shape = node.shape;
    return draft;
}

void draft_take_weight(struct draft *draft, int index, const struct value *weight, int64_t count) {
    if (weight->kind != VALUE_CONSTANT || !onnx_is_float(weight->tensor->type))
        refuse_node("its weights must be constant floats");
    if (view_count(&weight->view) != count)
        refuse_node("it has %" PRId64 " weights where its input needs %" PRId64,
                    view_count(&weight->view), count);
    draft->weights[index] = weight;
    draft->frozen |= index == 0 && weight->fixed;
    if (importer->model.from_torch) {
        draft->frozen = true;
        for (int each = 0; each < MOST_PARAMETERS; each++)
            draft->frozen &= !draft->weights[each] || !draft->weights[each]->tensor->trained;
    }
    draft->learned |= !draft->frozen;
}

struct draft *draft_copy(const struct draft *draft) {
    struct draft *copy = draft_blank(NULL, 0);
    *copy = *draft;
    copy->rearranged = NULL;
    copy->forks = false;
    return copy;
}

// ---- Layers that move values ----

// Whether the view is these runs, which end with an extent of 0.
static bool runs_are(const struct strided_view *view, const struct axis *runs) {
    struct strided_view wanted = {.offset = view->offset};
    for (; runs->extent > 0; runs++)
        view_append(&wanted, runs->extent, runs->stride);
    return view_same_order(view, &wanted);
}
#define RUNS_ARE(view, ...) runs_are(view, (const struct axis[]){__VA_ARGS__, {0, 0}})

// The line, if any, that makes one image's view at whatever size the picture has.
static const char *line_for_any_size(const struct strided_view *view, struct shape in,
                                     struct shape out) {
    int64_t area = in.height * in.width, first = view->offset / area;
    int64_t members = size_max(view->runs[0].extent, 1), groups = in.channels / members;
    int64_t step = out.channels > 1 ? size_max(view->runs[0].stride / area, 1) : 1;
    if (out.height == in.height && out.width == in.width && view->offset % area == 0) {
        if (RUNS_ARE(view, {out.channels, step * area}, {area, 1}))
            return TEXT("slice %" PRId64 " first=%" PRId64 " step=%" PRId64, out.channels, first,
                        step);
        if (view_covers(view, shape_size(in)) &&
            RUNS_ARE(view, {members, area}, {groups, members * area}, {area, 1}))
            return TEXT("shuffle %" PRId64, groups);
    }
    bool reverse = out.height < in.height;
    int64_t side = reverse ? in.height / out.height : out.height / in.height;
    struct shape traded;
    if (side < 2 || side > INT32_MAX || traded_shape(in, side, !reverse, &traded) != TLY_OK ||
        memcmp(&traded, &out, sizeof out) != 0)
        return NULL;
    for (int crd = 1; crd >= 0; crd--) {
        struct squares way =
            view_squares((int64_t[]){1, in.channels, in.height, in.width}, side, reverse, crd);
        struct strided_view wanted = view_whole(6, way.apart);
        if (view_transpose(&wanted, way.order) && view_same_order(view, &wanted))
            return TEXT("pixel_shuffle %" PRId64 " order=%s reverse=%d", side, crd ? "crd" : "dcr",
                        reverse);
    }
    return NULL;
}

// The plainest line that makes it at this size.
static const char *line_for_one_size(const struct strided_view *view, struct shape in,
                                     struct shape out) {
    int64_t area = in.height * in.width;
    int64_t top = view->offset / in.width, bottom = top + out.height - in.height;
    int64_t left = view->offset % in.width, right = left + out.width - in.width;
    if (RUNS_ARE(view, {shape_size(in), 1}))
        return TEXT("reshape " SHAPE, out.height, out.width, out.channels);
    if (out.channels == in.channels && bottom <= 0 && right <= 0 &&
        RUNS_ARE(view, {in.channels, area}, {out.height, in.width}, {out.width, 1}))
        return TEXT("pad " SIDES, -top, -left, bottom, right);
    if (out.channels == in.channels && area == 1 &&
        RUNS_ARE(view, {in.channels, 1}, {out.height * out.width, 0}))
        return TEXT("upsample size=" PAIR, out.height, out.width);
    const char *extents = "1", *strides = "0";
    for (int index = 0; index < view->run_count; index++) {
        extents = TEXT("%s%" PRId64, index ? TEXT("%s,", extents) : "", view->runs[index].extent);
        strides = TEXT("%s%" PRId64, index ? TEXT("%s,", strides) : "", view->runs[index].stride);
    }
    return TEXT("view " SHAPE " of=" SHAPE " offset=%" PRId64 " extents=%s strides=%s", out.height,
                out.width, out.channels, in.height, in.width, in.channels, view->offset, extents,
                strides);
}

// What the view takes from each image; false if it does not keep them apart.
static bool view_of_image(const struct strided_view *view, int64_t batch, int64_t size,
                          struct strided_view *image) {
    struct cut cut;
    if (view->shape[0] != batch || view->shape[1] == 0 || !view_cut(view, &cut) ||
        (batch > 1 && (cut.first[1] != 1 || cut.runs[0].stride != size)))
        return false;
    int64_t least = view->offset, most = view->offset;
    *image = (struct strided_view){.rank = 1, .shape = {view->shape[1]}, .offset = view->offset};
    for (const struct axis *run = cut.runs + cut.first[1]; run < cut.runs + cut.first[2]; run++) {
        *(run->stride < 0 ? &least : &most) += (run->extent - 1) * run->stride;
        view_append(image, run->extent, run->stride);
    }
    return least >= 0 && most < size;
}

struct draft *draft_rearranged(struct draft *input, struct strided_view view, struct shape shape) {
    struct strided_view image;
    int64_t size = shape_size(input->shape);
    if (!view_of_image(&view, importer->batch, size, &image))
        refuse_node("it mixes the images of a batch");
    bool is_in_order = RUNS_ARE(&image, {size, 1});
    if (is_in_order && memcmp(&input->shape, &shape, sizeof shape) == 0)
        return input;
    for (struct draft *made = input->rearranged; made; made = made->sibling)
        if (view_same_order(made->order, &image) && memcmp(&made->shape, &shape, sizeof shape) == 0)
            return made;
    const char *line = is_in_order ? NULL : line_for_any_size(&image, input->shape, shape);
    struct draft *draft =
        draft_line(&input, 1, line ? line : line_for_one_size(&image, input->shape, shape));
    draft->sized = !line;
    draft->order = region_copy(&importer->wire.region, &image, 1, sizeof image);
    draft->sibling = input->rearranged;
    return input->rearranged = draft;
}
