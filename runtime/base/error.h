// A function that can fail returns a status and leaves its message for tly_error().
#pragma once

#include <stdio.h>

#include "tensortally.h"

enum { ERROR_MESSAGE_SIZE = 2048 };

// The arguments may include tly_error(), to put context before an earlier message.
void error_set(const char *format, ...) __attribute__((format(printf, 1, 2)));

// Macros, so that the analyser sees which status comes back.
#define FAIL(status, ...) (error_set(__VA_ARGS__), (tly_status)(status))
#define OUT_OF_MEMORY() FAIL(TLY_NO_MEMORY, "out of memory")

#define TRY(call)                  \
    do {                           \
        tly_status tried = (call); \
        if (tried != TLY_OK)       \
            return tried;          \
    } while (0)

// A status and its message, kept while other calls may replace tly_error().
struct failure {
    tly_status status;
    char message[ERROR_MESSAGE_SIZE];
};

static inline struct failure failure_keep(tly_status status) {
    struct failure failure = {.status = status};
    snprintf(failure.message, sizeof failure.message, "%s", tly_error());
    return failure;
}

static inline tly_status failure_restore(const struct failure *failure) {
    return FAIL(failure->status, "%s", failure->message);
}
