// Protobuf fields, read from a file by offset, so that what is not wanted is never read.
#pragma once

#include <pb.h>

#include "base/region.h"
#include "tensortally.h"

// Reads a model and the files of its weights, with one of them open at a time. A failure sets the
// error and jumps to `on_failure`; wire_status then says what it was.
struct wire {
    const char *path, *open_path;
    int descriptor;
    int64_t size, buffered_first, buffered_end;
    uint8_t buffer[4096];
    struct region region; // for whatever is made of the file; it jumps to `on_failure` too
    jmp_buf on_failure;
    tly_status status;
};

struct wire_span {
    struct wire *wire;
    const char *path;
    int64_t first, end;
};

struct wire_span wire_open(struct wire *wire, const char *path); // the whole of that file
void wire_close(struct wire *wire);                              // and frees the region
tly_status wire_status(const struct wire *wire);
_Noreturn void wire_fail(struct wire *wire, tly_status status);
_Noreturn void wire_damaged(struct wire_span place, const char *cause);
void wire_copy(struct wire_span source, int64_t skipped, int64_t count, void *target);

struct field {
    uint32_t number;
    pb_wire_type_t type;
    uint64_t bits;          // of a number
    struct wire_span bytes; // of a string or a message
};
// Takes fields off the front of `message`, up to the next with that number.
bool wire_find(struct wire_span *message, uint32_t number, struct field *field);
// The field with that number, or an empty one. As protobuf has it, the last one counts.
struct field wire_field(struct wire_span message, uint32_t number);

// The numbers of a repeated field, whether packed or not.
struct repeated {
    struct wire_span message;
    uint32_t number;
    pb_wire_type_t type;
    struct wire_span packed;
};
bool wire_next_number(struct repeated *list, uint64_t *bits);
