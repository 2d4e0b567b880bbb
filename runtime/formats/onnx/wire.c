#include "formats/onnx/wire.h"

#include <pb_decode.h>
#include <unistd.h>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/file.h"

void wire_fail(struct wire *wire, tly_status status) {
    wire->status = status;
    longjmp(wire->on_failure, 1);
}

tly_status wire_status(const struct wire *wire) {
    return wire->status != TLY_OK ? wire->status : OUT_OF_MEMORY(); // the region leaves none
}

void wire_damaged(struct wire_span place, const char *cause) {
    wire_fail(place.wire,
              FAIL(TLY_INVALID, "%s: not an ONNX model, or a damaged one: at byte %lld, %s",
                   place.path, (long long)place.first, cause));
}

struct wire_span wire_open(struct wire *wire, const char *path) {
    if (path != wire->open_path) {
        if (wire->open_path)
            close(wire->descriptor);
        tly_status status = file_open(path, &wire->descriptor, &wire->size);
        wire->open_path = status == TLY_OK ? path : NULL;
        wire->buffered_end = 0;
        if (status != TLY_OK)
            wire_fail(wire, status);
    }
    return (struct wire_span){wire, path, 0, wire->size};
}

void wire_close(struct wire *wire) {
    if (wire->open_path)
        close(wire->descriptor);
    region_free(&wire->region);
}

void wire_copy(struct wire_span source, int64_t skipped, int64_t count, void *target) {
    struct wire *wire = source.wire;
    int64_t first = source.first + skipped, rest = wire_open(wire, source.path).end - first;
    int64_t ahead = size_min(rest, sizeof wire->buffer);
    if (first < wire->buffered_first || first + count > wire->buffered_end) {
        bool is_direct = count > ahead;
        tly_status status =
            file_read_at(wire->descriptor, source.path, first, is_direct ? count : ahead,
                         is_direct ? target : wire->buffer);
        if (status != TLY_OK)
            wire_fail(wire, status);
        if (is_direct)
            return;
        wire->buffered_first = first;
        wire->buffered_end = first + ahead;
    }
    memcpy(target, wire->buffer + (first - wire->buffered_first), (size_t)count);
}

static bool take_bytes(pb_istream_t *stream, pb_byte_t *target, size_t count) {
    struct wire_span *bytes = stream->state;
    wire_copy(*bytes, 0, (int64_t)count, target);
    bytes->first += (int64_t)count;
    return true;
}

// Takes a number of that type off the front. A string's number is its length.
static uint64_t take_number(struct wire_span *bytes, pb_wire_type_t type) {
    pb_istream_t stream = {take_bytes, bytes, .bytes_left = (size_t)(bytes->end - bytes->first)};
    uint64_t bits = 0;
    bool is_fixed = type == PB_WT_32BIT || type == PB_WT_64BIT;
    if (is_fixed
            ? !pb_read(&stream, (pb_byte_t *)&bits, type == PB_WT_32BIT ? 4 : 8)
            : (type != PB_WT_VARINT && type != PB_WT_STRING) || !pb_decode_varint(&stream, &bits))
        wire_damaged(*bytes, "a field cannot be read");
    return bits;
}

bool wire_find(struct wire_span *message, uint32_t number, struct field *field) {
    while (message->first < message->end) {
        struct wire_span start = *message;
        uint64_t tag = take_number(message, PB_WT_VARINT);
        uint64_t bits = take_number(message, tag & 7);
        *field = (struct field){(uint32_t)(tag >> 3), tag & 7, bits, *message};
        uint64_t length = field->type == PB_WT_STRING ? field->bits : 0;
        if (field->number == 0)
            wire_damaged(start, "a field has no number");
        if (length > (uint64_t)(message->end - message->first))
            wire_damaged(start, "a field runs past the end; was the file cut short?");
        field->bytes.end = message->first += (int64_t)length;
        if (field->number == number)
            return true;
    }
    return false;
}

struct field wire_field(struct wire_span message, uint32_t number) {
    struct field found = {.bytes = {message.wire, message.path, message.first, message.first}};
    for (struct field field; wire_find(&message, number, &field);)
        found = field;
    return found;
}

bool wire_next_number(struct repeated *list, uint64_t *bits) {
    while (list->packed.first == list->packed.end) {
        struct field field;
        if (!wire_find(&list->message, list->number, &field))
            return false;
        *bits = field.bits;
        if (field.type == list->type)
            return true;
        if (field.type != PB_WT_STRING)
            wire_damaged(field.bytes, "a list holds the wrong kind of number");
        list->packed = field.bytes;
    }
    *bits = take_number(&list->packed, list->type);
    return true;
}
