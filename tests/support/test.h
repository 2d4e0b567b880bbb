// What every suite includes: cmocka, scratch files, and running a command.
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "tensortally.h"

#define assert_ok(call) assert_status(call, TLY_OK)
#define assert_status(call, expected) check_status(call, expected, __FILE__, __LINE__)
#define assert_contains(text, part) check_contains(text, part, __FILE__, __LINE__)
void check_status(tly_status status, tly_status expected, const char *file, int line);
void check_contains(const char *text, const char *part, const char *file, int line);

// Strings returned below live until the program ends, and so does the scratch folder.
const char *formatted(const char *format, ...) __attribute__((format(printf, 1, 2)));
const char *scratch_path(const char *name);
const char *scratch_bytes(const char *name, const void *bytes, size_t size); // makes parent folders
const char *scratch_text(const char *name, const char *text);
const char *file_contents(const char *path, size_t *size); // size may be NULL

struct outcome {
    int status; // 128 + the signal, if one ended it
    const char *output, *errors;
};

// Runs a shell command, in which $TENSORTALLY is the built command and $SCRATCH the scratch folder.
struct outcome shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

// A seeded generator: uniform in [low, high], and in [-1, 1).
int64_t draw_integer(uint64_t *state, int64_t low, int64_t high);
float draw_float(uint64_t *state);
