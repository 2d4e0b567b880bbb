// What matters to us in PyTorch's profiler JSON, in order of time.
#ifndef TRACE_READ_PROFILE_H
#define TRACE_READ_PROFILE_H

#include <jansson.h>

#include "trace/read/input.h"

// Among entries that begin together, the enclosing kinds come first.
enum entry_kind { ENTRY_STEP, ENTRY_OPTIMIZER, ENTRY_OPERATOR, ENTRY_MEMORY };

struct entry {
    enum entry_kind kind;
    const json_t *object;
    const char *name;
    int64_t position; // in traceEvents, from 1
    int64_t thread, ns, duration_ns;
};

struct profile {
    json_t *root;
    struct entry *entries;
    size_t count;
};

// Call profile_free even if it fails.
bool profile_load(struct input *input, struct profile *profile);
void profile_free(struct profile *profile);

// The number under `key`, or `fallback` if there is none that a double holds exactly.
int64_t profile_integer(const json_t *object, const char *key, int64_t fallback);

#define PROFILE_STEP_PREFIX "ProfilerStep#"

#endif
