#include "formats/onnx/wire.h"

#include <pb_decode.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/file.h"

enum { LONGEST_FIELD_HEAD = 20 }; // a tag and a number

void wire_fail(struct wire *wire, tly_status status) {
    wire->status = status;
    longjmp(wire->on_failure, 1);
}

void wire_check(struct wire *wire, tly_status status) {
    if (status != TLY_OK)
        wire_fail(wire, status);
}

void wire_damaged(struct wire *wire, int64_t offset, const char *cause) {
    wire_fail(wire, FAIL(TLY_INVALID, "%s: not an ONNX model, or a damaged one: at byte %lld, %s",
                         wire->path, (long long)offset, cause));
}

static bool is_buffered(const struct wire *wire, int64_t first, int64_t end) {
    return first >= wire->buffered.first && end <= wire->buffered.end;
}

void wire_copy(struct wire *wire, struct bytes bytes, void *target) {
    int64_t count = bytes.end - bytes.first;
    if (count > 0 && is_buffered(wire, bytes.first, bytes.end))
        memcpy(target, wire->buffer + (bytes.first - wire->buffered.first), (size_t)count);
    else if (count > 0)
        wire_check(wire, file_read_at(wire->descriptor, wire->path, bytes.first, count, target));
}

// A stream over the front of `bytes`, which are taken as read; `give_back` returns the unread.
static pb_istream_t take_front(struct wire *wire, struct bytes *bytes) {
    int64_t first = bytes->first, end = size_min(bytes->end, first + LONGEST_FIELD_HEAD);
    if (!is_buffered(wire, first, end)) {
        int64_t count = size_min(bytes->end - first, sizeof wire->buffer);
        wire_check(wire, file_read_at(wire->descriptor, wire->path, first, count, wire->buffer));
        wire->buffered = (struct bytes){first, first + count};
    }
    bytes->first = end;
    return pb_istream_from_buffer(wire->buffer + (first - wire->buffered.first),
                                  (size_t)(end - first));
}

static void give_back(struct bytes *bytes, const pb_istream_t *stream) {
    bytes->first -= (int64_t)stream->bytes_left;
}

static bool decode_number(pb_istream_t *stream, pb_wire_type_t type, uint64_t *bits) {
    uint32_t word = 0;
    if (type == PB_WT_VARINT || type == PB_WT_STRING)
        return pb_decode_varint(stream, bits);
    if (type == PB_WT_64BIT)
        return pb_decode_fixed64(stream, bits);
    bool decoded = type == PB_WT_32BIT && pb_decode_fixed32(stream, &word);
    *bits = word;
    return decoded;
}

bool wire_next(struct wire *wire, struct bytes *message, struct field *field) {
    int64_t offset = message->first;
    if (offset >= message->end)
        return false;
    pb_istream_t stream = take_front(wire, message);
    bool ended;
    if (!pb_decode_tag(&stream, &field->type, &field->number, &ended) || field->number == 0 ||
        !decode_number(&stream, field->type, &field->bits))
        wire_damaged(wire, offset, "a field cannot be read");
    give_back(message, &stream);
    uint64_t length = field->type == PB_WT_STRING ? field->bits : 0;
    if (length > (uint64_t)(message->end - message->first))
        wire_damaged(wire, offset, "a field runs past the end; was the file cut short?");
    field->bytes = (struct bytes){message->first, message->first + (int64_t)length};
    message->first = field->bytes.end;
    return true;
}

bool wire_find(struct wire *wire, struct bytes *message, uint32_t number, struct field *field) {
    while (wire_next(wire, message, field))
        if (field->number == number)
            return true;
    return false;
}

bool wire_next_number(struct wire *wire, struct repeated *list, uint64_t *bits) {
    while (list->packed.first == list->packed.end) {
        struct field field;
        if (!wire_find(wire, &list->message, list->number, &field))
            return false;
        *bits = field.bits;
        if (field.type == list->type)
            return true;
        if (field.type != PB_WT_STRING)
            wire_damaged(wire, field.bytes.first, "a list holds the wrong kind of number");
        list->packed = field.bytes;
    }
    pb_istream_t stream = take_front(wire, &list->packed);
    if (!decode_number(&stream, list->type, bits))
        wire_damaged(wire, list->packed.first, "a list of numbers is cut short");
    give_back(&list->packed, &stream);
    return true;
}
