// Finds a tensor's values, in the model or beside it, and reads them.
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "formats/onnx/model.h"

static const struct {
    enum stored_type stored;
    uint32_t list; // the field that holds its values, if they are not raw
    pb_wire_type_t listed_as;
} types[ONNX_TYPE_COUNT] = {
    [ONNX_F32] = {STORED_F32, TENSOR_FLOATS, PB_WT_32BIT},
    [ONNX_F64] = {STORED_F64, TENSOR_DOUBLES, PB_WT_64BIT},
    [ONNX_F16] = {STORED_F16, TENSOR_INTEGERS, PB_WT_VARINT},
    [ONNX_BF16] = {STORED_BF16, TENSOR_INTEGERS, PB_WT_VARINT},
    [ONNX_U8] = {STORED_U8, TENSOR_INTEGERS, PB_WT_VARINT},
    [ONNX_I8] = {STORED_I8, TENSOR_INTEGERS, PB_WT_VARINT},
    [ONNX_U16] = {STORED_U16, TENSOR_INTEGERS, PB_WT_VARINT},
    [ONNX_I16] = {STORED_I16, TENSOR_INTEGERS, PB_WT_VARINT},
    [ONNX_U32] = {STORED_U32, TENSOR_UNSIGNED, PB_WT_VARINT},
    [ONNX_I32] = {STORED_I32, TENSOR_INTEGERS, PB_WT_VARINT},
    [ONNX_U64] = {STORED_U64, TENSOR_UNSIGNED, PB_WT_VARINT},
    [ONNX_I64] = {STORED_I64, TENSOR_LONGS, PB_WT_VARINT},
    [ONNX_BOOL] = {STORED_U8, TENSOR_INTEGERS, PB_WT_VARINT},
};

bool onnx_is_number(int type) {
    return type >= 0 && type < ONNX_TYPE_COUNT && types[type].list != 0;
}

bool onnx_is_float(int type) {
    return type == ONNX_F32 || type == ONNX_F16 || type == ONNX_BF16 || type == ONNX_F64;
}

// ---- Finding ----

static int folder_length(const char *path) {
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) + 1 : 0;
}

// Whether the real path `found` lies in the folder of `path`, or below it.
static bool lies_beside(const char *found, const char *path) {
    char folder[PATH_MAX], real[PATH_MAX];
    snprintf(folder, sizeof folder, "%.*s.", folder_length(path), path);
    if (!realpath(folder, real))
        return false;
    size_t length = strcmp(real, "/") == 0 ? 0 : strlen(real);
    return strncmp(found, real, length) == 0 && found[length] == '/';
}

// A model must not be able to make us read, and then save, any file on the machine.
static const char *find_external(struct wire *wire, const char *location) {
    const char *model = wire->path;
    const char *path =
        region_format(&wire->region, "%.*s%s", folder_length(model), model, location);
    char found[PATH_MAX], real_model[PATH_MAX];
    bool climbs = *location == '/' || strncmp(location, "../", 3) == 0 || strstr(location, "/../");
    if (!climbs && !realpath(path, found))
        wire_fail(wire, FAIL(TLY_INVALID, "%s: its weights are in %.500s: %s", model, path,
                             strerror(errno)));
    // In a download cache the model and its data are both links into one other folder.
    if (climbs || !(lies_beside(found, model) ||
                    (realpath(model, real_model) && lies_beside(found, real_model))))
        wire_fail(wire, FAIL(TLY_INVALID,
                             "%s: its weights are in '%.200s', outside the model's own folder",
                             model, location));
    return region_format(&wire->region, "%s", found);
}

static struct wire_span locate_external(struct wire_span message, int64_t length,
                                        const char *name) {
    const char *location = onnx_entry(message, TENSOR_EXTERNAL, "location");
    const char *offset_text = onnx_entry(message, TENSOR_EXTERNAL, "offset");
    const char *length_text = onnx_entry(message, TENSOR_EXTERNAL, "length");
    int64_t offset = 0;
    if (!location || (offset_text && !text_to_integer(offset_text, &offset)) || offset < 0 ||
        (length_text && !text_to_integer(length_text, &length)) || length < 0)
        wire_damaged(message, "a tensor does not say where its values are");
    struct wire_span file = wire_open(message.wire, find_external(message.wire, location));
    if (size_add(offset, length) > file.end)
        wire_fail(file.wire,
                  FAIL(TLY_INVALID, "%s: ends before the values of '%.200s'", file.path, name));
    return (struct wire_span){file.wire, file.path, offset, offset + length};
}

void onnx_locate_values(struct wire_span message, struct onnx_tensor *tensor) {
    int64_t count = size_product(tensor->rank, tensor->shape), listed = 0;
    int64_t size = count * stored_type_bytes(types[tensor->type].stored);
    bool external = wire_field(message, TENSOR_LOCATION).bits == 1;
    struct wire_span rest = message, raw = external ? locate_external(message, size, tensor->name)
                                                    : wire_field(message, TENSOR_RAW).bytes;
    for (struct field list; wire_find(&rest, types[tensor->type].list, &list);) {
        int64_t length = list.bytes.end - list.bytes.first;
        listed += size_max(length, 1);
        if (raw.end == raw.first && length == size && types[tensor->type].listed_as != PB_WT_VARINT)
            raw = list.bytes; // a packed list of floats is an array too
    }
    tensor->raw = raw.end > raw.first;
    tensor->bytes = tensor->raw ? raw : message;
    if (tensor->raw ? raw.end - raw.first != size : listed < count)
        wire_damaged(message, "a tensor's values do not fill its shape");
}

// ---- Reading ----

// A list can only be read in order.
struct list_cursor {
    struct repeated list;
    int64_t taken; // how many of its values have been read
    uint64_t bits; // the last of those
};

static double number_at(const struct onnx_tensor *tensor, struct list_cursor *cursor,
                        int64_t index) {
    if (tensor->numbers)
        return tensor->numbers[index];
    int64_t width = stored_type_bytes(types[tensor->type].stored);
    if (tensor->raw)
        wire_copy(tensor->bytes, index * width, width, &cursor->bits);
    else if (cursor->taken == 0 || cursor->taken > index + 1)
        *cursor = (struct list_cursor){.list = {tensor->bytes, types[tensor->type].list,
                                                .type = types[tensor->type].listed_as}};
    for (; !tensor->raw && cursor->taken <= index; cursor->taken++)
        if (!wire_next_number(&cursor->list, &cursor->bits))
            wire_damaged(tensor->bytes, "a tensor has too few values");
    return stored_number(types[tensor->type].stored, &cursor->bits);
}

struct stride {
    int64_t extent, in_file, in_view, position;
};

static int by_stride_in_file(const void *left, const void *right) {
    int64_t one = ((const struct stride *)left)->in_file;
    int64_t other = ((const struct stride *)right)->in_file;
    return (one > other) - (one < other);
}

void onnx_visit_values(const struct onnx_tensor *tensor, const struct strided_view *view,
                       number_visitor *visit, void *context) {
    struct list_cursor cursor = {0};
    struct stride strides[MOST_RUNS];
    int64_t source = view->offset, target = 0, count = 1;
    for (int index = view->run_count - 1; index >= 0; index--) {
        struct axis run = view->runs[index];
        strides[index] = (struct stride){run.extent, run.stride, count, 0};
        if (run.stride < 0) { // begin at its other end
            source += (run.extent - 1) * run.stride;
            target += (run.extent - 1) * count;
            strides[index] = (struct stride){run.extent, -run.stride, -count, 0};
        }
        count *= run.extent;
    }
    qsort(strides, (size_t)view->run_count, sizeof *strides, by_stride_in_file);
    for (; count > 0; count--) {
        visit(context, target, number_at(tensor, &cursor, source));
        for (struct stride *each = strides; each < strides + view->run_count; each++) {
            int64_t step = ++each->position < each->extent ? 1 : 1 - each->extent;
            source += step * each->in_file;
            target += step * each->in_view;
            if (step == 1)
                break;
            each->position = 0;
        }
    }
}
