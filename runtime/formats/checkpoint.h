// Weight files, for a caller that needs more than tly_session_load and tly_session_save.
//
// Options for loading, all `no` by default:
//   resume=yes    also the optimizer's slots, the step and all metadata; another model is refused
//   partial=yes   tensors that are missing, left over or of another shape are left out; from a
//                 Darknet file, as many layers are read as it holds
// Without resume=yes, a load leaves the session's step and metadata alone.
#ifndef FORMATS_CHECKPOINT_H
#define FORMATS_CHECKPOINT_H

#include <jansson.h>
#include <stdbool.h>

#include "tensortally.h"

// A file's metadata, as an object of strings for the caller to release; empty if it has none.
// Ours has "format_version", "step" and "model", beside what session_metadata() held.
tly_status checkpoint_metadata(const char *path, json_t **metadata);

// The size that the file gives to the graph's `dense classes`, or 0 if it does not say.
tly_status checkpoint_classes(const char *path, const tly_graph *graph, int64_t *classes);

// The optimizer's settings and the schedule, to compare; for the caller to free. NULL if memory ran
// out.
char *checkpoint_rates_text(const tly_graph *graph);

// The length of a safetensors file's header, which loading holds in memory; otherwise 0.
int64_t checkpoint_header_bytes(const char *path);

// Whether saving there writes Darknet's format, which has no optimizer slots.
bool names_darknet_weights(const char *path);
// Whether saving to an existing file would write the format that it holds: the name chooses.
bool checkpoint_keeps_format(const char *path);

// Fails as saving this graph there would, leaving nothing behind and any earlier file untouched.
tly_status checkpoint_try_path(const char *path, const tly_graph *graph);

// What partial=yes left out: a line for each of the first few tensors, with the reason.
enum { MOST_LEFT_OUT_LINES = 8 };
struct left_out {
    int count;
    char lines[1024];
    char other_model[1024]; // if the file came from other layers, the first difference; or empty
};
tly_status checkpoint_load(tly_session *session, const char *path, const char *options,
                           struct left_out *left_out);

#endif
