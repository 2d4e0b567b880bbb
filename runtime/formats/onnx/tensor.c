// Finds a tensor's values, in the model or beside it, and reads them a few at a time.
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/error.h"
#include "base/file.h"
#include "base/text.h"
#include "formats/onnx/model.h"
#include "formats/safetensors.h"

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

static int64_t value_bytes(const struct onnx_tensor *tensor) {
    return stored_type_bytes(types[tensor->type].stored);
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
static const char *find_external(struct onnx_file *file, const char *location) {
    const char *model = file->wire.path;
    char path[PATH_MAX], found[PATH_MAX], real_model[PATH_MAX];
    snprintf(path, sizeof path, "%.*s%s", folder_length(model), model, location);
    bool climbs = *location == '/' || strncmp(location, "../", 3) == 0 || strstr(location, "/../");
    if (!climbs && !realpath(path, found))
        wire_fail(&file->wire, FAIL(TLY_INVALID, "%s: its weights are in %.500s: %s", model, path,
                                    strerror(errno)));
    // In a download cache the model and its data are both links into one other folder.
    if (climbs || !(lies_beside(found, model) ||
                    (realpath(model, real_model) && lies_beside(found, real_model))))
        wire_fail(&file->wire,
                  FAIL(TLY_INVALID,
                       "%s: its weights are in '%.200s', outside the model's own folder", model,
                       location));
    return region_copy(&file->region, found, (int64_t)strlen(found) + 1, 1);
}

static bool locate_external(struct onnx_file *file, struct bytes message, int64_t bytes,
                            struct onnx_tensor *tensor) {
    const char *location = onnx_entry(file, message, TENSOR_EXTERNAL, "location");
    const char *offset_text = onnx_entry(file, message, TENSOR_EXTERNAL, "offset");
    const char *length_text = onnx_entry(file, message, TENSOR_EXTERNAL, "length");
    int64_t offset = 0, length = bytes, size;
    if (!location || (offset_text && !text_to_integer(offset_text, &offset)) || offset < 0 ||
        (length_text && !text_to_integer(length_text, &length)) || length != bytes)
        return false;
    tensor->path = find_external(file, location);
    tensor->bytes = (struct bytes){offset, size_add(offset, bytes)};
    int descriptor;
    wire_check(&file->wire, file_open(tensor->path, &descriptor, &size));
    close(descriptor);
    if (tensor->bytes.end > size)
        wire_fail(&file->wire, FAIL(TLY_INVALID, "%s: ends before the values of '%.200s'",
                                    tensor->path, tensor->name));
    return true;
}

void onnx_locate_values(struct onnx_file *file, struct bytes message, struct onnx_tensor *tensor) {
    int64_t count = size_product(tensor->rank, tensor->shape);
    int64_t bytes = count * value_bytes(tensor), listed = 0;
    bool external = false, fixed_width = types[tensor->type].listed_as != PB_WT_VARINT;
    struct bytes rest = message, raw = {0}, list = {0};
    for (struct field field; wire_next(&file->wire, &rest, &field);) {
        if (field.number == TENSOR_LOCATION)
            external = field.bits == 1;
        if (field.number == TENSOR_RAW)
            raw = field.bytes;
        if (field.number == types[tensor->type].list) {
            listed += size_max(field.bytes.end - field.bytes.first, 1);
            list = field.bytes;
        }
    }
    if (raw.end == raw.first && fixed_width && list.end - list.first == bytes && listed == bytes)
        raw = list; // a packed list of floats is an array too
    tensor->raw = external || raw.end > raw.first;
    tensor->bytes = tensor->raw ? raw : message;
    if (external      ? !locate_external(file, message, bytes, tensor)
        : tensor->raw ? raw.end - raw.first != bytes
                      : listed < count)
        wire_damaged(&file->wire, message.first, "a tensor's values do not fill its shape");
}

// ---- Reading ----

enum { BUFFER_VALUES = 1024 };

struct cursor {
    struct wire *wire;
    const struct onnx_tensor *tensor;
    int64_t count, first, end; // the tensor's values, and which of them the buffer has
    struct repeated list;
    double buffer[BUFFER_VALUES];
};

// Opened for each read, since a model may have a file for each of its tensors.
static tly_status read_external(const char *path, struct bytes bytes, void *target) {
    int descriptor;
    int64_t size;
    TRY(file_open(path, &descriptor, &size));
    tly_status status =
        file_read_at(descriptor, path, bytes.first, bytes.end - bytes.first, target);
    close(descriptor);
    return status;
}

void onnx_read_raw(struct wire *wire, const struct onnx_tensor *tensor, int64_t first,
                   int64_t count, void *target) {
    int64_t width = value_bytes(tensor), offset = tensor->bytes.first + first * width;
    struct bytes bytes = {offset, offset + count * width};
    if (tensor->path)
        wire_check(wire, read_external(tensor->path, bytes, target));
    else
        wire_copy(wire, bytes, target);
}

static void fill_buffer(struct cursor *cursor, int64_t index) {
    const struct onnx_tensor *tensor = cursor->tensor;
    int64_t width = value_bytes(tensor);
    uint8_t raw[BUFFER_VALUES * sizeof(uint64_t)];
    if (!tensor->raw && (index < cursor->first || cursor->end == 0)) {
        cursor->list = (struct repeated){tensor->bytes, types[tensor->type].list,
                                         .type = types[tensor->type].listed_as};
        cursor->end = 0;
    }
    cursor->first = tensor->raw ? index : cursor->end; // a list can only be read in order
    cursor->end = size_min(cursor->first + BUFFER_VALUES, cursor->count);
    if (tensor->raw)
        onnx_read_raw(cursor->wire, tensor, index, cursor->end - index, raw);
    for (int64_t each = 0; each < cursor->end - cursor->first; each++) {
        uint64_t bits = 0;
        if (!tensor->raw && !wire_next_number(cursor->wire, &cursor->list, &bits))
            wire_damaged(cursor->wire, tensor->bytes.first, "a tensor has too few values");
        const void *value = tensor->raw ? (void *)(raw + each * width) : &bits;
        cursor->buffer[each] = stored_number(types[tensor->type].stored, value);
    }
}

static double number_at(struct cursor *cursor, int64_t index) {
    if (cursor->tensor->numbers)
        return cursor->tensor->numbers[index];
    while (index < cursor->first || index >= cursor->end)
        fill_buffer(cursor, index);
    return cursor->buffer[index - cursor->first];
}

struct stride {
    int64_t extent, in_file, in_view, position;
};

static int by_stride_in_file(const void *left, const void *right) {
    int64_t one = ((const struct stride *)left)->in_file;
    int64_t other = ((const struct stride *)right)->in_file;
    return (one > other) - (one < other);
}

void onnx_visit_values(struct wire *wire, const struct onnx_tensor *tensor, const struct view *view,
                       number_visitor *visit, void *context) {
    struct cursor cursor = {wire, tensor, .count = size_product(tensor->rank, tensor->shape)};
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
        visit(context, target, number_at(&cursor, source));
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
