// A whole trace in figures, from one pass.
#pragma once

#include <jansson.h>

#include "trace/file.h"
#include "trace/query/ledger.h"

// What was live when each whole step ended.
struct growth {
    int64_t steps, rises;
    int64_t first_step, first_bytes, last_step, last_bytes;
    bool grows;
    bool step_is_open;
    int64_t open_step, open_bytes;
};

struct device_use {
    bool has_tensors;
    int64_t bytes, peak_bytes;
    int64_t reserved_bytes, peak_reserved_bytes; // by an accelerator's allocator
};

// Begins as all zeros. The peak is ledger.marked_bytes, first reached at ledger.mark.
struct summary {
    struct ledger ledger;
    int64_t allocations, frees, allocated_bytes; // unpaired ones too
    int64_t unpaired_allocations, unpaired_frees, unpaired_bytes;
    int64_t bad_ids; // frees of ids that are not live, and allocations under ids that are
    int64_t refusals;
    struct tensor *refused;       // the last one, or NULL
    int64_t refused_beside_bytes; // what its device held then
    int64_t planned_peak_bytes;
    int64_t reserved_bytes, peak_reserved_bytes; // by the allocator, at the end and at most; or 0
    // The process's peak, and its size without tensors when the recording began; 0 if unknown.
    int64_t resident_bytes, resident_before_bytes;
    int64_t stale_peak_resident_bytes; // from before the recording began
    char *compiled;                    // the first module that was recorded uncompiled, or NULL
    struct map devices;                // device_uses, by name
    struct growth growth;
    int64_t open_runs; // begun and not ended: the process died, or is still running
    struct moment last_op;
    bool started; // it is a recording of a PyTorch program
    bool stopped; // the recording ended before its program did, so tensors are rightly left alive
    json_t *notes, *leaks; // lists of the first sentences; NULL if there are none

    // Set by summary_finish.
    bool complete; // if not, the peak covers only the paired tensors and is not the real one
    bool killed;   // or still running
    int64_t fragmented_bytes; // reserved but unused, if that is large or explains a refusal; else 0
    struct tensor_list at_peak;
    int64_t peak_by_category[CATEGORY_COUNT + 1];
};

// An event_visitor, whose context is a summary. It applies the event to summary->ledger.
bool summary_add(void *summary, const struct event *event);
bool summary_finish(struct summary *summary, const struct trace_source *source);
void summary_free(struct summary *summary);
