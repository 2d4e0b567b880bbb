// Makes draft layers, among them those that move values into another order.
#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "formats/onnx/importer.h"
#include "ops/operation.h"

struct short_text text_of_float(double number) {
    number = fmax(fmin(number, FLT_MAX), -FLT_MAX);
    bool plain = fabs(number) > 1e-15 && fabs(number) < 1e15;
    for (int places = 0; plain && places <= 22; places++) {
        double rounded = round(number * pow(10, places)) / pow(10, places);
        if ((float)rounded == (float)number)
            return text_of_number(rounded);
    }
    return text_of_number(number);
}

struct draft *draft_blank(struct importer *importer, struct draft *const *inputs, int input_count) {
    if (importer->drafts.count == MOST_DRAFTS)
        wire_fail(&importer->file.wire, FAIL(TLY_INVALID, "%s: a model has at most %d layers",
                                             importer->file.wire.path, MOST_NODES));
    struct draft *draft = NEW(importer, struct draft, 1);
    *draft = (struct draft){.node = importer->node,
                            .inputs = NEW(importer, struct draft *, input_count),
                            .input_count = input_count};
    for (int index = 0; index < input_count; index++) {
        draft->inputs[index] = inputs[index];
        draft->learned |= inputs[index]->learned;
    }
    if (!ARRAY_PUSH(&importer->drafts, draft))
        wire_fail(&importer->file.wire, OUT_OF_MEMORY());
    return draft;
}

static tly_status configure(struct node *node, const char *settings) {
    size_t size = node->operation->settings_size;
    node->settings = calloc(1, size + strlen(settings) + 1);
    if (!node->settings)
        return OUT_OF_MEMORY();
    char *text = memcpy((char *)node->settings + size, settings, strlen(settings) + 1);
    struct attribute_set set = {node->operation->attributes, node->settings};
    tly_status status = attributes_read(text, node->operation->kind, &set, 1);
    if (status == TLY_OK)
        status = node_configure(node);
    free(node->settings);
    return status;
}

struct draft *draft_line(struct importer *importer, struct draft *const *inputs, int input_count,
                         const char *kind, const char *settings) {
    struct node node = {.input_count = input_count};
    for (size_t index = 0; !node.operation; index++)
        node.operation = strcmp(operation_at(index)->kind, kind) == 0 ? operation_at(index) : NULL;
    if (input_count > MOST_INPUTS)
        refuse_node(importer, "it has more than %d inputs", MOST_INPUTS);
    for (int index = 0; index < input_count; index++)
        node.input_shapes[index] = inputs[index]->shape;
    tly_status status = configure(&node, settings);
    if (status == TLY_NO_MEMORY)
        wire_fail(&importer->file.wire, status);
    if (status != TLY_OK)
        refuse_node(importer, "%s", tly_error());
    if (size_multiply(shape_size(node.shape), importer->batch) > MOST_VIEW_VALUES)
        refuse_node(importer, "its result is too large");
    struct draft *draft = draft_blank(importer, inputs, input_count);
    draft->kind = kind;
    draft->settings = settings;
    draft->shape = node.shape;
    return draft;
}

void draft_take_weight(struct importer *importer, struct draft *draft, int index,
                       const struct value *weight, int64_t count) {
    if (weight->kind != VALUE_CONSTANT || !onnx_is_float(weight->tensor->type))
        refuse_node(importer, "its weights must be constant floats");
    if (view_count(&weight->view) != count)
        refuse_node(importer, "it has %" PRId64 " weights where its input needs %" PRId64,
                    view_count(&weight->view), count);
    draft->weights[index] = weight;
    draft->frozen |= index == 0 && weight->fixed;
    if (importer->file.from_torch) {
        draft->frozen = true;
        for (int each = 0; each < MOST_PARAMETERS; each++)
            draft->frozen &= !draft->weights[each] || !draft->weights[each]->tensor->trained;
    }
    draft->learned |= !draft->frozen;
}

struct draft *draft_copy(struct importer *importer, const struct draft *draft) {
    struct draft *copy = draft_blank(importer, NULL, 0);
    *copy = *draft;
    copy->rearranged = NULL;
    copy->forks = false;
    return copy;
}

struct draft *draft_sized(struct draft *draft) {
    draft->sized = true;
    return draft;
}

// ---- Layers that move values ----

// Whether one image's view is these runs, which end with an extent of 0.
static bool runs_are(const struct view *view, const struct axis *runs) {
    struct view wanted = {.offset = view->offset};
    for (; runs->extent > 0; runs++)
        view_append(&wanted, runs->extent, runs->stride);
    return view_same_order(view, &wanted);
}
#define RUNS_ARE(view, ...) runs_are(view, (const struct axis[]){__VA_ARGS__, {0, 0}})

static struct draft *as_pixel_shuffle(struct importer *importer, struct draft *input,
                                      const struct view *view, struct shape out) {
    struct shape in = input->shape;
    int64_t area = in.height * in.width, up = out.height / size_max(in.height, 1),
            down = in.height / size_max(out.height, 1);
    if (up > 1 && out.height == in.height * up && out.width == size_multiply(in.width, up)) {
        int64_t block = out.channels * area;
        if (RUNS_ARE(view, {out.channels, up * up * area}, {in.height, in.width}, {up, up * area},
                     {in.width, 1}, {up, area}))
            return DRAFT(importer, input, "pixel_shuffle", "%" PRId64, up);
        if (RUNS_ARE(view, {out.channels, area}, {in.height, in.width}, {up, up * block},
                     {in.width, 1}, {up, block}))
            return DRAFT(importer, input, "pixel_shuffle", "%" PRId64 " order=dcr", up);
    }
    if (down > 1 && in.height == out.height * down && in.width == size_multiply(out.width, down)) {
        if (RUNS_ARE(view, {in.channels, area}, {down, in.width}, {down, 1},
                     {out.height, down * in.width}, {out.width, down}))
            return DRAFT(importer, input, "pixel_shuffle", "%" PRId64 " reverse=yes", down);
        if (RUNS_ARE(view, {down, in.width}, {down, 1}, {in.channels, area},
                     {out.height, down * in.width}, {out.width, down}))
            return DRAFT(importer, input, "pixel_shuffle", "%" PRId64 " order=dcr reverse=yes",
                         down);
    }
    return NULL;
}

// The line that users would write, if there is one, for a view that has every value once.
static struct draft *as_permutation(struct importer *importer, struct draft *input,
                                    const struct view *view, struct shape out) {
    struct shape in = input->shape;
    int64_t area = in.height * in.width, size = shape_size(in);
    bool same_shape = memcmp(&in, &out, sizeof in) == 0;
    if (RUNS_ARE(view, {size, 1}))
        return same_shape ? input
                          : draft_sized(DRAFT(importer, input, "reshape",
                                              "%" PRId64 "x%" PRId64 "x%" PRId64, out.height,
                                              out.width, out.channels));
    int64_t members = size_max(view->runs[0].extent, 1), groups = in.channels / members;
    if (same_shape && groups > 0 &&
        RUNS_ARE(view, {members, area}, {groups, members * area}, {area, 1}))
        return DRAFT(importer, input, "shuffle", "%" PRId64, groups);
    return as_pixel_shuffle(importer, input, view, out);
}

// Likewise, for a view that leaves values out or repeats them.
static struct draft *as_part(struct importer *importer, struct draft *input,
                             const struct view *view, struct shape out) {
    struct shape in = input->shape;
    int64_t area = in.height * in.width, top = view->offset / in.width,
            left = view->offset % in.width;
    int64_t step = out.channels > 1 ? size_max(view->runs[0].stride / area, 1) : 1;
    if (out.height == in.height && out.width == in.width && view->offset % area == 0 &&
        RUNS_ARE(view, {out.channels, step * area}, {area, 1}))
        return DRAFT(importer, input, "slice", "%" PRId64 " first=%" PRId64 " step=%" PRId64,
                     out.channels, view->offset / area, step);
    if (out.channels != in.channels)
        return NULL;
    if (top + out.height <= in.height && left + out.width <= in.width &&
        RUNS_ARE(view, {in.channels, area}, {out.height, in.width}, {out.width, 1}))
        return draft_sized(DRAFT(importer, input, "pad",
                                 "%" PRId64 ",%" PRId64 ",%" PRId64 ",%" PRId64, -top, -left,
                                 top + out.height - in.height, left + out.width - in.width));
    if (area == 1 && RUNS_ARE(view, {in.channels, 1}, {out.height * out.width, 0}))
        return draft_sized(
            DRAFT(importer, input, "upsample", "size=%" PRId64 "x%" PRId64, out.height, out.width));
    return NULL;
}

static struct draft *as_view(struct importer *importer, struct draft *input,
                             const struct view *view, struct shape out) {
    struct shape in = input->shape;
    const char *extents = "1", *strides = "0";
    for (int index = 0; index < view->run_count; index++) {
        const char *comma = index ? "," : "";
        extents =
            TEXT(importer, "%s%s%" PRId64, index ? extents : "", comma, view->runs[index].extent);
        strides =
            TEXT(importer, "%s%s%" PRId64, index ? strides : "", comma, view->runs[index].stride);
    }
    return draft_sized(DRAFT(importer, input, "view",
                             "%" PRId64 "x%" PRId64 "x%" PRId64 " of=%" PRId64 "x%" PRId64
                             "x%" PRId64 " offset=%" PRId64 " extents=%s strides=%s",
                             out.height, out.width, out.channels, in.height, in.width, in.channels,
                             view->offset, extents, strides));
}

// What the view takes from each image; false if it does not keep them apart.
static bool view_of_image(const struct view *view, int64_t batch, int64_t size,
                          struct view *image) {
    struct cut cut;
    if (view->shape[0] != batch || view->shape[1] == 0 || !view_cut(view, &cut) ||
        (batch > 1 && (cut.first[1] != 1 || cut.runs[0].stride != size)))
        return false;
    int64_t least = view->offset, most = view->offset;
    *image = (struct view){.rank = 1, .shape = {view->shape[1]}, .offset = view->offset};
    for (const struct axis *run = cut.runs + cut.first[1]; run < cut.runs + cut.first[2]; run++) {
        *(run->stride < 0 ? &least : &most) += (run->extent - 1) * run->stride;
        view_append(image, run->extent, run->stride);
    }
    return least >= 0 && most < size;
}

struct draft *draft_rearranged(struct importer *importer, struct draft *input, struct view view,
                               struct shape shape) {
    struct view image;
    int64_t size = shape_size(input->shape);
    if (!view_of_image(&view, importer->batch, size, &image))
        refuse_node(importer, "it mixes the images of a batch");
    for (struct draft *made = input->rearranged; made; made = made->sibling)
        if (view_same_order(made->order, &image) && memcmp(&made->shape, &shape, sizeof shape) == 0)
            return made;
    struct draft *draft = view_covers(&image, size) ? as_permutation(importer, input, &image, shape)
                                                    : as_part(importer, input, &image, shape);
    draft = draft ? draft : as_view(importer, input, &image, shape);
    if (draft != input) {
        draft->order = region_copy(&importer->file.region, &image, 1, sizeof image);
        draft->sibling = input->rearranged;
        input->rearranged = draft;
    }
    return draft;
}
