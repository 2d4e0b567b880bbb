// A status and its message, kept while other calls may replace tly_error().
#ifndef BASE_FAILURE_H
#define BASE_FAILURE_H

#include <stdio.h>

#include "base/error.h"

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

#endif
