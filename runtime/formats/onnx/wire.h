// Protobuf fields, read from a file by offset, so that what is not wanted is never read.
#ifndef FORMATS_ONNX_WIRE_H
#define FORMATS_ONNX_WIRE_H

#include <pb.h>
#include <setjmp.h>

#include "tensortally.h"

struct bytes {
    int64_t first, end;
};

// A failure sets the error and `status`, and jumps to `on_failure`.
struct wire {
    const char *path;
    int descriptor;
    jmp_buf on_failure;
    tly_status status;
    struct bytes buffered;
    uint8_t buffer[4096];
};
_Noreturn void wire_fail(struct wire *wire, tly_status status);
_Noreturn void wire_damaged(struct wire *wire, int64_t offset, const char *cause);
void wire_check(struct wire *wire, tly_status status);

struct field {
    uint32_t number;
    pb_wire_type_t type;
    uint64_t bits;      // of a number
    struct bytes bytes; // of a string or a message
};
// Takes the next field off the front of `message`.
bool wire_next(struct wire *wire, struct bytes *message, struct field *field);
// Skips to the next field with that number.
bool wire_find(struct wire *wire, struct bytes *message, uint32_t number, struct field *field);
void wire_copy(struct wire *wire, struct bytes bytes, void *target);

// The numbers of a repeated field, whether packed or not.
struct repeated {
    struct bytes message;
    uint32_t number;
    pb_wire_type_t type;
    struct bytes packed;
};
bool wire_next_number(struct wire *wire, struct repeated *list, uint64_t *bits);

#endif
