// Weight files, for a caller that needs more than tly_session_load and tly_session_save.
#pragma once

#include <jansson.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>

#include "tensortally.h"

// A file's metadata, as an object of strings empty if it has none. The caller releases it, even
// after a failure.
tly_status checkpoint_metadata(const char *path, json_t **metadata);

tly_status metadata_set(json_t *metadata, const char *key, const char *text); // NULL removes it
// Frees `text`, and takes NULL to mean that memory ran out, as printed_text does.
tly_status metadata_take(json_t *metadata, const char *key, char *text);
char *printed_text(void (*print)(FILE *, const void *), const void *object);
#define NORMALIZATION_KEY "normalization" // "unknown", or absent
// How a run split its data. These say nothing of any one example, so converted files have them too.
#define METADATA_OF_SPLIT "seed", "group", "validation", "data_fingerprint", "split_by"
bool checkpoint_is_ours(const json_t *metadata);
// Fails, with the first difference, if the weights were trained in layers that compute something
// else than the graph's do in inference. With `any_scale`, the input's mean and std may differ.
tly_status checkpoint_compare_layers(const json_t *metadata, const tly_graph *graph,
                                     bool any_scale);

// The size that the file gives to the graph's `dense classes`, or 0 if it does not say.
tly_status checkpoint_classes(const char *path, const tly_graph *graph, int64_t *classes);

// The optimizer's settings and the schedule, for printed_text.
void checkpoint_describe_rates(FILE *text, const void *graph);

// The length of a safetensors file's header, which loading holds in memory; otherwise 0.
int64_t checkpoint_header_bytes(const char *path);
int64_t checkpoint_history_bytes(const char *path); // likewise, of its hashes

// Whether saving there writes Darknet's format, which has no optimizer slots.
bool names_darknet_weights(const char *path);
// Whether saving to an existing file would write the format that it holds: the name chooses.
bool checkpoint_keeps_format(const char *path);

// Fails as saving this graph there would, leaving nothing behind and any earlier file untouched.
tly_status checkpoint_try_path(const char *path, const tly_graph *graph);

// For a path that has passed output_check. `bare` leaves out all but the weights, the running
// statistics and the session's metadata. `earlier` is as for output_write.
tly_status checkpoint_save(tly_session *session, const char *path, bool bare,
                           char earlier[PATH_MAX]);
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
