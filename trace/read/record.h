// One of TensorFlow's __LOG_MEMORY__ records, taken apart.
#ifndef TRACE_READ_RECORD_H
#define TRACE_READ_RECORD_H

#include "trace/event.h"

enum record_kind {
    RECORD_STEP,
    RECORD_TENSOR_ALLOCATION,
    RECORD_TENSOR_OUTPUT,
    RECORD_TENSOR_DEALLOCATION,
    RECORD_RAW_ALLOCATION,
    RECORD_RAW_DEALLOCATION,
    RECORD_OTHER,
};

struct record {
    enum record_kind kind;
    int64_t step, index, address;
    const char *maker; // the kernel or operation
    struct event_tensor
        tensor; // with TensorFlow's id, 0 if it gives none, and the allocator as device
    bool deferred;
};

// `text` follows the label. The record's strings are made in it. False if it is not a whole record.
bool record_parse(char *text, struct record *record);

// The time of day in the last stamp of a log line's prefix, or -1.
int64_t record_time_ns(const char *prefix, size_t length);

#endif
