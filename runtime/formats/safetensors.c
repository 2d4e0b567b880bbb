#include "formats/safetensors.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/array.h"
#include "base/display.h"
#include "base/error.h"
#include "base/file.h"
#include "formats/model_file.h"
#include "trace/read/items.h"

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

int64_t stored_type_bytes(enum stored_type type) {
    return types[type].bits / 8;
}

struct short_text stored_shape_text(int rank, const int64_t *shape) {
    struct short_text result = {"["};
    char *end = result.text + 1;
    for (int axis = 0; axis < rank; axis++) // MOST_STORED_AXES of 22 characters fit
        end += sprintf(end, "%s%" PRId64, axis ? ", " : "", shape[axis]);
    *end = ']';
    return result;
}

int64_t stored_bytes(const struct stored_tensor *tensor) {
    return divide_up(
        size_multiply(size_product(tensor->rank, tensor->shape), types[tensor->type].bits), 8);
}

// ---- The header ----

// Visits each member of a JSON array or object. Jansson's parser may abort when memory runs out, so
// this is the streaming one. A visitor that returns false has set the error and `*status`.
static tly_status visit_members(const char *text, size_t length, item_visitor *visit, void *context,
                                const tly_status *status) {
    struct parser *parser = parser_create(1, NULL, visit, context);
    enum parser_status parsed = parser ? parser_feed(parser, text, length) : PARSER_NO_MEMORY;
    if (parsed == PARSER_OK)
        parsed = parser_feed(parser, NULL, 0);
    if (parsed == PARSER_INVALID)
        error_set("is not valid JSON: %s", parser_error(parser, &(size_t){0}));
    parser_free(parser);
    if (parsed == PARSER_NO_MEMORY)
        return OUT_OF_MEMORY();
    return parsed == PARSER_INVALID ? TLY_INVALID : *status;
}

struct name_list {
    json_t *names;
    tly_status status;
};

static bool visit_name(void *context, const struct item *name) {
    struct name_list *list = context;
    if (name->type != ITEM_STRING)
        list->status = FAIL(TLY_INVALID, "is not a list of names");
    else if (json_array_append_new(list->names, json_string(name->text)) != 0)
        list->status = OUT_OF_MEMORY();
    return list->status == TLY_OK;
}

tly_status metadata_parse_names(const char *text, json_t **names) {
    struct name_list list = { *names = json_array(), TLY_OK};
    return *names ? visit_members(text, strlen(text), visit_name, &list, &list.status)
                  : OUT_OF_MEMORY();
}

// No layer has more than MOST_STORED_AXES, so any further ones are folded into the last.
static tly_status parse_shape(const struct item *shape, struct stored_tensor *tensor) {
    for (const struct item *side = NULL; (side = item_next(shape, side));) {
        int64_t extent;
        if (!item_integer(side, &extent) || extent < 0)
            return FAIL(TLY_INVALID, "has a dimension that is not a count");
        if (tensor->rank < MOST_STORED_AXES)
            tensor->shape[tensor->rank++] = 1;
        tensor->shape[tensor->rank - 1] = size_multiply(tensor->shape[tensor->rank - 1], extent);
    }
    tensor->count = size_product(tensor->rank, tensor->shape);
    return TLY_OK;
}

static tly_status parse_tensor(const struct item *entry, int64_t data_start,
                               struct stored_tensor *tensor) {
    const char *type_name = item_string(item_member(entry, "dtype"));
    const struct item *shape = item_member(entry, "shape");
    const struct item *offsets = item_member(entry, "data_offsets");
    int64_t begin, end;
    if (!type_name || !shape || shape->type != ITEM_ARRAY || item_at(offsets, 2) ||
        !item_integer(item_at(offsets, 0), &begin) || !item_integer(item_at(offsets, 1), &end))
        return FAIL(TLY_INVALID, "needs a dtype, a shape and two data_offsets");

    size_t type = 0;
    while (type < COUNT_OF(types) && strcmp(types[type].name, type_name) != 0)
        type++;
    if (type == COUNT_OF(types))
        return FAIL(TLY_INVALID, "has the unknown dtype '%.60s'", type_name);
    tensor->type = (enum stored_type)type;

    TRY(parse_shape(shape, tensor));
    if (begin < 0 || end < begin || end - begin != stored_bytes(tensor))
        return FAIL(TLY_INVALID, "is %s %s, which does not fill bytes %" PRId64 " to %" PRId64,
                    type_name, stored_shape_text(tensor->rank, tensor->shape).text, begin, end);
    tensor->offset = size_add(data_start, begin);
    return TLY_OK;
}

struct header {
    struct safetensors *file;
    int64_t data_start;
    ARRAY(struct stored_tensor) tensors;
    tly_status status;
};

// A name that is repeated has its last entry, as in the format's own library.
static tly_status add_tensor(struct header *header, const struct item *entry) {
    bool is_new;
    int64_t *index =
        map_insert(&header->file->indices, text_key(entry->key), sizeof *index, &is_new);
    if (!index || !ARRAY_RESERVE(&header->tensors, header->tensors.count + 1))
        return OUT_OF_MEMORY();
    if (is_new)
        *index = (int64_t)header->tensors.count++;
    header->tensors.items[*index] = (struct stored_tensor){.name = map_key_of(index)};
    return parse_tensor(entry, header->data_start, &header->tensors.items[*index]);
}

static tly_status add_metadata(struct safetensors *file, const struct item *object) {
    if (object->type != ITEM_OBJECT && object->type != ITEM_NULL)
        return FAIL(TLY_INVALID, "is not an object");
    if (!file->metadata && !(file->metadata = json_object()))
        return OUT_OF_MEMORY();
    for (const struct item *entry = NULL; (entry = item_next(object, entry));) {
        if (entry->type != ITEM_STRING)
            return FAIL(TLY_INVALID, "has a value that is not a string, '%.60s'", entry->key);
        errno = 0;
        if (json_object_set_new(file->metadata, entry->key, json_string(entry->text)) != 0)
            return errno ? OUT_OF_MEMORY() : FAIL(TLY_INVALID, "has a key that is not UTF-8");
    }
    return TLY_OK;
}

static bool visit_entry(void *context, const struct item *entry) {
    struct header *header = context;
    header->status = strcmp(entry->key, METADATA_KEY) == 0 ? add_metadata(header->file, entry)
                                                           : add_tensor(header, entry);
    if (header->status == TLY_INVALID)
        error_set("entry '%.200s' %s", entry->key, tly_error());
    return header->status == TLY_OK;
}

static int compare_places(const void *first, const void *second) {
    const struct stored_tensor *left = first;
    const struct stored_tensor *right = second;
    if (left->offset != right->offset)
        return left->offset < right->offset ? -1 : 1;
    return (left->count > 0) - (right->count > 0);
}

static tly_status check_packing(struct safetensors *file, int64_t data_start, int64_t size) {
    if (file->tensor_count > 0)
        qsort(file->tensors, (size_t)file->tensor_count, sizeof *file->tensors, compare_places);
    int64_t end = data_start;
    for (int64_t index = 0; index < file->tensor_count; index++) {
        const struct stored_tensor *tensor = &file->tensors[index];
        if (tensor->offset != end)
            return FAIL(TLY_INVALID, "%s: '%s' %s", file->path, tensor->name,
                        tensor->offset < end ? "overlaps another tensor" : "follows a gap");
        end = size_add(end, stored_bytes(tensor));
        *(int64_t *)map_find(&file->indices, text_key(tensor->name)) = index;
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
    if (text[strspn(text, " \t\r\n")] != '{')
        return FAIL(TLY_INVALID, "%s: the header is not a JSON object", file->path);
    struct header header = {file, .data_start = LENGTH_BYTES + length};
    tly_status status = visit_members(text, (size_t)length, visit_entry, &header, &header.status);
    file->tensors = header.tensors.items;
    file->tensor_count = (int64_t)header.tensors.count;
    return status == TLY_INVALID ? FAIL(status, "%s: header %s", file->path, tly_error()) : status;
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

    char *text = calloc((size_t)length + 1, 1);
    tly_status status = text ? parse_json(file, text, length) : OUT_OF_MEMORY();
    free(text);
    TRY(status);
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
    json_decref(file->metadata);
    map_free(&file->indices);
    free(file->tensors);
    free(file->path);
    *file = (struct safetensors){0};
}

const struct stored_tensor *safetensors_find(const struct safetensors *file, const char *name) {
    const int64_t *index = map_find(&file->indices, text_key(name));
    return index ? &file->tensors[*index] : NULL;
}

// ---- Values ----

static float float_of_half(uint16_t bits) {
    int exponent = bits >> 10 & 31;
    int fraction = bits & 1023;
    float size = exponent == 31  ? (fraction ? NAN : INFINITY)
                 : exponent == 0 ? ldexpf((float)fraction, -24)
                                 : ldexpf((float)(fraction + 1024), exponent - 25);
    return bits >> 15 ? -size : size;
}

double stored_number(enum stored_type type, const void *value) {
    union {
        uint64_t bits;
        float single;
        double twice;
    } number = {0};
    for (int byte = 0; byte < stored_type_bytes(type); byte++)
        number.bits |= (uint64_t)((const uint8_t *)value)[byte] << 8 * byte;
    number.bits <<= type == STORED_BF16 ? 16 : 0; // it is the upper half of a float
    // clang-format off
    switch (type) {
    case STORED_I8:   return (int8_t)number.bits;
    case STORED_I16:  return (int16_t)number.bits;
    case STORED_I32:  return (int32_t)number.bits;
    case STORED_I64:  return (double)(int64_t)number.bits;
    case STORED_F16:  return float_of_half((uint16_t)number.bits);
    case STORED_BF16:
    case STORED_F32:  return number.single;
    case STORED_F64:  return number.twice;
    default:          return (double)number.bits;
    }
    // clang-format on
}

tly_status safetensors_read_floats(const struct safetensors *file,
                                   const struct stored_tensor *tensor, int64_t first, int64_t count,
                                   float *values) {
    if (tensor->type > STORED_U64)
        return FAIL(TLY_INVALID, "%s: '%s' is %s, which is not read", file->path, tensor->name,
                    stored_type_name(tensor->type));
    int64_t width = stored_type_bytes(tensor->type), offset = tensor->offset + first * width;
    if (tensor->type == STORED_F32)
        return file_read_at(file->descriptor, file->path, offset, count * width, values);
    char piece[PIECE_VALUES * sizeof(double)];
    for (int64_t done = 0; done < count; done += PIECE_VALUES) {
        int64_t length = size_min(count - done, PIECE_VALUES);
        TRY(file_read_at(file->descriptor, file->path, offset + done * width, length * width,
                         piece));
        for (int64_t index = 0; index < length; index++)
            values[done + index] = (float)stored_number(tensor->type, piece + index * width);
    }
    return TLY_OK;
}

// ---- Writing ----

static json_t *describe_tensor(const struct stored_tensor *tensor, int64_t offset) {
    json_t *shape = json_array();
    for (int axis = 0; axis < tensor->rank; axis++)
        json_push(&shape, json_integer(tensor->shape[axis]));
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
    int64_t offset = 0;
    for (int64_t index = 0; index < tensor_count; index++) {
        json_put(&header, tensors[index].name, describe_tensor(&tensors[index], offset));
        offset += stored_bytes(&tensors[index]);
    }
    tly_status status = header ? write_header(stream, path, header) : OUT_OF_MEMORY();
    json_decref(header);
    return status;
}
