// Weight files, for a caller that needs more than tly_session_load and tly_session_save.
#ifndef FORMATS_CHECKPOINT_H
#define FORMATS_CHECKPOINT_H

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "tensortally.h"

// A file's metadata, as an object of strings for the caller to release; empty if it has none.
// Ours has "format_version", "step" and "model", beside what session_metadata() held.
tly_status checkpoint_metadata(const char *path, json_t **metadata);

// A text of NULL removes the key.
tly_status metadata_set(json_t *metadata, const char *key, const char *text);
#define NORMALIZATION_KEY "normalization" // "unknown", or absent
bool checkpoint_is_ours(const json_t *metadata);

// The size that the file gives to the graph's `dense classes`, or 0 if it does not say.
tly_status checkpoint_classes(const char *path, const tly_graph *graph, int64_t *classes);

// The optimizer's settings and the schedule, to compare; for the caller to free. NULL if memory ran
// out.
char *checkpoint_rates_text(const tly_graph *graph);

// The length of a safetensors file's header, which loading holds in memory; otherwise 0.
int64_t checkpoint_header_bytes(const char *path);
int64_t checkpoint_history_bytes(const char *path); // likewise, of its hashes

// Whether saving there writes Darknet's format, which has no optimizer slots.
bool names_darknet_weights(const char *path);
// Whether saving to an existing file would write the format that it holds: the name chooses.
bool checkpoint_keeps_format(const char *path);

// Fails as saving this graph there would, leaving nothing behind and any earlier file untouched.
tly_status checkpoint_try_path(const char *path, const tly_graph *graph);

// For a path that has passed output_check. `earlier` gets the name under which another run's file
// is kept, or is empty.
tly_status checkpoint_save(tly_session *session, const char *path, char earlier[PATH_MAX]);
// Likewise, writes weights and running statistics alone, with the session's metadata and this
// producer.
#define CONVERTED_BY "tensortally convert"
tly_status checkpoint_save_weights(tly_session *session, const char *path, char earlier[PATH_MAX]);
// For other formats: refuses names that are not UTF-8, and writes one weight in PyTorch's layout.
tly_status checkpoint_check_names(const tly_graph *graph, const char *path);
tly_status checkpoint_write_weight(tly_session *session, tly_node node, int parameter, FILE *stream,
                                   const char *path);

// What partial=yes left out: a line for each of the first few tensors, with the reason.
enum { MOST_LEFT_OUT_LINES = 8 };
struct left_out {
    int count;
    char lines[2048];
    int loaded, wanted;  // of the model's tensors; 0 from Darknet's files
    double loaded_share; // of its values
    int frozen_count;    // layers that are frozen and not loaded whole
    const char *first_frozen;
    char other_model[1024]; // if the file came from other layers, the first difference; or empty
};

// As tly_session_load reads them from text, where only `head` is set by default.
struct load_options {
    bool resume;  // also the optimizer's slots, the step and the metadata; another model is refused
    bool partial; // tensors that are missing, left over or of another shape are left out
    bool spare;   // tensors that are left over are passed over
    bool head;    // if not set, layers that are sized by `classes` keep the weights that they have
};
tly_status checkpoint_load(tly_session *session, const char *path, struct load_options options,
                           struct left_out *left_out);
// The same, from the weights that another session holds.
tly_status checkpoint_load_session(tly_session *session, tly_session *source,
                                   struct load_options options, struct left_out *left_out);

#endif
