// Why a tensor lives as long as it does.
#ifndef TRACE_QUERY_REASON_H
#define TRACE_QUERY_REASON_H

#include "trace/query/ledger.h"

struct sentence {
    char text[1024];
};

// What does not fit is cut off between two characters.
void sentence_add(struct sentence *sentence, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

// "conv1, maxpool1, relu1"
struct sentence layer_words(const struct event_operation *operation);

// "conv2's backward step", "teardown"
struct sentence moment_words(const struct moment *moment);

// The trace's own sentence if it has one, else what its reads and its free show. Ask once the
// tensor is freed, or the trace has ended. No full stop.
struct sentence tensor_reason(const struct tensor *tensor);

#endif
