#include "formats/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/file.h"
#include "formats/foreign.h"
#include "formats/json_text.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__,
               "values are stored as they are in memory");

#define METADATA_KEY "__metadata__"
enum { LENGTH_BYTES = 8, PIECE_VALUES = 1024 };

static const struct {
    const char *name;
    int bits;
} types[] = {
    {"U8", 8},          {"I8", 8},          {"U16", 16},    {"I16", 16},    {"U32", 32},
    {"I32", 32},        {"I64", 64},        {"F16", 16},    {"BF16", 16},   {"F32", 32},
    {"F64", 64},        {"U64", 64},        {"BOOL", 8},    {"C64", 64},    {"F8_E5M2", 8},
    {"F8_E4M3", 8},     {"F8_E8M0", 8},     {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4},
    {"F8_E4M3FNUZ", 8}, {"F8_E5M2FNUZ", 8},
};

const char *stored_type_name(enum stored_type type) {
    return types[type].name;
}

bool stored_type_is_float(enum stored_type type) {
    return type >= STORED_F16 && type <= STORED_F64;
}

struct short_text stored_shape_text(int rank, const int64_t *shape) {
    struct short_text result = {"["};
    char *end = result.text + 1;
    for (int axis = 0; axis < rank; axis++) // MOST_STORED_AXES of 22 characters fit
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    *end = ']';
    return result;
}

static int64_t count_values(const struct stored_tensor *tensor) {
    int64_t count = 1;
    for (int axis = 0; axis < tensor->rank; axis++)
        count = size_multiply(count, tensor->shape[axis]);
    return count;
}

int64_t stored_bytes(const struct stored_tensor *tensor) {
    return divide_up(size_multiply(count_values(tensor), types[tensor->type].bits), 8);
}

// ---- The header ----

// No layer has more than MOST_STORED_AXES, so any further ones are folded into the last.
static tly_status parse_shape(const json_t *shape, struct stored_tensor *tensor) {
    for (size_t axis = 0; axis < json_array_size(shape); axis++) {
        const json_t *extent = json_array_get(shape, axis);
        if (!json_is_integer(extent) || json_integer_value(extent) < 0)
            return FAIL(TLY_INVALID, "has a dimension that is not a count");
        if (tensor->rank < MOST_STORED_AXES)
            tensor->shape[tensor->rank++] = 1;
        int64_t *last = &tensor->shape[tensor->rank - 1];
        *last = size_multiply(*last, json_integer_value(extent));
    }
    return TLY_OK;
}

static tly_status parse_tensor(json_t *entry, int64_t data_start, struct stored_tensor *tensor) {
    const char *type_name = NULL;
    json_t *shape = NULL;
    json_int_t begin = 0;
    json_int_t end = 0;
    if (json_unpack(entry, "{s:s, s:o, s:[II!]}", "dtype", &type_name, "shape", &shape,
                    "data_offsets", &begin, &end) != 0 ||
        !json_is_array(shape))
        return FAIL(TLY_INVALID, "needs a dtype, a shape and two data_offsets");

    size_t type = 0;
    while (type < COUNT_OF(types) && strcmp(types[type].name, type_name) != 0)
        type++;
    if (type == COUNT_OF(types))
        return FAIL(TLY_INVALID, "has the unknown dtype '%s'", type_name);
    tensor->type = (enum stored_type)type;

    TRY(parse_shape(shape, tensor));
    tensor->count = count_values(tensor);
    if (begin < 0 || end < begin || end - begin != stored_bytes(tensor))
        return FAIL(TLY_INVALID, "is %s %s, which does not fill bytes %lld to %lld", type_name,
                    stored_shape_text(tensor->rank, tensor->shape).text, begin, end);
    tensor->offset = size_add(data_start, begin);
    return TLY_OK;
}

static tly_status parse_metadata(json_t *metadata) {
    const char *key = NULL;
    json_t *value = NULL;
    if (!json_is_object(metadata) && !json_is_null(metadata))
        return FAIL(TLY_INVALID, "is not an object");
    json_object_foreach(metadata, key, value) {
        if (!json_is_string(value))
            return FAIL(TLY_INVALID, "has a value that is not a string, '%s'", key);
    }
    return TLY_OK;
}

static tly_status parse_entries(struct safetensors *file, int64_t data_start) {
    file->tensors = calloc(json_object_size(file->header) + 1, sizeof *file->tensors);
    if (!file->tensors)
        return OUT_OF_MEMORY();
    const char *name = NULL;
    json_t *entry = NULL;
    json_object_foreach(file->header, name, entry) {
        tly_status status = TLY_OK;
        if (strcmp(name, METADATA_KEY) == 0) {
            file->metadata = json_is_object(entry) ? entry : NULL;
            status = parse_metadata(entry);
        } else {
            file->tensors[file->tensor_count].name = name;
            status = parse_tensor(entry, data_start, &file->tensors[file->tensor_count++]);
        }
        if (status != TLY_OK)
            return FAIL(status, "%s: '%s' %s", file->path, name, tly_error());
    }
    return TLY_OK;
}

static int compare_places(const void *first, const void *second) {
    const struct stored_tensor *left = first;
    const struct stored_tensor *right = second;
    if (left->offset != right->offset)
        return left->offset < right->offset ? -1 : 1;
    return (left->count > 0) - (right->count > 0);
}

static tly_status check_packing(struct safetensors *file, int64_t data_start, int64_t size) {
    qsort(file->tensors, (size_t)file->tensor_count, sizeof *file->tensors, compare_places);
    int64_t end = data_start;
    for (int64_t index = 0; index < file->tensor_count; index++) {
        const struct stored_tensor *tensor = &file->tensors[index];
        if (tensor->offset != end)
            return FAIL(TLY_INVALID, "%s: '%s' %s", file->path, tensor->name,
                        tensor->offset < end ? "overlaps another tensor" : "follows a gap");
        end = size_add(end, stored_bytes(tensor));
    }
    if (end != size)
        return FAIL(TLY_INVALID,
                    "%s: the file is %s: it has %" PRId64
                    " bytes and its header describes %" PRId64,
                    file->path, size < end ? "cut short" : "too long", size, end);
    return TLY_OK;
}

// A C string cannot hold a NUL, so in names and metadata it becomes U+FFFD.
static void replace_nuls(char *text, int64_t length) {
    static const char nul[] = {'\\', 'u', '0', '0', '0', '0'}, other[] = {'F', 'F', 'F', 'D'};
    for (int64_t at = 0; at + (int64_t)sizeof nul <= length; at += text[at] == '\\' ? 2 : 1)
        if (memcmp(text + at, nul, sizeof nul) == 0)
            memcpy(text + at + 2, other, sizeof other);
}

static tly_status parse_json(struct safetensors *file, char *text, int64_t length) {
    TRY(file_read_at(file->descriptor, file->path, LENGTH_BYTES, length, text));
    replace_nuls(text, length);
    tly_status status = json_text_parse(text, (size_t)length, &file->header);
    return status == TLY_INVALID
               ? FAIL(status, "%s: the header is not valid JSON: %s", file->path, tly_error())
               : status;
}

int64_t safetensors_header_bytes(const void *opening) {
    int64_t length;
    memcpy(&length, opening, LENGTH_BYTES);
    char first = ((const char *)opening)[LENGTH_BYTES];
    return first && strchr("{ \t\r\n", first) && length > 0 && length <= UINT32_MAX ? length : 0;
}

static tly_status read_header(struct safetensors *file) {
    int64_t size = 0;
    TRY(file_open(file->path, &file->descriptor, &size));
    char opening[LENGTH_BYTES + 1] = "";
    if (size > LENGTH_BYTES)
        TRY(file_read_at(file->descriptor, file->path, 0, sizeof opening, opening));
    int64_t length = safetensors_header_bytes(opening);
    if (length == 0) {
        error_set("%s: is %s", file->path, size ? "not a safetensors file" : "empty");
        return foreign_explain(file->path, WANTED_WEIGHTS);
    }
    if (length > size - LENGTH_BYTES)
        return FAIL(TLY_INVALID, "%s: the file is cut short inside its header", file->path);
    if (length > MOST_HEADER_BYTES)
        return FAIL(TLY_INVALID, "%s: the header is larger than the limit of %d MiB", file->path,
                    MOST_HEADER_BYTES >> 20);

    char *text = malloc((size_t)length);
    tly_status status = text ? parse_json(file, text, length) : OUT_OF_MEMORY();
    free(text);
    TRY(status);
    TRY(parse_entries(file, LENGTH_BYTES + length));
    return check_packing(file, LENGTH_BYTES + length, size);
}

tly_status safetensors_open(const char *path, struct safetensors *file) {
    *file = (struct safetensors){.path = strdup(path), .descriptor = -1};
    tly_status status = file->path ? read_header(file) : OUT_OF_MEMORY();
    if (status != TLY_OK)
        safetensors_close(file);
    return status;
}

void safetensors_close(struct safetensors *file) {
    if (file->path && file->descriptor >= 0)
        close(file->descriptor);
    json_decref(file->header);
    free(file->tensors);
    free(file->path);
    *file = (struct safetensors){0};
}

const struct stored_tensor *safetensors_find(const struct safetensors *file, const char *name) {
    for (int64_t index = 0; index < file->tensor_count; index++)
        if (strcmp(file->tensors[index].name, name) == 0)
            return &file->tensors[index];
    return NULL;
}

// ---- Values ----

union piece {
    uint8_t u8[PIECE_VALUES];
    int8_t i8[PIECE_VALUES];
    uint16_t u16[PIECE_VALUES];
    int16_t i16[PIECE_VALUES];
    uint32_t u32[PIECE_VALUES];
    int32_t i32[PIECE_VALUES];
    int64_t i64[PIECE_VALUES];
    double f64[PIECE_VALUES];
};

static tly_status read_values(const struct safetensors *file, const struct stored_tensor *tensor,
                              int64_t first, int64_t count, void *values) {
    int64_t width = types[tensor->type].bits / 8;
    return file_read_at(file->descriptor, file->path, tensor->offset + first * width, count * width,
                        values);
}

float float_of_half(uint16_t bits) {
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf((float)fraction, -24)
                                 : ldexpf((float)(fraction + 1024), exponent - 25);
    return bits >> 15 ? -size : size;
}

static float float_at(const union piece *piece, enum stored_type type, int64_t index) {
    if (type == STORED_F64)
        return (float)piece->f64[index];
    if (type == STORED_F16)
        return float_of_half(piece->u16[index]);
    union {
        uint32_t bits;
        float value;
    } widened = {(uint32_t)piece->u16[index] << 16};
    return widened.value;
}

static int64_t integer_at(const union piece *piece, enum stored_type type, int64_t index) {
    switch (type) {
    case STORED_U8:
        return piece->u8[index];
    case STORED_I8:
        return piece->i8[index];
    case STORED_U16:
        return piece->u16[index];
    case STORED_I16:
        return piece->i16[index];
    case STORED_U32:
        return piece->u32[index];
    case STORED_I32:
        return piece->i32[index];
    default:
        return piece->i64[index];
    }
}

// Into floats or 64-bit integers, whichever kind the tensor holds.
static tly_status read_converted(const struct safetensors *file, const struct stored_tensor *tensor,
                                 int64_t first, int64_t count, void *values) {
    union piece piece;
    for (int64_t done = 0; done < count; done += PIECE_VALUES) {
        int64_t length = size_min(count - done, PIECE_VALUES);
        TRY(read_values(file, tensor, first + done, length, &piece));
        for (int64_t index = 0; index < length; index++)
            if (stored_type_is_float(tensor->type))
                ((float *)values)[done + index] = float_at(&piece, tensor->type, index);
            else
                ((int64_t *)values)[done + index] = integer_at(&piece, tensor->type, index);
    }
    return TLY_OK;
}

tly_status safetensors_read_floats(const struct safetensors *file,
                                   const struct stored_tensor *tensor, int64_t first, int64_t count,
                                   float *values) {
    if (!stored_type_is_float(tensor->type))
        return FAIL(TLY_INVALID, "%s: '%s' is %s, not F32, F16, BF16 or F64", file->path,
                    tensor->name, stored_type_name(tensor->type));
    return tensor->type == STORED_F32 ? read_values(file, tensor, first, count, values)
                                      : read_converted(file, tensor, first, count, values);
}

tly_status safetensors_read_integers(const struct safetensors *file,
                                     const struct stored_tensor *tensor, int64_t first,
                                     int64_t count, int64_t *values) {
    if (tensor->type > STORED_I64)
        return FAIL(TLY_INVALID, "%s: '%s' is %s, not integers such as I64", file->path,
                    tensor->name, stored_type_name(tensor->type));
    return read_converted(file, tensor, first, count, values);
}

// ---- Writing ----

static json_t *describe_tensor(const struct stored_tensor *tensor, int64_t offset) {
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++)
        if (json_array_append_new(shape, json_integer(tensor->shape[axis])) != 0) {
            json_decref(shape);
            return NULL;
        }
    return json_pack("{s:s, s:o, s:[II]}", "dtype", stored_type_name(tensor->type), "shape", shape,
                     "data_offsets", (json_int_t)offset, (json_int_t)offset + stored_bytes(tensor));
}

static tly_status write_header(FILE *stream, const char *path, json_t *header) {
    size_t length = json_dumpb(header, NULL, 0, JSON_COMPACT);
    if (length == 0)
        return OUT_OF_MEMORY();
    if (length > MOST_HEADER_BYTES)
        return FAIL(TLY_INVALID, "%s: the header would be larger than the limit of %d MiB", path,
                    MOST_HEADER_BYTES >> 20);
    // Spaces align the values, as other readers prefer.
    int64_t padded = round_up((int64_t)length, LENGTH_BYTES);
    if (fwrite(&padded, LENGTH_BYTES, 1, stream) == 1 &&
        json_dumpf(header, stream, JSON_COMPACT) == 0 &&
        fprintf(stream, "%*s", (int)(padded - (int64_t)length), "") >= 0)
        return TLY_OK;
    return ferror(stream) ? FAIL(TLY_FAILED, "%s: %s", path, strerror(errno)) : OUT_OF_MEMORY();
}

tly_status safetensors_write_header(FILE *stream, const char *path,
                                    const struct stored_tensor *tensors, int64_t tensor_count,
                                    json_t *metadata) {
    json_t *header = json_pack("{s:O*}", METADATA_KEY, metadata);
    bool whole = header != NULL;
    int64_t offset = 0;
    for (int64_t index = 0; whole && index < tensor_count; index++) {
        const struct stored_tensor *tensor = &tensors[index];
        whole = json_object_set_new(header, tensor->name, describe_tensor(tensor, offset)) == 0;
        offset += stored_bytes(tensor);
    }
    tly_status status = whole ? write_header(stream, path, header) : OUT_OF_MEMORY();
    json_decref(header);
    return status;
}
